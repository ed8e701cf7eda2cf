"""The calls that `fastconv compile` and the wheels prepare for.

No routine is named here: whatever these calls run is compiled. That depends on dtypes, layouts and
methods, and for the loops that are compiled on demand, on the data. Each group goes to one process.
"""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

import fastconv
from fastconv import graph, ndimage, nn

FLOATS, PIXELS = ("float32", "float64"), ("uint8", "uint16")
IMAGE_SHAPES = (28, 28), (300, 400), (120, 160, 3), (60, 80, 4)
PLANE = 0, 1  # the axes of an image that are not its colours


def _pictures(dtype: str, *shapes: tuple[int, ...]) -> list[np.ndarray]:
    """Noise, a photograph with a black, a saturated and a nearly even part, and a mask."""
    pictures: list[np.ndarray] = []
    for shape in shapes:
        noise, quarter = np.random.default_rng(0).uniform(20, 250, shape), shape[0] // 4
        photograph = noise.copy()
        photograph[:quarter], photograph[quarter : 2 * quarter] = 0, 255
        photograph[-quarter:] = 200 + noise[-quarter:] / 200
        pictures += noise, photograph, photograph == 255
    return [picture.astype(dtype) for picture in pictures]


def _floats_for(dtype: str) -> set[np.dtype]:
    return {np.result_type(dtype, np.float32), np.dtype(np.float64)}


def _kernels(dtype: str, *shape: int) -> list[np.ndarray]:
    """Weights of both signs, a blur and a box, in each float that meets samples of `dtype`."""
    weights = np.random.default_rng(1).random(shape)
    kernels = weights - weights.mean(), weights / weights.sum(), np.full(shape, 1 / weights.size)
    return [kernel.astype(real) for real in _floats_for(dtype) for kernel in kernels]


def _named_filters(dtype: str) -> None:
    signed = {np.result_type(dtype, np.int8), *_floats_for(dtype)}
    for image in _pictures(dtype, *IMAGE_SHAPES):
        for size, output in itertools.product((3, 5, 25), {dtype, *_floats_for(dtype)}):
            ndimage.gaussian_filter(image, size / 4, output=output, axes=PLANE)
            ndimage.uniform_filter(image, size, output, axes=PLANE)
        for output in signed:
            ndimage.gaussian_gradient_magnitude(image, 2, output, axes=PLANE)
            ndimage.gaussian_laplace(image, 2, output, axes=PLANE)
            ndimage.laplace(image, output, axes=PLANE)
            for axis in PLANE:
                ndimage.sobel(image, axis, output)
    for array in _pictures(dtype, (5000,), (64, 64, 64)):
        for size in 2, 3, 9:
            ndimage.gaussian_filter(array, size / 4)
            ndimage.uniform_filter(array, size)


def _gaps(dtype: str) -> None:
    for image in _pictures(dtype, (300, 400)):
        image[::7, ::9] = np.nan
        for gappy, size in itertools.product((image, np.ma.masked_invalid(image)), (3, 25, 101)):
            ndimage.gaussian_filter(gappy, size / 8, nan="omit")
            ndimage.uniform_filter(gappy, size, nan="omit")


def _small_kernels(dtype: str) -> None:
    for image, size in itertools.product(_pictures(dtype, *IMAGE_SHAPES), (3, 4, 7)):
        for kernel in _kernels(dtype, size, size):
            fastconv.correlate(image, kernel, "same", axes=PLANE)
            ndimage.convolve(image, kernel, axes=PLANE, output=kernel.dtype)
            ndimage.convolve(image, abs(kernel) / abs(kernel).sum(), axes=PLANE)
            for sign, mirrored in itertools.product((1, -1), (kernel[:, ::-1], kernel[::-1, ::-1])):
                fastconv.correlate(image, kernel + sign * mirrored, "same", axes=PLANE)
        fastconv.correlate(
            image,
            np.outer([1, 2, 1], [-1, 0, 1]).astype(np.result_type(dtype, "f4")),
            "same",
            axes=PLANE,
        )
        for whole in np.ones((size, size), int), np.tri(size, dtype=int) * size**2 - 1:
            fastconv.correlate(image, whole, "same", axes=PLANE)
    for signal in _pictures(dtype, (5000,)):
        for kernel in _kernels(dtype, 31):
            fastconv.convolve(signal, kernel)


