"""2-D correlation with zeros outside the image, as `scipy.signal.correlate2d` defines it."""

from functools import partial

import numpy as np

import fastconv

from .. import images
from ..case import Case, choice
from ..operation import Backend, Call, Inputs
from ._correlation import CorrelateOperation
from ._grid import IMAGE_KEYS, MODES, Padding


class Correlate2d(CorrelateOperation):
    name = "correlate2d"
    title = "2-D correlation"
    keys = IMAGE_KEYS | MODES | {"data": choice(*images.SCENES)}

    def padding(self, case: Case) -> Padding:
        # correlate2d alone puts an even kernel's extra zero after the axis.
        return [(after, before) for before, after in super().padding(case)]

    def inputs(self, case: Case) -> Inputs:
        x, kernel, mode = super().inputs(case).values()
        x, kernel = images.scene(case["data"], x, kernel)
        return {"x": x, "kernel": kernel, "mode": mode}

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        arguments = inputs.values()
        return Call(partial(fastconv.correlate2d, *arguments, method=method, workers=case.workers))

    def peers(self) -> list[Backend]:
        return [
            Backend("textbook", self.textbook, note="Four Numba loops, with prange over the rows."),
            Backend("scipy.correlate2d", self.scipy, note="One thread."),
            *super().peers(),
        ]

    def textbook(self, case: Case, inputs: Inputs) -> Call:
        from ._textbook import correlate2d

        x, kernel, padding = inputs["x"], inputs["kernel"], self.padding(case)
        return Call(lambda: correlate2d(np.pad(x, padding) if np.any(padding) else x, kernel))

    def scipy(self, case: Case, inputs: Inputs) -> Call:
        from scipy.signal import correlate2d

        return Call(partial(correlate2d, *inputs.values()))


OPERATIONS = [Correlate2d()]
