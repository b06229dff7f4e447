"""What this machine can do: its measured speed, and its memory."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from statistics import median

_WIDTH = 1024  # The product is that of a large model's feed-forward layer.
# A process's first products may run at half speed for most of a second, so only the later half of them counts.
_SECONDS, _PRODUCTS = 1.5, 8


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
    seconds = steady_seconds(lambda: torch.nn.functional.linear(states, weights)[0, 0].item())
    memory = free_gpu_memory()[0] if is_gpu else psutil.virtual_memory().available
    return Machine(str(device), 2 * len(states) * weights.numel() / seconds, torch.get_num_threads(), memory, is_gpu)


def steady_seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    """How long `work` takes once the machine has warmed up to it."""
    moments = [clock()]
    while len(moments) <= _PRODUCTS or moments[-1] - moments[0] < _SECONDS:
        work()
        moments.append(clock())
    return median(end - start for start, end in pairwise(moments[len(moments) // 2 :]))
