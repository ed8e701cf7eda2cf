"""Each function of `fastconv.ndimage` beside its SciPy namesake, with the same arguments."""

import dataclasses
from functools import partial
from typing import Any

import numpy as np
import scipy.ndimage

import fastconv

from .. import images
from ..accuracy import Check, expect_correlation
from ..case import Case, choice, integer, shape
from ..operation import Backend, Call, Inputs, Operation, Work
from ._grid import FLOATS

# For each function, the 1-D passes that define it; None is a dense square of weights.
PASSES = {
    "gaussian_filter": 2,
    "gaussian_filter1d": 1,
    "gaussian_laplace": 4,
    "gaussian_gradient_magnitude": 4,
    "uniform_filter": 2,
    "uniform_filter1d": 1,
    "correlate": None,
    "convolve": None,
    "correlate1d": 1,
    "convolve1d": 1,
    "laplace": 2,
    "sobel": 2,
    "prewitt": 2,
}
TAPS = {"taps": integer(default=3, minimum=3)}
THREE_TAPS = "laplace", "sobel", "prewitt"
TRUNCATE = 4  # SciPy's default: a Gaussian has 2·TRUNCATE·sigma + 1 taps


def _arguments(case: Case) -> tuple:
    function, taps = case["function"], case["taps"]
    if function in THREE_TAPS:
        return ()
    if function.startswith("gaussian"):
        return ((taps - 1) / 2 / TRUNCATE,)
    if function.startswith("uniform"):
        return (taps,)
    return (images.dense_kernel((taps,) * (1 if PASSES[function] else 2), case["dtype"]),)


class Ndimage(Operation):
    name = "ndimage"
    title = "ndimage functions"
    keys = {"function": choice(*PASSES), "size": shape(2), "dtype": FLOATS} | TAPS
    axes = ("size", "function")

    def validate(self, case: Case) -> None:
        if case["taps"] % 2 == 0:
            raise ValueError("taps must be odd")
        if case["function"] in THREE_TAPS and case["taps"] != 3:
            raise ValueError(f"{case['function']} has 3 taps")

    def footprint(self, case: Case) -> int:
        return 8 * 8 * int(np.prod(np.add(case["size"], case["taps"])))  # the check's arrays

    def work(self, case: Case) -> Work:
        pixels, taps = int(np.prod(case["size"])), case["taps"]
        nbytes = pixels * np.dtype(case["dtype"]).itemsize
        flops = 3 if case["function"].startswith("uniform") else 2 * taps  # an output, in a pass
        return Work(
            flops=pixels * flops * (PASSES[case["function"]] or taps), read=nbytes, written=nbytes
        )

    def inputs(self, case: Case) -> Inputs:
        x = images.picture(case.image, case["size"], case["dtype"])
        return {"function": case["function"], "x": x, "arguments": _arguments(case)}

    def check(self, case: Case, inputs: Inputs) -> Check:
        name, x, arguments = inputs.values()
        function, radius = getattr(scipy.ndimage, name), case["taps"] // 2
        impulse = np.pad([[1.0]], radius)
        kernel = np.flip(function(impulse, *arguments, mode="constant"))
        linear = expect_correlation(x, kernel, [(radius, radius)] * 2, "symmetric")
        if name != "gaussian_gradient_magnitude":
            return linear
        return dataclasses.replace(linear.whole, values=function(x, *arguments, output=np.float64))

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        return _call(fastconv.ndimage, inputs, method=method, workers=case.workers)

    def peers(self) -> list[Backend]:
        note = (
            "One thread, and sums in float64. Its uniform filters keep a running sum, which is "
            "less work and spreads a NaN."
        )
        return [Backend("scipy.ndimage", lambda _, inputs: _call(scipy.ndimage, inputs), note=note)]


def _call(module: Any, inputs: Inputs, **options: Any) -> Call:
    name, x, arguments = inputs.values()
    return Call(partial(getattr(module, name), x, *arguments, **options))


OPERATIONS = [Ndimage()]
