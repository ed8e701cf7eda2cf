"""What the correlations share: a picture and a kernel, their check, and the usual peers."""

from functools import partial
from typing import Any, ClassVar

import numpy as np

import fastconv

from .. import images
from ..accuracy import Check, expect_correlation
from ..case import Case
from ..operation import Backend, Call, Inputs, Unsupported
from . import _peers
from ._grid import GridOperation
from ._windows import Padding

FOURIER = "fftconvolve", "oaconvolve"


class CorrelateOperation(GridOperation):
    """One of the `scipy.signal` drop-ins over the leading axes.

    Beside a grid's keys it may have `function`, `channels`, `data` and `weights`.
    """

    family: ClassVar[str | None] = "correlate"

    def function(self, case: Case) -> str:
        return case.params.get("function", "correlate")

    def padding(self, case: Case) -> Padding:
        padding = super().padding(case)
        if self.function(case) == "correlate2d":  # which alone puts an odd zero after the axis
            return [(after, before) for before, after in padding]
        return padding

    def kernel(self, case: Case) -> np.ndarray:
        return images.weights(case.params.get("weights", "dense"), case["kernel"], case["dtype"])

    def result_dtype(self, case: Case) -> str:
        return "int64" if case.params.get("weights") == "integers" else case["dtype"]

    def inputs(self, case: Case) -> Inputs:
        x = images.picture(case.image, case["size"], case["dtype"], case.params.get("channels", 1))
        x, kernel = images.scene(case.params.get("data", "photo"), x, self.kernel(case))
        return {"x": x, "kernel": kernel, "mode": case["mode"]}

    def operands(self, case: Case, inputs: Inputs) -> _peers.Operands:
        kernel = inputs["kernel"]
        upright = kernel.conj() if "correlate" in self.function(case) else np.flip(kernel).copy()
        return inputs["x"], upright, self.padding(case)

    def check(self, case: Case, inputs: Inputs) -> Check:
        return expect_correlation(*self.operands(case, inputs), dtype=self.result_dtype(case))

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        name, x, kernel = self.function(case), inputs["x"], inputs["kernel"]
        options: dict[str, Any] = (
            {"axes": tuple(range(kernel.ndim))} if x.ndim > kernel.ndim else {}
        )
        if name not in FOURIER:  # whose threads follow NUMBA_NUM_THREADS
            options |= {"method": method, "workers": case.workers}
        elif method != "auto":
            raise Unsupported(f"{name} takes no method")
        elif x.ndim > kernel.ndim:
            kernel = kernel[..., None]
        if x.dtype.kind in "iu":
            options |= {"dtype": np.dtype(self.result_dtype(case)), "clip": True}
        return Call(partial(getattr(fastconv, name), x, kernel, case["mode"], **options))

    def peers(self) -> list[Backend]:
        return _peers.correlators(self.operands)
