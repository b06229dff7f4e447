"""What the models built on a backbone have in common."""

from collections.abc import Mapping, Sequence

from torch import nn

from outfold.backbones.backbone import Backbone, open_backbone
from outfold.backbones.cache import attach_states
from outfold.backbones.packing import Tokens
from outfold.config.member import FineTuned
from outfold.data.text import Text
from outfold.members.base import Model
from outfold.training.network import Network


class OnBackbone(Model):
    def open(self, setting: str) -> Backbone:
        return open_backbone(self.context.files[setting], self.context.digests[setting])

    @property
    def backbone(self) -> Backbone:
        return self.open("backbone")

    @property
    def layers(self) -> tuple[int, int]:
        return self.backbone.layer_range(self.settings.layers)

    def check(self) -> None:
        self.backbone.stack(*self.layers, trained=False)

    @property
    def limit(self) -> int:
        return self.backbone.limit(self.settings.max_length)

    def cut(self, texts: Sequence[Text]) -> tuple[int, int]:
        items = self.backbone.tokenize([text.parts for text in texts], self.limit + 1)
        return sum(len(item) > self.limit for item in items), self.limit

    def encode(self, texts: Sequence[Text], layer: int) -> list[Tokens]:
        """Tokens, with their states as they enter `layer`."""
        items = self.backbone.tokenize([text.parts for text in texts], self.limit)
        attach_states(items, self.backbone, layer, self.context.cache)
        return items


class FineTunedNetwork(Network):
    """A stack of pretrained layers under new ones, which learn faster."""

    def __init__(self, backbone: Backbone, settings: FineTuned) -> None:
        super().__init__()
        self.settings = settings
        self.stack = backbone.stack(*backbone.layer_range(settings.layers), settings.dropout)
        if settings.compile:
            self.stack.compile_layers()
        if settings.train_embeddings:
            self.stack.unfreeze_embeddings()

    def rates(self, lr: float) -> Mapping[nn.Parameter, float]:
        pretrained = {weight: lr * self.settings.layer_decay**depth for weight, depth in self.stack.depths().items()}
        return dict.fromkeys(self.parameters(), self.settings.head_lr) | pretrained
