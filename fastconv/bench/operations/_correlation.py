"""What the correlations share: a picture and a kernel, their check, and the usual peers."""

from functools import partial
from math import prod
from typing import Any, ClassVar

import numpy as np

import fastconv

from .. import images
from ..accuracy import Check, expect_correlation
from ..case import Case
from ..operation import Backend, Call, Inputs, Unsupported
from . import _peers
from ._grid import GridOperation
from ._windows import BOUNDARIES, Padding

FOURIER = "fftconvolve", "oaconvolve"
# scipy.signal.correlate2d is the reference where it takes under SCIPY_SECONDS. Its time is worked
# out and not measured, so that a case has the same check on every machine and in every run.
SCIPY_SECONDS, SCIPY_OUTPUT_SECONDS, SCIPY_PRODUCT_SECONDS = 0.2, 9e-9, 1.8e-9


class CorrelateOperation(GridOperation):
    """One of the `scipy.signal` drop-ins over the leading axes.

    Beside a grid's keys it may have `function`, `boundary`, `channels`, `data` and `weights`.
    """

    family: ClassVar[str | None] = "correlate"

    def function(self, case: Case) -> str:
        return case.params.get("function", "correlate")

    def padding(self, case: Case) -> Padding:
        padding = super().padding(case)
        if self.function(case) == "correlate2d":  # which alone puts an odd zero after the axis
            return [(after, before) for before, after in padding]
        return padding

    def kernel(self, case: Case, name: str = "dense") -> np.ndarray:
        return super().kernel(case, case.params.get("weights", name))

    def result_dtype(self, case: Case) -> str:
        if case.params.get("weights") == "integers":
            return "int64"
        return "float32" if case["dtype"] in ("bool", "float16") else case["dtype"]

    def is_checked_by_scipy(self, case: Case) -> bool:
        each = SCIPY_OUTPUT_SECONDS + SCIPY_PRODUCT_SECONDS * prod(case["kernel"])
        is_quick = prod(self.output_shape(case)) * each < SCIPY_SECONDS
        return is_quick and self.name in ("correlate2d", "matrix_product")

    def inputs(self, case: Case) -> Inputs:
        x = images.picture(case.image, case["size"], case["dtype"], case.params.get("channels", 1))
        x, kernel = images.scene(case.params.get("data", "photo"), x, self.kernel(case))
        return {"x": x, "kernel": kernel, "mode": case["mode"]}

    def operands(self, case: Case, inputs: Inputs) -> _peers.Operands:
        kernel = inputs["kernel"]
        upright = kernel.conj() if "correlate" in self.function(case) else np.flip(kernel).copy()
        return inputs["x"], upright, self.padding(case)

    def check(self, case: Case, inputs: Inputs) -> Check:
        return expect_correlation(
            *self.operands(case, inputs),
            BOUNDARIES[self.windows(case).boundary].numpy,
            dtype=self.result_dtype(case),
            by_scipy=self.is_checked_by_scipy(case),
        )

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        name, x, kernel = self.function(case), inputs["x"], inputs["kernel"]
        options: dict[str, Any] = (
            {"axes": tuple(range(kernel.ndim))} if x.ndim > kernel.ndim else {}
        )
        if name not in FOURIER:  # whose threads follow NUMBA_NUM_THREADS
            options |= {"method": method, "workers": case.workers} | self.keywords(case)
        elif method != "auto":
            raise Unsupported(f"{name} takes no method")
        elif x.ndim > kernel.ndim:
            kernel = kernel[..., None]
        if x.dtype.kind in "iu":
            options |= {"dtype": np.dtype(self.result_dtype(case)), "clip": True}
        return Call(partial(getattr(fastconv, name), x, kernel, case["mode"], **options))

    def peers(self) -> list[Backend]:
        return _peers.correlators(self.operands)
