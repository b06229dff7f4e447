"""Blend weights: non-negative, and adding up to 1."""

import numpy as np
from scipy.optimize import nnls

from outfold.config.schema import Target
from outfold.ensemble import decisions
from outfold.ensemble.search import search
from outfold.tasks import metrics

_TRIALS = 16


def normalised(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum() if weights.sum() > 0 else np.full(len(weights), 1 / len(weights))


def least_squares(stacked: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`stacked` has one member's predictions in each row."""
    if not wanted.size:
        return normalised(np.ones(len(stacked)))
    # Where weights add up to 1, the blend's error is the blend of the errors. A row of ones keeps them from being 0.
    errors = (stacked - wanted).reshape(len(stacked), -1).T / np.sqrt(wanted.size)
    reduced = np.vstack([np.linalg.qr(errors / (np.linalg.norm(errors) or 1), mode="r"), np.ones(len(stacked))])
    return normalised(nnls(reduced, np.eye(len(reduced))[-1])[0])


def tune(target: Target, truth: np.ndarray, stacked: np.ndarray) -> np.ndarray:
    """The weights that score best on the target's own metric, each with its best threshold or cuts."""
    count = len(stacked)
    if count == 1:
        return np.ones(1)

    def answers(weights: np.ndarray) -> np.ndarray:
        values = np.tensordot(normalised(weights), stacked, 1)
        return metrics.decide(target, values, **decisions.quick(target, truth, values))

    def gain(weights: np.ndarray) -> float:
        return metrics.gain(target, truth, answers(weights))

    smooth = least_squares(stacked, metrics.as_prediction(target, truth))
    seeds = [smooth, np.full(count, 1 / count), *np.eye(count)]
    best = normalised(search(gain, seeds, np.tile([0.0, 1.0], (count, 1)), _TRIALS))
    if metrics.wants_labels(target):
        # A metric of labels moves in steps, so some trial always wins by luck. Ask for two standard errors.
        noise = np.sqrt((answers(best) != answers(smooth)).sum()) / len(truth)
        if gain(best) - gain(smooth) <= 2 * noise:
            return smooth
    return best
