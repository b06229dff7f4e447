"""Models that are a few arrays fitted by scikit-learn."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from outfold.members.base import Model

_NEVER = -30.0  # The log-odds of a class that the training rows lack.


class Shallow(Model):
    arrays: dict[str, np.ndarray]

    def save(self, folder: Path) -> None:
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        save_file(arrays, folder / "weights.safetensors")

    def load(self, folder: Path) -> None:
        self.arrays = load_file(folder / "weights.safetensors")


def fit_classifier(model: Any, features: Any, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and intercepts of a scikit-learn classifier, with a column for each column of `labels`."""
    classes = labels.argmax(1) if labels.ndim == 2 else labels.astype(int)
    width, seen = labels.shape[1] if labels.ndim == 2 else 2, np.unique(classes)
    coefficients, intercepts = np.zeros((features.shape[1], width)), np.full(width, _NEVER)
    intercepts[seen] = 0
    if len(seen) > 1:
        model.fit(features, classes)
        fitted = seen[-len(model.coef_) :]
        coefficients[:, fitted], intercepts[fitted] = model.coef_.T, model.intercept_
    if labels.ndim == 1:
        return coefficients[:, 1:], intercepts[1:] - intercepts[:1]
    return coefficients, intercepts
