"""Blend weights: non-negative, and adding up to 1."""

import numpy as np
from scipy.optimize import nnls

from outfold.config import Target
from outfold.ensemble.decisions import quick_gain
from outfold.ensemble.search import search
from outfold.metrics import as_prediction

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

    def gain(weights: np.ndarray) -> float:
        return quick_gain(target, truth, np.tensordot(normalised(weights), stacked, 1))

    seeds = [least_squares(stacked, as_prediction(target, truth)), np.full(count, 1 / count), *np.eye(count)]
    return normalised(search(gain, seeds, np.tile([0.0, 1.0], (count, 1)), _TRIALS))
