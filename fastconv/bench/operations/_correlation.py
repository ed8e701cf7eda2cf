"""What the correlations share: a picture and a kernel, their check, and the usual peers."""

from functools import partial
from typing import Any, ClassVar

import numpy as np

import fastconv

from .. import images
from ..accuracy import Check, expect_correlation
from ..case import Case
from ..operation import Backend, Call, Inputs
from . import _peers
from ._grid import GridOperation


class CorrelateOperation(GridOperation):
    """Correlation over the leading axes, with a result of the input's own dtype."""

    family: ClassVar[str | None] = "correlate"

    def kernel(self, case: Case) -> np.ndarray:
        return images.dense_kernel(case["kernel"], case["dtype"])

    def inputs(self, case: Case) -> Inputs:
        x = images.picture(case.image, case["size"], case["dtype"], case.params.get("channels", 1))
        return {"x": x, "kernel": self.kernel(case), "mode": case["mode"]}

    def check(self, case: Case, inputs: Inputs) -> Check:
        x, kernel, padding = inputs["x"], inputs["kernel"], self.padding(case)
        if x.ndim > kernel.ndim:
            return expect_correlation(x, kernel[..., None], [*padding, (0, 0)])
        return expect_correlation(x, kernel, padding)

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        x, kernel, mode = inputs.values()
        options: dict[str, Any] = {"workers": case.workers}
        if x.ndim > kernel.ndim:
            options |= {"axes": tuple(range(kernel.ndim))}
        if x.dtype != kernel.dtype:
            options |= {"dtype": x.dtype, "clip": True}
        return Call(partial(fastconv.correlate, x, kernel, mode, method, **options))

    def peers(self) -> list[Backend]:
        return _peers.correlators(self.padding)
