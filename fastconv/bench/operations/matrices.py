"""The im2col and Toeplitz builders, and correlation as a product with what they build."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from operator import matmul
from typing import Any

import numpy as np
import scipy.sparse

import fastconv

from .. import images
from ..accuracy import Accuracy, Check, MatrixCheck, expect_correlation
from ..case import Case, Key, any_shape, choice, integer
from ..memory import require
from ..operation import Backend, Call, Inputs, Operation, Unsupported, Work
from . import _peers
from ._correlation import CorrelateOperation
from ._grid import IMAGE_KEYS, LAYOUT, NUMBERS, GridOperation
from ._windows import PAD_MODES, Windows

KEYS = IMAGE_KEYS | {"mode": choice("valid", "same", "full")}
WINDOW_KEYS = KEYS | {
    "size": any_shape(),
    "kernel": any_shape(),
    "dtype": NUMBERS,
    "boundary": choice(*PAD_MODES),
    "stride": Key(
        expected='a positive whole number, or "kernel"',
        parse=lambda value: value if value == "kernel" else integer().parse(value),
        default=1,
    ),
    "dilation": integer(default=1),
}


class MatrixOperation(GridOperation):
    """An operation with `WINDOW_KEYS`."""

    def keywords(self, case: Case) -> dict[str, Any]:
        windows, names = self.windows(case), ("boundary", "stride", "dilation")
        return {n: getattr(windows, n) for n in names if case[n] != self.keys[n].default}

    def options(self, case: Case) -> dict[str, Any]:
        """The keywords of fastconv's call."""
        return self.keywords(case) | {"mode": case["mode"], "workers": case.workers}

    def kernel(self, case: Case) -> np.ndarray:
        whole = np.dtype(case["dtype"]).kind in "iu"
        return images.weights("integers" if whole else "dense", case["kernel"], case["dtype"])

    def unfold_arguments(self, case: Case) -> tuple:
        """An image's size, then the arguments of PyTorch's `fold` and `unfold`."""
        windows = self.windows(case)
        before, after = zip(*windows.padding, strict=True)
        if before != after or windows.boundary != "fill":
            raise Unsupported("it pads both sides of an axis alike, with zeros")
        if len(before) > 2 or np.dtype(case["dtype"]).kind in "iu":
            raise Unsupported("it takes images of floats")
        row = (1,) * (2 - len(before))
        padding, stride = (0,) * len(row) + before, row + windows.stride
        return row + windows.size, row + windows.taps, windows.dilation, padding, stride


@dataclass(frozen=True)
class _ColumnsCheck:
    x: np.ndarray
    windows: Windows

    def __call__(self, columns: Any) -> Accuracy:
        view = self.windows.view(self.x)
        shape = prod(view.shape[: self.x.ndim]), prod(self.windows.taps)
        if np.shape(columns) != shape:
            return Accuracy.faulty(f"the matrix has shape {np.shape(columns)}, not {shape}")
        pieces = (np.array_split(a, 256) for a in (np.reshape(columns, view.shape), view))
        for got, right in zip(*pieces, strict=True):
            if not (np.array_equal(got, right) or np.array_equal(got, right, equal_nan=True)):
                return Accuracy.faulty("a row of the matrix is not its window")
        return Accuracy(own=0.0, largest=0.0)


class Im2colBuilder(MatrixOperation):
    name = "im2col"
    title = "The im2col builder"
    keys = WINDOW_KEYS | LAYOUT

    def work(self, case: Case) -> Work:
        filtering = super().work(case)
        return Work(flops=0, read=filtering.read, written=filtering.written * prod(case["kernel"]))

    def inputs(self, case: Case) -> Inputs:
        x = images.picture(case.image, case["size"], case["dtype"])
        return {"x": x, "kernel_shape": case["kernel"], "mode": case["mode"]}

    def check(self, case: Case, inputs: Inputs) -> Check:
        return _ColumnsCheck(x=inputs["x"], windows=self.windows(case))

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        return Call(partial(fastconv.im2col, inputs["x"], case["kernel"], **self.options(case)))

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
                "torch.view", self.torch_view, note="Tensor.unfold on each axis, made contiguous."
            ),
        ]

    def numpy(self, case: Case, inputs: Inputs) -> Call:
        x, windows, taps = inputs["x"], self.windows(case), prod(case["kernel"])
        return Call(lambda: windows.view(x).copy().reshape(-1, taps))

    def torch(self, case: Case, inputs: Inputs) -> Call:
        torch, (size, *options) = _peers.torch(case.workers), self.unfold_arguments(case)
        image = torch.from_numpy(inputs["x"]).view(1, 1, *size)
        run = partial(torch.nn.functional.unfold, image, *options)
        return Call(run, collect=lambda columns: columns[0].numpy().T)

    def torch_view(self, case: Case, inputs: Inputs) -> Call:
        torch, windows = _peers.torch(case.workers), self.windows(case)
        if windows.boundary != "fill":
            raise Unsupported("it pads with zeros")
        image, padding = torch.from_numpy(inputs["x"]), sum(windows.padding[::-1], ())
        steps, taps = list(zip(windows.extents, windows.stride, strict=True)), prod(windows.taps)

        def run() -> Any:
            view = torch.nn.functional.pad(image, padding) if any(padding) else image
            for axis, (extent, step) in enumerate(steps):
                view = view.unfold(axis, extent, step)
            if windows.dilation > 1:
                view = view[..., *[slice(None, None, windows.dilation)] * image.ndim]
            return view.clone(memory_format=torch.contiguous_format).view(-1, taps)

        return Call(run)


