"""Class names: finding them in a column, and reading cells as their indexes."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from outfold.errors import InputError
from outfold.tables.cells import NO_NUMBER, NOT_AVAILABLE, is_number, plain_label
from outfold.tables.checks import fault
from outfold.tasks.base import Task

MAX_CLASSES = 1000
NO_AND_YES = [("0", "1"), ("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t")]
BITS = {word: bit for pair in NO_AND_YES for bit, word in enumerate(pair)}
UNKNOWN = -1  # The index of a cell that names no class.


def labels_in(tables: Sequence[pd.DataFrame], column: str) -> set[str]:
    return {plain_label(label) for table in tables if column in table for label in table[column].unique()}


def find_classes(task: Task, labels: Collection[str], path: str) -> list[str]:
    """The labels that are not missing, in order: by value if all are numbers."""
    numeric = all(is_number(label) or label.lower() in NO_NUMBER for label in labels)
    missing = task.missing_cells(NO_NUMBER if numeric else NOT_AVAILABLE)
    kept = [label for label in labels if label.lower() not in missing]
    classes = sorted(kept, key=float) if all(map(is_number, kept)) else sorted(kept)
    spellings: dict[str, str] = {}
    for label in classes:
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            raise InputError(
                f"{path}: {task.name} has both '{other}' and '{label}'. Spell them alike, or list "
                f"classes = [...] under [targets.{task.name}]."
            )
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{path}: {task.name} has {len(classes)} classes, but needs 2 to {MAX_CLASSES}. "
            "Check the column and the target's kind."
        )
    return classes


def class_indexes(
    task: Task, cells: Sequence[str] | pd.Series, synonyms: Mapping[str, int] | None = None
) -> np.ndarray:
    """Each cell's index among the task's classes: NaN where it is missing, and UNKNOWN where it is neither."""
    meaning: dict[str, float] = {**(synonyms or {}), **dict.fromkeys(task.missing_cells(), np.nan)}
    plain = [plain_label(label) for label in task.classes]
    for spellings in ([label.casefold() for label in plain], plain, task.classes):  # The exact spelling wins.
        meaning |= {label: index for index, label in enumerate(spellings)}
    codes, distinct = pd.factorize(np.asarray(cells, object))
    candidates = ((cell, plain_label(cell), plain_label(cell).casefold()) for cell in distinct)
    found = [next((meaning[form] for form in forms if form in meaning), UNKNOWN) for forms in candidates]
    return np.array(found, float)[codes]


def read_classes(task: Task, table: pd.DataFrame, column: str, synonyms: Mapping[str, int] | None = None) -> np.ndarray:
    """Like `class_indexes`, but a cell that names no class is refused."""
    indexes = class_indexes(task, table[column], synonyms)
    if (unknown := indexes == UNKNOWN).any():
        remedy = "Correct it, or list it in the target's classes = [...] or missing = [...]."
        raise fault(table, column, unknown, f"not one of {', '.join(task.classes[:20])}. {remedy}")
    return indexes


def class_names(classes: Sequence[str], indexes: np.ndarray) -> np.ndarray:
    """The names at these indexes, with None for NaN."""
    return np.array([*classes, None], object)[np.nan_to_num(indexes, nan=-1).astype(int)]


def spelled_like(classes: list[str], cells: pd.Series) -> list[str]:
    """Whole-numbered classes with the ".0" that all of a sample's cells have. Others stay as they are."""
    whole = all(label.lstrip("-").isdecimal() for label in classes)
    return [f"{label}.0" for label in classes] if whole and cells.str.fullmatch(r"-?\d+\.0").all() else classes
