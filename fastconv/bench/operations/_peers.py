"""Other libraries' ways to compute Σ x·k over each window of an array, extended by a boundary.

Each takes the padding of every axis, and avoids a padded copy wherever its library allows.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..case import Case
from ..operation import Backend, Call, Inputs, Unsupported
from ._windows import BOUNDARIES, Padding

Operands = tuple[np.ndarray, np.ndarray, Padding]  # the input, the kernel and the padding
OPENCV_DTYPES = "float32", "float64", "uint8", "int16", "uint16"


def correlators(
    operands: Callable[[Case, Inputs], Operands], signals: bool = False
) -> list[Backend]:
    """The general-purpose peers, with NumPy's if the operation has `signals` of one axis."""

    def backend(name: str, way: Callable[..., Call], note: str) -> Backend:
        def prepare(case: Case, inputs: Inputs) -> Call:
            return way(*operands(case, inputs), case)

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


def border(cv2: Any, boundary: str) -> int:
    if not (name := BOUNDARIES[boundary].opencv):
        raise Unsupported("its filters do not wrap")
    return getattr(cv2, name)


def _boundary(case: Case) -> str:
    return case.params.get("boundary", "fill")


def padded(x: np.ndarray, padding: Padding, case: Case) -> np.ndarray:
    channels = [(0, 0)] * (x.ndim - len(padding))
    return np.pad(x, [*padding, *channels], BOUNDARIES[_boundary(case)].numpy)


def _same_size(
    run: Callable[[np.ndarray, list[int]], np.ndarray],
    x: np.ndarray,
    kernel: np.ndarray,
    padding: Padding,
    case: Case,
) -> Call:
    """Any mode from a filter that keeps the size: `run(x, anchor)`, padded before or cropped."""
    spare = [k - 1 - sum(pad) for k, pad in zip(kernel.shape, padding, strict=True)]
    anchor = [before for before, _ in padding]
    if min(spare) < 0 and _boundary(case) != "fill":
        inside = tuple(slice(1 - k or None) for k in kernel.shape)
        return Call(lambda: run(padded(x, padding, case), [0] * kernel.ndim)[inside])
    if min(spare) < 0:
        extra = [(0, -amount) for amount in spare]
        return Call(lambda: run(padded(x, extra, case), anchor))
    if max(spare) > 0:
        crop = tuple(slice(n - amount) for n, amount in zip(x.shape, spare, strict=False))
        return Call(lambda: run(x, anchor)[crop])
    return Call(partial(run, x, anchor))


def _numpy(x: np.ndarray, kernel: np.ndarray, padding: Padding, case: Case) -> Call:
    if x.ndim > 1 or len(kernel) > len(x):
        raise Unsupported("numpy.correlate takes one axis, and swaps a longer kernel with it")
    if _boundary(case) != "fill":
        valid = partial(np.correlate, v=kernel.conj())
        return Call(lambda: valid(padded(x, padding, case)), collect=clipper(x, kernel))
    last, ((before, after),) = len(kernel) - 1, padding
    modes = {(0, 0): "valid", (len(kernel) // 2, last // 2): "same", (last, last): "full"}
    if (before, after) in modes:
        return Call(
            partial(np.correlate, x, kernel.conj(), modes[before, after]),
            collect=clipper(x, kernel),
        )
    raise Unsupported("numpy.correlate centres an even kernel the other way")


def _ndimage(x: np.ndarray, kernel: np.ndarray, padding: Padding, case: Case) -> Call:
    from scipy import ndimage

    floats_only(x, "ndimage truncates and wraps integers, and has no float16")
    kernel, mode = kernel.conj(), BOUNDARIES[_boundary(case)].ndimage  # it will conjugate again

    def run(x: np.ndarray, anchor: list[int]) -> np.ndarray:
        origin = [a - k // 2 for a, k in zip(anchor, kernel.shape, strict=True)]
        if x.ndim == 1:
            return ndimage.correlate1d(x, kernel, mode=mode, origin=origin[0])
        axes = range(kernel.ndim)
        return ndimage.correlate(x, kernel, mode=mode, origin=origin, axes=axes)

    return _same_size(run, x, kernel, padding, case)


def _opencv(x: np.ndarray, kernel: np.ndarray, padding: Padding, case: Case) -> Call:
    cv2 = opencv(case.workers)
    border_type = border(cv2, _boundary(case))
    if kernel.ndim > 2:
        raise Unsupported("filter2D has no volumes")
    if x.dtype.name not in OPENCV_DTYPES or kernel.dtype.kind != "f":
        raise Unsupported("filter2D does not have these dtypes")
    if kernel.ndim == 1:
        row = _opencv(x[None], kernel[None], [(0, 0), *padding], case)
        return Call(row.run, collect=lambda y: y[0])

    def run(x: np.ndarray, anchor: list[int]) -> np.ndarray:
        return cv2.filter2D(x, -1, kernel, None, anchor[::-1], 0, border_type)

    return _same_size(run, x, kernel, padding, case)


def _fourier(name: str, x: np.ndarray, kernel: np.ndarray, padding: Padding, case: Case) -> Call:
    from scipy import fft, signal

    convolve = getattr(signal, name)
    flipped = np.flip(kernel).reshape(kernel.shape + (1,) * (x.ndim - kernel.ndim)).copy()
    crop = tuple(
        slice(k - 1 - before, n + after)
        for n, k, (before, after) in zip(x.shape, kernel.shape, padding, strict=False)
    )

    def run() -> np.ndarray:
        with fft.set_workers(case.workers or -1):
            if _boundary(case) != "fill":
                return convolve(padded(x, padding, case), flipped, "valid", axes=range(kernel.ndim))
            return convolve(x, flipped, "full", axes=range(kernel.ndim))[crop]

    return Call(run, collect=clipper(x, kernel))


def _torch(x: np.ndarray, kernel: np.ndarray, padding: Padding, case: Case) -> Call:
    library = torch(case.workers)
    floats_only(x, "its convolutions take floats of the kernel's precision")
    if _boundary(case) != "fill":
        raise Unsupported("its convolutions pad with zeros")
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


def clipper(x: np.ndarray, kernel: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A peer that returns floats for integer samples is not charged for saturating them."""
    if x.dtype.kind in "iu" and kernel.dtype.kind == "f":
        return lambda y: y.clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return np.asarray


def floats_only(x: np.ndarray, reason: str) -> None:
    if x.dtype.kind not in "fc" or x.dtype == np.float16:
        raise Unsupported(reason)
