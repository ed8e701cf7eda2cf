"""Whole functions of scikit-image and SciPy, unedited, with and without `accelerate()`."""

import importlib.util
import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

import fastconv

from .. import images
from ..accuracy import Check, Expected
from ..case import Case, choice, dtypes, shape
from ..operation import Backend, Call, Inputs, Operation, Work

# A program compounds the rounding of many steps, such as SSIM's difference of two squares.
AGREEMENT = {"float32": 1e-3, "float64": 1e-9}  # of its largest output


class Program(NamedTuple):
    module: str
    run: Callable[[Any, np.ndarray], Any]  # given the module, and a picture from 0 to 1


def _blur(side: int, dtype: np.dtype) -> np.ndarray:
    """A tilted Gaussian, which does not factor."""
    v, u = np.indices((side, side)) / side - 0.5
    weights = np.exp(-20 * (u + v) ** 2 - 8 * (u - v) ** 2)
    return (weights / weights.sum()).astype(dtype)


def _blobs(feature: Any, x: np.ndarray) -> np.ndarray:
    """Each coordinate in order, since rounding can reorder blobs, or move a peak by a pixel."""
    return np.sort(feature.blob_log(x, max_sigma=20, threshold=0.15), axis=0)


PROGRAMS = {
    "ssim": Program(
        "skimage.metrics",
        lambda m, x: m.structural_similarity(x, x[::-1], data_range=1, full=True)[1],
    ),
    "structure-tensor": Program("skimage.feature", lambda m, x: m.structure_tensor(x, sigma=2)),
    "richardson-lucy": Program(
        "skimage.restoration", lambda m, x: m.richardson_lucy(x, _blur(15, x.dtype), num_iter=10)
    ),
    "gabor": Program("skimage.filters", lambda m, x: m.gabor(x, frequency=0.2, theta=0.5)),
    "ridges": Program("skimage.filters", lambda m, x: m.sato(x)),
    "blobs": Program("skimage.feature", _blobs),
    "resample": Program("scipy.signal", lambda m, x: m.resample_poly(x.ravel(), 160, 147)),
    "savgol": Program("scipy.signal", lambda m, x: m.savgol_filter(x.ravel(), 51, 3)),
}


def _plain(case: Case, inputs: Inputs) -> Callable[[], Any]:
    module, run = PROGRAMS[case["program"]]
    return partial(run, import_module(module), inputs["x"])


class Accelerated(Operation):
    name = "program"
    title = "Other libraries' functions under accelerate()"
    keys = {"program": choice(*PROGRAMS), "size": shape(2), "dtype": dtypes("float64", "float32")}  # noqa: RUF012
    axes = "program", "size"

    def validate(self, case: Case) -> None:
        if not importlib.util.find_spec(PROGRAMS[case["program"]].module.partition(".")[0]):
            raise ValueError("it needs scikit-image: pip install scikit-image")

    def work(self, case: Case) -> Work:
        nbytes = math.prod(case["size"]) * np.dtype(case["dtype"]).itemsize
        return Work(flops=0, read=nbytes, written=nbytes)

    def inputs(self, case: Case) -> Inputs:
        """Lit from one corner, since a picture that is mirrored to its size has peaks that tie."""
        light = np.outer(*(np.linspace(1, 0.8, size) for size in case["size"])) / 255
        return {"x": (images.picture(None, case["size"], "uint8") * light).astype(case["dtype"])}

    def check(self, case: Case, inputs: Inputs) -> Check:
        values = np.asarray(_plain(case, inputs)())
        largest = float(abs(values).max(initial=0))
        sums, slack = np.full(values.shape, largest), largest * AGREEMENT[case["dtype"]]
        return Expected(values=values, sums=sums, dtype=case["dtype"], slack=slack)

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        program = _plain(case, inputs)

        def run() -> Any:
            with fastconv.accelerate():  # for each call, so that no later case is left patched
                return program()

        return Call(run)

    def peers(self) -> list[Backend]:
        return [Backend("scipy", lambda case, inputs: Call(_plain(case, inputs)), "Not patched.")]


OPERATIONS = [Accelerated()]
