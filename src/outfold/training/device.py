"""The device, and the fastest precision that is safe on it."""

import ctypes
import math
import platform
from dataclasses import dataclass
from functools import cache

import torch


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


@cache
def hardware() -> Hardware:
    if torch.cuda.is_available():
        # cuDNN's attention builds a plan for every new shape, and packed batches never repeat one.
        torch.backends.cuda.enable_cudnn_sdp(False)
        dtype = torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
        return Hardware(torch.device("cuda"), dtype, torch.cuda.get_device_name(), 32768)
    _keep_freed_memory()
    # Emulated bf16 is many times slower than float32.
    dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    return Hardware(torch.device("cpu"), dtype, f"{platform.machine()} CPU", 2560, 20_000)


def _keep_freed_memory() -> None:
    """glibc hands large tensors back to the system, so that every step would fault their pages in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 1 << 28)
