"""The encoder's network: one pooled state for each row, and a linear head for all targets."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from outfold.backbones.backbone import Backbone
from outfold.backbones.packing import Packed
from outfold.members.encoder import EncoderSettings
from outfold.members.networks.finetuned import FineTunedNetwork
from outfold.tasks import Task
from outfold.training.objective import Objective


class EncoderNetwork(FineTunedNetwork):
    def __init__(self, backbone: Backbone, settings: EncoderSettings, targets: Mapping[str, Task]) -> None:
        super().__init__(backbone, settings)
        self.pooling, self.objective = settings.pooling, Objective(targets)
        self.attention = nn.Linear(self.stack.width, 1, bias=False) if self.pooling == "attention" else None
        self.head = nn.Linear(self.stack.width, self.objective.width)

    def is_one_token(self) -> bool:
        return self.stack.is_one_token(self.pooling)

    def forward(self, batch: Packed, states: Tensor) -> Tensor:
        pooled = self._pool(batch, states)
        with torch.autocast(pooled.device.type, enabled=False):  # 16 bits would round predictions to two digits.
            return self.head(pooled.float())

    def _pool(self, batch: Packed, states: Tensor) -> Tensor:
        if self.pooling == "query":
            return self.stack.summarise(batch, states)
        if self.pooling == "cls":
            return self.stack.class_states(batch, states, self.stack.class_tokens(batch))
        padded, padding = batch.pad(self.stack.normalise(self.stack(batch, states))), ~batch.real[..., None]
        if self.attention is not None:
            return (self.attention(padded).masked_fill(padding, -torch.inf).softmax(1) * padded).sum(1)
        return padded.masked_fill(padding, -torch.inf).amax(1) if self.pooling == "max" else batch.mean(padded)
