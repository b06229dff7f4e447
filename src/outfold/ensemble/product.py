"""Blending a choice by multiplying. Where members know different things, their evidence then adds up."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

_LEAST_CHANCE = 1e-5  # So that one member cannot rule an option out.
_HIGHEST_EXPONENT = 2.0  # Members that are always right would otherwise have no limit.


def multiplied(predictions: Sequence[np.ndarray], exponents: np.ndarray) -> np.ndarray:
    """From each member's (rows, options) probabilities. An option that is not on offer still has no chance."""
    return _chances(*_logarithms(predictions), exponents)


def likeliest_exponents(predictions: Sequence[np.ndarray], wanted: np.ndarray) -> np.ndarray:
    """The exponents, none negative, that give the lowest log loss."""
    logarithms, offered = _logarithms(predictions)

    def loss_and_gradient(exponents: np.ndarray) -> tuple[float, np.ndarray]:
        chances = _chances(logarithms, offered, exponents)
        loss = -(wanted * np.log(chances.clip(1e-300))).sum()
        return loss / len(wanted), np.einsum("ro,rom->m", chances - wanted, logarithms) / len(wanted)

    count = len(predictions)
    return minimize(loss_and_gradient, np.full(count, 1 / count), jac=True, bounds=[(0, _HIGHEST_EXPONENT)] * count).x


def _logarithms(predictions: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """(rows, options, members), and which (rows, options) are on offer."""
    probabilities = np.stack(predictions, -1, dtype=float)
    return np.log(probabilities.clip(_LEAST_CHANCE)), probabilities.sum(-1) > 0


def _chances(logarithms: np.ndarray, offered: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    return softmax(np.where(offered, logarithms @ exponents, -np.inf), axis=1)
