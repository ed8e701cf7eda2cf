"""Correlation of signals, volumes, colour and 8-bit images, and with separable kernels."""

from collections.abc import Callable
from functools import partial
from math import comb

import numpy as np

from .. import images
from ..case import Case, any_shape, choice, integer, shape
from ..operation import Backend, Call, Inputs, Unsupported, Work
from . import _peers
from ._correlation import FOURIER, CorrelateOperation
from ._grid import BOUNDARY, IMAGE_KEYS, LAYOUT, MODES, NUMBERS
from ._windows import BOUNDARIES

TWO_D = "correlate2d", "convolve2d"
PIXELS = {"channels": integer(default=1)}
TWO_GREY_LEVELS = 1.5 / 255 / float(np.finfo(np.float32).eps)  # the check allows the other half


class CorrelateSignal(CorrelateOperation):
    name = "correlate_signal"
    title = "1-D correlation"
    keys = {"size": shape(1), "kernel": shape(1), "dtype": NUMBERS} | MODES | BOUNDARY

    def peers(self) -> list[Backend]:
        return _peers.correlators(self.operands, signals=True)


class SignalFunction(CorrelateSignal):
    """Any of the drop-ins, on any number of axes and any dtype, layout and data."""

    name = "signal"
    title = "scipy.signal's functions"
    keys = {  # noqa: RUF012
        "function": choice("correlate", "convolve", *TWO_D, *FOURIER),
        "size": any_shape(),
        "kernel": any_shape(),
        "channels": integer(default=1),
        "dtype": NUMBERS,
        "data": choice(*images.SCENES),
        "weights": choice(*images.WEIGHTS),
        **MODES,
        **LAYOUT,
        **BOUNDARY,
    }

    def validate(self, case: Case) -> None:
        super().validate(case)
        if case["function"] in TWO_D and (len(case["size"]), case["channels"]) != (2, 1):
            raise ValueError(f"{case['function']} takes two axes")
        if case["function"] in FOURIER and case["boundary"] != "fill":
            raise ValueError(f"{case['function']} takes no boundary")
        if np.dtype(case["dtype"]).kind not in "biu":
            if case["weights"] == "integers":
                raise ValueError("integer weights need an integer dtype")
        elif case["function"] in FOURIER or case["data"] != "photo":
            raise ValueError("this function or data needs a floating dtype")

    def inputs(self, case: Case) -> Inputs:
        return {"function": case["function"]} | super().inputs(case)


class CorrelateVolume(CorrelateOperation):
    name = "correlate_volume"
    title = "3-D correlation"
    keys = {"size": shape(3), "kernel": shape(3), "dtype": NUMBERS} | MODES | BOUNDARY


class CorrelateImage(CorrelateOperation):
    name = "correlate_image"
    title = "Colour and 8-bit images"
    keys = IMAGE_KEYS | PIXELS | MODES | BOUNDARY


