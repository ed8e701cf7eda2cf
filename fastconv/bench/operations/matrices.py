"""The im2col and Toeplitz builders, and correlation as a product with what they build."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from operator import matmul
from typing import Any

import numpy as np
import scipy.sparse
from numpy.lib.stride_tricks import sliding_window_view

import fastconv

from .. import images
from ..accuracy import Accuracy, Check, MatrixCheck, expect_correlation
from ..case import Case, choice
from ..memory import require
from ..operation import Backend, Call, Inputs, Operation, Unsupported, Work
from . import _peers
from ._correlation import CorrelateOperation
from ._grid import IMAGE_KEYS, GridOperation, Padding

KEYS = IMAGE_KEYS | {"mode": choice("valid", "same", "full")}


def _windows(x: np.ndarray, kernel_shape: tuple[int, ...], padding: Padding) -> np.ndarray:
    return sliding_window_view(np.pad(x, padding) if np.any(padding) else x, kernel_shape)


@dataclass(frozen=True, kw_only=True)
class _ColumnsCheck:
    x: np.ndarray
    kernel_shape: tuple[int, ...]
    padding: Padding

    def __call__(self, columns: Any) -> Accuracy:
        windows = _windows(self.x, self.kernel_shape, self.padding)
        shape = prod(windows.shape[:2]), prod(self.kernel_shape)
        if np.shape(columns) != shape:
            return Accuracy.faulty(f"the matrix has shape {np.shape(columns)}, not {shape}")
        for got, right in zip(np.reshape(columns, windows.shape), windows, strict=True):
            if not (np.array_equal(got, right) or np.array_equal(got, right, equal_nan=True)):
                return Accuracy.faulty("a row of the matrix is not its window")
        return Accuracy(own=0.0, largest=0.0)


class Im2colBuilder(GridOperation):
    name = "im2col"
    title = "The im2col builder"
    keys = KEYS

    def work(self, case: Case) -> Work:
        filtering = super().work(case)
        return Work(flops=0, read=filtering.read, written=filtering.written * prod(case["kernel"]))

    def inputs(self, case: Case) -> Inputs:
        x = images.picture(case.image, case["size"], case["dtype"])
        return {"x": x, "kernel_shape": case["kernel"], "mode": case["mode"]}

    def check(self, case: Case, inputs: Inputs) -> Check:
        return _ColumnsCheck(x=inputs["x"], kernel_shape=case["kernel"], padding=self.padding(case))

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        x, kernel_shape, mode = inputs.values()
        return Call(partial(fastconv.im2col, x, kernel_shape, mode=mode, workers=case.workers))

    def peers(self) -> list[Backend]:
        return [
            Backend("numpy", self.numpy, note="A copy of sliding_window_view; one thread."),
            Backend(
                "torch",
                self.torch,
                note="functional.unfold. It builds the transpose, whose rows are long plain "
                "copies, and is not charged for turning it.",
            ),
            Backend(
                "torch.view", self.torch_view, note="Tensor.unfold on both axes, made contiguous."
            ),
        ]

    def numpy(self, case: Case, inputs: Inputs) -> Call:
        x, kernel_shape, padding = inputs["x"], case["kernel"], self.padding(case)
        taps = prod(kernel_shape)
        return Call(lambda: _windows(x, kernel_shape, padding).copy().reshape(-1, taps))

    def torch(self, case: Case, inputs: Inputs) -> Call:
        torch = _peers.torch(case.workers)
        before, after = zip(*self.padding(case), strict=True)
        if before != after:
            raise Unsupported("unfold pads both sides of an axis alike")
        image = torch.from_numpy(inputs["x"])[None, None]
        run = partial(torch.nn.functional.unfold, image, case["kernel"], padding=before)
        return Call(run, collect=lambda columns: columns[0].numpy().T)

    def torch_view(self, case: Case, inputs: Inputs) -> Call:
        torch = _peers.torch(case.workers)
        image = torch.from_numpy(inputs["x"])
        (height, width), (rows, columns) = case["kernel"], self.padding(case)

        def run() -> Any:
            padded = (
                torch.nn.functional.pad(image, columns + rows) if any(columns + rows) else image
            )
            windows = padded.unfold(0, height, 1).unfold(1, width, 1)
            return windows.clone(memory_format=torch.contiguous_format).view(-1, height * width)

        return Call(run)


def _as_is(matrix: Any) -> Any:
    return matrix


class ToeplitzBuilder(GridOperation):
    name = "toeplitz"
    title = "The Toeplitz builder"
    keys = KEYS

    def work(self, case: Case) -> Work:
        """CSR's bytes. Entries that fall on the padding are not stored."""
        entries = prod(
            sum(max(0, min(outputs, n + before - tap) - max(0, before - tap)) for tap in range(k))
            for n, k, (before, _), outputs in zip(
                case["size"],
                case["kernel"],
                self.padding(case),
                self.output_shape(case),
                strict=True,
            )
        )
        item, index = np.dtype(case["dtype"]).itemsize, 4 if entries < 2**31 else 8
        rows = prod(self.output_shape(case))
        return Work(
            flops=0,
            read=prod(case["kernel"]) * item,
            written=entries * (item + index) + (rows + 1) * index,
        )

    def inputs(self, case: Case) -> Inputs:
        kernel = images.dense_kernel(case["kernel"], case["dtype"])
        return {"kernel": kernel, "input_shape": case["size"], "mode": case["mode"]}

    def check(self, case: Case, inputs: Inputs) -> Check:
        probe = np.random.default_rng(0).uniform(1, 2, case["size"]).astype(case["dtype"])
        product = expect_correlation(probe, inputs["kernel"], self.padding(case))
        return MatrixCheck(probe=probe, product=product, output_shape=self.output_shape(case))

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        kernel, shape, mode = inputs.values()
        run = partial(fastconv.toeplitz, kernel, shape, mode=mode, workers=case.workers)
        return Call(run, collect=_as_is)

    def peers(self) -> list[Backend]:
        return [
            Backend("numpy", self.numpy, note="CSR's three arrays by broadcasting; one thread."),
            Backend(
                "scipy.kron", self.kron, note="A sum of Kronecker products of bands; one thread."
            ),
        ]

    def numpy(self, case: Case, inputs: Inputs) -> Call:
        kernel, (height, width) = inputs["kernel"], case["size"]
        (top, _), (left, _) = self.padding(case)
        outputs = self.output_shape(case)
        index = np.int32 if prod(outputs) * kernel.size < 2**31 else np.int64

        def run() -> scipy.sparse.csr_array:
            i, j = (np.arange(n, dtype=index) for n in outputs)
            a, b = np.indices(kernel.shape, index).reshape(2, -1)
            rows, columns = i[:, None] + a - top, j[:, None] + b - left
            indices = ((rows * width)[:, None] + columns).ravel() if top or left else None
            data = np.tile(np.tile(kernel.ravel(), outputs[1]), outputs[0])
            if indices is None:
                indices = (i[:, None] * width + (a * width + columns).ravel()).ravel()
                indptr = np.arange(0, indices.size + 1, kernel.size, dtype=index)
            else:
                inside = (
                    ((rows >= 0) & (rows < height))[:, None] & (columns >= 0) & (columns < width)
                )
                indices, data = indices[inside.ravel()], data[inside.ravel()]
                indptr = np.zeros(prod(outputs) + 1, index)
                np.cumsum(inside.sum(axis=2), out=indptr[1:])
            return scipy.sparse.csr_array((data, indices, indptr), (prod(outputs), height * width))

        return Call(run, collect=_as_is)

    def kron(self, case: Case, inputs: Inputs) -> Call:
        kernel, (height, width) = inputs["kernel"], case["size"]
        (top, _), (left, _) = self.padding(case)
        rows, columns = self.output_shape(case)
        offsets = np.arange(kernel.shape[1]) - left

        def block_diagonal(a: int) -> Any:
            shift = scipy.sparse.dia_array(
                (np.ones((1, height), kernel.dtype), [a - top]), (rows, height)
            )
            band = scipy.sparse.dia_array(
                (kernel[a, :, None].repeat(width, axis=1), offsets), (columns, width)
            )
            return scipy.sparse.kron(shift, band, format="csr")

        return Call(
            lambda: sum(map(block_diagonal, range(1, len(kernel))), block_diagonal(0)),
            collect=_as_is,
        )


