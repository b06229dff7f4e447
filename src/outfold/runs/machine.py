"""What this machine can do: its measured speed, and its memory."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from statistics import median

_WIDTH = 1024  # The product is that of a large model's feed-forward layer.
# A process's first products may run at half speed for most of a second, so only the later half of them counts.
_SECONDS, _PRODUCTS = 1.5, 4
_TURNS = 3


@dataclass(frozen=True)
class Machine:
    name: str
    flops: float  # Of a matrix product, in the precision that training uses.
    cores: int
    memory: float  # Bytes, on the device that trains.
    is_gpu: bool = False
    int8_gain: float = math.inf  # How many times as fast that product is in 8-bit integers, if it was measured.


def measure(int8: bool = True) -> Machine:
    """Timing int8 takes slow cores a few more seconds, which a run that has no use for it need not pay."""
    return replace(_machine(), int8_gain=_int8_gain()) if int8 else _machine()


@cache
def _machine() -> Machine:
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
    flops = 2 * len(states) * weights.numel() / seconds
    return Machine(str(device), flops, torch.get_num_threads(), memory, is_gpu)


@cache
def _int8_gain() -> float:
    """Some CPUs have the kernels, and gain nothing by them."""
    import torch

    from outfold.backbones.int8 import Int8Linear, is_faster
    from outfold.training.device import hardware

    if not is_faster():
        return 1.0
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        plain, states = torch.nn.Linear(_WIDTH, 4 * _WIDTH), torch.randn(hardware().tokens, _WIDTH)
        in_integers, narrow = Int8Linear(plain, states[:64]), states.to(hardware().dtype)
        plain.to(narrow.dtype)
        return times_as_fast(lambda: in_integers(states), lambda: plain(narrow))


def times_as_fast(
    work: Callable[[], object], other: Callable[[], object], clock: Callable[[], float] = time.perf_counter
) -> float:
    """The two take turns, so that a machine whose speed changes slows both."""
    ratios = []
    for _ in range(_TURNS):
        start = clock()
        work()
        middle = clock()
        other()
        ratios.append((clock() - middle) / (middle - start))
    return median(ratios)


def steady_seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    """How long `work` takes once the machine has warmed up to it."""
    moments = [clock()]
    while len(moments) <= _PRODUCTS or moments[-1] - moments[0] < _SECONDS:
        work()
        moments.append(clock())
    return median(end - start for start, end in pairwise(moments[len(moments) // 2 :]))
