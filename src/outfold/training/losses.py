"""The training loss over time, in few enough points to store and to draw."""

import math

import torch
from torch import Tensor

from outfold.errors import TrainingError

Losses = list[tuple[int, float]]  # A step, and the mean loss of the steps since the point before it.

_MOST_POINTS = 50
_LEAST_STEPS = 5  # For one point. Reading the loss makes the host wait for a GPU.


class LossLog:
    def __init__(self, steps: int, points: Losses) -> None:
        self.points, self._every = points, max(_LEAST_STEPS, math.ceil(steps / _MOST_POINTS))
        self._latest: list[Tensor] = []

    def add(self, step: int, loss: Tensor) -> None:
        """Note the loss of `step`, which counts from 1."""
        self._latest.append(loss)
        if step % self._every == 0:
            self.close(step)

    def check(self, step: int) -> None:
        if self._latest and not torch.stack(self._latest).isfinite().all():
            raise TrainingError(f"the loss was not finite by step {step}; lower lr")

    def close(self, step: int) -> None:
        """Make a point of the steps that are in none yet."""
        self.check(step)
        if self._latest:
            self.points.append((step, round(float(torch.stack(self._latest).mean()), 5)))
            self._latest = []

    def __str__(self) -> str:
        return f"loss {self.points[-1][1]:.3f}" if self.points else ""
