"""The settings of the training loop. Reading them needs no torch."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from outfold.config import Member
from outfold.tasks import Task

Share = Annotated[float, Field(ge=0, lt=1)]


class Recipe(Member):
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
    half_weights: bool = False  # Store each fold's matrices in 16 bits.
    loss: Literal["mse", "mae", "huber", "cross_entropy", "focal"] | None = None

    def problem_with(self, tasks: Sequence[Task]) -> str | None:
        losses = dict.fromkeys(loss for task in tasks for loss in task.head.losses)
        if self.loss and self.loss not in losses:
            return f"loss = '{self.loss}' suits none of its targets. Choose from: {', '.join(losses)}."
        return super().problem_with(tasks)