def _as_is(matrix: Any) -> Any:
    return matrix


class ToeplitzBuilder(MatrixOperation):
    name = "toeplitz"
    title = "The Toeplitz builder"
    keys = WINDOW_KEYS | {"format": choice("csr", "dense", "blocks")}

    def work(self, case: Case) -> Work:
        """The bytes of the result, with blocks counted as CSR."""
        entries, rows = self.windows(case).entries, prod(self.output_shape(case))
        dtype = np.dtype(case["dtype"])
        item, index = 8 if dtype.kind in "iu" else dtype.itemsize, 4 if entries < 2**31 else 8
        written = entries * (item + index) + (rows + 1) * index
        if case.params.get("format") == "dense":
            written = rows * prod(case["size"]) * item
        return Work(flops=0, read=prod(case["kernel"]) * item, written=written)

    def inputs(self, case: Case) -> Inputs:
        return {"kernel": self.kernel(case), "input_shape": case["size"], "mode": case["mode"]}

    def keywords(self, case: Case) -> dict[str, Any]:
        return super().keywords(case) | (
            {} if case["format"] == "csr" else {"format": case["format"]}
        )

    def check(self, case: Case, inputs: Inputs) -> Check:
        kernel, windows = inputs["kernel"], self.windows(case)
        probe = (
            np.random.default_rng(0)
            .uniform(1, 2, case["size"])
            .astype(np.result_type(kernel, np.float32))
        )
        dilated = np.zeros(windows.extents, kernel.dtype)
        dilated[*[slice(None, None, windows.dilation)] * kernel.ndim] = kernel.conj()
        pad_mode = PAD_MODES[windows.boundary]
        product = expect_correlation(
            probe, dilated, windows.padding, pad_mode, stride=windows.stride
        )
        return MatrixCheck(probe=probe, product=product, output_shape=windows.outputs)

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        run = partial(fastconv.toeplitz, inputs["kernel"], case["size"], **self.options(case))
        return Call(run, collect=_as_is)

    def peers(self) -> list[Backend]:
        return [
            Backend("numpy", self.numpy, note="CSR's three arrays by broadcasting; one thread."),
            Backend("scipy.kron", self.kron, note="A sum of Kronecker products; one thread."),
        ]

    def kron(self, case: Case, inputs: Inputs) -> Call:
        kernel, windows = inputs["kernel"], self.windows(case)
        if not (windows.is_plain and kernel.ndim == 2 and case["format"] == "csr"):
            raise Unsupported("it builds a CSR matrix for a plain 2-D correlation")
        (top, _), (left, _) = windows.padding
        shapes = list(zip(windows.outputs, windows.size, strict=True))
        offsets = range(-left, kernel.shape[1] - left)

        def block_diagonal(a: int) -> Any:
            shift = scipy.sparse.dia_array(
                (np.ones((1, windows.size[0]), kernel.dtype), [a - top]), shapes[0]
            )
            diagonals = kernel[a, :, None].conj().repeat(windows.size[1], axis=1)
            band = scipy.sparse.dia_array((diagonals, offsets), shapes[1])
            return scipy.sparse.kron(shift, band, format="csr")

        return Call(
            lambda: sum(map(block_diagonal, range(1, len(kernel))), block_diagonal(0)),
            collect=_as_is,
        )

    def numpy(self, case: Case, inputs: Inputs) -> Call:
        kernel, windows = inputs["kernel"], self.windows(case)
        if case["format"] == "blocks":
            raise Unsupported("it builds the whole matrix")
        if case["format"] == "dense":
            return Call(lambda: windows.matrix(kernel).toarray())
        if not (windows.is_plain and kernel.ndim == 2 and case["mode"] == "valid"):
            return Call(partial(windows.matrix, kernel), collect=_as_is)
        (rows, columns), (height, width) = windows.outputs, windows.size
        index = np.int32 if rows * columns * kernel.size < 2**31 else np.int64

        def run() -> scipy.sparse.csr_array:
            """Rows of outputs differ by one offset, which is quicker than copying windows."""
            a, b = np.indices(kernel.shape, index).reshape(2, -1)
            first_row = (np.arange(columns, dtype=index)[:, None] + a * width + b).ravel()
            indices = (np.arange(rows, dtype=index)[:, None] * width + first_row).ravel()
            data = np.tile(np.tile(kernel.conj().ravel(), columns), rows)
            indptr = np.arange(0, indices.size + 1, kernel.size, dtype=index)
            return scipy.sparse.csr_array((data, indices, indptr), (rows * columns, height * width))

        return Call(run, collect=_as_is)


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
