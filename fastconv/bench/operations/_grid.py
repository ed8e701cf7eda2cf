"""What the operations on a grid share: their keys, their padding and their amount of work."""

from math import prod
from typing import Any

import numpy as np

from .. import images
from ..case import Case, choice, dtypes, shape
from ..operation import Operation, Work
from ._windows import BOUNDARIES, Padding, Windows

FLOATS = dtypes("float32", "float64")
NUMBERS = dtypes(
    *["float32", "float64", "float16", "complex64", "complex128", "bool"],
    *[f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("u", "")],
)
BOUNDARY = {"boundary": choice(*BOUNDARIES)}
LAYOUT = {"layout": choice(*images.LAYOUTS)}
IMAGE_KEYS = {"size": shape(2), "kernel": shape(2), "dtype": NUMBERS}
MODES = {"mode": choice("same", "valid", "full")}


class GridOperation(Operation):
    """An operation with the keys size, kernel, dtype and mode, and perhaps those of `Windows`."""

    def padding(self, case: Case) -> Padding:
        """Zeros before and after each axis, with an even kernel centred as `correlate` does."""
        extents = ((taps - 1) * case.params.get("dilation", 1) + 1 for taps in case["kernel"])
        return [
            {"valid": (0, 0), "same": (k // 2, (k - 1) // 2), "full": (k - 1, k - 1)}[case["mode"]]
            for k in extents
        ]

    def windows(self, case: Case) -> Windows:
        stride = case.params.get("stride", 1)
        return Windows(
            size=case["size"],
            taps=case["kernel"],
            padding=self.padding(case),
            boundary=case.params.get("boundary", "fill"),
            stride=case["kernel"] if stride == "kernel" else (stride,) * len(case["size"]),
            dilation=case.params.get("dilation", 1),
        )

    def keywords(self, case: Case) -> dict[str, Any]:
        windows = self.windows(case)
        names = (name for name in ("boundary", "stride", "dilation") if name in case.params)
        return {n: getattr(windows, n) for n in names if case[n] != self.keys[n].default}

    def kernel(self, case: Case, name: str = "dense") -> np.ndarray:
        """The user's weights, or else seeded ones of this kind."""
        if case.weights is None:
            return images.weights(name, case["kernel"], case["dtype"])
        return case.weights.astype(np.result_type(case["dtype"], np.float32))

    def output_shape(self, case: Case) -> tuple[int, ...]:
        return self.windows(case).outputs

    def validate(self, case: Case) -> None:
        if len(case["size"]) != len(case["kernel"]):
            raise ValueError("the size and the kernel must have as many axes")
        if min(self.output_shape(case)) < 1:
            raise ValueError("in valid mode the kernel must fit inside the input")
        if case.weights is not None and case.params.get("weights", "dense") != "dense":
            raise ValueError("the kernel's file gives the weights")

    def footprint(self, case: Case) -> int:
        padded = prod(n + sum(pad) for n, pad in zip(case["size"], self.padding(case), strict=True))
        return 7 * 8 * padded * case.params.get("channels", 1)  # the check's float64 arrays

    def work(self, case: Case) -> Work:
        pixel = np.dtype(case["dtype"]).itemsize * case.params.get("channels", 1)
        outputs = prod(self.output_shape(case))
        flops = 2 * outputs * prod(case["kernel"]) * case.params.get("channels", 1)
        return Work(flops=flops, read=prod(case["size"]) * pixel, written=outputs * pixel)
