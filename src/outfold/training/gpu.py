"""Whether there is a GPU to train on. On a machine without one, asking costs no import of torch."""

import ctypes


def has_gpu_driver() -> bool:
    """Whether NVIDIA's driver is installed and lists a card."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return cuda.cuInit(0) == 0 and cuda.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def has_usable_gpu() -> bool:
    """Whether training will run on a GPU. This is the very answer that training gets, so plans can rely on it."""
    if not has_gpu_driver():
        return False
    from outfold.training.device import hardware

    return hardware().device.type == "cuda"
