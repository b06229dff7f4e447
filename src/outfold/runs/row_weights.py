"""What each training row counts for: by a column, and by how rare its class is among the fold's own rows."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from outfold.config import Member
from outfold.errors import InputError
from outfold.tables.cells import numbers
from outfold.tables.checks import fault, require
from outfold.tasks import Task, Values
from outfold.tasks.heads import Softmax


def _has_classes(task: Task) -> bool:
    return task.unit == "row" and task.head.gives_probabilities


def check_weights(settings: Member, targets: Mapping[str, Task]) -> None:
    if settings.weight_power != 1 and not settings.weight_column:
        raise InputError("weight_power needs a weight_column. Add one.")
    if settings.balance_classes and not any(map(_has_classes, targets.values())):
        raise InputError("balance_classes needs a target with one or more classes for each row. Remove it.")


def column_weights(settings: Member, table: pd.DataFrame) -> np.ndarray | None:
    """The weight column to its power. NaN marks a row with no finite weight: an empty cell, or the inverse of 0."""
    if not (column := settings.weight_column):
        return None
    require(table, [column])
    values = numbers(table, column)
    if (values < 0).any():
        raise fault(table, column, values < 0, "but a weight cannot be negative. Correct it.")
    with np.errstate(divide="ignore"):
        weights = values**settings.weight_power
    weights[np.isinf(weights)] = np.nan
    if not (weights > 0).any():
        raise InputError(f"{table.attrs['path']}: {column} gives no row a weight above 0. Choose another column.")
    return weights


def training_weights(
    settings: Member, targets: Mapping[str, Task], labels: Values, from_column: np.ndarray
) -> np.ndarray | None:
    """A weight for each of a fold's rows, with a mean of 1. A row whose `from_column` is NaN gets the median."""
    if not settings.weight_column and not settings.balance_classes:
        return None
    known = ~np.isnan(from_column)
    weights = np.where(known, from_column, np.median(from_column[known]) if known.any() else 1.0)
    if settings.balance_classes:
        rarities = [_rarity(task, labels[name]) for name, task in targets.items() if _has_classes(task)]
        weights = weights * np.mean(rarities, 0)
    return weights / weights.mean()


def _rarity(task: Task, labels: np.ndarray) -> np.ndarray:
    """The weights that give each class the same total. A row with no label gets 1."""
    columns = labels.reshape(len(labels), -1)  # (rows, width)
    # One choice among all the columns, or a yes or no for each: (rows, choices, classes)
    shares = columns[:, None] if isinstance(task.head, Softmax) else np.stack([1 - columns, columns], 2)
    frequency = np.nanmean(shares, 0)  # (choices, classes)
    per_class = 1 / (frequency.clip(1e-12) * (frequency > 0).sum(1, keepdims=True))
    return np.nan_to_num((shares * per_class).sum(2).mean(1), nan=1.0)
