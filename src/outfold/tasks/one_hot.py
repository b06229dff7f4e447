"""One of several classes, labelled in a column for each: a 1 among 0s, or shares that add up to 1."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field

from outfold.tables.checks import fault
from outfold.tasks.classes import class_names
from outfold.tasks.columns import cells_of_columns, read_columns
from outfold.tasks.multiclass import Multiclass
from outfold.validation import Strings

_ROUNDING = 0.05  # Three shares of 0.33 still add up to 1.


class OneHot(Multiclass):
    """Truth and values are (rows, classes) shares. The classes are the columns."""

    kind: str = "one_hot"
    columns: Strings = Field(min_length=2)
    one_cell: bool = False  # Whether the submission names the class in one column. A sample decides it.

    @property
    def label_columns(self) -> list[str]:
        return self.columns

    def settled(self, tables: Sequence[pd.DataFrame]) -> Self:
        return self.model_copy(update={"classes": self.columns})

    def read_labels(self, table: pd.DataFrame) -> np.ndarray:
        return self._shares(table, self.columns)

    def _shares(self, table: pd.DataFrame, columns: list[str]) -> np.ndarray:
        shares = read_columns(self, table, columns)
        totals = shares.sum(1, keepdims=True)
        if (bad := np.abs(totals[:, 0] - 1) > _ROUNDING).any():
            problem = f"and with the other columns of {self.name} that row adds up to {totals[bad][0, 0]:g}, not 1."
            remedy = 'Correct it or, if a row may have any number of labels, use kind = "multilabel".'
            raise fault(table, columns[0], bad, f"{problem} {remedy}")
        return shares / totals

    def strata(self, truth: np.ndarray, bins: int) -> np.ndarray:
        return _likeliest(truth)

    def as_prediction(self, truth: np.ndarray, texts: Sequence[str]) -> np.ndarray:
        return truth

    def as_truth(self, labels: np.ndarray) -> np.ndarray:
        return labels

    @property
    def answer_forms(self) -> list[list[str]]:
        if self.ranks or (self.one_cell and self.decides):
            return [[self.name]]
        return [self.columns, [self.name]] if self.decides else [self.columns]

    def fitted_to_sample(self, sample: pd.DataFrame, columns: list[str]) -> Self:
        if len(columns) > 1:
            return self
        return super().fitted_to_sample(sample, columns).model_copy(update={"one_cell": True})

    def answer_cells(self, answers: np.ndarray, table: pd.DataFrame) -> list[Any]:
        if self.decides and len(self.answer_columns) > 1:
            return [(answers == place).astype(int) for place in range(len(self.columns))]
        return super().answer_cells(answers, table)

    def read_answers(self, submission: pd.DataFrame, columns: list[str], table: pd.DataFrame) -> np.ndarray:
        if self.decides and len(columns) > 1:
            return _likeliest(self._shares(submission, columns))
        return super().read_answers(submission, columns, table)

    def label_cells(self, truth: np.ndarray, table: pd.DataFrame) -> dict[str, Any]:
        return cells_of_columns(truth, self.columns)

    def shown(self, truth: np.ndarray, table: pd.DataFrame) -> Any:
        return class_names(self.classes, _likeliest(truth))

    def shown_prediction(self, values: np.ndarray, table: pd.DataFrame) -> Any:
        return self.shown(values, table)

    def readable(self, truth: np.ndarray, answers: np.ndarray, table: pd.DataFrame) -> tuple[Any, Any]:
        return super().readable(truth, answers, table) if self.decides else (truth, answers)


def _likeliest(shares: np.ndarray) -> np.ndarray:
    """Each row's class index, or NaN where it has no label."""
    return np.where(np.isnan(shares[:, 0]), np.nan, shares.argmax(1))
