"""Makes the arrays that cases work on: pictures, kernels, and their layouts in memory."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from .accuracy import huge
from .user_files import read_source

SCENES = ("photo", "noise", "zero-sum", "black", "nan", "stars", "spikes")
WEIGHTS = ("dense", "gaussian", "decay", "integers", "mirrored", "turned")
LAYOUTS = ("c", "fortran", "strided", "cropped")
MOST_LEVELS = 65535  # over which an image is spread, if it does not fit an integer dtype


@lru_cache(maxsize=2)
def read(path: Path | None) -> np.ndarray:
    """The user's file, or else matplotlib's photograph, as (pages, height, width, channels)."""
    if path:
        return read_source(path).samples
    from matplotlib import get_data_path, image

    return image.imread(Path(get_data_path(), "sample_data", "grace_hopper.jpg"))[None]


def picture(path: Path | None, shape: tuple[int, ...], dtype: str, channels: int = 1) -> np.ndarray:
    """The image or volume, cropped or mirrored to `shape`, with a last axis for several channels.

    A signal, or a volume from a single page, is the rows of a picture, one after another.
    """
    source = read(path)
    is_volume = len(shape) == 3 and len(source) > 1
    source = _levels(source if is_volume else source[len(source) // 2][None], dtype, channels == 1)
    count = int(np.prod(shape))
    width = shape[-1] if len(shape) > 1 else source.shape[2]
    pixels = source.take(np.arange(channels) % source.shape[3], axis=3)
    for axis, length in enumerate(shape if is_volume else (1, -(-count // width), width)):
        pixels = pixels.take(_mirrored(source.shape[axis], length), axis=axis)
    pixels = pixels.reshape(-1, channels)[:count]
    return pixels.reshape(shape if channels == 1 else (*shape, channels))


def _levels(source: np.ndarray, dtype: str, grey: bool) -> np.ndarray:
    """The values in `dtype`: as they are if it can tell them apart, or else spread over it."""
    kind, values = np.dtype(dtype).kind, source
    if grey and source.shape[-1] > 1:
        # By way of a power of two, which changes no digit, so that no-data values cannot overflow.
        values = (source / np.float64(1024)).mean(axis=-1, keepdims=True) * 1024
    if kind in "fc":
        most = np.finfo(dtype).max
        return _cast(np.where(np.isinf(values), values, np.clip(values, -most, most)), dtype)
    known = source[abs(source.astype(float)) < huge(np.float32)]
    if not known.size:
        return np.zeros(values.shape, dtype)
    if kind == "b":
        return values > known.mean(dtype=float)
    low, high, limits = float(known.min()), float(known.max()), np.iinfo(dtype)
    values = np.clip(np.nan_to_num(values.astype(float), nan=low), low, high)
    has_levels = source.dtype.kind != "f" or high - low >= 128 or not (known % 1).any()
    if not (has_levels and limits.min <= low and high <= limits.max):
        values = (values - low) / (high - low or 1) * min(limits.max, MOST_LEVELS)
    return values.round().astype(dtype)


def dense_kernel(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """Seeded weights of both signs, with no symmetry or low rank for a method to exploit."""
    weights = np.random.default_rng(shape).uniform(-0.5, 1.0, shape)
    return _cast(weights / np.abs(weights).sum(), np.result_type(dtype, np.float32))


def weights(name: str, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """A kernel for samples of `dtype`. Faint edges make an FFT's errors matter at the borders."""
    if name == "integers":
        return np.random.default_rng(shape).integers(-2, 6, shape)
    kernel = dense_kernel(shape, dtype)
    places = [(at + 0.5) / n for at, n in zip(np.indices(shape, sparse=True), shape, strict=True)]
    if name == "mirrored":  # along each axis, as a disc is
        for axis in range(kernel.ndim):
            kernel = (kernel + np.flip(kernel, axis)) / 2
    elif name == "turned":  # the same when turned by 180°, as a Gabor filter is
        kernel = (kernel + np.flip(kernel)) / 2
    elif name == "decay":  # by 60 dB
        kernel *= 1e-3 ** (sum(places) / len(places))
    elif name == "gaussian":  # out to 4σ, and turned so that it does not factor
        u = [8 * place - 4 for place in places]
        bell = np.exp(-(sum(v * v for v in u) + 0.3 * u[0] * u[-1]) / 2)
        kernel[...] = bell / bell.sum()
    return kernel


def scene(name: str, x: np.ndarray, kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A picture and a kernel, changed in one of the ways that make an FFT's errors matter."""
    rng, dtypes = np.random.default_rng(0), (x.dtype, kernel.dtype)
    if name == "noise":
        x, kernel = rng.standard_normal(x.shape), rng.standard_normal(kernel.shape)
    elif name == "zero-sum":
        kernel = kernel - kernel.mean()
    elif name == "black":
        distances = np.linalg.norm(np.indices(x.shape), axis=0)
        x = x * (distances < 0.7 * max(x.shape))
    elif name == "nan":
        x = np.where(rng.random(x.shape) < 1e-4, np.nan, x)
    elif name == "stars":
        stars = 1e5 * rng.random(x.shape) ** 4 * (rng.random(x.shape) < 1e-4)
        x = stars + rng.standard_normal(x.shape)
    elif name == "spikes":
        x = x * (rng.random(x.shape) < 0.003)
    return _cast(x, dtypes[0]), _cast(kernel, dtypes[1])


def normal_in(values: np.ndarray, dtype: str) -> np.ndarray:
    """Normally distributed values in any dtype. One without a sign takes their sizes."""
    if np.dtype(dtype).kind in "bu":
        return abs(values).round().astype(dtype)
    return _cast(values, dtype)


def laid_out(x: np.ndarray, layout: str) -> np.ndarray:
    """The same values in Fortran order, as every other column, or as a crop of wider rows."""
    if layout == "fortran":
        return np.asfortranarray(x)
    if layout == "strided":
        return np.repeat(x, 2, axis=-1)[..., ::2]
    if layout == "cropped":
        return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(1, 2)])[..., 1:-2]
    return x


def _cast(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Real values that become complex get seeded phases, so that both parts count."""
    if np.dtype(dtype).kind == "c" and values.dtype.kind != "c":
        values = values * np.exp(2j * np.pi * np.random.default_rng(0).random(values.shape))
    return values.astype(dtype, copy=False)


def _mirrored(available: int, wanted: int) -> np.ndarray:
    """`wanted` indices around the middle of an axis, turning back at its ends."""
    indices = (np.arange(wanted) + (available - wanted) // 2) % (2 * available)
    return np.minimum(indices, 2 * available - 1 - indices)
