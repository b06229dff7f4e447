"""Labels that are spread over several columns, one for each class."""

import numpy as np
import pandas as pd

from outfold.tables.checks import fault
from outfold.tasks.base import Task
from outfold.tasks.binary import read_fractions


def read_columns(task: Task, table: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """(rows, columns) numbers from 0 to 1. A row has all of them or none."""
    truth = np.column_stack([read_fractions(task, table, column) for column in columns])
    missing = np.isnan(truth)
    if (gaps := missing & ~missing.all(1, keepdims=True)).any():
        first = gaps.any(0).argmax()
        remedy = "Fill it in, or make each column a binary target of its own, which may have gaps."
        raise fault(table, columns[first], gaps[:, first], f"but the row's other labels are given. {remedy}")
    return truth


def cells_of_columns(truth: np.ndarray, columns: list[str]) -> dict[str, object]:
    """Each column's labels, as whole numbers unless some are fractions."""
    fractions = (truth % 1 > 0).any()
    return {
        name: own if fractions else pd.array(own, dtype="Int64") for name, own in zip(columns, truth.T, strict=True)
    }
