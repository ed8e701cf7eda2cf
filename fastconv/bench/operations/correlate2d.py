"""2-D correlation with zeros outside the image, as `scipy.signal.correlate2d` defines it."""

from functools import partial

import numpy as np

from .. import images
from ..case import Case, choice
from ..operation import Backend, Call, Inputs
from ._correlation import CorrelateOperation
from ._grid import IMAGE_KEYS, MODES


class Correlate2d(CorrelateOperation):
    name = "correlate2d"
    title = "2-D correlation"
    keys = IMAGE_KEYS | MODES | {"data": choice(*images.SCENES)}

    def function(self, case: Case) -> str:
        return "correlate2d"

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
