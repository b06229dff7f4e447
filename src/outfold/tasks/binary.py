"""A yes or no for each row. Where probabilities are scored, a label may also be a fraction."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import model_validator as validator

from outfold.tables.cells import is_number, numbers, plain_label
from outfold.tables.checks import fault
from outfold.tasks.base import Decision, Task
from outfold.tasks.classes import BITS, NO_AND_YES, class_names, labels_in, read_classes, spelled_like
from outfold.tasks.heads import Sigmoid
from outfold.tasks.metrics import AUC, BINARY_LOG_LOSS, OF_CONFUSION, of_classes
from outfold.validation import Probability


def sweep(truth: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every threshold that gives other answers, from 1 down to 0, with its confusion matrix."""
    order = np.argsort(-values)
    ranked = values[order]
    ends = np.flatnonzero(np.diff(ranked, append=-1))
    thresholds = np.append((np.append(1.0, ranked[ends[:-1]]) + ranked[ends]) / 2, 0.0)
    said = np.append(0, ends + 1)
    hits = np.append(0, np.cumsum(truth[order] >= 0.5)[ends])
    cells = np.array([[len(truth) - hits[-1] - said + hits, said - hits], [hits[-1] - hits, hits]], float)
    counts = np.moveaxis(cells, -1, 0)  # With each cell's counts together in memory, sums over cells are far quicker.
    first = int(ranked[0] >= 1)  # No threshold up to 1 says no to a prediction of 1.
    return thresholds[first:], counts[first:]


def best_threshold(thresholds: np.ndarray, scores: np.ndarray) -> float:
    """Of those that tie, the nearest to 0.5."""
    tied = thresholds[scores >= scores.max() - 1e-12]
    return float(tied[np.abs(tied - 0.5).argmin()])


def no_and_yes(cells: Iterable[str]) -> list[str] | None:
    """The cells' own way to say no and yes, such as False and True, if they have one."""
    seen = [label for label, _ in Counter(map(plain_label, cells)).most_common() if label.lower() in BITS]
    if not seen:
        return None
    pair = next(pair for pair in NO_AND_YES if seen[0].lower() in pair)
    cased = str.lower if seen[0].islower() else str.upper if seen[0].isupper() else str.title
    return [next((label for label in seen if label.lower() == word), cased(word)) for word in pair]


def _has_fractions(task: Task, table: pd.DataFrame, column: str) -> bool:
    plain = {*BITS, *task.missing_cells()}
    return any(is_number(label.replace(",", ".")) for label in labels_in([table], column) if label.lower() not in plain)


def read_fractions(task: Task, table: pd.DataFrame, column: str) -> np.ndarray:
    """A column of numbers from 0 to 1, or of any way to say no and yes."""
    codes, cells = pd.factorize(table[column])
    meaning = BITS | dict.fromkeys(task.missing_cells(), np.nan)
    if all(plain_label(cell).lower() in meaning for cell in cells):
        return np.array([meaning[plain_label(cell).lower()] for cell in cells], float)[codes]
    values = numbers(table, column, task.missing_cells())
    if (bad := (values < 0) | (values > 1)).any():
        raise fault(table, column, bad, "not from 0 to 1. Correct it, or list it in the target's missing = [...].")
    return values


class Binary(Task):
    """Truth and values are one number a row, from 0 to 1."""

    head = Sigmoid()
    stackable = is_condition = True
    metrics = {name: of_classes(name) for name in ("accuracy", "f1", "macro_f1", "mcc")} | {
        "auc": AUC,
        "mean_auc": AUC,
        "log_loss": BINARY_LOG_LOSS,
    }

    kind: str = "binary"
    thresholds: list[Probability] = []

    @validator(mode="after")
    def _has_two_classes(self) -> Self:
        if len(self.classes) not in (0, 2):
            raise ValueError("a binary target has classes = [negative, positive]")
        return self

    @property
    def _synonyms(self) -> dict[str, int]:
        """One way to say no and yes stands for them all."""
        return BITS if [BITS.get(plain_label(label).lower()) for label in self.classes] == [0, 1] else {}

    def settled(self, tables: Sequence[pd.DataFrame]) -> Self:
        cells = tables[0].get(self.name, [])
        return self.model_copy(update={"classes": self.classes or no_and_yes(cells) or ["0", "1"]})

    def read_labels(self, table: pd.DataFrame) -> np.ndarray:
        if not self._synonyms or not _has_fractions(self, table, self.name):
            return read_classes(self, table, self.name, self._synonyms)
        truth = read_fractions(self, table, self.name)
        if self.decides:
            remedy = "Round the labels, or use a metric of probabilities, such as auc."
            raise fault(table, self.name, truth % 1 > 0, f"but {self.metric} needs 0 or 1. {remedy}")
        return truth

    def strata(self, truth: np.ndarray, bins: int) -> np.ndarray:
        return np.floor(4 * truth)  # Fractions go by quarters.

    @property
    def has_threshold(self) -> bool:
        return self.decides

    def decide(self, values: np.ndarray, decision: Decision, table: pd.DataFrame) -> np.ndarray:
        return (values >= decision.get("threshold", 0.5)).astype(float) if self.decides else values

    def decisions(self, truth: np.ndarray, values: np.ndarray) -> list[Decision]:
        if not self.decides:
            return []
        thresholds, counts = sweep(truth, values)
        youden = (counts[:, :, 1] / counts.sum(2).clip(1)) @ [-1, 1]
        names = [self.metric] if self.metric in OF_CONFUSION else ["f1", "accuracy"]
        found = [
            best_threshold(thresholds, scores) for scores in (*(OF_CONFUSION[name](counts) for name in names), youden)
        ]
        return [{"threshold": threshold} for threshold in (0.5, *found, *self.thresholds, 0.05, 0.95)]

    def other_scores(self, truth: Any, values: Any, answers: Any, table: pd.DataFrame) -> dict[str, float]:
        said = answers if self.decides else values >= 0.5
        scores = {
            name: of_classes(name).score(truth >= 0.5, said, table) for name in ("accuracy", "precision", "recall")
        }
        return scores | {"auc": AUC.score(truth, values, table)}

    def constant_answers(self, truth: np.ndarray, table: pd.DataFrame) -> list[Any]:
        return [np.full(len(truth), constant) for constant in ((0.0, 1.0) if self.decides else (truth.mean(),))]

    def fitted_to_sample(self, sample: pd.DataFrame, columns: list[str]) -> Self:
        cells = sample[columns[0]]
        if not self.decides and cells.isin([label for label in self.classes if not is_number(label)]).all():
            remedy = f"but {self.metric} needs probabilities. Use a metric of labels, such as f1 or accuracy."
            raise fault(sample, cells.name, cells.index, remedy)
        if self._synonyms and cells.map(plain_label).str.lower().isin(BITS).all():
            return self.model_copy(update={"classes": spelled_like(no_and_yes(cells) or self.classes, cells)})
        return self

    def answer_cells(self, answers: np.ndarray, table: pd.DataFrame) -> list[Any]:
        return [class_names(self.classes, answers) if self.decides else answers]

    def read_answers(self, submission: pd.DataFrame, columns: list[str], table: pd.DataFrame) -> np.ndarray:
        if self.decides:
            return read_classes(self, submission, columns[0], self._synonyms)
        return super().read_answers(submission, columns, table)

    def label_cells(self, truth: np.ndarray, table: pd.DataFrame) -> dict[str, Any]:
        return {self.name: truth if (truth % 1 > 0).any() else pd.array(truth, dtype="Int64")}
