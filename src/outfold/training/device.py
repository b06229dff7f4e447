"""The device, and the fastest precision that is safe on it."""

import ctypes
import math
import os
import platform
from dataclasses import dataclass
from functools import cache

import torch

from outfold.console import note
from outfold.errors import InputError, suggest
from outfold.training.gpu import has_gpu_driver

_PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    name: str
    tokens: int  # Padded tokens in one forward pass: enough to fill the device, few enough to stay in its caches.
    waste: float = math.inf  # Attention scores of padding in one row, beyond which another pass costs less.

    def autocast(self) -> torch.autocast:
        enabled = self.dtype != torch.float32
        return torch.autocast(self.device.type, dtype=self.dtype if enabled else None, enabled=enabled)

    def describe(self) -> dict[str, object]:
        precision = str(self.dtype).removeprefix("torch.")
        return {"device": self.name, "threads": torch.get_num_threads(), "precision": precision}

    def __str__(self) -> str:
        """For a person to read: "x86_64 CPU, 2 threads, bfloat16"."""
        about = self.describe()
        threads = f"{about['threads']} thread{'s' * (about['threads'] != 1)}, " if self.device.type == "cpu" else ""
        return f"{self.name}, {threads}{about['precision']}"


@cache
def hardware() -> Hardware:
    """The GPU if it works, or else the CPU."""
    if problem := gpu_problem():
        if has_gpu_driver():
            note(f"This machine has a GPU, but the CPU is used instead: {problem}.")
        _keep_freed_memory()
        # Emulated bf16 is many times slower than float32.
        fastest = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
        return Hardware(torch.device("cpu"), _precision(fastest), f"{platform.machine()} CPU", 1536, 20_000)
    # cuDNN's attention builds a plan for every new shape, and packed batches rarely repeat one.
    torch.backends.cuda.enable_cudnn_sdp(False)
    fastest = torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return Hardware(torch.device("cuda"), _precision(fastest), torch.cuda.get_device_name(), 32768)


@cache
def announce_hardware() -> None:
    """Say what does the work, once in a process."""
    note(f"Computing on: {hardware()}")


@cache
def gpu_problem() -> str | None:
    """Why torch cannot compute on a GPU, with the remedy, or None if it can."""
    if not torch.cuda.is_available():
        if torch.version.cuda is None:
            return "this torch was built for the CPU alone. Install a CUDA build from pytorch.org"
        return f"torch for CUDA {torch.version.cuda} cannot open it. Update the driver, or install an older CUDA build"
    try:  # A card that is too old for this torch is still listed as available, and fails on its first kernel.
        ones = torch.ones(8, 8, device="cuda")
        (ones @ ones).sum().item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        return f"a first product on it failed ({cause}). Choose another GPU, or install a torch that supports this one"
    return None


def free_gpu_memory() -> tuple[int, int]:
    """The GPU's free and total bytes. What torch keeps for reuse counts as free, though the driver calls it used."""
    free, total = torch.cuda.mem_get_info()
    return free + torch.cuda.memory_reserved() - torch.cuda.memory_allocated(), total


def _precision(fastest: torch.dtype) -> torch.dtype:
    name = os.environ.get("OUTFOLD_PRECISION")
    if name and name not in _PRECISIONS:
        raise InputError(f"The environment variable OUTFOLD_PRECISION is '{name}'. {suggest(name, _PRECISIONS)}")
    return _PRECISIONS[name] if name else fastest


def _keep_freed_memory() -> None:
    """glibc hands large tensors back to the system, so that every step would fault their pages in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 1 << 28)
