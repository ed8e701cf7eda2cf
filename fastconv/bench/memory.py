"""How much memory a benchmark may take, and how much a call took."""

import os
import sys

from .units import nbytes


def installed() -> int | None:
    if sys.platform == "win32":
        return None
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def allowance() -> int:
    """Bytes for one backend: a third of the machine's, so that no case drives it to swap."""
    return (installed() or sys.maxsize) // 3


def require(size: int, what: str) -> None:
    if size > (allowed := allowance()):
        raise MemoryError(f"{what} would need {nbytes(size)}; a backend may take {nbytes(allowed)}")
