"""`fftconvolve` on data whose small outputs a plain FFT loses, at both accuracies."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

import fastconv

from ..accuracy import Check, expect_correlation
from ..case import Case, choice, dtypes
from ..operation import Backend, Call, Inputs, Operation, Work

Problem = tuple[np.ndarray, np.ndarray, str]  # the two arrays and the mode
RATE = 16_000  # samples a second


def _centred(*shape: int) -> list[np.ndarray]:
    return [
        index - size // 2 for index, size in zip(np.indices(shape, sparse=True), shape, strict=True)
    ]


def _decay(_: np.random.Generator) -> Problem:
    x = np.exp(-np.linspace(0, 50, 10**5))
    return x, x.copy(), "full"


def _reverb(rng: np.random.Generator) -> Problem:
    """Ten notes that each die away by 200 dB, in a room whose echoes do too."""
    time = np.arange(3 * RATE) / RATE
    fading = np.exp(-8 * time)
    notes = np.sin(2 * np.pi * rng.uniform(200, 900, (10, 1)) * time) * fading
    return notes.ravel(), rng.standard_normal(time.size) * fading, "full"


def _integers(rng: np.random.Generator) -> Problem:
    x = rng.integers(0, 2**20, 10**5)
    return x, x.copy(), "full"


def _galaxy(_: np.random.Generator) -> Problem:
    (y, x), (v, u) = _centred(1024, 1024), _centred(101, 101)
    tilted = np.exp(-((u + v) ** 2) / 400 - (u - v) ** 2 / 100)
    return np.exp(-np.hypot(x, 1.6 * y) / 8), tilted / tilted.sum(), "same"


def _disc(_: np.random.Generator) -> Problem:
    radius = np.hypot(*_centred(512, 512))
    return 1.0 * (radius < 75), np.exp(-(radius**2) / 200), "same"


def _beads(rng: np.random.Generator) -> Problem:
    """What Richardson–Lucy convolves: 100 blurred beads on a background of zeros."""
    z, y, x = _centred(31, 31, 31)
    blur = np.exp(-((z + x / 4) ** 2) / 18 - (y**2 + x**2) / 8)
    volume = np.zeros((64 + 30, 128 + 30, 128 + 30))
    for corner in rng.integers(0, (64, 128, 128), (100, 3)):
        volume[tuple(slice(first, first + 31) for first in corner)] += blur
    return volume[15:-15, 15:-15, 15:-15].copy(), blur / blur.sum(), "same"


def _five_axes(rng: np.random.Generator) -> Problem:
    x = rng.random((8,) * 5)
    return x, x.copy(), "full"


PROBLEMS: dict[str, Callable[[np.random.Generator], Problem]] = {
    "decay": _decay,
    "reverb": _reverb,
    "integers": _integers,
    "galaxy": _galaxy,
    "disc": _disc,
    "beads": _beads,
    "five-axes": _five_axes,
}


class HardData(Operation):
    name = "hard_data"
    title = "Data that is hard for an FFT"
    keys = {  # noqa: RUF012
        "data": choice(*PROBLEMS),
        "accuracy": choice("window", "peak"),
        "dtype": dtypes("float64", "float32"),
    }
    axes = "data", "accuracy"

    def validate(self, case: Case) -> None:
        if (case["data"], case["dtype"]) == ("integers", "float32"):
            raise ValueError("integers give a float64 result")

    def inputs(self, case: Case) -> Inputs:
        x, kernel, mode = PROBLEMS[case["data"]](np.random.default_rng(0))
        if x.dtype.kind == "f":
            x, kernel = x.astype(case["dtype"]), kernel.astype(case["dtype"])
        return {"x": x, "kernel": kernel, "mode": mode}

    def fresh(self, inputs: Inputs) -> Inputs:
        """Shifting these samples, as other operations do, would make another problem of them."""
        x = inputs["x"]
        return {"x": 1.5 * x if x.dtype.kind == "f" else x[::-1].copy()}

    def work(self, case: Case) -> Work:
        x, kernel, mode = self.inputs(case).values()
        outputs = x.size if mode == "same" else int(np.add(x.shape, kernel.shape).prod())
        return Work(flops=2 * outputs * kernel.size, read=x.nbytes, written=outputs * x.itemsize)

    def check(self, case: Case, inputs: Inputs) -> Check:
        x, kernel, mode = inputs.values()
        padding = [
            (k // 2, (k - 1) // 2) if mode == "same" else (k - 1, k - 1) for k in kernel.shape
        ]
        check = expect_correlation(x, np.flip(kernel), padding, dtype=case["dtype"])
        # An error may be as large as the least number of the dtype, and at "peak" as a plain FFT's.
        floor = np.finfo(case["dtype"]).tiny
        if case["accuracy"] == "peak":
            floor = abs(x).max() * abs(kernel).sum(dtype=float)
        whole, sample = (
            replace(e, sums=np.maximum(e.sums, floor)) for e in (check.whole, check.sample)
        )
        return replace(check, whole=whole, sample=sample)

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        return Call(partial(fastconv.fftconvolve, *inputs.values(), accuracy=case["accuracy"]))

    def peers(self) -> list[Backend]:
        return [Backend("scipy.fftconvolve", self.scipy, note="One thread, as by default.")]

    def scipy(self, case: Case, inputs: Inputs) -> Call:
        from scipy.signal import fftconvolve

        return Call(partial(fftconvolve, *inputs.values()))


OPERATIONS = [HardData()]
