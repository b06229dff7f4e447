"""Each kind of member's settings. They live apart from the models so that checking a TOML file needs no torch."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic import model_validator as validator

Share = Annotated[float, Field(ge=0, lt=1)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Member(Strict):
    """What every member accepts."""

    implementation: ClassVar[str] = ""
    version: ClassVar[int] = 1  # Raise it when the same settings start to give another model.
    kinds: ClassVar[tuple[str, ...]] = ("binary", "regression", "multiclass")

    model: str
    targets: list[str] | None = Field(None, min_length=1)
    seeds: list[NonNegativeInt] = Field([0], min_length=1)
    clean: Literal["none", "ekphrasis", "stopwords", "spelling"] = "none"
    lowercase: bool = False
    shorten_repeats: bool = False
    drop_duplicates: bool = False
    glove: str = "glove"

    def backbones(self) -> dict[str, str]:
        """The settings that name a checkpoint."""
        return {}

    def data_files(self) -> dict[str, str]:
        """The settings that name a data file."""
        return {"glove": self.glove} if self.clean == "spelling" else {}

    def extras(self) -> set[str]:
        """The optional parts of the package that this member needs."""
        return set() if self.clean == "none" else {"cleaning"}

    def teachers(self) -> list[str]:
        return []


class Custom(Member):
    """A user's own class, as `model = "module:Class"`. The class checks the other keys."""

    model_config = ConfigDict(extra="allow")
    kinds = (*Member.kinds, "choice")


class Linear(Member):
    implementation = "outfold.members.linear:Linear"

    word_ngrams: NonNegativeInt = 2
    char_ngrams: NonNegativeInt = 5
    c: PositiveFloat = 10.0
    alpha: PositiveFloat = 2.0

    @validator(mode="after")
    def _has_features(self) -> Self:
        if not self.word_ngrams and not self.char_ngrams:
            raise ValueError("word_ngrams and char_ngrams are both 0; raise one")
        return self


class Overlap(Member):
    implementation = "outfold.members.overlap:Overlap"
    kinds = ("choice",)


class Pretrained(Member):
    backbone: str
    max_length: int = Field(256, ge=8)

    def backbones(self) -> dict[str, str]:
        return {"backbone": self.backbone}


class Recipe(Member):
    """The settings of the training loop."""

    epochs: PositiveFloat = 2
    batch_size: PositiveInt = 32
    accumulate: PositiveInt = 1
    optimizer: Literal["adamw", "sgd"] = "adamw"
    lr: PositiveFloat = 4e-5
    momentum: float = Field(0.99, gt=0, lt=1)
    weight_decay: NonNegativeFloat = 0.01
    schedule: Literal["linear", "constant"] = "linear"
    warmup: NonNegativeFloat = 0.06
    clip: NonNegativeFloat = 1.0
    dropout: Share = 0.0
    patience: NonNegativeInt = 0
    loss_weights: dict[str, PositiveFloat] = {}
    adversarial: NonNegativeFloat = 0.0


class FineTuned(Pretrained, Recipe):
    layers: tuple[NonNegativeInt, PositiveInt] | None = None
    train_embeddings: bool = False
    compile: bool = False
    head_lr: PositiveFloat = 1e-3
    layer_decay: float = Field(1.0, gt=0, le=1)
    pseudo_labels: list[str] | str = []

    def teachers(self) -> list[str]:
        return [self.pseudo_labels] if isinstance(self.pseudo_labels, str) else self.pseudo_labels

    @validator(mode="after")
    def _layers_make_sense(self) -> Self:
        if self.layers and self.layers[0] >= self.layers[1]:
            raise ValueError("layers = [a, b] trains layers a to b - 1, so a must be less than b")
        if self.layers and self.layers[0] and self.train_embeddings:
            raise ValueError("train_embeddings needs layers that start at 0")
        return self


class Encoder(FineTuned):
    implementation = "outfold.members.encoder:Encoder"

    pooling: Literal["query", "mean", "cls", "max", "attention"] = "query"


class Frozen(Pretrained):
    implementation = "outfold.members.frozen:Frozen"

    layer: PositiveInt | None = None
    head: Literal["ridge", "svr"] = "ridge"
    c: PositiveFloat = 1.0


class BiLSTM(Recipe):
    implementation = "outfold.papers.humor.bilstm:BiLSTM"

    max_length: PositiveInt = 100
    lowercase: bool = True
    epochs: PositiveFloat = 50
    batch_size: PositiveInt = 128
    optimizer: Literal["adamw", "sgd"] = "sgd"
    lr: PositiveFloat = 0.01
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["linear", "constant"] = "constant"
    warmup: NonNegativeFloat = 0.0
    dropout: Share = 0.4
    lstm_dropout: Share = 0.2
    patience: NonNegativeInt = 5

    def data_files(self) -> dict[str, str]:
        return {"glove": self.glove}

    def extras(self) -> set[str]:
        return super().extras() | {"bilstm"}


class SimpleTransformers(Pretrained):
    implementation = "outfold.papers.humor.simple_transformers:SimpleTransformers"

    max_length: int = Field(128, ge=8)
    model_type: str | None = None
    epochs: PositiveInt = 3
    batch_size: PositiveInt = 32
    lr: PositiveFloat = 4e-5

    def extras(self) -> set[str]:
        return super().extras() | {"simpletransformers"}


class Choice(Pretrained):
    """How a question with options becomes tokens."""

    kinds = ("choice",)

    max_length: int = Field(512, ge=32)
    layers: tuple[NonNegativeInt, PositiveInt] | None = None
    share_context: bool = False
    speakers: dict[str, str] = {}


class NLI(Choice):
    implementation = "outfold.members.nli:NLI"


_VARIANTS = {
    "baseline": (),
    "duma": ("duma",),
    "key_turns": ("duma", "scorer", "key_turns"),
    "knowledge": ("duma", "knowledge"),
    "kkt": ("duma", "scorer", "key_turns", "knowledge"),
    "key_context": ("duma", "scorer", "key_context", "knowledge"),
}


class KKT(Choice, FineTuned):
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


MODELS: dict[str, type[Member]] = {
    "linear": Linear,
    "encoder": Encoder,
    "frozen": Frozen,
    "bilstm": BiLSTM,
    "simpletransformers": SimpleTransformers,
    "overlap": Overlap,
    "nli": NLI,
    "kkt": KKT,
}

# What the two general kinds of model become when the target is a choice.
FOR_CHOICE: dict[str, dict[str, Any]] = {
    "linear": {"model": "overlap"},
    "encoder": {"model": "kkt", "variant": "baseline"},
}


def settings_class(model: str) -> type[Member]:
    return Custom if ":" in model else MODELS[model]
