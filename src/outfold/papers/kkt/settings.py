"""The settings of the KKT member."""

from typing import Literal, Self

from pydantic import NonNegativeFloat, PositiveInt
from pydantic import model_validator as validator

from outfold.members.choice.settings import ChoiceEncoderSettings

# The parts that each variant adds to the multiple-choice encoder.
_VARIANTS = {
    "baseline": (),
    "duma": ("duma",),
    "key_turns": ("duma", "scorer", "key_turns"),
    "knowledge": ("duma", "knowledge"),
    "kkt": ("duma", "scorer", "key_turns", "knowledge"),
    "key_context": ("duma", "scorer", "key_context", "knowledge"),
}


class KKTSettings(ChoiceEncoderSettings):
    implementation = "outfold.papers.kkt.model:KKT"

    variant: Literal["baseline", "duma", "key_turns", "knowledge", "kkt", "key_context"] = "kkt"
    scorer: str = "cross-encoder/nli-deberta-v3-xsmall"
    key_turns: PositiveInt = 6
    knowledge: str = "conceptnet"
    facts: PositiveInt = 30
    min_weight: NonNegativeFloat = 1.0

    def uses(self, part: str) -> bool:
        return part in _VARIANTS[self.variant]

    def data_files(self) -> dict[str, str]:
        return super().data_files() | ({"knowledge": self.knowledge} if self.uses("knowledge") else {})

    def backbones(self) -> dict[str, str]:
        return super().backbones() | ({"scorer": self.scorer} if self.uses("scorer") else {})

    @validator(mode="after")
    def _pools_by_itself(self) -> Self:
        if self.uses("duma") and self.pooling != "cls":
            raise ValueError(f"the {self.variant} variant does its own pooling; remove pooling")
        return self
