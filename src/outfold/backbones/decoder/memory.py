"""Whether a language model fits on the device. It is worked out from the config, before any weight is read."""

import gc
from typing import Any

import psutil
import torch
import transformers
from torch import nn
from transformers.pytorch_utils import Conv1D

from outfold.errors import InputError
from outfold.training.device import free_gpu_memory, hardware

_HEADROOM = 1.15  # For the adapters and one short pass.
_QUANTISED_BYTES = {8: 1.0, 4: 0.52}  # For each weight, with its share of the scales.


def free_memory() -> int:
    """The bytes that the device can still give."""
    return free_gpu_memory()[0] if hardware().device.type == "cuda" else psutil.virtual_memory().available


def require_room(config: Any, dtype: torch.dtype, bits: int) -> None:
    """Refuse a model whose weights do not fit, and name the `bits` with which they would."""
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    matrices = sum(part.weight.numel() for part in model.base_model.modules() if isinstance(part, nn.Linear | Conv1D))
    others = (model.num_parameters() - matrices) * dtype.itemsize
    sizes = {16: dtype.itemsize} | _QUANTISED_BYTES
    needs = {choice: _HEADROOM * (others + matrices * size) for choice, size in sizes.items()}
    if needs[bits] > free_memory():
        gc.collect()  # An earlier member's model may be waiting to be freed.
    if needs[bits] > (free := free_memory()):
        fewer = [f"Set bits = {choice} ({need / 1e9:.1f} GB), drop" for choice, need in needs.items() if need <= free]
        raise InputError(
            f"Its backbone needs {needs[bits] / 1e9:.1f} GB of memory, and the {hardware().name} has "
            f"{free / 1e9:.1f} GB free. {fewer[0] if fewer else 'Drop'} its upper layers with layers = [a, b], "
            "or choose a smaller backbone."
        )


def activation_bytes(config: Any) -> int:
    """Roughly what one trained layer keeps of one token for the backward pass."""
    inner = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    return (12 * config.hidden_size + 4 * inner) * hardware().dtype.itemsize