class MatrixProduct(CorrelateOperation):
    """The textbook forms: build the whole matrix, then multiply. Ours, beside the direct loop."""

    name = "matrix_product"
    title = "Textbook matrix forms"
    keys = KEYS
    family = None

    def peers(self) -> list[Backend]:
        return [
            Backend("fastconv.im2col", self.im2col, note="im2col(x) @ k.ravel()", method="im2col"),
            Backend(
                "fastconv.toeplitz",
                self.toeplitz,
                note="toeplitz(k, x.shape) @ x.ravel()",
                method="toeplitz",
            ),
        ]

    def im2col(self, case: Case, inputs: Inputs) -> Call:
        x, kernel, mode = inputs.values()
        build = partial(fastconv.im2col, x, kernel.shape, mode=mode, workers=case.workers)
        return self._product(case, Im2colBuilder(), build, kernel.ravel())

    def toeplitz(self, case: Case, inputs: Inputs) -> Call:
        x, kernel, mode = inputs.values()
        build = partial(fastconv.toeplitz, kernel, x.shape, mode=mode, workers=case.workers)
        return self._product(case, ToeplitzBuilder(), build, x.ravel())

    def _product(
        self, case: Case, builder: Operation, build: Callable[[], Any], vector: np.ndarray
    ) -> Call:
        size = builder.work(case).written
        require(size, "its matrix")
        return Call(
            lambda: build() @ vector,
            collect=lambda y: y.reshape(self.output_shape(case)),
            parts={"build": lambda: build, "product": lambda: partial(matmul, build(), vector)},
            sizes={"matrix": size},
        )


OPERATIONS = [Im2colBuilder(), ToeplitzBuilder(), MatrixProduct()]
