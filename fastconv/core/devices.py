"""Where an array lives, and where a call computes."""

from typing import Any


def checked_device(device: Any) -> str | None:
    if device is None or (isinstance(device, str) and device in ("cpu", "cuda")):
        return device
    raise ValueError(f"device must be 'cpu', 'cuda' or None, not {device!r}")


def is_on_gpu(value: Any) -> bool:
    # The last test is the rule; the others spare CuPy and PyTorch the building of a dictionary.
    return (
        type(value).__module__ == "cupy"
        or getattr(value, "is_cuda", False) is True
        or hasattr(value, "__cuda_ndarray__")
        or hasattr(value, "__cuda_array_interface__")
    )


def involves_gpu(device: Any, source: Any) -> bool:
    """Whether a call computes on a GPU, or has to fetch its input from one."""
    return checked_device(device) == "cuda" or is_on_gpu(source)