def _gaussian(taps: int) -> np.ndarray:
    weights = np.exp(-0.5 * ((np.arange(taps) - taps // 2) / _sigma(taps)) ** 2)
    return weights / weights.sum()


def gaussian_kernel(sigma: float) -> np.ndarray:
    """The square that `scipy.ndimage.gaussian_filter` applies."""
    radius = int(4 * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.outer(weights, weights) / weights.sum() ** 2


def _sigma(taps: int) -> float:
    return taps / 6


def _binomial(taps: int) -> np.ndarray:
    return np.array([comb(taps - 1, at) for at in range(taps)], np.float64)


def _opencv_call(case: Case, run: Callable[..., np.ndarray]) -> Call:
    if case["dtype"] not in _peers.OPENCV_DTYPES:
        raise Unsupported("its filters do not have this dtype")
    run = partial(run, borderType=_peers.border(_peers.opencv(case.workers), case["boundary"]))
    return Call(run, tolerance=TWO_GREY_LEVELS if case["dtype"] == "uint8" else None)


class SeparableFilter(CorrelateOperation):
    """Peers are given the two factors, or the filter's name; fastconv has to find them itself."""

    name = "separable"
    title = "Gaussian, box and Sobel filters"
    keys = {"filter": choice("gaussian", "box", "sobel")} | IMAGE_KEYS | PIXELS
    keys |= {"mode": choice("same")} | BOUNDARY

    def validate(self, case: Case) -> None:
        height, width = case["kernel"]
        if case.weights is not None:
            raise ValueError("these filters have weights of their own")
        if not height % 2 == width % 2 == 1:
            raise ValueError("these filters have odd sizes")
        if case["filter"] == "sobel" and not 3 <= height == width <= 31:
            raise ValueError("a Sobel kernel is a square from 3x3 to 31x31")

    def work(self, case: Case) -> Work:
        dense, (height, width) = super().work(case), case["kernel"]
        return Work(
            flops=dense.flops / (height * width) * (height + width),
            read=dense.read,
            written=dense.written,
        )

    def factors(self, case: Case) -> list[np.ndarray]:
        """The column and the row."""
        height, width = case["kernel"]
        if case["filter"] == "sobel":
            return [_binomial(height), np.convolve(_binomial(width - 1), [-1, 1])]
        if case["filter"] == "box":
            return [np.full(taps, 1 / taps) for taps in (height, width)]
        return [_gaussian(height), _gaussian(width)]

    def kernel(self, case: Case, name: str = "dense") -> np.ndarray:
        return np.outer(*self.factors(case)).astype(np.result_type(case["dtype"], np.float32))

    def peers(self) -> list[Backend]:
        named = (
            "GaussianBlur, blur or Sobel. For uint8 they work in fixed point, and may be two grey "
            "levels off; blur keeps a running sum, which is less work and spreads a NaN."
        )
        return [
            Backend("opencv", self.opencv, note=named),
            Backend(
                "opencv.separable",
                self.opencv_separable,
                note="sepFilter2D. For uint8 it may use fixed point too.",
            ),
            Backend(
                "scipy.ndimage",
                self.ndimage,
                note="uniform_filter, or two correlate1d; one thread.",
            ),
        ]

    def opencv(self, case: Case, inputs: Inputs) -> Call:
        cv2, x, size = _peers.opencv(case.workers), inputs["x"], case["kernel"][::-1]
        across, down = map(_sigma, size)
        run = {
            "gaussian": partial(cv2.GaussianBlur, x, size, across, sigmaY=down),
            "box": partial(cv2.blur, x, size),
            "sobel": partial(cv2.Sobel, x, -1, 1, 0, ksize=size[0]),
        }[case["filter"]]
        return _opencv_call(case, run)

    def opencv_separable(self, case: Case, inputs: Inputs) -> Call:
        cv2 = _peers.opencv(case.workers)
        column, row = (factor.astype(inputs["kernel"].dtype) for factor in self.factors(case))
        return _opencv_call(case, partial(cv2.sepFilter2D, inputs["x"], -1, row, column))

    def ndimage(self, case: Case, inputs: Inputs) -> Call:
        from scipy.ndimage import correlate1d, uniform_filter

        x, (column, row) = inputs["x"], self.factors(case)
        _peers.floats_only(x, "ndimage truncates integers after each pass, and has no float16")
        mode = BOUNDARIES[case["boundary"]].ndimage
        if case["filter"] == "box":
            return Call(partial(uniform_filter, x, case["kernel"], mode=mode, axes=(0, 1)))

        def run() -> np.ndarray:
            y = correlate1d(x, column, 0, mode=mode)
            return correlate1d(y, row, 1, y, mode=mode)

        return Call(run)


OPERATIONS = [
    SeparableFilter(),
    CorrelateImage(),
    CorrelateVolume(),
    CorrelateSignal(),
    SignalFunction(),
]
