"""A competition's rows, read and checked."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd

from outfold.config import Competition
from outfold.data.text import Text
from outfold.errors import InputError
from outfold.tables.checks import fault, require, unique_ids
from outfold.tables.joining import join
from outfold.tables.reading import read_table, table_from_frame
from outfold.tasks import Task, Values
from outfold.tasks.ragged import flat, has_label

_TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")
# Readers of files that are no tables, by the unit of the tasks they serve. Each gives None for any other file.
_OWN_FORMATS = {"option": ["outfold.papers.kkt.dream:read_if_dream"]}


@dataclass(frozen=True)
class Rows:
    """One file's rows, in its own order."""

    table: pd.DataFrame
    ids: pd.Index
    texts: list[Text]
    labels: Values  # Each target's truth.
    inputs: pd.DataFrame  # The table without its labels.
    has_ids: bool = True  # Otherwise the ids are the rows' numbers.

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def name(self) -> str:
        return Path(self.table.attrs["path"]).name

    @cached_property
    def first_texts(self) -> list[str]:
        return [text.parts[0] for text in self.texts]

    @cached_property
    def order(self) -> np.ndarray:
        """The rows by id. Models see them so, which makes a shuffled file give the same results."""
        return self.ids.argsort()

    @cached_property
    def hashes(self) -> np.ndarray:
        """A number for each row's id and texts."""
        rows = ("\0".join((row, *text.parts, *text.options)) for row, text in zip(self.ids, self.texts, strict=True))
        return np.frombuffer(b"".join(hashlib.blake2b(row.encode(), digest_size=8).digest() for row in rows), "<u8")


@dataclass(frozen=True)
class Dataset:
    targets: dict[str, Task]  # With their classes filled in.
    splits: dict[str, Rows]  # train, test and, where there is one, dev.

    @property
    def train(self) -> Rows:
        return self.splits["train"]


def read_file(competition: Competition, path: Path) -> pd.DataFrame:
    tasks, files = competition.targets.values(), competition.files
    for reader in (reader for task in tasks for reader in _OWN_FORMATS.get(task.unit, ())):
        if (table := resolve_name(reader)(path)) is not None:
            return table
    columns, verbatim = _expected_columns(competition)
    return read_table(path, columns, files.encoding, files.quotes, verbatim, files.headers.get(path.name, ()))


def read_split(competition: Competition, path: Path, split: str = "test") -> pd.DataFrame:
    """A file with the columns that it lacks from that split's side tables. New rows are read as the test file is."""
    table = read_file(competition, path)
    for side in competition.side_tables:
        name, lacking = getattr(side, split), [column for column in side.columns if column not in table]
        if not name or not lacking:
            continue
        if not (file := path.parent / name).is_file():
            raise InputError(f"{path} has no column '{lacking[0]}', and its side table {file} does not exist. Add one.")
        table = join(table, read_file(competition, file), side.key, lacking)
    return table


def read_frame(competition: Competition, frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """The table that `read_file` would give for this DataFrame's file. `name` stands for it in messages."""
    return table_from_frame(frame, name, *_expected_columns(competition))


def _expected_columns(competition: Competition) -> tuple[list[str], list[str]]:
    """All the columns that the competition names, and those of them whose cells must stay exactly as written."""
    ids = [competition.id, *filter(None, competition.files.ids.values())]
    columns = [*ids, *competition.input_columns, *competition.label_columns, *competition.folds.columns]
    columns += [column for side in competition.side_tables for column in (side.key, *side.columns)]
    return columns, [column for task in competition.targets.values() for column in task.verbatim_columns]


def read_ids(competition: Competition, table: pd.DataFrame, split: str) -> tuple[pd.Index, bool]:
    """The rows' ids, and whether the file gives them. If it does not, they are the rows' numbers, from 0."""
    is_optional = "id" not in competition.model_fields_set
    usual = "" if is_optional and competition.id not in table else competition.id
    if column := {**competition.files.ids}.get(split, usual):  # type: ignore[call-overload]
        return unique_ids(table, column), True
    return pd.Index(list(map(str, range(len(table)))), dtype=object), False


def parse_labels(table: pd.DataFrame, targets: Mapping[str, Task]) -> Values:
    labels = {}
    for name, task in targets.items():
        require(table, task.label_columns)
        labels[name] = task.read_labels(table)
    conditions = {name: labels[task.only_where] != 1 for name, task in targets.items() if task.only_where}
    for name, ruled_out in conditions.items():
        labels[name] = labels[name].copy()
        labels[name][ruled_out] = np.nan
    return labels


def make_rows(
    competition: Competition, table: pd.DataFrame, targets: Mapping[str, Task], labelled: bool, split: str = ""
) -> Rows:
    """`split` says whose id column the table has. By default that is train's if it is labelled, and else test's."""
    ids, has_ids = read_ids(competition, table, split or ("train" if labelled else "test"))
    table = table.assign(**{competition.id: pd.Series(ids, table.index, dtype=str)})
    require(table, competition.input_columns)
    if labelled and (table[competition.text] == "").all(axis=None):
        raise InputError(f"{table.attrs['path']}: {competition.text[0]} is empty on every row. Check the column.")
    if ids[-1].casefold().rstrip(":") in _TOTALS and (table[competition.text].iloc[-1] == "").all():
        raise fault(table, competition.id, table.index[-1:], "and has no text: a spreadsheet's total. Remove the row.")
    task = next(iter(targets.values()))  # One that reads the inputs in its own way is the only target.
    parts = zip(task.first_texts(table), *(table[column].tolist() for column in competition.text[1:]), strict=True)
    texts = [Text(*pair) for pair in zip(parts, task.options_of(table), strict=True)]
    inputs = table.drop(columns=competition.label_columns, errors="ignore")
    return Rows(table, ids, texts, parse_labels(table, targets) if labelled else {}, inputs, has_ids)


def load_dataset(competition: Competition, folder: Path) -> Dataset:
    names = {"train": competition.files.train, "dev": competition.files.dev, "test": competition.files.test}
    return make_dataset(
        competition, {split: read_split(competition, folder / name, split) for split, name in names.items() if name}
    )


def make_dataset(competition: Competition, tables: Mapping[str, pd.DataFrame]) -> Dataset:
    """From the tables of train, test and, where there is one, dev."""
    for split, table in tables.items():
        require(table, competition.input_columns)
        require(table, competition.label_columns if split != "test" else ())
    # Labels in the test file are for scoring the written submission, and for nothing else.
    tables = {**tables, "test": tables["test"].drop(columns=competition.label_columns, errors="ignore")}
    targets = {name: task.settled(list(tables.values())) for name, task in competition.targets.items()}
    splits = {split: make_rows(competition, table, targets, split != "test", split) for split, table in tables.items()}
    train = splits["train"]
    for name, truth in train.labels.items():
        known = truth[has_label(truth)]
        if len(known) < competition.folds.count or not np.ptp(flat(known), axis=0).any():
            raise InputError(
                f"{train.table.attrs['path']}: {name} has {len(known)} labels. It needs at least two that differ, "
                f"and one for each of the {competition.folds.count} folds."
            )
    return Dataset({name: task.directed(train.labels[name], train.inputs) for name, task in targets.items()}, splits)
