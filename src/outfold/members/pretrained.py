"""What the models built on a backbone have in common."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic import model_validator as validator

from outfold.config import Member
from outfold.data.text import Text
from outfold.errors import InputError
from outfold.members.base import Model
from outfold.training.recipe import Recipe

if TYPE_CHECKING:
    from outfold.backbones.backbone import Backbone
    from outfold.backbones.packing import Tokens


class PretrainedSettings(Member):
    backbone: str
    max_length: int = Field(256, ge=8)

    def backbones(self) -> dict[str, str]:
        return {"backbone": self.backbone}


class CuttingSettings(PretrainedSettings):
    """For the members that cut a text which is too long. `keep` is the part that is left."""

    keep: Literal["start", "end", "both"] = "start"


class Int8Settings(PretrainedSettings):
    """For the members that can run their frozen layers in 8-bit integers."""

    int8: bool = False


class FineTunedSettings(PretrainedSettings, Recipe):
    layers: tuple[NonNegativeInt, PositiveInt] | None = None
    train_embeddings: bool = False
    compile: bool = False
    lora: NonNegativeInt = 0  # The adapters' rank. With 0 the layers' own weights train.
    head_lr: PositiveFloat = 1e-3
    layer_decay: float = Field(1.0, gt=0, le=1)
    start_from: str | None = None

    def libraries(self) -> set[str]:
        return super().libraries() | ({"peft"} if self.lora and self.epochs else set())

    def starts_from(self) -> list[str]:
        return [self.start_from] if self.start_from else []

    @validator(mode="after")
    def _layers_make_sense(self) -> Self:
        if self.layers and self.layers[0] >= self.layers[1]:
            raise ValueError("layers = [a, b] trains layers a to b - 1, so a must be less than b")
        if self.layers and self.layers[0] and self.train_embeddings:
            raise ValueError("train_embeddings needs layers that start at 0")
        if getattr(self, "int8", False) and not (self.layers and self.layers[0]):
            raise ValueError("int8 is for frozen layers, so it needs layers that start above 0")
        return self


class OnBackbone(Model):
    def open(self, setting: str) -> "Backbone":
        from outfold.backbones.backbone import open_backbone

        return open_backbone(self.context.files[setting], self.context.digests[setting])

    @property
    def backbone(self) -> "Backbone":
        return self.open("backbone")

    @property
    def layers(self) -> tuple[int, int]:
        return self.backbone.layer_range(self.settings.layers)

    def check(self) -> None:
        self.backbone.stack(*self.layers, trained=False, lora=getattr(self.settings, "lora", 0))
        if getattr(self.settings, "int8", False):
            from outfold.backbones.int8 import require_support

            require_support(self.backbone)
        if getattr(self.settings, "layer_decay", 1) != 1 and not self.backbone.can_be_cut:
            raise InputError(f"its {self.backbone.config.model_type} backbone runs only as a whole. Drop layer_decay.")

    @property
    def limit(self) -> int:
        return self.backbone.limit(self.settings.max_length)

    def cut(self, texts: Sequence[Text]) -> tuple[int, int] | None:
        items = self.backbone.tokenize([text.parts for text in texts], self.limit + 1)
        return sum(len(item) > self.limit for item in items), self.limit

    def encode(self, texts: Sequence[Text], layer: int) -> list["Tokens"]:
        """Tokens, with their states as they enter `layer`."""
        from outfold.backbones.cache import attach_states

        items = self.backbone.tokenize([text.parts for text in texts], self.limit, self.settings.keep)
        attach_states(items, self.backbone, layer, self.context.cache, self.settings.int8)
        return items