def _large_kernels(dtype: str) -> None:
    images = _pictures(dtype, *IMAGE_SHAPES)
    for stray in (np.nan, 1e12) if dtype in FLOATS else ():  # a missing sample, and a hot one
        images.append(_pictures(dtype, (300, 400))[0])
        images[-1][100, 100] = stray
    for image, kernel in itertools.product(images, _kernels(dtype, 27, 27)):
        fastconv.convolve(image, kernel, "same", "fft", axes=PLANE)
        fastconv.convolve(image, kernel, "same", axes=PLANE)
    for signal, kernel in itertools.product(_pictures(dtype, (50_000,)), _kernels(dtype, 2001)):
        fastconv.fftconvolve(signal, kernel)
    if dtype in FLOATS:  # a template nearly as large as its image
        fastconv.correlate(images[3], images[3][2:], "valid")


def _as_scipy() -> None:
    """What `accelerate()` adds: float32 summed in float64, and complex weights."""
    for image in _pictures("float32", (300, 400)):
        for size in 3, 7, 25:
            ndimage.gaussian_filter(image, size / 4, accuracy="double")
            ndimage.gaussian_filter(image, size / 4, (0, 1), accuracy="double")
            ndimage.uniform_filter(image, size, accuracy="double")
            for kernel in _kernels("float64", size, size):
                ndimage.convolve(image, kernel, accuracy="double")
        for x, size in itertools.product((image, image.astype(float)), (5, 25)):
            ndimage.convolve(x, _kernels("float64", size, size)[0] + 1j, accuracy="double")


def _masks_and_counts() -> None:
    for dtype, weight in itertools.product(("bool", "int64"), (1, 0.5)):
        for mask in _pictures(dtype, (300, 400)):
            fastconv.convolve2d(mask, np.full((3, 3), weight), "same")
            fastconv.convolve(mask[0, :9].tolist(), [weight, 2])
            ndimage.gaussian_filter(mask, 2, output=float)


def _matrices() -> None:
    for dtype, side, stride in itertools.product(FLOATS + PIXELS, (3, 8), (1, 2)):
        image, window = _pictures(dtype, (64, 80))[0], (side, side)
        columns = fastconv.im2col(image, window, stride=stride)
        if dtype in FLOATS:
            fastconv.col2im(columns, image.shape, window, stride=stride)
            fastconv.toeplitz(image[:side, :side], (28, 28), mode="same")


def _resampling() -> None:
    for samples in (*FLOATS, "int16"):
        for weights in _floats_for(samples):
            fastconv.upfirdn(np.ones(61, weights), np.ones((5000, 2), samples), 3, 2, axis=0)


def _layers() -> None:
    for channels, filters, taps, stride, groups, side in (
        (1, 8, 5, 1, 1, 28),
        (3, 64, 7, 2, 1, 112),
        (16, 32, 3, 2, 1, 32),
        (64, 64, 3, 1, 1, 56),
        (256, 64, 1, 1, 1, 14),
        (256, 48, 1, 1, 1, 14),
        (256, 16, 1, 1, 1, 14),
        (16, 96, 1, 1, 1, 56),
        (512, 512, 3, 1, 1, 7),
        (32, 32, 3, 1, 32, 56),
        (32, 32, 5, 1, 32, 14),
    ):
        x = _pictures("float32", (4, channels, side, side))[0][:1]
        weight = np.random.default_rng(2).random((filters, channels // groups, taps, taps), "f4")
        y = nn.conv2d(x, weight, np.ones(filters, "f4"), stride, taps // 2, groups=groups)
        if stride > 1:
            nn.conv_transpose2d(y, weight, stride=stride)


def _graphs() -> None:
    rng = np.random.default_rng(3)
    adjacency = graph.adjacency(rng.integers(500, size=(2, 2000)), 500, undirected=True)
    x, weights = rng.random((500, 32), "f4"), rng.random((32, 2, 8), "f4")
    graph.gcn(adjacency, x, weights[:, 0].copy())
    graph.conv(graph.normalize(adjacency), x, weights[:, 0].copy())
    graph.gat(adjacency, x, weights, weights[0], weights[1])


# Neighbours run at the same time, so they are placed to have few routines in common.
GROUPS: tuple[Callable[[], None], ...] = (
    partial(_named_filters, "float32"),
    _layers,
    _graphs,
    _matrices,
    _resampling,
    partial(_large_kernels, "float64"),
    partial(_large_kernels, "float32"),
    *(partial(_named_filters, dtype) for dtype in ("float64", *PIXELS)),
    *(partial(_small_kernels, dtype) for dtype in FLOATS + PIXELS),
    *(partial(_large_kernels, dtype) for dtype in PIXELS),
    _masks_and_counts,
    _as_scipy,
    *(partial(_gaps, dtype) for dtype in FLOATS),
)
