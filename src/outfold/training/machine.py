"""What this machine can do: its measured speed, and its memory."""

import time
from dataclasses import dataclass
from functools import cache
from statistics import median

_WIDTH = 1024  # The product is that of a large model's feed-forward layer.
_SECONDS, _PRODUCTS = 0.5, 8  # At least. With fewer, one pause of a shared machine would shrink a whole plan.


@dataclass(frozen=True)
class Machine:
    name: str
    flops: float  # Of a matrix product, in the precision that training uses.
    cores: int
    memory: float  # Bytes, on the device that trains.
    is_gpu: bool = False


@cache
def measure() -> Machine:
    import psutil
    import torch

    from outfold.training.device import free_gpu_memory, hardware

    device = hardware()
    is_gpu = device.device.type == "cuda"
    states, weights = (
        torch.full((rows, _WIDTH), 0.01, dtype=device.dtype, device=device.device)
        for rows in (device.tokens, 4 * _WIDTH)
    )
    times: list[float] = []
    while len(times) < _PRODUCTS or sum(times[1:]) < _SECONDS:  # The first product builds its kernel.
        start = time.perf_counter()
        torch.nn.functional.linear(states, weights)[0, 0].item()
        times.append(time.perf_counter() - start)
    memory = free_gpu_memory()[0] if is_gpu else psutil.virtual_memory().available
    return Machine(
        str(device), 2 * len(states) * weights.numel() / median(times[1:]), torch.get_num_threads(), memory, is_gpu
    )
