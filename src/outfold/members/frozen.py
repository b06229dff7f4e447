"""Ridge or an SVR on a backbone's pooled states. It reads the same layer cache as an encoder member."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from outfold.data.text import Text
from outfold.members.base import Training, labelled
from outfold.members.logistic import logistic_regression
from outfold.members.pretrained import CuttingSettings, Int8Settings, OnBackbone
from outfold.members.shallow import Shallow, fit_classifier
from outfold.tasks import Values

_MOST_KERNEL_ROWS = 12_000  # The kernel matrix grows with their square.


class FrozenSettings(CuttingSettings, Int8Settings):
    implementation = "outfold.members.frozen:Frozen"

    layer: PositiveInt | None = None
    head: Literal["ridge", "svr"] = "ridge"
    c: PositiveFloat = 1.0


class Frozen(OnBackbone, Shallow):
    @property
    def layers(self) -> tuple[int, int]:
        return self.backbone.layer_range((0, self.settings.layer) if self.settings.layer else None)

    def prepare(self, texts: Sequence[Text]) -> list[np.ndarray]:
        import torch

        # A few tokens have states a hundred times the size of the rest, so each is normalised before the mean.
        states = (item.states.float() for item in self.encode(texts, self.layers[1]) if item.states is not None)
        return [torch.nn.functional.layer_norm(row, row.shape[1:]).mean(0).cpu().numpy() for row in states]

    def fit(self, items: Sequence[np.ndarray], labels: Values, training: Training) -> None:
        from sklearn.linear_model import RidgeCV
        from sklearn.svm import SVR

        pooled = np.array(items, float)
        self.arrays = {"centre": pooled.mean(0), "spread": pooled.std(0).clip(1e-6)}
        features = self._standard(items)
        svr = self.settings.head == "svr" and not all(task.head.gives_probabilities for task in self.targets.values())
        weights = np.ones(len(items)) if training.weights is None else training.weights
        if svr:
            chosen = np.sort(np.random.default_rng(training.seed).permutation(len(items))[:_MOST_KERNEL_ROWS])
            self.arrays["support"] = features[chosen].astype(np.float32)
            kernel = self._kernel(features[chosen])
        for name, target in self.targets.items():
            rows = labelled(labels[name])
            if target.head.gives_probabilities:
                model = logistic_regression(0.01 * self.settings.c)
                fitted = fit_classifier(model, target, features[rows], labels[name][rows], weights[rows])
            elif svr:
                rows = labelled(labels[name][chosen])
                spread, dual = np.nanstd(labels[name]), np.zeros((len(chosen), 1))
                model = SVR(kernel="precomputed", C=self.settings.c * spread, epsilon=0.1 * spread)
                model.fit(kernel[np.ix_(rows, rows)], labels[name][chosen][rows], weights[chosen][rows])
                dual[rows[model.support_]] = model.dual_coef_.T
                fitted = dual, model.intercept_
            else:
                model = RidgeCV(np.geomspace(10, 1e5, 9)).fit(features[rows], labels[name][rows], weights[rows])
                fitted = model.coef_[:, None], np.array([model.intercept_])
            self.arrays[f"{name}.coefficients"], self.arrays[f"{name}.intercepts"] = fitted

    def predict(self, items: Sequence[np.ndarray]) -> Values:
        arrays, parts = self.arrays, []
        for start in range(0, len(items), 4096):
            features = self._standard(items[start : start + 4096])
            values = self._kernel(features) if "support" in arrays else features
            parts.append(
                {
                    name: (features if target.head.gives_probabilities else values) @ arrays[f"{name}.coefficients"]
                    for name, target in self.targets.items()
                }
            )
        return {
            name: target.link(np.concatenate([part[name] for part in parts]) + arrays[f"{name}.intercepts"])
            for name, target in self.targets.items()
        }

    def _standard(self, items: Sequence[np.ndarray]) -> np.ndarray:
        return (np.array(items, float) - self.arrays["centre"]) / self.arrays["spread"]

    def _kernel(self, features: np.ndarray) -> np.ndarray:
        from sklearn.metrics.pairwise import rbf_kernel

        return rbf_kernel(features.astype(np.float32), self.arrays["support"], gamma=0.5 / features.shape[1])
