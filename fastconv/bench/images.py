"""Makes the arrays that cases work on: pictures, kernels, and their layouts in memory."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from .case import BenchError

SCENES = ("photo", "noise", "zero-sum", "black", "nan", "stars", "spikes")
WEIGHTS = ("dense", "gaussian", "decay", "integers")
LAYOUTS = ("c", "fortran", "strided", "cropped")
MOST_COLOURS = 4


@lru_cache(maxsize=2)
def read(path: Path | None) -> np.ndarray:
    """An image or .npy file as (height, width, channels). None is matplotlib's photograph."""
    from matplotlib import get_data_path
    from PIL import Image

    path = path or Path(get_data_path(), "sample_data", "grace_hopper.jpg")
    pixels: np.ndarray
    try:
        if path.suffix.lower() == ".npy":
            pixels = np.lib.format.open_memmap(path, mode="r")
        else:
            with Image.open(path) as image:
                grey = Image.getmodebase(image.mode) == "L" and len(image.getbands()) == 1
                pixels = np.asarray(image if grey else image.convert("RGB"))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise BenchError(f"cannot read {path} as an image or .npy file: {error}") from error
    if pixels.ndim not in (2, 3) or pixels.size == 0 or pixels.dtype.kind not in "biuf":
        raise BenchError(
            f"{path} holds {pixels.dtype} of shape {pixels.shape}; expected real numbers of shape "
            "(height, width) or (height, width, channels)"
        )
    if pixels.ndim == 3 and pixels.shape[0] <= MOST_COLOURS < min(pixels.shape[1:]):
        raise BenchError(
            f"{path} has shape {pixels.shape}, with its channels first; save "
            "np.moveaxis(array, 0, -1), of shape (height, width, channels)"
        )
    return np.atleast_3d(pixels)


def picture(path: Path | None, shape: tuple[int, ...], dtype: str, channels: int = 1) -> np.ndarray:
    """The image, cropped or mirrored to `shape`, with a last axis if there are several channels.

    A signal or a volume is the rows of a picture, one after another.
    """
    source = read(path)
    if channels == 1:
        source = source.mean(axis=2, keepdims=True)
    if np.dtype(dtype).kind in "iu":
        source = np.clip(np.nan_to_num(source), np.iinfo(dtype).min, np.iinfo(dtype).max).round()
    count = int(np.prod(shape))
    width = shape[-1] if len(shape) > 1 else source.shape[1]
    rows = _mirrored(source.shape[0], -(-count // width))
    columns = _mirrored(source.shape[1], width)
    planes = np.arange(channels) % source.shape[2]
    pixels = _cast(source, dtype).take(planes, axis=2).take(columns, axis=1).take(rows, axis=0)
    pixels = pixels.reshape(-1, channels)[:count]
    return pixels.reshape(shape if channels == 1 else (*shape, channels))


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
    if name == "decay":  # by 60 dB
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
