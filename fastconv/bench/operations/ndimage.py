"""Each function of `fastconv.ndimage` beside its SciPy namesake, with the same arguments."""

import dataclasses
import math
from functools import partial
from typing import Any

import numpy as np
import scipy.ndimage

import fastconv

from .. import images
from ..accuracy import Check, expect_correlation, huge, precision, widened
from ..case import Case, any_shape, choice, integer
from ..operation import Backend, Call, Inputs, Operation, Unsupported, Work
from . import _peers
from ._grid import LAYOUT, NUMBERS
from ._windows import BOUNDARIES

# For each function, the 1-D passes that define it on two axes; None is a dense square of weights.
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
THREE_TAPS = "laplace", "sobel", "prewitt"
BATCHED = "gaussian_filter", "uniform_filter", "correlate", "convolve", "laplace"
MODES = {boundary.ndimage: name for name, boundary in BOUNDARIES.items()}
WIDER = {"bool": "float32", "float16": "float32"}
SIGNED = {"uint8": "int16", "int8": "int16", "uint16": "float32"}  # for a derivative
SIGNED |= {"uint32": "float64", "uint64": "float64"}
ROUGH = 0.03  # of the largest window sum: what a peer may lose by truncating integers
TRUNCATE = 4  # SciPy's default: a Gaussian has 2·TRUNCATE·sigma + 1 taps


def _filtered_axes(case: Case) -> tuple[int, ...]:
    axes = tuple(range(len(case["size"])))
    if case["function"].endswith("1d"):
        return (axes[case["axis"]],)
    return {"none": axes, "first": axes[1:], "last": axes[:-1]}[case["batch_axis"]]


def _result_dtype(case: Case) -> str:
    derives = case["function"].endswith((*THREE_TAPS, "magnitude"))
    return (WIDER | SIGNED if derives else WIDER).get(case["dtype"], case["dtype"])


def _arguments(case: Case) -> tuple:
    function, taps = case["function"], case["taps"]
    if function in THREE_TAPS:
        return ()
    if function.startswith("gaussian"):
        return ((taps - 1) / 2 / TRUNCATE,)
    if function.startswith("uniform"):
        return (taps,)
    kernel = images.dense_kernel((taps,) * len(_filtered_axes(case)), case["dtype"])
    return (abs(kernel) if np.dtype(case["dtype"]).kind in "iu" else kernel,)  # SciPy would wrap


def _peer_call(case: Case, run: Any) -> Call:
    eps = float(precision(case["dtype"]).eps)
    return Call(run, tolerance=ROUGH / eps if np.dtype(case["dtype"]).kind in "iu" else None)


