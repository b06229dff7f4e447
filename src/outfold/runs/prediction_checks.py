"""Checks that hold for predictions from any source, a job's or a teammate's."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from outfold.data.dataset import Rows
from outfold.errors import TrainingError
from outfold.tables.checks import fault
from outfold.tasks import Task, Values
from outfold.tasks.ragged import flat

_COLLAPSED = 2e-3  # Of the labels' own spread.
_FEWEST_TEXTS = 5  # A healthy model may give fewer than these the same answer.
_ROUNDING = 5e-3  # How far a label in a teammate's file may lie from the true one.


def is_constant(values: Values, labels: Values) -> bool:
    """One constant target proves nothing: healthy models are nearly constant on one that is noise."""
    return all(flat(values[name]).std(0).max() < _COLLAPSED * np.nanstd(flat(labels[name]), 0).max() for name in values)


def check_varies(oof: Values, rows: Rows, folds: np.ndarray, targets: Mapping[str, Task]) -> None:
    """Raise TrainingError if one fold's model gave all its rows the same answer."""
    labels = {name: task.as_prediction(rows.labels[name], rows.first_texts) for name, task in targets.items()}
    for fold in np.unique(folds):
        held = np.flatnonzero(folds == fold)
        enough = len({rows.texts[row] for row in held}) >= _FEWEST_TEXTS
        if enough and is_constant({name: values[held] for name, values in oof.items()}, labels):
            raise TrainingError(f"fold {fold} collapsed to a constant answer; train that fold again")


def check_labels(oof: pd.DataFrame, rows: Rows, targets: Mapping[str, Task]) -> None:
    """Refuse an OOF file that shows other labels than the data's, spelled as there or as outfold writes them."""
    for name, task in targets.items():
        for column, cells in task.label_cells(rows.labels[name], rows.inputs).items():
            if column not in oof:
                continue
            given, shown = _as_text(oof[column]), _as_text(cells)
            agrees = (given == "") | (shown == "") | _same(given, shown)
            if column in rows.table:
                agrees |= _same(given, _as_text(rows.table[column]))
            if not agrees.all():
                problem = f"but {rows.name} has {shown[~agrees].iloc[0]!r}. Train its model on the same labels."
                raise fault(oof, column, ~agrees.to_numpy(), problem)


def _as_text(cells: object) -> pd.Series:
    return pd.Series(cells).reset_index(drop=True).astype("string").fillna("").astype(object).str.strip()


def _same(left: pd.Series, right: pd.Series) -> pd.Series:
    first, second = [
        pd.to_numeric(cells.str.replace(",", "."), errors="coerce").to_numpy(float) for cells in (left, right)
    ]
    return (left.str.lower() == right.str.lower()) | np.isclose(first, second, rtol=1e-5, atol=_ROUNDING)
