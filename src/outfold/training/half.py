"""Weights in 16 bits, for storing. They are widened again when they are loaded."""

from collections.abc import Mapping

import torch
from torch import Tensor


def halved(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The float32 matrices as float16. Vectors take little room, and stay as they are, as do values too large."""

    def can_halve(weight: Tensor) -> bool:
        return weight.dtype == torch.float32 and weight.ndim > 1 and bool(weight.half().isfinite().all())

    return {name: weight.half() if can_halve(weight) else weight for name, weight in weights.items()}
