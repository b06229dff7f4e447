"""Heads: how a model's raw outputs become predictions, and the losses that train them.

A member that can fit these few heads can learn every kind of target. torch is imported late, by the losses alone.
"""

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from outfold.tasks.ragged import Ragged

if TYPE_CHECKING:
    from torch import Tensor

_USUAL_TOKENS = 16


class Head:
    gives_probabilities: ClassVar[bool] = True
    losses: ClassVar[tuple[str, ...]]  # The first is the default.

    def link(self, outputs: np.ndarray) -> np.ndarray:
        """From raw outputs to predictions, both (rows, width)."""
        raise NotImplementedError

    def loss(self, outputs: "Tensor", wanted: "Tensor", name: str) -> "Tensor":
        """Each row's loss, (rows,), from (rows, width). `name` is one of `losses`."""
        raise NotImplementedError

    def link_tokens(self, outputs: Ragged) -> np.ndarray:
        """From each row's (tokens, width) raw outputs to predictions, with the rows end to end."""
        return self.link(outputs.values)

    def token_loss(self, outputs: "Tensor", wanted: "Tensor", name: str) -> "Tensor":
        """Each row's loss from (rows, tokens, width). `wanted` is NaN for the tokens that are not scored."""
        losses = self.loss(outputs.flatten(0, 1), wanted.nan_to_num().flatten(0, 1), name)
        scored = ~wanted[..., 0].isnan()  # (rows, tokens)
        # Each token counts the same, so a long row counts for more than a short one.
        return (losses.view_as(scored) * scored).sum(1) / _USUAL_TOKENS


class Value(Head):
    """Each output is a number on the target's own scale."""

    gives_probabilities = False
    losses = ("mse", "mae", "huber")

    def link(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def loss(self, outputs: "Tensor", wanted: "Tensor", name: str) -> "Tensor":
        from torch.nn import functional as F

        function = F.mse_loss if name == "mse" else F.l1_loss if name == "mae" else F.smooth_l1_loss
        return function(outputs, wanted, reduction="none").mean(1)


class Sigmoid(Head):
    """Each output is a yes or no of its own."""

    losses = ("cross_entropy", "focal")

    def link(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -outputs))

    def loss(self, outputs: "Tensor", wanted: "Tensor", name: str) -> "Tensor":
        from torch.nn import functional as F

        losses = F.binary_cross_entropy_with_logits(outputs, wanted, reduction="none")  # (rows, width)
        if name == "focal":
            losses = losses * (outputs.sigmoid() - wanted).square()
        return losses.mean(1)


class Softmax(Head):
    """The outputs compete: exactly one of them is right."""

    losses = ("cross_entropy", "focal")

    def link(self, outputs: np.ndarray) -> np.ndarray:
        powers = np.exp(outputs - outputs.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True)

    def loss(self, outputs: "Tensor", wanted: "Tensor", name: str) -> "Tensor":
        logs = outputs.log_softmax(1)  # (rows, width)
        weights = wanted * (1 - logs.exp()).square() if name == "focal" else wanted
        return -(weights * logs).sum(1)


class Pointer(Softmax):
    """A row's tokens compete: each output points at one of them. It is a softmax down the tokens, not across."""

    def link_tokens(self, outputs: Ragged) -> np.ndarray:
        powers = outputs.like(np.exp(outputs.values - outputs.reduce(np.maximum)[outputs.owners]))
        return powers.values / powers.reduce(np.add)[outputs.owners]

    def token_loss(self, outputs: "Tensor", wanted: "Tensor", name: str) -> "Tensor":
        """One more choice, with an output of 0, says "not in this window". So a text's windows share one scale."""
        import torch
        from torch.nn import functional as F

        choices = F.pad(outputs.masked_fill(wanted.isnan(), -1e4).transpose(1, 2), (0, 1))  # (rows, width, tokens + 1)
        shares = wanted.nan_to_num().transpose(1, 2)
        shares = torch.cat([shares, 1 - shares.sum(2, keepdim=True)], 2)
        return self.loss(choices.flatten(0, 1), shares.flatten(0, 1), name).view(len(outputs), -1).mean(1)
