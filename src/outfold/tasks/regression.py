"""A number for each row. Under quadratic weighted kappa it is one of a few ordered levels."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import model_validator as validator

from outfold.errors import InputError
from outfold.tables.cells import is_number, numbers
from outfold.tables.checks import fault
from outfold.tasks.base import Decision, Task
from outfold.tasks.classes import MAX_CLASSES, class_names, spelled_like
from outfold.tasks.heads import Value
from outfold.tasks.metrics import Counted, FromTask, Metric, Resampler, of_classes, summed


def _pearson(truth: np.ndarray, values: np.ndarray) -> float:
    return float(np.corrcoef(truth, values)[0, 1]) if np.ptp(truth) and np.ptp(values) else 0.0


def _ranks(values: np.ndarray) -> np.ndarray:
    _, places, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(ties) - (ties - 1) / 2)[places]


def _kappa(levels: np.ndarray) -> Counted:
    def prepare(truth: np.ndarray, answers: np.ndarray) -> Resampler:
        return of_classes("qwk").function(np.searchsorted(levels, truth), np.searchsorted(levels, answers))

    return Counted(prepare, decided=True)


_RMSE = summed(lambda truth, values: np.square(truth - values), np.sqrt, sign=-1)


class Regression(Task):
    """Truth and values are one number a row. `classes` are the levels, where the answers must be among them."""

    head = Value()
    stackable = True
    metrics = {
        "rmse": _RMSE,
        "mcrmse": _RMSE,  # The overall score is the mean of the targets'.
        "mae": summed(lambda truth, values: np.abs(truth - values), sign=-1),
        "pearson": Metric(_pearson),
        "spearman": Metric(lambda truth, values: _pearson(_ranks(truth), _ranks(values))),
        "qwk": FromTask(lambda task: _kappa(task.levels), decided=True),
    }

    kind: str = "regression"
    range: tuple[float, float] | None = None

    @validator(mode="after")
    def _numbers_are_in_order(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("range = [lowest, highest] needs its lowest value first")
        if not all(map(is_number, self.classes)) or (np.diff(self.levels) <= 0).any():
            raise ValueError("the classes of a regression target are its levels: numbers, from low to high")
        return self

    @property
    def levels(self) -> np.ndarray:
        return np.array(self.classes, dtype=float)

    @property
    def bounds(self) -> tuple[float, float] | None:
        return self.range

    @property
    def decides(self) -> bool:
        return self.metric == "qwk" or (":" in self.metric and bool(self.classes))

    def settled(self, tables: Sequence[pd.DataFrame]) -> Self:
        if self.classes or not self.decides:
            return self
        seen = np.unique(np.concatenate([self.read_labels(table) for table in tables if self.name in table]))
        levels = [np.format_float_positional(value, trim="-") for value in seen[~np.isnan(seen)]]
        if not 2 <= len(levels) <= MAX_CLASSES:
            raise InputError(
                f"{tables[0].attrs['path']}: {self.name} has {len(levels)} levels, but qwk needs 2 to {MAX_CLASSES}. "
                "Check the column and the metric."
            )
        return self.model_copy(update={"classes": levels})

    def read_labels(self, table: pd.DataFrame) -> np.ndarray:
        return self._read(table, self.name)

    def _read(self, table: pd.DataFrame, column: str) -> np.ndarray:
        values = numbers(table, column, self.missing_cells())
        if self.range and (bad := (values < self.range[0]) | (values > self.range[1])).any():
            raise fault(table, column, bad, f"outside the range {list(self.range)}. Correct it or the range.")
        if self.classes and (bad := ~np.isin(values, self.levels) & ~np.isnan(values)).any():
            raise fault(table, column, bad, f"not one of the levels {', '.join(self.classes)}. Correct it.")
        return values

    def strata(self, truth: np.ndarray, bins: int) -> np.ndarray:
        return truth if self.classes else super().strata(truth, bins)

    def decide(self, values: np.ndarray, decision: Decision, table: pd.DataFrame) -> np.ndarray:
        if not self.decides:
            return super().decide(values, decision, table)
        return self.levels[np.searchsorted(np.sort(decision.get("cuts", self._midpoints)), values)]

    @property
    def _midpoints(self) -> np.ndarray:
        return (self.levels[1:] + self.levels[:-1]) / 2

    def decisions(self, truth: np.ndarray, values: np.ndarray) -> list[Decision]:
        if not self.decides:
            return []
        # These cuts give each level as many answers as it has labels.
        matching = np.quantile(values, [(truth <= level).mean() for level in self.levels[:-1]])
        between, margin = (matching + self._midpoints) / 2, np.diff(self.levels) / 4
        candidates = (self._midpoints, matching, between, between - margin, between + margin)
        return [{"cuts": cuts.tolist()} for cuts in candidates]

    def constant_answers(self, truth: np.ndarray, table: pd.DataFrame) -> list[Any]:
        constants = self.levels if self.decides else (truth.mean(), np.median(truth))
        return [np.full(len(truth), constant) for constant in constants]

    def fitted_to_sample(self, sample: pd.DataFrame, columns: list[str]) -> Self:
        cells = sample[columns[0]]
        return self.model_copy(update={"classes": spelled_like(self.classes, cells)})

    def answer_cells(self, answers: np.ndarray, table: pd.DataFrame) -> list[Any]:
        return [class_names(self.classes, np.searchsorted(self.levels, answers)) if self.decides else answers]

    def read_answers(self, submission: pd.DataFrame, columns: list[str], table: pd.DataFrame) -> np.ndarray:
        return self._read(submission, columns[0]) if self.decides else numbers(submission, columns[0])
