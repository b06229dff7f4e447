"""The settings of the members for multiple choice. Reading them needs no torch."""

from typing import Any, Literal

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    model_serializer,
)

from outfold.config import Member
from outfold.members.pretrained import FineTunedSettings, Int8Settings

Keep = Literal["relevant", "start", "end", "both"]


class OverlapSettings(Member):
    implementation = "outfold.members.choice.overlap:Overlap"
    units = ("option",)


class ChoiceLinearSettings(Member):
    implementation = "outfold.members.choice.linear:ChoiceLinear"
    units = ("option",)

    word_ngrams: PositiveInt = 2
    c: PositiveFloat = 1.0


class ReaderSettings(Int8Settings):
    """How a question with options becomes tokens."""

    units = ("option",)

    max_length: int = Field(512, ge=32)
    keep: Keep = "relevant"
    layers: tuple[NonNegativeInt, PositiveInt] | None = None
    share_context: bool = False
    speakers: dict[str, str] = {}


class NLISettings(ReaderSettings):
    implementation = "outfold.members.choice.nli:NLI"


class ChoiceEncoderSettings(ReaderSettings, FineTunedSettings):
    implementation = "outfold.members.choice.encoder:ChoiceEncoder"

    pooling: Literal["cls", "query", "mean"] = "cls"
    nli_head: bool = True
    batch_size: PositiveInt = 16
    head_lr: PositiveFloat = 1e-4

    @model_serializer(mode="wrap")
    def _as_hashed(self, dump: SerializerFunctionWrapHandler, asked: SerializationInfo) -> dict[str, Any]:
        """Jobs are named by the dump without defaults. KKT's baseline is this very model, and has the same jobs."""
        if asked.exclude_defaults and self.model == "choice_encoder":
            return dump(self) | {"model": "kkt", "variant": "baseline"}
        return dump(self)
