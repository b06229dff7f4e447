"""The network for spans and tags: a linear head on every token's state."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from outfold.backbones.backbone import Backbone
from outfold.backbones.packing import Packed
from outfold.members.networks.finetuned import FineTunedNetwork
from outfold.members.pretrained import FineTunedSettings
from outfold.tasks import Task, Values
from outfold.tasks.ragged import Ragged
from outfold.training.objective import Objective, beside


class TokenObjective(Objective):
    """For outputs of (rows, tokens, width). The labels are a Ragged with NaN for the tokens that are not scored."""

    def table(self, labels: Values) -> tuple[Any, np.ndarray]:
        (wanted,) = labels.values()
        return wanted, np.ones((len(wanted), 1), bool)

    def loss(self, outputs: Tensor, table: Ragged, shares: np.ndarray, name: str | None = None) -> Tensor:
        (head,) = (task.head for task in self.targets.values())
        wanted = np.full(outputs.shape, np.nan)
        wanted[np.arange(outputs.shape[1]) < table.lengths[:, None]] = table.values
        losses = head.token_loss(outputs, beside(outputs, wanted), name or head.losses[0])
        return (losses * beside(outputs, shares[:, 0])).sum()


class TokenNetwork(FineTunedNetwork):
    def __init__(self, backbone: Backbone, settings: FineTunedSettings, task: Task) -> None:
        super().__init__(backbone, settings)
        self.objective = TokenObjective({task.name: task})
        self.head = nn.Linear(self.stack.width, task.width)

    def forward(self, batch: Packed, states: Tensor) -> Tensor:
        states = self.stack.normalise(self.stack(batch, states))  # (tokens, width)
        with torch.autocast(states.device.type, enabled=False):  # 16 bits would round the outputs to two digits.
            return batch.pad(self.head(states.float()))  # (rows, tokens, outputs)

    def join(self, rows: list[Tensor]) -> Tensor:
        return nn.utils.rnn.pad_sequence(rows, batch_first=True)
