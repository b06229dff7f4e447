"""Any Hugging Face encoder, fine-tuned on all targets at once."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from outfold.data.text import Text
from outfold.members.neural import Neural
from outfold.members.pretrained import CuttingSettings, FineTunedSettings, Int8Settings, OnBackbone

if TYPE_CHECKING:
    from outfold.backbones.packing import Tokens
    from outfold.training.network import Network


class EncoderSettings(FineTunedSettings, CuttingSettings, Int8Settings):
    implementation = "outfold.members.encoder:Encoder"

    pooling: Literal["query", "mean", "cls", "max", "attention"] = "query"


class Encoder(OnBackbone, Neural):
    remarks: ClassVar = {"query": "one token"}

    def prepare(self, texts: Sequence[Text]) -> list["Tokens"]:
        return self.encode(texts, self.layers[0])

    def build(self) -> "Network":
        from outfold.members.networks.pooled import EncoderNetwork

        return EncoderNetwork(self.backbone, self.settings, self.targets)

    def load(self, folder: Path) -> None:
        """Weights without the remark are from 0.2.0, where `query` meant `mean` on all but BERT's own layers."""
        from outfold.backbones.packed import AlbertStack, BertStack

        was_mean = "query" not in self.stored_remarks(folder) and self.backbone.family not in (BertStack, AlbertStack)
        if was_mean and self.settings.pooling == "query":
            self.settings = self.settings.model_copy(update={"pooling": "mean"})
        super().load(folder)
