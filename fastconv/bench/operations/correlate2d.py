"""2-D correlation with zeros outside the image, as `scipy.signal.correlate2d` defines it."""

from functools import partial

import numpy as np

import fastconv

from .. import images, peers
from ..accuracy import Check, expect_correlation
from ..case import Case, choice
from ..grid import IMAGE_KEYS, GridOperation, Padding
from ..operation import Backend, Call, Inputs


class Correlate2d(GridOperation):
    name = "correlate2d"
    title = "2-D correlation"
    keys = IMAGE_KEYS | {"mode": choice("same", "valid", "full"), "data": choice(*images.SCENES)}
    family = "correlate"

    def padding(self, case: Case) -> Padding:
        # correlate2d alone puts an even kernel's extra zero after the axis.
        return [(after, before) for before, after in super().padding(case)]

    def inputs(self, case: Case) -> Inputs:
        x = images.picture(case.image, case["size"], case["dtype"])
        kernel = images.dense_kernel(case["kernel"], case["dtype"])
        x, kernel = images.scene(case["data"], x, kernel)
        return {"x": x, "kernel": kernel, "mode": case["mode"]}

    def check(self, case: Case, inputs: Inputs) -> Check:
        return expect_correlation(inputs["x"], inputs["kernel"], self.padding(case))

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        arguments = inputs.values()
        return Call(partial(fastconv.correlate2d, *arguments, method=method, workers=case.workers))

    def peers(self) -> list[Backend]:
        return [
            Backend("textbook", self.textbook, "Four Numba loops, with prange over the rows."),
            Backend("scipy.correlate2d", self.scipy, "One thread."),
            *peers.correlators(self.padding),
        ]

    def textbook(self, case: Case, inputs: Inputs) -> Call:
        from ..textbook import correlate2d

        x, kernel, padding = inputs["x"], inputs["kernel"], self.padding(case)
        return Call(lambda: correlate2d(np.pad(x, padding) if np.any(padding) else x, kernel))

    def scipy(self, case: Case, inputs: Inputs) -> Call:
        from scipy.signal import correlate2d

        return Call(partial(correlate2d, *inputs.values()))


OPERATIONS = [Correlate2d()]
