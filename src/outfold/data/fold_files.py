"""The folds on disk: when the stored ones still hold, and writing new ones. Only `write_folds` writes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from outfold.config import Competition
from outfold.console import note
from outfold.data.dataset import Dataset, Rows
from outfold.data.folds import follow, make_folds
from outfold.data.groups import find_groups, named_groups
from outfold.errors import InputError
from outfold.files import digest, json_bytes, read_json, replace_set
from outfold.tables.checks import align, fault, require
from outfold.tables.reading import read_table

FORMAT = 2  # Format 1 kept only the same texts together, not those that are alike.
_SETTINGS = ("count", "seed", "group", "column", "time")


@dataclass(frozen=True)
class Assignment:
    """Each training row's fold and group, in the file's order."""

    folds: np.ndarray
    groups: np.ndarray
    near: bool  # Whether texts that are only alike share a group. They do not in a user's own or a format 1 file.
    record: dict[str, Any] | None = None  # What to write beside folds that are not on disk yet.

    @property
    def is_stored(self) -> bool:
        return self.record is None

    def trains(self, fold: int) -> np.ndarray:
        """Mark the rows that a fold's model may learn from: none that shares a group with a held-out row.

        That is every row of the other folds, unless the folds follow a column or time, or the text columns have
        changed since they were made.
        """
        rows = ~np.isin(self.groups, self.groups[self.folds == fold])
        if not rows.any():
            raise InputError(
                f"Every training row shares its text or group with a row of fold {fold}, so nothing is left to "
                "train on. Check text and folds.group."
            )
        return rows


def find_folds(path: Path, data: Dataset, competition: Competition) -> Assignment:
    """The folds stored at `path` if they still hold, or else new ones. Nothing is written."""
    if stored := _stored(path, data.train, competition):
        return stored
    groups = find_groups(data.train, competition)
    record = {
        "format": FORMAT,
        "key": _key(data.train, groups, competition),
        **competition.folds.model_dump(),
        "text": competition.text,
    }
    return Assignment(make_folds(data, groups, competition.folds), groups, near=True, record=record)


def write_folds(path: Path, assignment: Assignment, rows: Rows) -> None:
    """Store folds that are new. The ones that they replace move to a history folder."""
    if assignment.is_stored:
        return
    if path.exists() and _record(path) != assignment.record:
        note(f"The rows or the fold settings have changed, so {path} is made again.")
    table = pd.DataFrame({"id": rows.ids, "fold": assignment.folds}).to_csv(index=False, lineterminator="\n")
    contents = {path: table.encode(), path.with_suffix(".json"): json_bytes(assignment.record)}
    replace_set(contents, path.parent / "history")


def _key(rows: Rows, groups: np.ndarray, competition: Competition) -> str:
    return digest(rows.ids[rows.order].tolist(), groups[rows.order], competition.folds.count, competition.folds.seed)


def _record(path: Path) -> dict[str, Any] | None:
    """What outfold wrote beside the folds. A file without it is the user's own."""
    beside = path.with_suffix(".json")
    if not beside.exists():
        return None
    if not isinstance(record := read_json(beside), dict):
        raise InputError(f"{beside} is not the record of {path.name}. Delete it and run again.")
    return record


def _stored(path: Path, rows: Rows, competition: Competition) -> Assignment | None:
    if not path.exists():
        return None
    settings, record = competition.folds, _record(path)
    if record and any(record.get(name) != getattr(settings, name) for name in _SETTINGS):
        return None
    near = record is not None and record.get("format") != 1
    groups = find_groups(rows, competition, near)
    table = read_table(path, ["id", "fold"])
    require(table, ["id", "fold"])
    # Where the rows are those that the file was made for, whatever does not fit is a fault of the file.
    changed = record is not None and record.get("key") != _key(rows, groups, competition)
    if changed and set(table["id"].tolist()) != set(rows.ids):
        return None
    table = align(table, "id", rows.ids, rows.name)
    if record and (settings.column or settings.time):
        folds = follow(rows, settings)
        return Assignment(folds, groups, near) if (table["fold"] == folds.astype(str)).all() else None
    folds = _numbers(table, settings.count)
    if (split := _splits(folds, groups)).any():
        if not record or not changed:
            problem = "in another fold than a row of its group or with its text. Move it, or delete the file."
            raise fault(table, "id", split, problem)
        # Other text columns are no reason to move: `trains` then keeps the new twins out of each other's training.
        named = named_groups([rows], competition)
        if record.get("text") == competition.text or _splits(folds[named >= 0], named[named >= 0]).any():
            return None
    return Assignment(folds, groups, near)


def _splits(folds: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Mark the rows that lie in another fold than the last row of their group."""
    fold_of_group = np.empty(groups.max(initial=0) + 1, np.int64)
    fold_of_group[groups] = folds
    return fold_of_group[groups] != folds


def _numbers(table: pd.DataFrame, count: int) -> np.ndarray:
    folds = pd.to_numeric(table["fold"], errors="coerce").to_numpy(float)
    if (bad := ~np.isin(folds, range(count))).any():
        raise fault(table, "fold", bad, f"not one of 0 to {count - 1}. Correct it or folds.count.")
    if len(np.unique(folds)) < count:
        raise InputError(f"{table.attrs['path']} leaves one of its {count} folds empty. Correct it or folds.count.")
    return folds.astype(np.int64)
