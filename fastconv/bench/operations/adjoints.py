"""`col2im`, which undoes im2col's copying, and products with a Toeplitz matrix or its adjoint."""

from dataclasses import replace
from functools import partial
from math import prod
from operator import matmul
from typing import Any

import numpy as np
from scipy.sparse.linalg import aslinearoperator

import fastconv

from .. import images
from ..accuracy import Check, Expected, widened
from ..case import Case, choice, integer
from ..operation import Backend, Call, Inputs, Unsupported, Work
from . import _peers
from ._grid import LAYOUT
from .matrices import WINDOW_KEYS, Im2colBuilder, MatrixOperation


def _add_at(columns: np.ndarray, sources: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    sums = np.zeros(prod(size) + 1, columns.dtype)  # the last takes what stands for the fill value
    np.add.at(sums, sources.ravel(), columns.ravel())
    return sums[:-1].reshape(size)


def _with_room(x: np.ndarray) -> np.ndarray:
    """In a dtype that holds the sums."""
    return x.astype(np.int64 if x.dtype.kind in "biu" else np.result_type(x, np.float32))


class Col2imBuilder(MatrixOperation):
    name = "col2im"
    title = "col2im"
    keys = WINDOW_KEYS | LAYOUT

    def work(self, case: Case) -> Work:
        copying = Im2colBuilder().work(case)
        return Work(flops=0, read=copying.written, written=copying.read)

    def inputs(self, case: Case) -> Inputs:
        shape = prod(self.output_shape(case)), prod(case["kernel"])
        x = _with_room(images.picture(case.image, shape, case["dtype"]))
        return {"x": x, "size": case["size"], "kernel": case["kernel"], "mode": case["mode"]}

    def check(self, case: Case, inputs: Inputs) -> Check:
        x, sources = widened(inputs["x"]), self.windows(case).sources(np.intp)
        values, sums = (_add_at(terms, sources, case["size"]) for terms in (x, abs(x)))
        return Expected(values=values, sums=sums, dtype=inputs["x"].dtype.name)

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        x, size, kernel, _ = inputs.values()
        return Call(partial(fastconv.col2im, x, size, kernel, **self.options(case)))

    def peers(self) -> list[Backend]:
        return [
            Backend("numpy", self.numpy, note="add.at, with the indices made beforehand."),
            Backend("numpy.slices", self.slices, note="One addition of a slice for each tap."),
            Backend("torch", self.torch, note="functional.fold, on the transpose."),
        ]

    def numpy(self, case: Case, inputs: Inputs) -> Call:
        sources = self.windows(case).sources(np.intp)
        return Call(partial(_add_at, inputs["x"], sources, case["size"]))

    def slices(self, case: Case, inputs: Inputs) -> Call:
        windows = self.windows(case)
        if windows.boundary != "fill":
            raise Unsupported("slices do not fold a boundary back")
        columns = inputs["x"].reshape(*windows.outputs, -1)
        starts = np.array(list(np.ndindex(windows.taps))) * windows.dilation
        stops = starts + np.multiply(windows.outputs, windows.stride)
        places = [
            tuple(map(slice, *ends, windows.stride)) for ends in zip(starts, stops, strict=True)
        ]
        before, after = np.transpose(windows.padding)
        inside = tuple(map(slice, before, before + windows.size))

        def run() -> np.ndarray:
            sums = np.zeros(before + windows.size + after, columns.dtype)
            for tap, place in enumerate(places):
                sums[place] += columns[..., tap]
            return sums[inside]

        return Call(run)

    def torch(self, case: Case, inputs: Inputs) -> Call:
        torch, (size, *options) = _peers.torch(case.workers), self.unfold_arguments(case)
        run = partial(torch.nn.functional.fold, torch.from_numpy(inputs["x"]).T, size, *options)
        return Call(run, collect=lambda image: image.numpy().reshape(case["size"]))


class OperatorProduct(MatrixOperation):
    """`linear_operator`, its adjoint, or `toeplitz` as blocks, times one vector or several."""

    name = "operator"
    title = "Products with a Toeplitz operator"
    keys = (
        WINDOW_KEYS
        | LAYOUT
        | {"form": choice("forward", "adjoint", "blocks"), "channels": integer(default=1)}
    )

    def footprint(self, case: Case) -> int:
        return super().footprint(case) + 64 * self.windows(case).entries  # the check's matrix

    def source_shape(self, case: Case) -> tuple[int, ...]:
        return self.output_shape(case) if case["form"] == "adjoint" else case["size"]

    def inputs(self, case: Case) -> Inputs:
        length = prod(self.source_shape(case))
        x = _with_room(images.picture(case.image, (length,), case["dtype"], case["channels"]))
        arguments = {"size": case["size"], "mode": case["mode"], "form": case["form"]}
        return {"x": x, "kernel": self.kernel(case), **arguments}

    def matrix(self, case: Case, kernel: np.ndarray) -> Any:
        matrix = self.windows(case).matrix(kernel)
        return matrix.conj().T.tocsr() if case["form"] == "adjoint" else matrix

    def check(self, case: Case, inputs: Inputs) -> Check:
        x, kernel = widened(inputs["x"]), widened(inputs["kernel"])
        values, sums = self.matrix(case, kernel) @ x, self.matrix(case, abs(kernel)) @ abs(x)
        return Expected(values=values.ravel(), sums=sums.ravel(), dtype=inputs["x"].dtype.name)

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        x, arguments, options = inputs["x"], (inputs["kernel"], case["size"]), self.options(case)
        if case["form"] == "blocks":
            blocks = fastconv.toeplitz(*arguments, format="blocks", **options)
            return Call(partial(matmul, blocks, x), collect=np.ravel)
        name = "r" * (case["form"] == "adjoint") + ("matvec" if x.ndim == 1 else "matmat")
        product = getattr(fastconv.linear_operator(*arguments, **options), name)
        return Call(partial(product, x), collect=np.ravel)

    def peers(self) -> list[Backend]:
        def flat(peer: Backend, case: Case, inputs: Inputs) -> Call:
            call = peer.prepare(case, inputs)
            return replace(call, collect=lambda result: np.ravel(call.collect(result)))

        correlators = _peers.correlators(self.operands, signals=True)
        return [
            Backend("scipy.csr", self.csr, note="A LinearOperator of a matrix built beforehand."),
            *(replace(peer, prepare=partial(flat, peer)) for peer in correlators),
        ]

    def csr(self, case: Case, inputs: Inputs) -> Call:
        operator, x = aslinearoperator(self.matrix(case, inputs["kernel"])), inputs["x"]
        product = operator.matvec if x.ndim == 1 else operator.matmat
        return Call(partial(product, x), collect=np.ravel)

    def operands(self, case: Case, inputs: Inputs) -> _peers.Operands:
        x, kernel, windows = inputs["x"], inputs["kernel"], self.windows(case)
        if not windows.is_plain:
            raise Unsupported("it has no stride, dilation or boundary")
        x = x.reshape(*self.source_shape(case), *x.shape[1:])
        if case["form"] != "adjoint":
            return x, kernel.conj(), windows.padding
        axes = zip(windows.taps, windows.padding, strict=True)
        padding = [(taps - 1 - before, taps - 1 - after) for taps, (before, after) in axes]
        return x, np.flip(kernel).copy(), padding


OPERATIONS = [Col2imBuilder(), OperatorProduct()]
