"""Leaderboard metrics.

Tuning and the bootstrap call these tens of thousands of times, where scikit-learn's input checks cost more than the
arithmetic, so they are plain NumPy. The tests hold each one to scikit-learn's, SciPy's or seqeval's value.
A metric that only one kind of target has stands in that kind's file.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

# The score when each row counts as many times as the array says. The bootstrap draws those counts.
Resampler = Callable[[np.ndarray], float]


@dataclass(frozen=True)
class Metric:
    """`function(truth, answers)` is the score of the labelled rows."""

    function: Callable[..., Any]
    sign: int = 1  # -1 where lower is better.
    decided: bool = False  # Whether it scores decisions, such as classes, and not the predictions themselves.

    def score(self, truth: Any, answers: Any, table: pd.DataFrame) -> float:
        return float(self.function(truth, answers))

    def resampler(self, truth: Any, answers: Any, table: pd.DataFrame) -> Resampler:
        def score(times: np.ndarray) -> float:
            rows = np.repeat(np.arange(len(times)), times)
            return self.score(truth[rows], answers[rows], table)

        return score


@dataclass(frozen=True)
class FromTask(Metric):
    """A metric that must know its target, such as the names of the tags. `function(task)` makes the real one."""


@dataclass(frozen=True)
class Counted(Metric):
    """A metric that is quick to resample: `function(truth, answers)` does the slow part once, and gives a Resampler."""

    def score(self, truth: Any, answers: Any, table: pd.DataFrame) -> float:
        return float(self.function(truth, answers)(np.ones(len(truth))))

    def resampler(self, truth: Any, answers: Any, table: pd.DataFrame) -> Resampler:
        return self.function(truth, answers)


def summed(tally: Callable[[Any, Any], Any], total: Callable[[Any], Any] = float, **about: Any) -> Counted:
    """A metric of means over the rows. `tally` gives numbers for each row, and `total` makes their means a score."""

    def prepare(truth: Any, answers: Any) -> Resampler:
        tallies = np.asarray(tally(truth, answers), float)  # (rows, ...)
        return lambda times: float(total(np.tensordot(times, tallies, 1) / times.sum()))

    return Counted(prepare, **about)


def ratio(top: Any, bottom: Any) -> Any:
    """The quotient, or 0 where both are 0."""
    return top / np.where(bottom == 0, 1, bottom)


def f1_of_tallies(tallies: np.ndarray) -> Any:
    """F1 from the hits, and from the true and the said items together."""
    return ratio(2 * tallies[0], tallies[1])


def confusion(truth: np.ndarray, answers: np.ndarray, size: int) -> Callable[[np.ndarray | None], np.ndarray]:
    """From how many times each row counts, or None for once, to counts with the truth down and the answer across."""
    cells = truth.astype(int) * size + answers.astype(int)
    return lambda times: np.bincount(cells, times, size * size).reshape(size, size).astype(float)


def _accuracy(counts: np.ndarray) -> Any:
    return counts.trace(axis1=-2, axis2=-1) / counts.sum((-2, -1))


def _class_f1(counts: np.ndarray) -> Any:
    return ratio(2 * counts.diagonal(axis1=-2, axis2=-1), counts.sum(-1) + counts.sum(-2))


def _macro_f1(counts: np.ndarray) -> Any:
    return _class_f1(counts).sum(-1) / (counts.sum(-1) + counts.sum(-2) > 0).sum(-1)


def _mcc(counts: np.ndarray) -> Any:
    true, said = (counts.sum(axis) / counts.sum((-2, -1))[..., None] for axis in (-1, -2))
    spread = np.clip((1 - (true**2).sum(-1)) * (1 - (said**2).sum(-1)), 0, None)
    return ratio(_accuracy(counts) - (true * said).sum(-1), np.sqrt(spread))


def _kappa(counts: np.ndarray) -> Any:
    levels = np.arange(counts.shape[-1])
    cost = (levels[:, None] - levels) ** 2
    chance = (counts.sum(-1)[..., None] * counts.sum(-2)[..., None, :] * cost).sum((-2, -1)) / counts.sum((-2, -1))
    return ratio(chance - (counts * cost).sum((-2, -1)), chance)


# Each takes one confusion matrix or a stack of them, so that a sweep scores every threshold at once.
OF_CONFUSION: dict[str, Callable[[np.ndarray], Any]] = {
    "accuracy": _accuracy,
    "f1": lambda counts: _class_f1(counts)[..., 1],
    "precision": lambda counts: ratio(counts[..., 1, 1], counts[..., :, 1].sum(-1)),
    "recall": lambda counts: ratio(counts[..., 1, 1], counts[..., 1, :].sum(-1)),
    "macro_f1": _macro_f1,
    "mcc": _mcc,
    "qwk": _kappa,
}


def hard(truth: np.ndarray) -> np.ndarray:
    """Class indexes from labels that may be a share for each class."""
    return truth.argmax(1) if truth.ndim == 2 else truth


def of_classes(name: str) -> Counted:
    """One of `OF_CONFUSION` as a metric of class indexes."""

    def prepare(truth: np.ndarray, answers: np.ndarray) -> Resampler:
        classes = hard(truth)
        counts = confusion(classes, answers, int(max(classes.max(), answers.max(), 1)) + 1)
        return lambda times: float(OF_CONFUSION[name](counts(times)))

    return Counted(prepare, decided=True)


def area_under_roc(truth: np.ndarray, scores: np.ndarray) -> Resampler:
    """The chance that a positive row outscores a negative one. A fractional label is positive from 0.5."""
    places = np.unique(scores, return_inverse=True)[1]  # Equal scores share a place.
    positive = truth >= 0.5
    ones, zeros = np.flatnonzero(positive), np.flatnonzero(~positive)
    one_places, zero_places, size = places[ones], places[zeros], places.max() + 1

    def score(times: np.ndarray) -> float:
        negatives, positives = np.bincount(zero_places, times[zeros], size), times[ones]
        beaten = np.cumsum(negatives) - negatives / 2
        pairs = negatives.sum() * positives.sum()
        return float(positives @ beaten[one_places] / pairs) if pairs else np.nan

    return score


def mean_area(truth: np.ndarray, scores: np.ndarray) -> Resampler:
    """The mean AUC of the columns that have both answers, or 0.5 where none has."""
    columns = zip(truth.reshape(len(truth), -1).T, scores.reshape(len(scores), -1).T, strict=True)
    areas = [area_under_roc(*pair) for pair in columns]

    def score(times: np.ndarray) -> float:
        found = [value for area in areas if not np.isnan(value := area(times))]
        return float(np.mean(found)) if found else 0.5

    return score


def _binary_log_losses(truth: np.ndarray, said: np.ndarray) -> np.ndarray:
    losses = -truth * np.log(said.clip(1e-15)) - (1 - truth) * np.log((1 - said).clip(1e-15))
    return losses.reshape(len(truth), -1).mean(1)


AUC = Counted(mean_area)
BINARY_LOG_LOSS = summed(_binary_log_losses, sign=-1)
