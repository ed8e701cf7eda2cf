"""Resampling by a ratio, with the filter that `scipy.signal.resample_poly` designs for it."""

from functools import partial

import numpy as np

import fastconv

from .. import images
from ..accuracy import Check, Expected, widened
from ..case import Case, choice, dtypes, integer, shape
from ..operation import Backend, Call, Inputs, Operation, Work

HALF_LOBES, KAISER_BETA = 10, 5.0


def _weights(case: Case) -> int:
    return 2 * HALF_LOBES * max(case["up"], case["down"]) + 1


class Upfirdn(Operation):
    name = "upfirdn"
    title = "Resampling"
    keys = {  # noqa: RUF012
        "size": shape(1),
        "up": integer(),
        "down": integer(),
        "channels": integer(1),
        "order": choice("time-first", "time-last"),
        "dtype": dtypes("float32", "float64", "complex64", "complex128"),
    }
    axes = "size", "dtype"

    def work(self, case: Case) -> Work:
        dtype, samples = np.dtype(case["dtype"]), case["size"][0] * case["channels"]
        products = samples * _weights(case) / case["down"] * (1 + (dtype.kind == "c"))
        read = samples * dtype.itemsize
        return Work(flops=2 * products, read=read, written=read * case["up"] // case["down"])

    def inputs(self, case: Case) -> Inputs:
        taps, up, down = _weights(case), case["up"], case["down"]
        h = np.sinc((np.arange(taps) - taps // 2) / max(up, down)) * np.kaiser(taps, KAISER_BETA)
        x = images.picture(case.image, case["size"], case["dtype"], case["channels"])
        x, axis = (x, 0) if case["order"] == "time-first" else (np.ascontiguousarray(x.T), -1)
        return {
            "h": (h * up / h.sum()).astype(x.dtype),
            "x": x,
            "up": up,
            "down": down,
            "axis": axis,
        }

    def check(self, case: Case, inputs: Inputs) -> Check:
        from scipy.signal import upfirdn

        h, x, *others = inputs.values()
        values = upfirdn(widened(h), widened(x), *others)
        sums = upfirdn(abs(widened(h)), abs(widened(x)), *others)
        return Expected(values=values, sums=sums, dtype=case["dtype"])

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        return Call(partial(fastconv.upfirdn, *inputs.values(), workers=case.workers))

    def peers(self) -> list[Backend]:
        note = "scipy.signal.upfirdn; one thread. For complex samples it makes any weights complex."
        return [Backend("scipy", _scipy, note=note)]


def _scipy(_: Case, inputs: Inputs) -> Call:
    from scipy.signal import upfirdn

    return Call(partial(upfirdn, *inputs.values()))


OPERATIONS = [Upfirdn()]
