"""The settings of the humor paper's members."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from outfold.members.pretrained import PretrainedSettings
from outfold.tasks import Task
from outfold.tasks.heads import Sigmoid
from outfold.training.recipe import Recipe, Share


class BiLSTMSettings(Recipe):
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

    def libraries(self) -> set[str]:
        return super().libraries() | {"keras"}


class SimpleTransformersSettings(PretrainedSettings):
    implementation = "outfold.papers.humor.simple_transformers:SimpleTransformers"

    max_length: int = Field(128, ge=8)
    model_type: str | None = None
    epochs: PositiveInt = 3
    batch_size: PositiveInt = 32
    lr: PositiveFloat = 4e-5

    @classmethod
    def can_learn(cls, task: Task) -> bool:
        return super().can_learn(task) and not (isinstance(task.head, Sigmoid) and task.has_columns)

    def problem_with(self, tasks: Sequence[Task]) -> str | None:
        if self.weight_column or self.balance_classes:
            return "simpletransformers cannot weight rows. Remove weight_column and balance_classes, or use an encoder."
        return super().problem_with(tasks)

    def libraries(self) -> set[str]:
        return super().libraries() | {"simpletransformers"}
