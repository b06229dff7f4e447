"""A competition's rows, read and checked."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from outfold.config.schema import Competition, Target
from outfold.data.text import Text
from outfold.errors import InputError
from outfold.papers.kkt.dream import is_dream, read_dream
from outfold.tables.checks import fault, require, unique_ids
from outfold.tables.reading import read_table
from outfold.tasks import labels


@dataclass(frozen=True)
class Rows:
    """One file's rows, in its own order."""

    table: pd.DataFrame
    ids: pd.Index
    texts: list[Text]
    labels: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def name(self) -> str:
        return Path(self.table.attrs["path"]).name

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
    targets: dict[str, Target]  # With their classes filled in.
    splits: dict[str, Rows]  # train, test and, where there is one, dev.

    @property
    def train(self) -> Rows:
        return self.splits["train"]


def read_file(competition: Competition, path: Path) -> pd.DataFrame:
    choice, files = competition.choice, competition.files
    if choice and is_dream(path):
        return read_dream(path)
    columns = [competition.id, *competition.text, *competition.targets, *(choice.options if choice else ())]
    return read_table(path, [*columns, *filter(None, [competition.folds.group])], files.encoding, files.quotes)


def parse_labels(table: pd.DataFrame, targets: Mapping[str, Target]) -> dict[str, np.ndarray]:
    require(table, targets)
    values = {name: labels.parse(table, name, target) for name, target in targets.items()}
    return {
        name: np.where(values[target.only_where] == 1, values[name], np.nan) if target.only_where else values[name]
        for name, target in targets.items()
    }


def make_rows(competition: Competition, table: pd.DataFrame, targets: Mapping[str, Target], labelled: bool) -> Rows:
    ids = unique_ids(table, competition.id)
    require(table, competition.text)
    parts = zip(*(table[column].tolist() for column in competition.text), strict=True)
    if labelled and (table[competition.text] == "").all(axis=None):
        raise InputError(f"{table.attrs['path']}: {competition.text[0]} is empty on every row. Check the column.")
    choice = next((target for target in targets.values() if target.kind == "choice"), None)
    if choice:
        require(table, choice.options)
        options, most = labels.options_of(table, choice), len(choice.classes)
        if (bad := np.array([sum(map(bool, row)) < 2 or len(row) > most for row in options])).any():
            raise fault(table, competition.id, bad, f"and that row does not offer 2 to {most} options. Correct them.")
        texts = [Text(*pair) for pair in zip(parts, options, strict=True)]
    else:
        texts = list(map(Text, parts))
    return Rows(table, ids, texts, parse_labels(table, targets) if labelled else {})


def load_dataset(competition: Competition, folder: Path) -> Dataset:
    names = {"train": competition.files.train, "dev": competition.files.dev, "test": competition.files.test}
    tables = {split: read_file(competition, folder / name) for split, name in names.items() if name}
    choice = competition.choice
    for split, table in tables.items():
        require(table, [competition.id, *competition.text, *(choice.options if choice else ())])
        if split != "test":
            require(table, competition.targets)
    # Labels in the test file are for scoring the written submission, and for nothing else.
    tables["test"] = tables["test"].drop(columns=list(competition.targets), errors="ignore")
    targets = {name: labels.with_classes(name, its, list(tables.values())) for name, its in competition.targets.items()}
    splits = {split: make_rows(competition, table, targets, split != "test") for split, table in tables.items()}
    for name, values in splits["train"].labels.items():
        known = values[~np.isnan(values)]
        if len(known) < competition.folds.count or np.ptp(known) == 0:
            raise InputError(
                f"{tables['train'].attrs['path']}: {name} has {len(known)} labels, {len(set(known))} of them distinct. "
                f"It needs at least two values, and a label for each of the {competition.folds.count} folds."
            )
    return Dataset(targets, splits)
