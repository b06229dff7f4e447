"""The other tables of a download that hold texts or labels for the rows of train, dev and test."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from outfold.config import Competition
from outfold.errors import InputError
from outfold.init.case import Case
from outfold.init.columns import look_at
from outfold.init.download import counterpart, role_of, tables_beside
from outfold.init.roles import find_ids, find_label_columns
from outfold.tables.joining import join

Entry = dict[str, Any]  # One [[side_tables]] of the TOML file.
Reader = Callable[[Path, Sequence[str]], pd.DataFrame]  # From a file and the names that its columns may have.
_FEWEST_KEYS = 30  # A model cannot learn to read fewer different texts, yet they would cost tokens on every row.
_MOST_TRIED, _MOST_BYTES = 10, 500e6  # A folder may hold much that is no part of the competition.


def join_side_tables(case: Case, files: Mapping[str, Path], read: Reader) -> list[Entry]:
    """Add to the case's tables what the tables beside them have for their rows."""
    if not _shared_keys(case) and not _lacks_text(case) and set(_named_labels(case)) & set(case.train):
        return []
    others = [path for path in tables_beside(files["train"]) if path not in files.values()]
    others = [path for path in others if role_of(path) in ("train", None) and path.stat().st_size <= _MOST_BYTES]
    entries = []
    for path in others[:_MOST_TRIED]:
        with suppress(InputError):  # Notes and licences are no tables.
            entries += _try(case, read(path, [*case.train, *_named_labels(case)]), files, read)
    return entries


def in_use(entries: Sequence[Entry], case: Case, competition: Competition) -> list[Entry]:
    """Only the columns in use are joined, so that new rows need no table that nothing reads."""
    used = {*competition.input_columns, *competition.label_columns, *competition.folds.columns}
    kept: list[Entry] = []
    for entry in reversed(entries):  # One table's key may come from an earlier one.
        if columns := [column for column in entry["columns"] if column in used]:
            kept.insert(0, entry | {"columns": columns})
            used.add(entry["key"])
    for entry in kept:
        case.decide("side table", entry["train"], f"it has {', '.join(entry['columns'])} for each {entry['key']}")
    return kept


def _try(case: Case, side: pd.DataFrame, files: Mapping[str, Path], read: Reader) -> list[Entry]:
    """Join a table of texts to every split, or one of labels to those that are labelled."""
    path, columns = Path(side.attrs["path"]), [column for column in side if column not in case.train]
    texts = [column for column in columns if look_at(side[column]).is_text]
    splits = [split for split in ("dev", "test") if split in files]
    paths = {"train": path} | {
        split: counterpart(path, split, tables_beside(files[split])) or files[split].with_name(path.name)
        for split in splits
    }
    for key in (key for key in _possible_keys(case) if key in side and side[key].is_unique):
        if texts and (_lacks_text(case) or key in _shared_keys(case)):
            return _add(case, paths, key, texts, read)
        if role_of(path) == "train" and case.train[key].is_unique and _has_the_labels(case, columns):
            return _add(case, {split: own for split, own in paths.items() if split != "test"}, key, columns, read)
    return []


def _add(case: Case, paths: Mapping[str, Path], key: str, columns: list[str], read: Reader) -> list[Entry]:
    """Join in all these splits or in none."""
    lacking = {split: [column for column in columns if column not in getattr(case, split)] for split in paths}
    paths = {split: path for split, path in paths.items() if lacking[split]}
    try:
        _require_own_ids(case, paths, key)
        sides = {path: read(path, [key, *columns]) for path in dict.fromkeys(paths.values())}
        case.extend(
            {split: join(getattr(case, split), sides[path], key, lacking[split]) for split, path in paths.items()}
        )
    except InputError as error:
        case.decide("side table", f"not {paths['train'].name}", str(error))
        return []
    return [{"key": key, "columns": columns, **{split: path.name for split, path in paths.items()}}]


def _require_own_ids(case: Case, paths: Mapping[str, Path], key: str) -> None:
    """Files often number their rows from the start. Then a table made for train would fit the others by chance."""
    train = paths["train"]
    if role_of(train) == "train" and case.train[key].is_unique:
        for split in (split for split, path in paths.items() if split != "train" and path.name == train.name):
            if set(getattr(case, split).get(key, ())) & set(case.train[key]):
                raise InputError(f"the {split} file has no such table of its own, and repeats train's {key}")


def _possible_keys(case: Case) -> list[str]:
    """A label is none: looking up the name of its class would give the answer away."""
    labels: list[str] = []
    with suppress(InputError):  # They may be in a side table themselves.
        trial = replace(case, decisions=[])
        labels, _ = find_label_columns(trial, find_ids(trial))
    return [column for column in case.train if column not in labels and not case.looks[column].is_prose]


def _shared_keys(case: Case) -> list[str]:
    """The columns that may name a text which several rows share."""
    in_both = [column for column in case.train if column in case.test and not case.looks[column].is_prose]
    return [column for column in in_both if _FEWEST_KEYS <= case.train[column].nunique() < len(case.train)]


def _lacks_text(case: Case) -> bool:
    return not any(look.is_text for look in case.looks.values())


def _named_labels(case: Case) -> list[str]:
    return case.targets or ([] if case.sample is None else list(case.sample)[1:])


def _has_the_labels(case: Case, columns: list[str]) -> bool:
    """Whether the labels must be among these columns, since the training file has none."""
    named = set(_named_labels(case))
    is_bare = set(case.train) <= set(case.test)
    return bool(columns and not named & set(case.train) and (is_bare or named & set(columns)))
