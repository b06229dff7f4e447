"""From a network's raw outputs to its loss and its predictions, for all targets at once."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from outfold.config.schema import Target
from outfold.tasks.metrics import Values


class Objective(nn.Module):
    def __init__(self, targets: Mapping[str, Target]) -> None:
        super().__init__()
        self.targets = dict(targets)
        self.widths = [len(target.columns(name)) for name, target in targets.items()]
        self.width = sum(self.widths)
        # Regression is learned in standard units, so that no target drowns the others.
        self.centre = nn.Buffer(torch.zeros(len(targets)))
        self.spread = nn.Buffer(torch.ones(len(targets)))

    def standardise(self, labels: Values) -> None:
        for i, (name, target) in enumerate(self.targets.items()):
            if target.kind == "regression":
                self.centre[i], self.spread[i] = float(np.nanmean(labels[name])), float(np.nanstd(labels[name])) or 1

    def table(self, labels: Values) -> tuple[np.ndarray, np.ndarray]:
        """The labels as one (rows, outputs) array, and which (row, target) pairs have one."""
        blocks = [labels[name].reshape(len(labels[name]), -1) for name in self.targets]
        known = np.column_stack([~np.isnan(block[:, 0]) for block in blocks])
        centre, spread = (np.repeat(part.cpu().numpy(), self.widths) for part in (self.centre, self.spread))
        return np.nan_to_num((np.hstack(blocks) - centre) / spread).astype(np.float32), known

    def loss(self, outputs: Tensor, table: Tensor, shares: Tensor) -> Tensor:
        """`shares` says what each (row, target) counts for: 0 where there is no label."""
        losses = []
        parts = zip(outputs.float().split(self.widths, 1), table.split(self.widths, 1), strict=True)
        for target, (output, wanted) in zip(self.targets.values(), parts, strict=True):
            if target.has_columns:
                losses.append(F.cross_entropy(output, wanted, reduction="none")[:, None])
            elif target.kind == "binary":
                losses.append(F.binary_cross_entropy_with_logits(output, wanted, reduction="none"))
            else:
                losses.append(F.mse_loss(output, wanted, reduction="none"))
        return (torch.cat(losses, 1) * shares).sum()

    def predictions(self, outputs: Tensor) -> Values:
        values = {}
        parts = outputs.float().split(self.widths, 1)
        for i, (name, target) in enumerate(self.targets.items()):
            if target.has_columns:
                value = parts[i].softmax(1)
            elif target.kind == "binary":
                value = parts[i][:, 0].sigmoid()
            else:
                value = parts[i][:, 0] * self.spread[i] + self.centre[i]
            values[name] = value.cpu().numpy().astype(float)
        return values
