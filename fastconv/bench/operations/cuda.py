"""Correlation and both builders on a GPU, between arrays that are already there.

Times come from CUDA events around a loop of calls, so they include each call's own overhead
wherever that is what the GPU waits for. CuPy holds the arrays, and folds results for the check.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import fastconv

from .. import images
from ..accuracy import Check, expect_correlation
from ..case import Case
from ..operation import Backend, Call, Inputs, Unsupported, Work
from . import _peers, matrices
from ._grid import FLOATS, IMAGE_KEYS, MODES, GridOperation
from ._periodic import PERIOD, FoldedCheck, Periodic


def load_cupy() -> Any:
    from fastconv import cuda

    if cuda.SIMULATED:
        raise Unsupported("the simulator's times say nothing of speed")
    if cause := cuda.missing():
        raise ImportError(cause)
    import cupy

    cupy.get_default_memory_pool().free_all_blocks()  # the other backends share the GPU
    return cupy


def event_clock(run: Callable[[], Any], count: int) -> float:
    """Seconds on the default stream, which CuPy and PyTorch share."""
    from cupy import cuda

    start, stop = cuda.Event(), cuda.Event()
    start.record()
    for _ in range(count):
        run()
    stop.record()
    stop.synchronize()
    return cuda.get_elapsed_time(start, stop) / 1000


class _OnGpu(GridOperation):
    device = "cuda"

    def footprint(self, case: Case) -> int:
        return self.work(case).read

    def fresh(self, inputs: Inputs) -> Inputs:
        if "x" not in inputs:
            return super().fresh(inputs)
        return {"x": replace(inputs["x"], tile=super().fresh({"x": inputs["x"].tile})["x"])}

    def picture(self, case: Case) -> Periodic:
        tile = images.picture(case.image, PERIOD, case["dtype"])
        return Periodic(tile=tile, shape=case["size"], margins=case["kernel"])

    def timed(self, case: Case, run: Callable[[], Any], shaped: Callable, **more: Any) -> Call:
        """`shaped` turns a result into a CuPy array that has the outputs along two first axes."""

        def collect(result: Any) -> tuple:
            return tuple(extreme.get() for extreme in self.picture(case).fold(shaped(result)))

        return Call(run, collect=collect, clock=event_clock, **more)

    def tensors(self, case: Case, *arrays: Any) -> list[Any]:
        """PyTorch, then each array as a batch of one channel."""
        cupy, torch = load_cupy(), _peers.torch(case.workers)
        if not torch.cuda.is_available():
            raise ImportError("this PyTorch was built without CUDA")
        if any(before != after for before, after in self.padding(case)):
            raise Unsupported("it pads both sides of an axis alike")
        torch.cuda.empty_cache()
        held = (a.expand(cupy) if isinstance(a, Periodic) else cupy.asarray(a) for a in arrays)
        return [torch, *(torch.from_dlpack(array)[None, None] for array in held)]


class CudaCorrelate(_OnGpu):
    name = "cuda_correlate"
    title = "2-D correlation on the GPU"
    keys = IMAGE_KEYS | MODES | {"dtype": FLOATS}
    family = "correlate"

    def inputs(self, case: Case) -> Inputs:
        return {"x": self.picture(case), "kernel": self.kernel(case), "mode": case["mode"]}

    def check(self, case: Case, inputs: Inputs) -> Check:
        short = expect_correlation(inputs["x"].shortened(), inputs["kernel"], self.padding(case))
        return FoldedCheck(source=inputs["x"], shape=self.output_shape(case), short=short)

    def _arrays(self, inputs: Inputs) -> tuple[Any, Any, Any]:
        cupy = load_cupy()
        return cupy, inputs["x"].expand(cupy), cupy.asarray(inputs["kernel"])

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        cupy, x, kernel = self._arrays(inputs)
        run = partial(fastconv.correlate, x, kernel, case["mode"], method)
        transfers = {
            "upload": lambda: partial(x.set, x.get()),
            "download": lambda: partial(run().get, out=run().get()),
        }
        return self.timed(case, run, cupy.asarray, parts=transfers if method == "auto" else {})

    def peers(self) -> list[Backend]:
        return [
            Backend("fastconv.plan", self.plan, note="Plan(kernel, ...)(x)", method="auto"),
            Backend(
                "cupy.signal", self.signal, note="cupyx.scipy.signal.correlate, method='direct'."
            ),
            Backend("cupy.ndimage", self.ndimage, note="cupyx.scipy.ndimage.correlate."),
            Backend("cupy.fft", self.fft, note="fftconvolve, with the kernel flipped beforehand."),
            Backend("torch", self.torch, note="conv2d on cuDNN, autotuned, with TF32 off."),
        ]

    def plan(self, case: Case, inputs: Inputs) -> Call:
        cupy, x, kernel = self._arrays(inputs)
        plan = fastconv.Plan(kernel, x.shape, x.dtype, mode=case["mode"])
        return self.timed(case, partial(plan, x), cupy.asarray)

    def signal(self, case: Case, inputs: Inputs) -> Call:
        cupy, x, kernel = self._arrays(inputs)
        from cupyx.scipy.signal import correlate

        return self.timed(case, partial(correlate, x, kernel, case["mode"], "direct"), cupy.asarray)

    def ndimage(self, case: Case, inputs: Inputs) -> Call:
        if case["mode"] != "same":
            raise Unsupported("ndimage keeps the size")
        cupy, x, kernel = self._arrays(inputs)
        from cupyx.scipy.ndimage import correlate

        return self.timed(case, partial(correlate, x, kernel, mode="constant"), cupy.asarray)

    def fft(self, case: Case, inputs: Inputs) -> Call:
        cupy, x, kernel = self._arrays(inputs)
        from cupyx.scipy.signal import fftconvolve

        cupy.fft.config.get_plan_cache().clear()
        run = partial(fftconvolve, x, kernel[::-1, ::-1].copy(), case["mode"])
        return self.timed(case, run, cupy.asarray)

    def torch(self, case: Case, inputs: Inputs) -> Call:
        torch, x, kernel = self.tensors(case, inputs["x"], inputs["kernel"])
        torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
        padding = [before for before, _ in self.padding(case)]
        run = partial(torch.nn.functional.conv2d, x, kernel, padding=padding)
        return self.timed(case, run, lambda y: load_cupy().from_dlpack(y[0, 0]))


class CudaIm2col(_OnGpu):
    name = "cuda_im2col"
    title = "The im2col builder on the GPU"
    keys = matrices.KEYS | {"dtype": FLOATS}

    def work(self, case: Case) -> Work:
        return matrices.Im2colBuilder().work(case)

    def inputs(self, case: Case) -> Inputs:
        return {"x": self.picture(case), "kernel_shape": case["kernel"], "mode": case["mode"]}

    def check(self, case: Case, inputs: Inputs) -> Check:
        short = matrices.Im2colBuilder().check(case, {"x": inputs["x"].shortened()})
        return FoldedCheck(
            source=inputs["x"],
            shape=(*self.output_shape(case), math.prod(case["kernel"])),
            short=short,
        )

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        x = inputs["x"].expand(load_cupy())
        run = partial(fastconv.im2col, x, case["kernel"], mode=case["mode"])
        return self.timed(case, run, lambda matrix: matrix.reshape(*self.output_shape(case), -1))

    def peers(self) -> list[Backend]:
        return [
            Backend("cupy", self.cupy, note="A copy of sliding_window_view."),
            Backend(
                "torch", self.torch, note="unfold, which builds the transpose and may leave it so."
            ),
        ]

    def cupy(self, case: Case, inputs: Inputs) -> Call:
        cupy, padding = load_cupy(), self.padding(case)
        x, windows = inputs["x"].expand(cupy), cupy.lib.stride_tricks.sliding_window_view

        def run() -> Any:
            return windows(cupy.pad(x, padding) if np.any(padding) else x, case["kernel"]).copy()

        return self.timed(case, run, lambda matrix: matrix.reshape(*self.output_shape(case), -1))

    def torch(self, case: Case, inputs: Inputs) -> Call:
        torch, x = self.tensors(case, inputs["x"])
        padding = [before for before, _ in self.padding(case)]
        run = partial(torch.nn.functional.unfold, x, case["kernel"], padding=padding)
        shape = self.output_shape(case)
        return self.timed(case, run, lambda m: load_cupy().from_dlpack(m[0]).T.reshape(*shape, -1))


class CudaToeplitz(_OnGpu):
    name = "cuda_toeplitz"
    title = "The Toeplitz builder on the GPU"
    keys = matrices.KEYS | {"dtype": FLOATS}

    def work(self, case: Case) -> Work:
        return matrices.ToeplitzBuilder().work(case)

    def inputs(self, case: Case) -> Inputs:
        return matrices.ToeplitzBuilder().inputs(case)

    def check(self, case: Case, inputs: Inputs) -> Check:
        """By the matrix's product with the picture."""
        probe = self.picture(case)
        short = expect_correlation(probe.shortened(), inputs["kernel"], self.padding(case))
        return FoldedCheck(source=probe, shape=self.output_shape(case), short=short)

    def _built(self, case: Case, build: Callable[[], tuple]) -> Call:
        shape = self.output_shape(case)

        def product(arrays: tuple) -> Any:
            from cupyx.scipy.sparse import csr_matrix

            probe = self.picture(case).expand(load_cupy()).ravel()
            return (csr_matrix(arrays[:3], (math.prod(shape), probe.size)) @ probe).reshape(shape)

        return self.timed(case, build, product)

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        kernel = load_cupy().asarray(inputs["kernel"])
        return self._built(
            case, partial(fastconv.toeplitz, kernel, case["size"], mode=case["mode"])
        )

    def peers(self) -> list[Backend]:
        return [Backend("cupy", self.cupy, note="CSR's three arrays by broadcasting.")]

    def cupy(self, case: Case, inputs: Inputs) -> Call:
        if case["mode"] != "valid":
            raise Unsupported("broadcasting gives rows of one length")
        cupy, (rows, columns), width = load_cupy(), self.output_shape(case), case["size"][1]
        kernel = cupy.asarray(inputs["kernel"]).ravel()
        a, b = np.indices(case["kernel"]).reshape(2, -1)
        first_row = cupy.asarray((np.arange(columns)[:, None] + a * width + b).ravel(), np.int32)

        def run() -> tuple:
            indices = (cupy.arange(0, rows * width, width, np.int32)[:, None] + first_row).ravel()
            indptr = cupy.arange(0, indices.size + 1, kernel.size, np.int32)
            return cupy.tile(kernel, rows * columns), indices, indptr

        return self._built(case, run)


OPERATIONS = [CudaCorrelate(), CudaIm2col(), CudaToeplitz()]
