"""Other libraries' ways to compute Σ x·k over each window of an array, with zeros outside it.

Each takes the padding of every axis, and avoids a padded copy wherever its library allows.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..case import Case
from ..operation import Backend, Call, Inputs, Unsupported
from ._windows import Padding

Operands = tuple[np.ndarray, np.ndarray, Padding]  # the input, the kernel and the padding
OPENCV_DTYPES = "float32", "float64", "uint8", "int16", "uint16"


def correlators(
    operands: Callable[[Case, Inputs], Operands], signals: bool = False
) -> list[Backend]:
    """The general-purpose peers, with NumPy's if the operation has `signals` of one axis."""

    def backend(name: str, way: Callable[..., Call], note: str) -> Backend:
        def prepare(case: Case, inputs: Inputs) -> Call:
            return way(*operands(case, inputs), case.workers)

        return Backend(name, prepare, note=note)

    fft_note = "scipy.fft has every thread, and the kernel is flipped beforehand."
    return [
        *[backend("numpy", _numpy, "numpy.correlate; one thread.")] * signals,
        backend("scipy.ndimage", _ndimage, "One thread. It sums in float64, which is more work."),
        backend("scipy.fftconvolve", partial(_fourier, "fftconvolve"), fft_note),
        backend("scipy.oaconvolve", partial(_fourier, "oaconvolve"), fft_note),
        backend("opencv", _opencv, "filter2D, which turns to an FFT for large kernels."),
        backend(
            "torch", _torch, "conv1d, conv2d or conv3d, on channels-last tensors made beforehand."
        ),
    ]


def opencv(workers: int | None) -> Any:
    import cv2

    cv2.setNumThreads(workers or -1)
    return cv2


def torch(workers: int | None) -> Any:
    import torch

    torch.set_num_threads(workers or torch.get_num_threads())
    torch.set_grad_enabled(False)
    return torch


def _same_size(
    run: Callable[[np.ndarray, list[int]], np.ndarray],
    x: np.ndarray,
    kernel: np.ndarray,
    padding: Padding,
) -> Call:
    """Any mode from a filter that keeps the size: `run(x, anchor)`, padded before or cropped."""
    spare = [k - 1 - sum(pad) for k, pad in zip(kernel.shape, padding, strict=True)]
    anchor = [before for before, _ in padding]
    if min(spare) < 0:
        extra = [(0, -amount) for amount in spare] + [(0, 0)] * (x.ndim - kernel.ndim)
        return Call(lambda: run(np.pad(x, extra), anchor))
    if max(spare) > 0:
        crop = tuple(slice(n - amount) for n, amount in zip(x.shape, spare, strict=False))
        return Call(lambda: run(x, anchor)[crop])
    return Call(partial(run, x, anchor))


def _numpy(x: np.ndarray, kernel: np.ndarray, padding: Padding, workers: int | None) -> Call:
    if x.ndim > 1 or len(kernel) > len(x):
        raise Unsupported("numpy.correlate takes one axis, and swaps a longer kernel with it")
    last, ((before, after),) = len(kernel) - 1, padding
    modes = {(0, 0): "valid", (len(kernel) // 2, last // 2): "same", (last, last): "full"}
    if (before, after) in modes:
        return Call(
            partial(np.correlate, x, kernel.conj(), modes[before, after]),
            collect=_clipper(x, kernel),
        )
    raise Unsupported("numpy.correlate centres an even kernel the other way")


def _ndimage(x: np.ndarray, kernel: np.ndarray, padding: Padding, workers: int | None) -> Call:
    from scipy import ndimage

    _floats_only(x, "ndimage truncates and wraps integers")
    kernel = kernel.conj()  # as ndimage will again

    def run(x: np.ndarray, anchor: list[int]) -> np.ndarray:
        origin = [a - k // 2 for a, k in zip(anchor, kernel.shape, strict=True)]
        if x.ndim == 1:
            return ndimage.correlate1d(x, kernel, mode="constant", origin=origin[0])
        axes = range(kernel.ndim)
        return ndimage.correlate(x, kernel, mode="constant", origin=origin, axes=axes)

    return _same_size(run, x, kernel, padding)


def _opencv(x: np.ndarray, kernel: np.ndarray, padding: Padding, workers: int | None) -> Call:
    cv2 = opencv(workers)
    if kernel.ndim > 2:
        raise Unsupported("filter2D has no volumes")
    if x.dtype.name not in OPENCV_DTYPES or kernel.dtype.kind != "f":
        raise Unsupported("filter2D does not have these dtypes")
    if kernel.ndim == 1:
        row = _opencv(x[None], kernel[None], [(0, 0), *padding], workers)
        return Call(row.run, collect=lambda y: y[0])

    def run(x: np.ndarray, anchor: list[int]) -> np.ndarray:
        return cv2.filter2D(x, -1, kernel, None, anchor[::-1], 0, cv2.BORDER_CONSTANT)

    return _same_size(run, x, kernel, padding)


def _fourier(
    name: str, x: np.ndarray, kernel: np.ndarray, padding: Padding, workers: int | None
) -> Call:
    from scipy import fft, signal

    convolve = getattr(signal, name)
    flipped = np.flip(kernel).reshape(kernel.shape + (1,) * (x.ndim - kernel.ndim)).copy()
    crop = tuple(
        slice(k - 1 - before, n + after)
        for n, k, (before, after) in zip(x.shape, kernel.shape, padding, strict=False)
    )

    def run() -> np.ndarray:
        with fft.set_workers(workers or -1):
            return convolve(x, flipped, "full", axes=range(kernel.ndim))[crop]

    return Call(run, collect=_clipper(x, kernel))


def _torch(x: np.ndarray, kernel: np.ndarray, padding: Padding, workers: int | None) -> Call:
    library = torch(workers)
    _floats_only(x, "its convolutions take floats")
    convolve = getattr(library.nn.functional, f"conv{kernel.ndim}d")
    colour = x.ndim > kernel.ndim
    # Even one channel runs up to 20 times faster when its strides say channels-last.
    image = library.from_numpy(x).reshape(1, *x.shape[: kernel.ndim], -1).movedim(-1, 1)
    groups = image.shape[1]
    weight = library.from_numpy(kernel).expand(groups, 1, *kernel.shape).contiguous()
    # Its padding is the same on both sides, so an even kernel gives one output too many.
    even = [max(pad) for pad in padding]
    crop = tuple(
        slice(pad - before, (after - pad) or None)
        for pad, (before, after) in zip(even, padding, strict=True)
    )

    def collect(y: Any) -> np.ndarray:
        return (y[0].movedim(0, -1) if colour else y[0, 0]).numpy()[crop]

    return Call(partial(convolve, image, weight, padding=even, groups=groups), collect=collect)


def _clipper(x: np.ndarray, kernel: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A peer that returns floats for integer samples is not charged for saturating them."""
    if x.dtype.kind in "iu" and kernel.dtype.kind == "f":
        return lambda y: y.clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return np.asarray


def _floats_only(x: np.ndarray, reason: str) -> None:
    if x.dtype.kind not in "fc":
        raise Unsupported(reason)
