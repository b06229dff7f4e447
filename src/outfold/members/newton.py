"""Linear models on sparse features, for any head: a truncated Newton method that fits all outputs in one pass.

scikit-learn would fit one label at a time, in float64, and has no head whose choices are a row's tokens.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

_STEPS, _INNER_STEPS, _TOLERANCE = 30, 25, 2e-3

# From (rows, width) outputs: the loss, its gradient, and a function that multiplies by its Hessian.
Loss = Callable[[np.ndarray], tuple[float, np.ndarray, Callable[[np.ndarray], np.ndarray]]]


def sigmoid_loss(wanted: np.ndarray, weights: np.ndarray) -> Loss:
    """`weights` is (rows, 1), as for the losses below."""

    def loss(outputs: np.ndarray) -> tuple[float, np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        softplus = np.maximum(outputs, 0) + np.log1p(np.exp(-np.abs(outputs)))
        said = np.exp(outputs - softplus)
        curvature = weights * said * (1 - said)
        total = (weights * (softplus - wanted * outputs)).sum(dtype=float)
        return total, weights * (said - wanted), lambda change: curvature * change

    return loss


def softmax_loss(wanted: np.ndarray, weights: np.ndarray, across: Callable[[np.ufunc, np.ndarray], np.ndarray]) -> Loss:
    """`across(function, numbers)` reduces the outputs that compete, and gives each of them the result."""

    def loss(outputs: np.ndarray) -> tuple[float, np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        shifted = outputs - across(np.maximum, outputs)
        logs = shifted - np.log(across(np.add, np.exp(shifted)))
        said = np.exp(logs)
        total = -(weights * wanted * logs).sum(dtype=float)
        return (
            total,
            weights * (said - wanted),
            lambda change: weights * said * (change - across(np.add, said * change)),
        )

    return loss


def across_columns(function: np.ufunc, numbers: np.ndarray) -> np.ndarray:
    return function.reduce(numbers, 1, keepdims=True)


def squared_loss(wanted: np.ndarray, weights: np.ndarray) -> Loss:
    def loss(outputs: np.ndarray) -> tuple[float, np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        errors = outputs - wanted
        return (weights * errors**2).sum(dtype=float) / 2, weights * errors, lambda change: weights * change

    return loss


def fit_linear(features: sparse.csr_matrix, loss: Loss, intercepts: np.ndarray, penalty: float) -> list[np.ndarray]:
    """The (features, width) coefficients and the intercepts that minimise loss + penalty * |coefficients|² / 2.

    The intercepts start as given.
    """
    # The intercepts are one more feature. It is so large that their penalty is next to nothing.
    scale = np.float32(10 * np.sqrt(features.data @ features.data / features.shape[0]) + 1)
    matrix = sparse.hstack([features, np.full((features.shape[0], 1), scale)], format="csr", dtype=np.float32)
    weights = np.zeros((matrix.shape[1], len(intercepts)), np.float32)
    outputs = np.tile(intercepts.astype(np.float32), (matrix.shape[0], 1))
    # Common features bend the loss far more than rare ones. Allowing for that saves most of the inner steps.
    bends = (penalty + 0.02 * np.bincount(matrix.indices, matrix.data**2, matrix.shape[1]))[:, None].astype(np.float32)
    (value, slope, hessian), first_norm = loss(outputs), None
    for _ in range(_STEPS):
        gradient = matrix.T @ slope + penalty * weights
        norm = np.sqrt(np.vdot(gradient, gradient / bends))
        first_norm = first_norm or norm
        if norm <= _TOLERANCE * first_norm:
            break
        step = _solve(lambda way, bend=hessian: matrix.T @ bend(matrix @ way) + penalty * way, -gradient, bends)  # type: ignore[misc]
        change, before = matrix @ step, value + penalty * np.vdot(weights, weights) / 2
        for size in (0.5**halvings for halvings in range(12)):
            moved = weights + size * step
            value, slope, hessian = loss(outputs + size * change)
            if value + penalty * np.vdot(moved, moved) / 2 < before:
                break
        else:  # Rounding hides any further gain.
            break
        weights, outputs = moved, outputs + size * change
    return [weights[:-1], intercepts + scale * weights[-1]]


def _solve(times_hessian: Callable[[np.ndarray], np.ndarray], wanted: np.ndarray, bends: np.ndarray) -> np.ndarray:
    """Roughly the step that the Hessian turns into `wanted`, by conjugate gradients."""
    shape, size = wanted.shape, wanted.size
    hessian = LinearOperator((size, size), lambda way: times_hessian(way.reshape(shape)).ravel(), dtype=np.float32)
    guess = LinearOperator((size, size), lambda way: (way.reshape(shape) / bends).ravel(), dtype=np.float32)
    return cg(hessian, wanted.ravel(), rtol=0.1, maxiter=_INNER_STEPS, M=guess)[0].reshape(shape)
