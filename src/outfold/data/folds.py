"""Dealing rows into folds: stratified without splitting a group, as a column says, or in time order."""

import numpy as np
import pandas as pd

from outfold.config import Folds
from outfold.data.dataset import Dataset, Rows
from outfold.errors import InputError
from outfold.tables.checks import fault, require

_BINS = 4


def _strata(data: Dataset) -> np.ndarray:
    """A number for each combination of classes and value bins, in the order of the first target."""
    strata = np.zeros(len(data.train), np.int64)
    bins = _BINS if len(data.targets) > 1 else 5 * _BINS
    for name, task in sorted(data.targets.items(), key=lambda pair: not pair[1].classes):
        values = task.strata(data.train.labels[name], bins)
        codes = np.unique(values, return_inverse=True)[1]
        strata = np.unique(strata * (codes.max() + 1) + codes, return_inverse=True)[1]
    return strata


def assign(strata: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Deal the groups, largest first, each to the fold that has least of its strata, then fewest rows.

    This is StratifiedGroupKFold's rule at a cost that stays small with a million groups.
    """
    members = np.split(strata[np.argsort(groups, kind="stable")], np.cumsum(np.bincount(groups))[:-1])
    sizes, lowest = np.bincount(groups), np.full(len(members), strata.max())
    np.minimum.at(lowest, groups, strata)
    dealt = np.zeros((strata.max() + 1, count))
    totals, folds = np.zeros(count), np.empty(len(members), np.int64)
    for group in np.lexsort((np.random.default_rng(seed).random(len(members)), lowest, -sizes)):
        own = members[group]
        crowding = dealt[own].mean(0) if len(own) > 1 else dealt[own[0]]
        folds[group] = fold = (crowding + totals / len(strata)).argmin()
        np.add.at(dealt[:, fold], own, 1)
        totals[fold] += len(own)
    return folds[groups]


def make_folds(data: Dataset, groups: np.ndarray, settings: Folds) -> np.ndarray:
    """Each training row's fold, in the file's order."""
    if settings.column or settings.time:
        return follow(data.train, settings)
    if groups.max() + 1 < settings.count:
        raise InputError(
            f"{data.train.table.attrs['path']} has {groups.max() + 1} groups of rows that must stay together, too few "
            f"for {settings.count} folds. Lower folds.count, or check folds.group."
        )
    return assign(_strata(data), groups, settings.count, settings.seed)


def follow(rows: Rows, settings: Folds) -> np.ndarray:
    """The folds that `folds.column` or `folds.time` dictates."""
    table, column = rows.table, str(settings.column or settings.time)
    require(table, [column])
    if (empty := table[column] == "").any():
        raise fault(table, column, empty, "but the folds follow that column. Fill it in.")
    values = pd.to_numeric(table[column], errors="coerce")
    if values.isna().any():
        values = _times(table, column) if settings.time else table[column]
    rank = pd.factorize(values, sort=True)[0]
    found = rank.max() + 1
    if found < settings.count or (settings.column and found > settings.count):
        remedy = f"Set folds.count = {found}, or" if found > 1 else "Please"
        raise InputError(
            f"{table.attrs['path']}: {column} has {found} distinct values, but there are {settings.count} folds. "
            f"{remedy} choose another column."
        )
    return rank if settings.column else _blocks(np.bincount(rank), settings.count)[rank]


def _times(table: pd.DataFrame, column: str) -> pd.Series:
    """Only year-first dates are read, because 01/02/2024 could be either of two days."""
    times = pd.to_datetime(table[column], errors="coerce", format="ISO8601", utc=True)
    if times.isna().any():
        numbers = pd.to_numeric(table[column], errors="coerce")
        bad = min(times.isna(), numbers.isna(), key=sum)
        raise fault(table, column, bad, "but folds.time needs numbers, or dates such as 2024-01-31 09:30. Rewrite it.")
    return times


def _blocks(sizes: np.ndarray, count: int) -> np.ndarray:
    """Cut moments, given as their numbers of rows, into `count` runs of about equal size, none of them empty."""
    middles, blocks, start = np.cumsum(sizes) - sizes / 2, np.zeros(len(sizes), np.int64), 0
    for block in range(1, count):
        done = sizes[:start].sum()
        even = np.searchsorted(middles, done + (sizes.sum() - done) / (count - block + 1))
        start = int(np.clip(even, start + 1, len(sizes) - (count - block)))
        blocks[start:] = block
    return blocks
