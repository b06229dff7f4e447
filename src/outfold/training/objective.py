"""From a network's raw outputs to its loss and its predictions, for all targets at once."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from outfold.tasks import Task, Values
from outfold.tasks.ragged import has_label


class Objective(nn.Module):
    """For networks whose outputs are (rows, width): each target's columns side by side."""

    def __init__(self, targets: Mapping[str, Task]) -> None:
        super().__init__()
        self.targets = dict(targets)
        self.widths = [task.width for task in targets.values()]
        self.width = sum(self.widths)
        # Values are learned in standard units, so that no target drowns the others.
        self.centre = nn.Buffer(torch.zeros(len(targets)))
        self.spread = nn.Buffer(torch.ones(len(targets)))

    def standardise(self, labels: Values) -> None:
        for i, (name, task) in enumerate(self.targets.items()):
            if not task.head.gives_probabilities:
                self.centre[i], self.spread[i] = float(np.nanmean(labels[name])), float(np.nanstd(labels[name])) or 1

    def table(self, labels: Values) -> tuple[Any, np.ndarray]:
        """The labels as one (rows, width) array, and which (row, target) pairs have one."""
        blocks = [labels[name].reshape(len(labels[name]), -1) for name in self.targets]
        known = np.column_stack([has_label(block) for block in blocks])
        centre, spread = self._scales()
        return np.nan_to_num((np.hstack(blocks) - centre) / spread).astype(np.float32), known

    def loss(self, outputs: Tensor, table: Any, shares: np.ndarray, name: str | None = None) -> Tensor:
        """`table` holds these rows' labels, and `shares` what each (row, target) counts for: 0 without a label.

        `name` is the loss of the targets whose heads have it. The others keep their default.
        """
        losses = []
        parts = zip(outputs.float().split(self.widths, 1), beside(outputs, table).split(self.widths, 1), strict=True)
        for task, (output, wanted) in zip(self.targets.values(), parts, strict=True):
            losses.append(task.head.loss(output, wanted, name if name in task.head.losses else task.head.losses[0]))
        return (torch.stack(losses, 1) * beside(outputs, shares)).sum()  # Of (rows, targets).

    def predictions(self, outputs: Tensor) -> Values:
        centre, spread = self._scales()
        parts = np.split(outputs.float().cpu().numpy().astype(float) * spread + centre, np.cumsum(self.widths)[:-1], 1)
        return {name: task.link(part) for (name, task), part in zip(self.targets.items(), parts, strict=True)}

    def _scales(self) -> list[np.ndarray]:
        """The centre and the spread of each output."""
        return [np.repeat(scale.cpu().numpy(), self.widths) for scale in (self.centre, self.spread)]


def beside(tensor: Tensor, array: np.ndarray) -> Tensor:
    """The array in float32 on the tensor's device."""
    return torch.from_numpy(array.astype(np.float32)).to(tensor.device, non_blocking=True)
