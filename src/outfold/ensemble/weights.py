"""Blend weights: non-negative, and adding up to 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import nnls

from outfold.tasks.ragged import flat


def normalised(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum() if weights.sum() > 0 else np.full(len(weights), 1 / len(weights))


def least_squares(predictions: Sequence[Any], wanted: Any) -> np.ndarray:
    """The weights of several members' predictions that come nearest to `wanted`."""
    if len(predictions) == 1 or not flat(wanted).size:
        return normalised(np.ones(len(predictions)))
    # Where weights add up to 1, the blend's error is the blend of the errors. A row of ones keeps them from being 0.
    errors = np.column_stack([(flat(values) - flat(wanted)).ravel() for values in predictions])
    reduced = np.vstack([np.linalg.qr(errors / (np.linalg.norm(errors) or 1), mode="r"), np.ones(len(predictions))])
    return normalised(nnls(reduced, np.eye(len(reduced))[-1])[0])
