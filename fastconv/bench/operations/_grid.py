"""What the operations on a grid share: their keys, their padding and their amount of work."""

from math import prod

import numpy as np

from ..case import Case, choice, dtypes, shape
from ..operation import Operation, Work

Padding = list[tuple[int, int]]
FLOATS = dtypes("float32", "float64")
IMAGE_KEYS = {"size": shape(2), "kernel": shape(2), "dtype": FLOATS}
MODES = {"mode": choice("same", "valid", "full")}


class GridOperation(Operation):
    """An operation with the keys size, kernel, dtype and mode."""

    def padding(self, case: Case) -> Padding:
        """Zeros before and after each axis, with an even kernel centred as `correlate` does."""
        return [
            {"valid": (0, 0), "same": (k // 2, (k - 1) // 2), "full": (k - 1, k - 1)}[case["mode"]]
            for k in case["kernel"]
        ]

    def output_shape(self, case: Case) -> tuple[int, ...]:
        axes = zip(case["size"], case["kernel"], self.padding(case), strict=True)
        return tuple(n + sum(pad) - k + 1 for n, k, pad in axes)

    def validate(self, case: Case) -> None:
        if min(self.output_shape(case)) < 1:
            raise ValueError("in valid mode the kernel must fit inside the input")

    def footprint(self, case: Case) -> int:
        padded = prod(n + sum(pad) for n, pad in zip(case["size"], self.padding(case), strict=True))
        return 7 * 8 * padded * case.params.get("channels", 1)  # the check's float64 arrays

    def work(self, case: Case) -> Work:
        pixel = np.dtype(case["dtype"]).itemsize * case.params.get("channels", 1)
        outputs = prod(self.output_shape(case))
        flops = 2 * outputs * prod(case["kernel"]) * case.params.get("channels", 1)
        return Work(flops=flops, read=prod(case["size"]) * pixel, written=outputs * pixel)
