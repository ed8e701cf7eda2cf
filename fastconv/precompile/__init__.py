"""`fastconv compile`: makes the everyday calls in several processes, which fills the cache."""

import contextlib
import io
import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from fastconv.core.code_cache import cache_folders, write_to_first
from fastconv.core.workers import default_workers, set_workers
from fastconv.cpu.runtime.host import FAMILIES, VECTORS
from fastconv.cpu.runtime.routines import save_portable_code
from fastconv.precompile.everyday import GROUPS


def writable_folder() -> Path:
    """Where the machine code will go."""
    folders = cache_folders()
    if probe := write_to_first(folders, f"{os.getpid()}.probe", b""):
        probe.unlink()
        return probe.parent
    tried = " or ".join(map(str, folders))
    raise OSError(f"cannot write to {tried}: set NUMBA_CACHE_DIR to a folder that takes files")


def _compile_group(calls: Callable[[], None], is_portable: bool) -> None:
    # The progress bar stands in for the notice of a long compile.
    with contextlib.redirect_stderr(io.StringIO()), set_workers(1):
        calls()
        if is_portable:
            save_portable_code()


def _compile_for(vectors: str, is_portable: bool) -> Iterator[None]:
    os.environ["FASTCONV_VECTORS"] = vectors  # for the workers, which read it as they start
    processes = min(default_workers(), len(GROUPS))
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))
    try:
        steps = [pool.submit(_compile_group, calls, is_portable) for calls in GROUPS]
        for step in as_completed(steps):
            yield step.result()
    finally:
        pool.shutdown(cancel_futures=True)


def compile_everyday_calls(is_portable: bool) -> tuple[Iterator[None], int]:
    """Steps to wait for, and their number. Portable code is made for each family of processors."""
    if is_portable and not FAMILIES:
        raise OSError("portable code is only for x86-64 and AArch64: leave out --portable")
    widths = list(FAMILIES) if is_portable else [VECTORS.name]
    steps = (step for vectors in widths for step in _compile_for(vectors, is_portable))
    return steps, len(widths) * len(GROUPS)
