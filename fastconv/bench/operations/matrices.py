"""The im2col and Toeplitz builders, and correlation as a product with what they build."""

from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np
import scipy.sparse

import fastconv

from .. import images
from ..accuracy import Accuracy, Check, MatrixCheck, expect_correlation
from ..case import Case, Key, any_shape, choice, integer, word
from ..memory import require
from ..operation import Backend, Call, Inputs, Unsupported, Work
from ..timer import Stages
from . import _peers
from ._correlation import CorrelateOperation
from ._grid import BOUNDARY, IMAGE_KEYS, LAYOUT, GridOperation
from ._windows import BOUNDARIES, Windows

KEYS = IMAGE_KEYS | {"mode": choice("valid", "same", "full")}
WINDOW_KEYS = KEYS | {
    "size": any_shape(),
    "kernel": any_shape(),
    **BOUNDARY,
    "stride": Key(
        expected='a positive whole number, or "kernel"',
        parse=lambda value: "kernel" if word(value) == "kernel" else integer().parse(value),
        default=1,
    ),
    "dilation": integer(default=1),
}


class MatrixOperation(GridOperation):
    """An operation with `WINDOW_KEYS`."""

    def options(self, case: Case) -> dict[str, Any]:
        """The keywords of fastconv's call."""
        return self.keywords(case) | {"mode": case["mode"], "workers": case.workers}

    def kernel(self, case: Case, name: str = "dense") -> np.ndarray:
        return super().kernel(case, "integers" if np.dtype(case["dtype"]).kind in "biu" else name)

    def unfold_arguments(self, case: Case) -> tuple:
        """An image's size, then the arguments of PyTorch's `fold` and `unfold`."""
        windows = self.windows(case)
        before, after = zip(*windows.padding, strict=True)
        if before != after or windows.boundary != "fill":
            raise Unsupported("it pads both sides of an axis alike, with zeros")
        if len(before) > 2 or np.dtype(case["dtype"]).kind in "biu":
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
        pieces, start = (np.array_split(a, 256) for a in (np.reshape(columns, view.shape), view)), 0
        for got, right in zip(*pieces, strict=True):
            if not (np.array_equal(got, right) or np.array_equal(got, right, equal_nan=True)):
                differs = (got != right) & ~(np.isnan(got) & np.isnan(right))
                at = np.unravel_index(start + differs.argmax(), shape)
                return Accuracy.faulty("a row of the matrix is not its window, first", at)
            start += got.size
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
        item = 8 if dtype.kind in "biu" else max(4, dtype.itemsize)
        index = 4 if entries < 2**31 else 8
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
        pad_mode = BOUNDARIES[windows.boundary].numpy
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
    keys = KEYS | BOUNDARY
    family = None

    def result_dtype(self, case: Case) -> str:
        return np.result_type(case["dtype"], np.float32).name  # a product with @ does not round

    def peers(self) -> list[Backend]:
        ways = {
            self.direct: 'correlate(x, k, method="direct"), which builds nothing.',
            self.im2col: "im2col(x, k.shape) @ k.ravel()",
            self.toeplitz: "toeplitz(k, x.shape) @ x.ravel(), which is SciPy's CSR product.",
            self.blocks: 'toeplitz(k, x.shape, format="blocks") @ x.ravel(). It stores each '
            "distinct block once, and its product runs as a correlation.",
        }
        return [
            Backend(f"fastconv.{way.__name__}", way, note=note, method=way.__name__)
            for way, note in ways.items()
        ]

    def direct(self, case: Case, inputs: Inputs) -> Call:
        return self._staged(case, Stages(None, self.call(case, inputs, "direct").run), 0)

    def im2col(self, case: Case, inputs: Inputs) -> Call:
        build = partial(fastconv.im2col, inputs["x"], case["kernel"], **self._options(case))
        weights = inputs["kernel"].conj().ravel()
        stages = Stages(build, lambda matrix: matrix @ weights)
        return self._staged(case, stages, Im2colBuilder().work(case).written)

    def toeplitz(self, case: Case, inputs: Inputs) -> Call:
        stages = self._toeplitz_stages(case, inputs, "csr")
        return self._staged(case, stages, ToeplitzBuilder().work(case).written)

    def blocks(self, case: Case, inputs: Inputs) -> Call:
        stages = self._toeplitz_stages(case, inputs, "blocks")
        assert stages.build
        return self._staged(case, stages, stages.build().nbytes)

    def _options(self, case: Case) -> dict[str, Any]:
        return self.keywords(case) | {"mode": case["mode"], "workers": case.workers}

    def _toeplitz_stages(self, case: Case, inputs: Inputs, format: str) -> Stages:
        options: dict[str, Any] = self._options(case) | {"format": format}
        samples = inputs["x"].ravel()
        build = partial(fastconv.toeplitz, inputs["kernel"], case["size"], **options)
        return Stages(build, lambda matrix: matrix @ samples)

    def _staged(self, case: Case, stages: Stages, size: int) -> Call:
        require(size, "its matrix")
        shape = self.output_shape(case)
        return Call(stages, lambda y: y.reshape(shape), stages=stages, sizes={"matrix": size})


OPERATIONS = [Im2colBuilder(), ToeplitzBuilder(), MatrixProduct()]
