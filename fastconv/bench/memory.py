"""How much memory a benchmark may take, and how much a call took."""

import ctypes
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .units import nbytes


def installed() -> int:
    if sys.platform == "win32":
        import psutil  # only here: asv runs this file beside revisions that did not require it

        return psutil.virtual_memory().total
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def allowance() -> int:
    """Bytes for one backend: a third of the machine's, so that no case drives it to swap."""
    return installed() // 3


def require(size: int, what: str) -> None:
    if size > (allowed := allowance()):
        raise MemoryError(f"{what} would need {nbytes(size)}; a backend may take {nbytes(allowed)}")


def confine() -> None:
    """Make this process's allocations fail past the allowance, before the system kills anyone."""
    if sys.platform == "linux":
        import resource

        ceiling, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if ceiling == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_DATA, (_status("VmData") + allowance(), hard))


def settle_allocator() -> None:
    """Put malloc where any long-running process ends up, whatever this one did before.

    glibc maps fresh pages for every block larger than the largest yet freed, up to 32 MiB.
    """
    np.empty((32 << 20) - (1 << 16), np.uint8)


def peak_of(run: Callable[[], Any]) -> tuple[Any, int | None]:
    """`run`'s result, and the most that it added to the resident memory, where Linux tells."""
    if sys.platform != "linux" or not os.access("/proc/self/clear_refs", os.W_OK):
        return run(), None
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # or freed blocks, still resident, would serve the call unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _status("VmRSS")
    result = run()
    return result, max(0, _status("VmHWM") - before)


def _status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
