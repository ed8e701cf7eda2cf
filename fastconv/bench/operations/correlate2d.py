"""2-D correlation of an image, as `scipy.signal.correlate2d` defines it."""

from functools import partial

import numpy as np

from .. import images
from ..case import Case, choice
from ..operation import Backend, Call, Inputs, Unsupported
from . import _peers
from ._correlation import CorrelateOperation
from ._grid import BOUNDARY, IMAGE_KEYS, MODES
from ._windows import BOUNDARIES


class Correlate2d(CorrelateOperation):
    name = "correlate2d"
    title = "2-D correlation"
    keys = IMAGE_KEYS | MODES | {"data": choice(*images.SCENES)} | BOUNDARY
    keys |= {"weights": choice("dense", "mirrored", "turned")}

    def function(self, case: Case) -> str:
        return "correlate2d"

    def peers(self) -> list[Backend]:
        return [
            Backend("textbook", self.textbook, note="Four Numba loops, with prange over the rows."),
            Backend("scipy.correlate2d", self.scipy, note="One thread."),
            *super().peers(),
            Backend(
                "halide",
                self.halide,
                note="Scheduled by hand. Compiling, for each kernel shape, counts as preparation.",
            ),
        ]

    def textbook(self, case: Case, inputs: Inputs) -> Call:
        from ._textbook import correlate2d

        x, kernel, padding = inputs["x"], inputs["kernel"], self.padding(case)
        _peers.floats_only(x, "it sums in the samples' dtype")
        upright, pads = kernel.conj(), np.any(padding)
        return Call(lambda: correlate2d(_peers.padded(x, padding, case) if pads else x, upright))

    def scipy(self, case: Case, inputs: Inputs) -> Call:
        from scipy.signal import correlate2d

        if not (boundary := BOUNDARIES[case["boundary"]].signal):
            raise Unsupported("it has no such boundary")
        x, kernel, mode = inputs.values()
        return Call(partial(correlate2d, x, kernel, mode, boundary), _peers.clipper(x, kernel))

    def halide(self, case: Case, inputs: Inputs) -> Call:
        from ._halide import correlate2d

        return correlate2d(inputs["x"], inputs["kernel"], self.padding(case), case["boundary"])


OPERATIONS = [Correlate2d()]
