"""Rows that would give each other's labels away: those with texts that are alike, or the same group."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from outfold.config import Competition
from outfold.data.dataset import Rows
from outfold.data.duplicates import join, number_rows, same_rows
from outfold.data.text import Text
from outfold.tables.checks import require


def find_groups(rows: Rows, competition: Competition, near: bool = True) -> np.ndarray:
    """A number for each set of rows tied by their texts or the group column, whatever the file's order."""
    groups = number_rows(rows.texts, near)
    if competition.folds.group:
        require(rows.table, [competition.folds.group])
        named = named_groups([rows], competition)
        members = np.flatnonzero(named >= 0)
        _, first, group_of = np.unique(named[members], return_index=True, return_inverse=True)
        groups = join(groups, members, members[first][group_of])
    numbered = np.empty(len(rows), np.int64)
    numbered[rows.order] = pd.factorize(groups[rows.order])[0]
    return numbered


def named_groups(files: Sequence[Rows], competition: Competition) -> np.ndarray:
    """A number for each value of the group column, over the files' rows in turn. A row without one has -1."""
    column = competition.folds.group
    cells = np.concatenate(
        [rows.table[column].to_numpy(object) if column in rows.table else np.full(len(rows), "") for rows in files]
    )
    numbers = same_rows([Text((cell,)) for cell in cells]) if column in competition.text else pd.factorize(cells)[0]
    return np.where(cells == "", -1, numbers)


class Twins:
    """Finds the rows of another file that share a text or a group with some of the training rows.

    Build it once for a file, then ask for each fold:

        twins = Twins(train, dev, competition)
        safe_to_train_on = ~twins.of(folds == 0)
    """

    def __init__(self, train: Rows, other: Rows, competition: Competition, near: bool = True) -> None:
        self._texts = np.split(number_rows([*train.texts, *other.texts], near), [len(train)])
        self._groups = np.split(named_groups([train, other], competition), [len(train)])

    def of(self, chosen: np.ndarray) -> np.ndarray:
        """Mark the other file's twins of the training rows that `chosen` marks. Both are in their file's order."""
        (train_texts, texts), (train_groups, groups) = self._texts, self._groups
        return np.isin(texts, train_texts[chosen]) | (np.isin(groups, train_groups[chosen]) & (groups >= 0))
