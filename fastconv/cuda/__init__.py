"""The CUDA device. Importing this package loads neither Numba's CUDA target nor the driver."""

import functools
import importlib.util

from numba import config

from fastconv.core.arrays import describe_bytes
from fastconv.core.first_use import load

SIMULATED = bool(config.ENABLE_CUDASIM)


@functools.cache
def missing() -> str:
    """What keeps `device="cuda"` from working here, or "" if nothing does."""
    if SIMULATED:
        return ""
    if importlib.util.find_spec("numba_cuda") is None:
        return "the cuda extra is not installed (pip install '.[cuda]' in fastconv's clone)"
    try:
        driver = load("fastconv.cuda.runtime.driver").driver
    except Exception as error:  # packages that do not match fail in many ways
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        return f"numba-cuda cannot be imported ({cause}): install the cuda extra again"
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError):
        return "no NVIDIA driver was found"
    if status == driver.CUresult.CUDA_ERROR_NO_DEVICE:
        return "the NVIDIA driver sees no GPU (check nvidia-smi and CUDA_VISIBLE_DEVICES)"
    if status:
        return f"the NVIDIA driver did not start ({status.name})"
    supported, installed = driver.cuDriverGetVersion()[1] // 1000, driver.CUDA_VERSION // 1000
    if supported < installed:  # it would refuse the machine code
        return (
            f"the NVIDIA driver is for CUDA {supported} and the packages for CUDA {installed}: "
            "update the driver"
        )
    return ""


def require() -> None:
    if cause := missing():
        raise RuntimeError(f"device='cuda' is unavailable: {cause}")


def describe() -> str:
    """The GPUs, or why there are none, in one line."""
    if cause := missing():
        return f"none: {cause}"
    if SIMULATED:
        return "Numba's simulator (NUMBA_ENABLE_CUDASIM)"
    return "; ".join(
        f"{device.name}, {device.multiprocessors} multiprocessors, {describe_bytes(device.memory)}"
        for device in load("fastconv.cuda.runtime.driver").devices()
    )
