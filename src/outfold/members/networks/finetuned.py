"""What the networks over a backbone have in common."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from outfold.backbones.backbone import Backbone
from outfold.backbones.packing import Packed
from outfold.members.pretrained import FineTunedSettings
from outfold.training.device import hardware
from outfold.training.network import Network


class FineTunedNetwork(Network):
    """A stack of pretrained layers under new ones, which learn faster."""

    def __init__(self, backbone: Backbone, settings: FineTunedSettings) -> None:
        super().__init__()
        self.settings = settings
        self.stack = backbone.stack(*backbone.layer_range(settings.layers), settings.dropout, lora=settings.lora)
        if settings.compile:
            self.stack.compile_layers()
        if settings.train_embeddings:
            self.stack.unfreeze_embeddings()

    def collate(self, items: Sequence[Any]) -> Any:
        return Packed(items, hardware().device)

    def embed(self, batch: Any) -> Tensor:
        return self.stack.embed(batch)

    def matrices(self) -> list[nn.Parameter]:
        return self.stack.matrices()

    def rates(self, lr: float) -> Mapping[nn.Parameter, float]:
        pretrained = {weight: lr * self.settings.layer_decay**depth for weight, depth in self.stack.depths().items()}
        return dict.fromkeys(self.parameters(), self.settings.head_lr) | pretrained
