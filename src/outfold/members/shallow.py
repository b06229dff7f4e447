"""Models that are a few arrays fitted by scikit-learn."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from outfold.members.base import Model
from outfold.tasks import Task
from outfold.tasks.heads import Softmax

_NEVER = -30.0  # The log-odds of a class that the training rows lack.


class Shallow(Model):
    arrays: dict[str, np.ndarray]

    def save(self, folder: Path) -> None:
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        save_file(arrays, folder / "weights.safetensors")

    def load(self, folder: Path) -> None:
        self.arrays = load_file(folder / "weights.safetensors")


def fit_classifier(
    model: Any, task: Task, features: Any, labels: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """A scikit-learn classifier's coefficients, as (features, the task's width), and its intercepts."""
    worth = 1.0 if weights is None else weights[:, None]
    if isinstance(task.head, Softmax):
        return _fit_shares(model, features, worth * labels)
    columns = labels.reshape(len(labels), -1).T
    fitted = [_fit_shares(model, features, worth * np.column_stack([1 - column, column])) for column in columns]
    return np.column_stack([own[:, 1] for own, _ in fitted]), np.array([both[1] - both[0] for _, both in fitted])


def _fit_shares(model: Any, features: Any, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`shares` is (rows, classes). A row with soft labels counts once for each class, weighted by its share."""
    rows, classes = np.nonzero(shares)
    seen = np.unique(classes)
    coefficients, intercepts = np.zeros((features.shape[1], shares.shape[1])), np.full(shares.shape[1], _NEVER)
    intercepts[seen] = 0
    if len(seen) > 1:
        model.fit(
            features if np.array_equal(rows, np.arange(len(shares))) else features[rows], classes, shares[rows, classes]
        )
        fitted = seen[-len(model.coef_) :]
        coefficients[:, fitted], intercepts[fitted] = model.coef_.T, model.intercept_
    return coefficients, intercepts
