"""Any Hugging Face encoder, fine-tuned on all targets at once."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from outfold.data.text import Text
from outfold.members.neural import Neural
from outfold.members.pretrained import FineTunedSettings, OnBackbone

if TYPE_CHECKING:
    from outfold.backbones.packing import Tokens
    from outfold.training.network import Network


class EncoderSettings(FineTunedSettings):
    implementation = "outfold.members.encoder:Encoder"

    pooling: Literal["query", "mean", "cls", "max", "attention"] = "query"


class Encoder(OnBackbone, Neural):
    def prepare(self, texts: Sequence[Text]) -> list["Tokens"]:
        return self.encode(texts, self.layers[0])

    def build(self) -> "Network":
        from outfold.members.networks.pooled import EncoderNetwork

        return EncoderNetwork(self.backbone, self.settings, self.targets)
