"""The submission's form: which column holds what, as the sample submission has it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from outfold.config import Competition
from outfold.data.dataset import Dataset
from outfold.errors import InputError
from outfold.tables.cells import plain_label
from outfold.tables.checks import align
from outfold.tables.names import fold_name
from outfold.tables.reading import read_table
from outfold.tasks import Task
from outfold.validation import Strict


class Layout(Strict):
    header: list[str]
    id: str | None  # None where the leaderboard goes by the order of the rows.
    columns: dict[str, list[str]]  # By target, in the order of its `answer_columns`.
    copied: list[str] = []  # Columns that repeat the test file's.
    suffix: Literal[".csv", ".conll", ".jsonl", ".parquet"] = ".csv"
    separator: str = "\t"  # Of a CoNLL file.
    lists: list[str] = []  # The columns of a JSON Lines or Parquet file that hold lists.


@dataclass(frozen=True)
class Form:
    """All that a submission for the test file must follow."""

    layout: Layout
    targets: dict[str, Task]  # With their labels spelled as the sample spells them.
    order: list[int]  # The test file's rows, in the submission's order.
    ids: list[str]  # In that order.


def find_sample(competition: Competition, folder: Path) -> pd.DataFrame | None:
    files = competition.files
    path = folder / (files.sample_submission or "sample_submission.csv")
    return read_table(path, (), files.encoding) if files.sample_submission or path.exists() else None


def form_of(competition: Competition, data: Dataset, sample: pd.DataFrame | None) -> Form:
    """The sample's form, where there is one. A sample that cannot be filled is refused."""
    test = data.splits["test"]
    if sample is None:
        return Form(_own_layout(competition, data), data.targets, list(range(len(test))), list(test.ids))
    path = sample.attrs["path"]
    layout = match_layout(list(sample.columns), competition.id, data.targets, path)
    spare = unused_columns(layout)
    if unknown := [column for column in spare if column not in test.inputs]:
        raise InputError(f"{path} has the column '{unknown[0]}', which no target fills. Add [targets.{unknown[0]}].")
    targets = {name: task.fitted_to_sample(sample, layout.columns[name]) for name, task in data.targets.items()}
    layout = layout.model_copy(update={"copied": spare} | _file_form(sample, data.targets))
    if layout.id and test.has_ids:
        align(sample, layout.id, test.ids, test.name)
        return Form(layout, targets, test.ids.get_indexer(sample[layout.id]).tolist(), sample[layout.id].tolist())
    if len(sample) != len(test):
        raise InputError(
            f"{path} has {len(sample):,} rows and {test.name} has {len(test):,}, with no ids to join them by. "
            "Check that they belong together."
        )
    return Form(layout, targets, list(range(len(test))), sample[layout.id].tolist() if layout.id else list(test.ids))


def _own_layout(competition: Competition, data: Dataset) -> Layout:
    columns = {name: task.answer_columns for name, task in data.targets.items()}
    answers = [column for own in columns.values() for column in own]
    if not any(task.answers_in_kind for task in data.targets.values()):
        return Layout(header=[competition.id, *answers], id=competition.id, columns=columns)
    train, test = data.train.table, data.splits["test"]
    id = competition.id if test.has_ids else None
    header = [column for column in train if column in (id, *answers, *competition.text)]
    return Layout(header=header, id=id, columns=columns, copied=competition.text, **_file_form(train, data.targets))


def _file_form(example: pd.DataFrame, targets: Mapping[str, Task]) -> dict[str, Any]:
    """Answers that are lists are written in the kind of file that holds lists in the example."""
    if not any(task.answers_in_kind for task in targets.values()) or not example.attrs["lists"]:
        return {}
    if "conll" in example.attrs:
        return {"suffix": ".conll", "separator": example.attrs["conll"]}
    is_parquet = {".parquet", ".pq"} & set(Path(example.attrs["path"]).suffixes)
    return {"suffix": ".parquet" if is_parquet else ".jsonl", "lists": example.attrs["lists"]}


def unused_columns(layout: Layout) -> list[str]:
    filled = {layout.id, *(column for own in layout.columns.values() for column in own)}
    return [column for column in layout.header if column not in filled]


def match_layout(header: list[str], id: str, targets: Mapping[str, Task], path: Path | str) -> Layout:
    """Find each target's columns in a header: by their names, by its classes, or as the only one left."""
    answers = {fold_name(column) for task in targets.values() for form in task.answer_forms for column in form}
    named = [column for column in header if fold_name(column) == fold_name(id)]
    has_room = len(header) > sum(min(map(len, task.answer_forms)) for task in targets.values())
    id_column = next(
        iter(named or [column for column in header if has_room and fold_name(column) not in answers]), None
    )
    free, columns = [column for column in header if column != id_column], {}
    for name, task in targets.items():
        found = next(filter(None, (_find_columns(task, form, free) for form in task.answer_forms)), None)
        if found is None and len(targets) == len(free) == 1 == min(map(len, task.answer_forms)):
            found = free
        if found is None:
            raise InputError(
                f"{path} has the columns {', '.join(header)}, but {name} with {task.metric} needs "
                f"{', '.join(task.answer_columns)}. Check the header and the target's metric."
            )
        columns[name] = found
    return Layout(header=header, id=id_column, columns=columns)


def _find_columns(task: Task, own: list[str], free: list[str]) -> list[str] | None:
    """The first way to compare names, from exact to loose, that finds a column of its own for each."""
    by_class = task.classes if len(own) == len(task.classes) > 1 else []
    ways: list[tuple[list[str], Callable[[str, str], bool]]] = [
        (own, lambda column, name: column == name),
        (by_class, lambda column, name: plain_label(column) == name or column.endswith(f"_{name}")),
        (own, lambda column, name: fold_name(column) == fold_name(name)),
        (by_class, lambda column, name: f"_{fold_name(column)}".endswith(f"_{fold_name(name)}")),
    ]
    for names, matches in ways:
        found = [min((column for column in free if matches(column, name)), key=len, default="") for name in names]
        if found and all(found) and len(set(found)) == len(found):
            return found
    return None
