"""How many threads a call may use."""

import contextlib
import functools
import math
import operator
import os
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

# With the thread that chose it, since on a free-threaded build new threads inherit the context.
_chosen: ContextVar[tuple] = ContextVar("fastconv_workers", default=(None, None))


@functools.cache
def available_cpus() -> int:
    """The CPUs that this process may use, by its affinity and its container's quota."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cpus = min(cpus, math.ceil(quota / period))
    return cpus


@functools.cache
def _capped_cpus() -> int:
    names = "NUMBA_NUM_THREADS", "OMP_NUM_THREADS"
    caps = [os.environ.get(name, "").partition(",")[0].strip() for name in names]
    return min([available_cpus(), *(int(cap) for cap in caps if cap.isdecimal() and int(cap))])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=available_cpus.cache_clear)
    os.register_at_fork(after_in_child=_capped_cpus.cache_clear)


def default_workers() -> int:
    """What `workers=None` means here and now."""
    count, thread = _chosen.get()
    return count if count and thread is threading.current_thread() else _capped_cpus()


def checked_workers(workers: int | None) -> int | None:
    """A positive count, or None. Negative counts go back from the number of CPUs, as in SciPy."""
    if workers is None:
        return None
    try:
        count = operator.index(workers)
    except TypeError:
        raise TypeError(f"workers must be an integer or None, not {workers!r}") from None
    if count == 0:
        raise ValueError("workers must not be zero: give a positive count, or -1 for every CPU")
    if count < -available_cpus():
        raise ValueError(
            f"workers value out of range; got {count}, must not be less than {-available_cpus()}"
        )
    return count if count > 0 else available_cpus() + 1 + count


@contextlib.contextmanager
def set_workers(workers: int) -> Iterator[None]:
    """Set the default number of threads inside a `with` block, for the calling thread only.

    Negative counts go back from the number of CPUs: -1 is all of them. Results never depend on
    the count.
    """
    token = _chosen.set((checked_workers(workers), threading.current_thread()))
    try:
        yield
    finally:
        _chosen.reset(token)
