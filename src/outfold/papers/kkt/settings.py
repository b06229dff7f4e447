"""The settings of the members that read a question with options."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from outfold.members.pretrained import FineTunedSettings, PretrainedSettings


class ChoiceSettings(PretrainedSettings):
    """How a question with options becomes tokens."""

    units = ("option",)

    max_length: int = Field(512, ge=32)
    layers: tuple[NonNegativeInt, PositiveInt] | None = None
    share_context: bool = False
    speakers: dict[str, str] = {}


class NLISettings(ChoiceSettings):
    implementation = "outfold.members.nli:NLI"


_VARIANTS = {
    "baseline": (),
    "duma": ("duma",),
    "key_turns": ("duma", "scorer", "key_turns"),
    "knowledge": ("duma", "knowledge"),
    "kkt": ("duma", "scorer", "key_turns", "knowledge"),
    "key_context": ("duma", "scorer", "key_context", "knowledge"),
}


class KKTSettings(ChoiceSettings, FineTunedSettings):
    implementation = "outfold.papers.kkt.model:KKT"

    variant: Literal["baseline", "duma", "key_turns", "knowledge", "kkt", "key_context"] = "kkt"
    scorer: str = "cross-encoder/nli-deberta-v3-xsmall"
    key_turns: PositiveInt = 6
    knowledge: str = "conceptnet"
    facts: PositiveInt = 30
    min_weight: NonNegativeFloat = 1.0
    nli_head: bool = True
    batch_size: PositiveInt = 16
    head_lr: PositiveFloat = 1e-4

    def uses(self, part: str) -> bool:
        return part in _VARIANTS[self.variant]

    def data_files(self) -> dict[str, str]:
        return super().data_files() | ({"knowledge": self.knowledge} if self.uses("knowledge") else {})

    def backbones(self) -> dict[str, str]:
        return super().backbones() | ({"scorer": self.scorer} if self.uses("scorer") else {})
