"""What this machine can do: its measured speed, and its memory."""

import time
from dataclasses import dataclass
from functools import cache

_SIZES = {False: 1024, True: 4096}  # Of the square matrices, on a CPU and on a GPU.
_SECONDS = 0.3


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
    size = _SIZES[is_gpu]
    matrix = torch.full((size, size), 0.01, dtype=device.dtype, device=device.device)
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < _SECONDS:  # The first product builds its kernel.
        start = time.perf_counter()
        torch.nn.functional.linear(matrix, matrix)[0, 0].item()
        times.append(time.perf_counter() - start)
    memory = free_gpu_memory()[0] if is_gpu else psutil.virtual_memory().available
    return Machine(str(device), 2 * size**3 / min(times), torch.get_num_threads(), memory, is_gpu)
