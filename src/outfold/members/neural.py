"""What the models that use the training loop have in common. torch is imported late."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from outfold.members.base import Model, Training, take
from outfold.tasks import Values

if TYPE_CHECKING:
    from outfold.training.network import Network

_WATCHED_SHARE = 0.1
_WEIGHTS = "weights.safetensors"


class Neural(Model):
    remarks: ClassVar[dict[str, str]] = {}  # Stored with the weights, to say what they mean.
    network: "Network"
    losses: list[tuple[int, float]]  # After `fit`: steps, each with the mean training loss since the one before.

    def build(self) -> "Network":
        """A new network, as it is before any training."""
        raise NotImplementedError

    def _new_network(self) -> "Network":
        from outfold.training.device import hardware

        return self.build().to(hardware().device)

    def fit(self, items: Sequence[Any], labels: Values, training: Training) -> None:
        import torch

        from outfold.training.half import halved
        from outfold.training.loop import train

        torch.manual_seed(training.seed)
        self.network = self._new_network()
        if start := getattr(self.settings, "start_from", None):
            self._start_from(training.starts_from[start], with_head=training.same_targets)
        judge: Callable[[], float] | None = None
        weights = training.weights
        if training.judge:
            judge = partial(training.judge, self)
        elif self.settings.patience:  # Early stopping watches a slice of the training rows, never the held-out fold.
            order = np.random.default_rng(training.seed).permutation(len(items))
            watched, rest = np.split(order, [max(1, round(_WATCHED_SHARE * len(items)))])
            judge = self._by_loss(*take(items, labels, watched))
            (items, labels), weights = take(items, labels, rest), None if weights is None else weights[rest]
        items, labels, weights = self.examples(items, labels, weights)
        self.losses = train(
            self.network, items, labels, self.settings, training.seed, training.checkpoint, judge, weights
        )
        if self.settings.half_weights:  # Rounded now, so that the OOF predictions are those of the stored model.
            self.network.restore(halved(self.network.learned()))

    def _start_from(self, folder: Path, with_head: bool) -> None:
        """Take over another member's trained layers, and whatever else of its network this one has too."""
        from safetensors.torch import load_file

        stored, own = load_file(folder / _WEIGHTS), self.network.learned()
        alike = [name for name in own.keys() & stored.keys() if own[name].shape == stored[name].shape]
        self.network.restore(own | {name: stored[name] for name in alike if with_head or name.startswith("stack.")})

    def examples(self, items: Sequence[Any], labels: Values, weights: Any) -> tuple[Sequence[Any], Values, Any]:
        """What the network trains on. By default each row is one example."""
        return items, labels, weights

    def _by_loss(self, items: Sequence[Any], labels: Values) -> Callable[[], float]:
        items, labels, _ = self.examples(items, labels, None)

        def judge() -> float:
            table, known = self.network.objective.table(labels)
            return -float(self.network.objective.loss(self.network.outputs(items), table, known / known.sum(0).clip(1)))

        return judge

    def predict(self, items: Sequence[Any]) -> Values:
        return self.network.objective.predictions(self.network.outputs(items))

    def save(self, folder: Path) -> None:
        from safetensors.torch import save_file

        from outfold.training.half import halved

        weights = {name: weight.contiguous() for name, weight in self.network.learned().items()}
        save_file(halved(weights) if self.settings.half_weights else weights, folder / _WEIGHTS, self.remarks or None)

    def stored_remarks(self, folder: Path) -> dict[str, str]:
        from safetensors import safe_open

        with safe_open(folder / _WEIGHTS, "pt") as file:
            return file.metadata() or {}

    def load(self, folder: Path) -> None:
        from safetensors.torch import load_file

        self.network = self._new_network()
        self.network.restore(load_file(folder / _WEIGHTS))
