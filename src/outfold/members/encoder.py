"""Any Hugging Face encoder, fine-tuned on all targets at once."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from outfold.backbones.backbone import Backbone
from outfold.backbones.packing import Packed, Tokens
from outfold.config import member as kinds
from outfold.config.schema import Target
from outfold.data.text import Text
from outfold.members.neural import Neural
from outfold.members.pretrained import FineTunedNetwork, OnBackbone
from outfold.training.device import hardware
from outfold.training.objective import Objective


class EncoderNetwork(FineTunedNetwork):
    def __init__(self, backbone: Backbone, settings: kinds.Encoder, targets: Mapping[str, Target]) -> None:
        super().__init__(backbone, settings)
        self.pooling, self.objective = settings.pooling, Objective(targets)
        self.attention = nn.Linear(self.stack.width, 1, bias=False) if self.pooling == "attention" else None
        self.head = nn.Linear(self.stack.width, self.objective.width)

    def collate(self, items: Sequence[Tokens]) -> Packed:
        return Packed(items, hardware().device)

    def embed(self, batch: Packed) -> Tensor:
        return self.stack.embed(batch)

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


class Encoder(OnBackbone, Neural):
    def prepare(self, texts: Sequence[Text]) -> list[Tokens]:
        return self.encode(texts, self.layers[0])

    def build(self) -> EncoderNetwork:
        return EncoderNetwork(self.backbone, self.settings, self.targets)
