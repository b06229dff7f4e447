"""Guessing a competition's id, texts, targets and group from its tables."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from outfold.errors import InputError
from outfold.tables.cells import NO_NUMBER
from outfold.tables.cells import numbers as read_numbers
from outfold.tables.checks import unique_ids
from outfold.tables.reading import fold_name
from outfold.tasks import KINDS
from outfold.tasks.classes import BITS

_ID = re.compile(r"(^|_)(id|uid|key|index|idx)$|^q?id")
_OPTION = re.compile(r"((option|choice|answer|ending)_?)?[a-h]|(option|choice|answer|ending)_?\d|options|choices")
_WORDY = re.compile(r"[^\W\d]\S{0,3}\s+\S{0,3}[^\W\d]|[\u0e00-\uffff]{4}")  # Two words, or a script without spaces.
_MOST_LEVELS = 12


@dataclass(frozen=True)
class Guess:
    id: str
    texts: list[str]
    group: str | None
    targets: dict[str, dict[str, Any]]


def guess(train: pd.DataFrame, test: pd.DataFrame, sample: pd.DataFrame | None, metric: str | None) -> Guess:
    id, both = _id(train, test, sample), f"{train.attrs['path']} and {test.attrs['path']}"
    # A test column with one value throughout is a placeholder for the labels, or says nothing.
    shared = [
        column for column in train if column in test and column != id and (test[column].nunique() > 1 or len(test) == 1)
    ]
    options = [column for column in shared if _OPTION.fullmatch(fold_name(column))]
    options = options if len(options) > 1 or fold_name("".join(options)) in ("options", "choices") else []
    texts = [column for column in shared if column not in options and _is_text(train[column])]
    if not texts:
        texts, options = options, []  # Two columns called a and b are a pair of texts.
    if not texts:
        raise InputError(f"{both} share no column of text. Check that they belong together.")
    unseen = [column for column in train if column not in (id, *shared) and not _is_text(train[column], 200)]
    names = _target_names(train, unseen, sample, id)
    if not names:
        raise InputError(f"{both} have the same columns, so the labels cannot be told. Remove them from the test file.")
    group = _group(train, test, [column for column in train if column not in (id, *names, *options)], texts)
    return Guess(id, texts, group, {name: _target(train, name, sample, id, options, metric) for name in names})


def _is_text(cells: pd.Series, least_distinct: int = 3) -> bool:
    """Words in most rows, and not just a few categories."""
    some = cells[cells != ""].head(5000)
    wordy = some.map(_WORDY.search).astype(bool)
    return (
        len(some) > 0
        and wordy.mean() > 0.3
        and some.nunique() >= max(min(least_distinct, len(some) // 2), len(some) // 100)
    )


def _id(train: pd.DataFrame, test: pd.DataFrame, sample: pd.DataFrame | None) -> str:
    shared = [column for column in train if column in test]
    named = [column for column in shared if _ID.search(fold_name(column))]
    preferred = [sample.columns[0]] if sample is not None and sample.columns[0] in shared else []
    unique = [column for column in (*named, *shared) if train[column].is_unique and not _is_text(train[column])]
    for column in (*preferred, *unique, *named):
        for table in (train, test):
            unique_ids(table, column)
        return column
    raise InputError(f"{train.attrs['path']} and {test.attrs['path']} share no column of unique ids. Add one to both.")


def _target_names(train: pd.DataFrame, unseen: list[str], sample: pd.DataFrame | None, id: str) -> list[str]:
    labelled = [column for column in unseen if train[column][train[column] != ""].nunique() > 1]
    if sample is None:
        return [column for column in labelled if not _ID.search(fold_name(column)) and fold_name(column) != "fold"]
    if named := [column for column in sample if column in labelled]:
        return named
    # The sample has a column for each class, or calls its one column something else.
    header = [fold_name(column) for column in sample if column != id]
    for column in labelled:
        classes = set(train[column]) - {""}
        if len(classes) == len(header) and all(
            any(its.endswith(fold_name(label)) for its in header) for label in classes
        ):
            return [column]
    return _target_names(train, unseen, None, id)[-1:]


def _group(train: pd.DataFrame, test: pd.DataFrame, columns: list[str], texts: list[str]) -> str | None:
    """A column whose values repeat in train but are new in test: the leaderboard holds out whole groups."""
    for column in sorted(columns, key=lambda column: column in texts):
        cells = train[column][train[column] != ""]
        if 10 <= cells.nunique() <= 0.8 * len(cells) and (column not in texts or texts[1:]):
            is_name = bool(_ID.search(fold_name(column))) or "group" in fold_name(column)
            if (
                (column in test and test[column].isin(set(cells)).mean() < 0.1)
                or (is_name and column not in test)
                or "group" in fold_name(column)
            ):
                return column
    return None


def _target(
    train: pd.DataFrame, name: str, sample: pd.DataFrame | None, id: str, options: list[str], metric: str | None
) -> dict[str, Any]:
    seen = sorted(label for label in set(train[name]) if label.lower() not in NO_NUMBER)
    values = pd.to_numeric(pd.Series(seen).str.replace(",", "."), errors="coerce")
    numeric, whole = values.notna().all(), bool((values % 1 == 0).all())
    spread = sample is not None and name not in sample and len(sample.columns) > 2
    cells = sample[name if name in sample else sample.columns[-1]] if sample is not None else pd.Series(["0"])
    fractions = cells.str.fullmatch(r"-?\d*[.,]\d+(e-?\d+)?").any()
    extra: dict[str, Any] = {}
    if options:
        kind, usual, extra = "choice", "log_loss" if spread else "accuracy", {"options": options}
        if numeric and values.min() == 1 and values.max() == len(options) > 1:
            extra["classes"] = list(range(1, len(options) + 1))
    elif set(values) <= {0, 1} or all(label.lower() in BITS for label in seen):
        kind, usual = "binary", "auc" if fractions else "f1"
    elif len(set(values) if numeric else seen) == 2 and not (numeric and metric in KINDS["regression"].metrics):
        kind, usual, extra = "binary", "auc" if fractions else "accuracy", {"classes": [seen[0], seen[-1]]}
    elif not numeric or spread or (whole and metric in KINDS["multiclass"].metrics):
        kind, usual = "multiclass", "log_loss" if spread else "accuracy"
    else:
        numbers = read_numbers(train, name)
        ordinal = whole and values.nunique() <= _MOST_LEVELS and not fractions
        kind, usual = "regression", "qwk" if ordinal else "rmse"
        extra = {"range": [int(np.floor(np.nanmin(numbers))), int(np.ceil(np.nanmax(numbers)))]}
    if kind == "binary" and spread:
        kind, usual, extra = "multiclass", "log_loss", {}
    return {"kind": kind, "metric": metric if metric in KINDS[kind].metrics else usual, **extra}
