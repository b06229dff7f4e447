"""What the training loop asks of a network, and how one predicts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from outfold.console import progress
from outfold.training.batching import Splitter
from outfold.training.device import hardware
from outfold.training.objective import Objective


class Network(nn.Module):
    """`forward(batch, embed(batch))` gives (rows, outputs). The split lets adversarial training push the states."""

    objective: Objective

    def collate(self, items: Sequence[Any]) -> Any:
        raise NotImplementedError

    def embed(self, batch: Any) -> Tensor:
        raise NotImplementedError

    def rates(self, lr: float) -> Mapping[nn.Parameter, float]:
        return dict.fromkeys(self.parameters(), lr)

    def matrices(self) -> list[nn.Parameter]:
        """The weights that are used only in matrix products under autocast, and so can be held in half precision."""
        return []

    def is_one_token(self) -> bool:
        """Whether the weights meet only one token of each row."""
        return False

    def learned(self) -> dict[str, Tensor]:
        """All that training changes, and so all that is saved."""
        weights = {name: weight.detach() for name, weight in self.named_parameters() if weight.requires_grad}
        return weights | dict(self.objective.named_buffers("objective"))

    def restore(self, weights: Mapping[str, Tensor]) -> None:
        for name, weight in self.learned().items():
            weight.copy_(weights[name])

    def outputs(self, items: Sequence[Any]) -> Tensor:
        def run(chosen: Sequence[Any]) -> Tensor:
            batch = self.collate(chosen)
            return self(batch, self.embed(batch))

        self.eval()
        return self.join(infer(run, items, "predicting", self.is_one_token()))

    def join(self, rows: list[Tensor]) -> Tensor:
        """The outputs of single rows as one tensor."""
        return torch.stack(rows)


def infer(
    run: Callable[[Sequence[Any]], Any], items: Sequence[Any], title: str = "", one_token: bool = False
) -> list[Any]:
    """`run` on batches of similar length, without gradients. Its rows come back in the order of `items`."""
    lengths = np.array([len(item) for item in items])
    results: list[Any] = [None] * len(items)
    splitter = Splitter(lengths, one_token=one_token)

    def attempt() -> None:
        for rows in splitter.split(np.flatnonzero([result is None for result in results])):
            for row, result in zip(rows, run([items[row] for row in rows]), strict=True):
                results[row] = result
            advance(lengths[rows].sum())

    with torch.no_grad(), hardware().autocast(), progress(title, int(lengths.sum())) as advance:
        splitter.fitting(attempt)
    return results
