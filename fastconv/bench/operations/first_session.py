"""A new process's first 20 calls, on what was compiled before. One timed call is one process."""

import pickle
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .. import images
from ..accuracy import Check, Expected, SeveralChecks, expect_correlation
from ..case import Case, choice
from ..operation import Backend, Call, Inputs, Operation, Work
from ..timer import wall_clock
from . import _first_calls
from ._first_calls import BOX, CALLS, SIGMA
from .filters import TWO_GREY_LEVELS, gaussian_kernel

SIZE = 256, 256
NAMED = {
    "gaussian": gaussian_kernel(SIGMA),
    "box": np.full((BOX, BOX), 1 / BOX**2),
    "sobel": np.outer([1.0, 2, 1], [-1, 0, 1]),
}
TAPS = {"direct": (5, 5), "fft": (41, 41), "signal": (31,), "im2col": (3, 3)}
# Whatever reads a case's dtype, for the machine's limits and the size of an eps, gets float32.
MIXED = replace(
    choice("mixed"),
    parse=lambda value: choice("mixed").parse(value) and "float32",
    default="float32",
    spell=lambda _: "mixed",
)


def _arguments(x: np.ndarray) -> list[tuple[str, np.ndarray, np.ndarray]]:
    return [
        (
            name,
            (x.ravel() if name == "signal" else x).astype(dtype),
            NAMED[name] if name in NAMED else images.dense_kernel(TAPS[name], dtype),
        )
        for name, dtype in CALLS
    ]


def _expected(name: str, x: np.ndarray, kernel: np.ndarray) -> Check:
    if name == "im2col":
        rows = sliding_window_view(x, kernel.shape).reshape(-1, kernel.size)
        return Expected(values=rows, sums=rows.astype(float), dtype=x.dtype.name)
    return expect_correlation(
        x,
        np.flip(kernel) if name in ("fft", "signal") else kernel,
        [(taps // 2,) * 2 for taps in kernel.shape],
        "symmetric" if name in NAMED else "constant",
        dtype=np.result_type(x, np.float32).name if name == "sobel" else None,
    )


class _Program:
    """Runs the calls in a new process, and adds up the seconds that it reports for them."""

    def __init__(self, library: str, x: np.ndarray) -> None:
        self.command = [sys.executable, "-P", _first_calls.__file__, library]
        self.request, self.seconds = pickle.dumps(_arguments(x)), 0.0

    def __call__(self) -> list[np.ndarray]:
        child = subprocess.run(self.command, input=self.request, capture_output=True, check=False)
        if child.returncode:
            last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise RuntimeError(last_line or f"exit code {child.returncode}")
        results, seconds = pickle.loads(child.stdout)
        self.seconds += seconds
        return results

    def clock(self, run: Callable[[], Any], count: int) -> float:
        self.seconds = 0.0
        wall_clock(run, count)
        return self.seconds


def _session(library: str, case: Case, inputs: Inputs) -> Call:
    program = _Program(library, inputs["x"])
    clock = program.clock if case["timed"] == "calls" else wall_clock
    return Call(program, collect=list, clock=clock)


class FirstSession(Operation):
    name = "session"
    title = "A new process's first 20 calls"
    keys = {"timed": replace(choice("process", "calls"), default=None), "dtype": MIXED}  # noqa: RUF012
    axes = "timed", "dtype"

    def work(self, case: Case) -> Work:
        nbytes = sum(np.dtype(dtype).itemsize for _, dtype in CALLS) * SIZE[0] * SIZE[1]
        return Work(flops=0, read=nbytes, written=nbytes)

    def inputs(self, case: Case) -> Inputs:
        return {"x": images.picture(None, SIZE, "uint8")}

    def check(self, case: Case, inputs: Inputs) -> Check:
        return SeveralChecks(
            {n: _expected(*call) for n, call in enumerate(_arguments(inputs["x"]))}
        )

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        return _session("fastconv", case, inputs)

    def peers(self) -> list[Backend]:
        note = "ndimage and signal, with NumPy for im2col. It truncates integers after each pass."
        return [Backend("scipy", partial(_session, "scipy"), note, 2 * TWO_GREY_LEVELS)]


OPERATIONS = [FirstSession()]
