"""Leaderboard metrics.

Tuning and the bootstrap call these tens of thousands of times, where scikit-learn's input checks cost more than the
arithmetic, so they are plain NumPy. The tests hold each one to scikit-learn's or SciPy's value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from outfold.config.schema import Target

# By target: one number a row, or one probability a class for multiclass and choice. NaN marks a missing label.
Values = dict[str, np.ndarray]


def confusion(truth: np.ndarray, answers: np.ndarray, size: int) -> np.ndarray:
    """Counts with the true class down and the answer across."""
    cells = truth.astype(int) * size + answers.astype(int)
    return np.bincount(cells, minlength=size * size).reshape(size, size).astype(float)


def _ratio(top: Any, bottom: Any) -> Any:
    return top / np.where(bottom == 0, 1, bottom)


def _accuracy(counts: np.ndarray) -> Any:
    return counts.trace(axis1=-2, axis2=-1) / counts.sum((-2, -1))


def _class_f1(counts: np.ndarray) -> Any:
    return _ratio(2 * counts.diagonal(axis1=-2, axis2=-1), counts.sum(-1) + counts.sum(-2))


def _macro_f1(counts: np.ndarray) -> Any:
    return _class_f1(counts).sum(-1) / (counts.sum(-1) + counts.sum(-2) > 0).sum(-1)


def _mcc(counts: np.ndarray) -> Any:
    true, said = (counts.sum(axis) / counts.sum((-2, -1))[..., None] for axis in (-1, -2))
    spread = np.clip((1 - (true**2).sum(-1)) * (1 - (said**2).sum(-1)), 0, None)
    return _ratio(_accuracy(counts) - (true * said).sum(-1), np.sqrt(spread))


def _kappa(counts: np.ndarray) -> Any:
    levels = np.arange(counts.shape[-1])
    cost = (levels[:, None] - levels) ** 2
    chance = (counts.sum(-1)[..., None] * counts.sum(-2)[..., None, :] * cost).sum((-2, -1)) / counts.sum((-2, -1))
    return _ratio(chance - (counts * cost).sum((-2, -1)), chance)


def _ranks(values: np.ndarray) -> np.ndarray:
    _, places, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(ties) - (ties - 1) / 2)[places]


def _auc(truth: np.ndarray, scores: np.ndarray) -> float:
    if scores.ndim == 2:
        return float(np.mean([_auc(truth == label, scores[:, int(label)]) for label in np.unique(truth)]))
    positive = truth == 1
    ones, zeros = int(positive.sum()), int((~positive).sum())
    return (_ranks(scores)[positive].sum() - ones * (ones + 1) / 2) / (ones * zeros) if ones and zeros else 0.5


def true_class_probability(truth: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    if probabilities.ndim == 1:
        return np.where(truth == 1, probabilities, 1 - probabilities)
    return _ratio(probabilities[np.arange(len(truth)), truth.astype(int)], probabilities.sum(1))


def _pearson(truth: np.ndarray, values: np.ndarray) -> float:
    return float(np.corrcoef(truth, values)[0, 1]) if np.ptp(truth) and np.ptp(values) else 0.0


@dataclass(frozen=True)
class Metric:
    sign: int = 1  # -1 where lower is better.
    of_counts: Callable[[np.ndarray], Any] | None = None  # For metrics of labels; takes stacks of confusions too.
    of_values: Callable[[np.ndarray, np.ndarray], Any] | None = None


METRICS = {
    "accuracy": Metric(of_counts=_accuracy),
    "f1": Metric(of_counts=lambda counts: _class_f1(counts)[..., 1]),
    "precision": Metric(of_counts=lambda counts: _ratio(counts[..., 1, 1], counts[..., :, 1].sum(-1))),
    "recall": Metric(of_counts=lambda counts: _ratio(counts[..., 1, 1], counts[..., 1, :].sum(-1))),
    "macro_f1": Metric(of_counts=_macro_f1),
    "mcc": Metric(of_counts=_mcc),
    "qwk": Metric(of_counts=_kappa),
    "auc": Metric(of_values=_auc),
    "log_loss": Metric(-1, of_values=lambda y, p: -np.log(true_class_probability(y, p).clip(1e-15)).mean()),
    "rmse": Metric(-1, of_values=lambda y, p: np.sqrt(np.square(y - p).mean())),
    "mae": Metric(-1, of_values=lambda y, p: np.abs(y - p).mean()),
    "pearson": Metric(of_values=_pearson),
    "spearman": Metric(of_values=lambda y, p: _pearson(_ranks(y), _ranks(p))),
}


def wants_labels(target: Target) -> bool:
    return METRICS[target.metric].of_counts is not None


def levels(target: Target) -> np.ndarray:
    """The values that an ordinal target takes."""
    return np.array(target.classes, dtype=float)


def score(target: Target, truth: np.ndarray, answers: np.ndarray, metric: str | None = None) -> float:
    """The score of final answers (labels, probabilities or values, as the metric wants) on the labelled rows."""
    known = ~np.isnan(truth)
    if not known.all():
        truth, answers = truth[known], answers[known]
    if not len(truth):
        return float("nan")
    chosen = METRICS[metric or target.metric]
    if chosen.of_values:
        return float(chosen.of_values(truth, answers))
    assert chosen.of_counts
    if target.kind == "regression":
        truth, answers = np.searchsorted(levels(target), truth), np.searchsorted(levels(target), answers)
    return float(chosen.of_counts(confusion(truth, answers, len(target.classes))))


def gain(target: Target, truth: np.ndarray, answers: np.ndarray) -> float:
    """The score, signed so that higher is better."""
    return METRICS[target.metric].sign * score(target, truth, answers)


def decide(
    target: Target, values: np.ndarray, threshold: float | None = None, cuts: list[float] | None = None
) -> np.ndarray:
    """Turn predictions into the answers that the target's metric scores."""
    if not wants_labels(target):
        return values.clip(*target.range) if target.range else values
    if target.has_columns:
        return values.argmax(1).astype(float)
    if target.kind == "binary":
        return (values >= (0.5 if threshold is None else threshold)).astype(float)
    steps = levels(target)
    return steps[np.searchsorted((steps[1:] + steps[:-1]) / 2 if cuts is None else cuts, values)]


def link(target: Target, scores: np.ndarray) -> np.ndarray:
    """From (rows, outputs) of a linear model to predictions."""
    if target.has_columns:
        return softmax(scores, axis=1)
    return expit(scores[:, 0]) if target.kind == "binary" else scores[:, 0]


def as_prediction(target: Target, truth: np.ndarray) -> np.ndarray:
    """Labels in the shape of a perfect prediction; unlabelled rows stay NaN."""
    if not target.has_columns:
        return truth
    return np.where(np.isnan(truth)[:, None], np.nan, truth[:, None] == np.arange(len(target.classes)))


def baseline(target: Target, truth: np.ndarray) -> float:
    """The score of the best constant answer."""
    truth = truth[~np.isnan(truth)]
    constants: Any = [np.median(truth)] if target.metric == "mae" else [as_prediction(target, truth).mean(0)]
    if wants_labels(target):
        constants = np.unique(truth)
    answers = (np.broadcast_to(constant, (len(truth), *np.shape(constant))) for constant in constants)
    return METRICS[target.metric].sign * max(gain(target, truth, answer) for answer in answers)