class Ndimage(Operation):
    name = "ndimage"
    title = "ndimage functions"
    keys = {  # noqa: RUF012
        "function": choice(*PASSES),
        "size": any_shape(),
        "dtype": NUMBERS,
        "taps": integer(default=3, minimum=3),
        "axis": integer(default=-1, minimum=-1),
        "batch_axis": choice("none", "first", "last"),
        "boundary": choice("reflect", "constant", "nearest", "mirror", "wrap"),
        **LAYOUT,
    }
    axes = ("size", "function")

    def validate(self, case: Case) -> None:
        function, ndim = case["function"], len(case["size"])
        if function.startswith("gaussian") and case["taps"] % 2 == 0:
            raise ValueError("a Gaussian's taps must be odd")
        if function in THREE_TAPS and case["taps"] != 3:
            raise ValueError(f"{function} has 3 taps")
        if case["axis"] >= (ndim if function.endswith(("1d", "sobel", "prewitt")) else 0):
            raise ValueError(f"{function} has no axis {case['axis']} here")
        if case["batch_axis"] != "none" and (function not in BATCHED or ndim == 1):
            raise ValueError(f"{function} has no batch axis here")
        if function.endswith("magnitude") and np.dtype(case["dtype"]).kind == "c":
            raise ValueError("a magnitude needs real samples")

    def footprint(self, case: Case) -> int:
        padded = list(case["size"])
        for axis in _filtered_axes(case):
            padded[axis] += case["taps"]
        return 8 * 8 * math.prod(padded)  # the check's arrays

    def work(self, case: Case) -> Work:
        pixels, taps, ndim = math.prod(case["size"]), case["taps"], len(_filtered_axes(case))
        nbytes = pixels * np.dtype(case["dtype"]).itemsize
        flops = 3 if case["function"].startswith("uniform") else 2 * taps  # an output, in a pass
        passes = PASSES[case["function"]]
        passes = ndim ** (passes // 2) if passes else taps ** (ndim - 1)
        return Work(flops=pixels * flops * passes, read=nbytes, written=nbytes)

    def inputs(self, case: Case) -> Inputs:
        x = images.picture(case.image, case["size"], case["dtype"])
        return {"function": case["function"], "x": x, "arguments": _arguments(case)}

    def keywords(self, case: Case) -> dict[str, Any]:
        keywords: dict[str, Any] = {}
        if case["axis"] != -1:
            keywords["axis"] = case["axis"]
        if case["batch_axis"] != "none":
            keywords["axes"] = _filtered_axes(case)
        if case["boundary"] != "reflect":
            keywords["mode"] = case["boundary"]
        if _result_dtype(case) != case["dtype"]:
            keywords["output"] = _result_dtype(case)
        return keywords

    def check(self, case: Case, inputs: Inputs) -> Check:
        """The kernel is SciPy's response to an impulse."""
        name, x, arguments = inputs.values()
        keywords = self.keywords(case) | {"output": None}
        function, radius = partial(getattr(scipy.ndimage, name), **keywords), case["taps"] // 2
        padding = [(radius * (axis in _filtered_axes(case)),) * 2 for axis in range(x.ndim)]
        impulse = np.pad(np.ones((1,) * x.ndim), padding)
        kernel = np.flip(function(impulse, *arguments, mode="constant"))
        pad_mode = BOUNDARIES[MODES[case["boundary"]]].numpy
        linear = expect_correlation(x, kernel, padding, pad_mode, dtype=_result_dtype(case))
        if name != "gaussian_gradient_magnitude":
            return linear
        with np.errstate(all="ignore"):  # the squares of no-data values overflow
            return dataclasses.replace(linear.whole, values=function(widened(x), *arguments))

    def flipped(self, inputs: Inputs) -> Inputs:
        has_kernel = inputs["function"].startswith(("correlate", "convolve"))
        return {"arguments": (np.flip(*inputs["arguments"]),)} if has_kernel else {}

    def bound(self, module: Any, case: Case, inputs: Inputs, **options: Any) -> partial:
        name, x, arguments = inputs.values()
        return partial(getattr(module, name), x, *arguments, **self.keywords(case), **options)

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        options: dict[str, Any] = {"clip": True} if np.dtype(case["dtype"]).kind == "i" else {}
        options |= {"method": method, "workers": case.workers}
        return Call(self.bound(fastconv.ndimage, case, inputs, **options))

    def peers(self) -> list[Backend]:
        note = (
            "One thread, and sums in float64. Its uniform filters keep a running sum, which is "
            "less work and spreads a NaN, or the rounding error of a no-data value. It truncates "
            "integers after each pass."
        )
        return [
            Backend("scipy.ndimage", self.scipy, note=note),
            Backend("opencv", self.opencv, note="Its namesake; in fixed point for uint8."),
        ]

    def scipy(self, case: Case, inputs: Inputs) -> Call:
        if case["dtype"] == "float16":
            raise Unsupported("it has no float16")
        x, call = inputs["x"], _peer_call(case, self.bound(scipy.ndimage, case, inputs))
        if case["function"].startswith("uniform") and (abs(x) >= huge(x.dtype)).any():
            return dataclasses.replace(call, tolerance=math.inf)  # the error column tells
        return call

    def opencv(self, case: Case, inputs: Inputs) -> Call:
        cv2, (name, x, arguments) = _peers.opencv(case.workers), inputs.values()
        border, size = _peers.border(cv2, MODES[case["boundary"]]), (case["taps"],) * 2
        if _filtered_axes(case) != (0, 1) or x.dtype.name not in _peers.OPENCV_DTYPES:
            raise Unsupported("it filters the two axes of a real image")
        depth = {"int16": cv2.CV_16S, "float32": cv2.CV_32F}.get(_result_dtype(case), -1)
        across = int(case["axis"] != 0)
        match name:
            case "gaussian_filter":
                run = partial(cv2.GaussianBlur, x, size, *arguments)
            case "uniform_filter":
                run = partial(cv2.blur, x, size)
            case "correlate":
                run = partial(cv2.filter2D, x, -1, *arguments)
            case "convolve":
                anchor = ((case["taps"] - 1) // 2,) * 2
                run = partial(cv2.filter2D, x, -1, np.flip(*arguments).copy(), anchor=anchor)
            case "laplace":
                run = partial(cv2.Laplacian, x, depth)
            case "sobel":
                run = partial(cv2.Sobel, x, depth, across, 1 - across)
            case "prewitt":
                factors = [(1, 1, 1), (-1, 0, 1)]
                run = partial(cv2.sepFilter2D, x, depth, factors[across], factors[1 - across])
            case _:
                raise Unsupported(f"it has no {name}")
        return _peer_call(case, partial(run, borderType=border))


OPERATIONS = [Ndimage()]
