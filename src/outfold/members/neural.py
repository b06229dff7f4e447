"""What the models that use the training loop have in common."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from outfold.members.base import Model, Training, take
from outfold.tasks import metrics
from outfold.tasks.metrics import Values
from outfold.training.device import hardware
from outfold.training.loop import train
from outfold.training.network import Network

_WATCHED_SHARE = 0.1


class Neural(Model):
    network: Network

    def build(self) -> Network:
        raise NotImplementedError

    def fit(self, items: Sequence[Any], labels: Values, training: Training) -> None:
        torch.manual_seed(training.seed)
        self.network = self.build().to(hardware().device)
        judge = None
        if training.dev:
            judge = self._by_metric(*training.dev)
        elif self.settings.patience:  # Early stopping watches a slice of the training rows, never the held-out fold.
            order = np.random.default_rng(training.seed).permutation(len(items))
            watched, rest = np.split(order, [max(1, round(_WATCHED_SHARE * len(items)))])
            judge = self._by_loss(*take(items, labels, watched))
            items, labels = take(items, labels, rest)
        train(self.network, items, labels, self.settings, training.seed, training.checkpoint, judge)

    def _by_metric(self, items: Sequence[Any], labels: Values) -> Callable[[], float]:
        def judge() -> float:
            total = 0.0
            for name, values in self.predict(items).items():
                target, truth = self.targets[name], labels[name]
                if target.has_columns:
                    truth = truth @ np.arange(truth.shape[1])
                total += metrics.gain(target, truth, metrics.decide(target, values))
            return total

        return judge

    def _by_loss(self, items: Sequence[Any], labels: Values) -> Callable[[], float]:
        def judge() -> float:
            table, known = self.network.objective.table(labels)
            wanted, shares = torch.from_numpy(table), torch.from_numpy(known / known.sum(0).clip(1))
            return -float(self.network.objective.loss(self.network.outputs(items).cpu(), wanted, shares))

        return judge

    def predict(self, items: Sequence[Any]) -> Values:
        return self.network.objective.predictions(self.network.outputs(items))

    def save(self, folder: Path) -> None:
        weights = {name: weight.contiguous() for name, weight in self.network.learned().items()}
        save_file(weights, folder / "weights.safetensors")

    def load(self, folder: Path) -> None:
        self.network = self.build().to(hardware().device)
        self.network.restore(load_file(folder / "weights.safetensors"))
