"""Reads the user's images, volumes and kernels, each at its own depth."""

import re
import warnings
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from .case import BenchError

MOST_COLOURS = 4
KERNEL_SUFFIXES = ".npy", ".csv", ".tsv", ".txt"


@dataclass(frozen=True)
class Source:
    samples: np.ndarray  # (pages, height, width, channels)
    remark: str = ""


@lru_cache(maxsize=2)
def read_source(path: Path) -> Source:
    try:
        pages = [_array(path)] if path.suffix.lower() == ".npy" else _image_pages(path)
    except (OSError, ValueError) as error:
        raise BenchError(f"cannot read {path} as an image or .npy file: {error}") from error
    alike = [page for page in pages if page.shape == pages[0].shape]
    samples = np.concatenate(alike) if len(alike) > 1 else alike[0]
    remark = ""
    if (count := len(samples)) > 1:
        remark = (
            f"{path.name} has {count} pages: 3-D cases take them as a volume, "
            f"and the others take page {count // 2 + 1}. "
        )
    if len(alike) < len(pages):
        remark += f"{path.name}: {len(pages) - len(alike)} of its pages differ in size from the "
        remark += "first, and are left out."
    return Source(samples, remark.strip())


def _array(path: Path) -> np.ndarray:
    """A last axis of up to four is channels, and a first beside the height and width is pages."""
    array = np.lib.format.open_memmap(path, mode="r")
    if array.ndim not in (2, 3, 4) or array.size == 0 or array.dtype.kind not in "biuf":
        raise ValueError(
            f"it holds {array.dtype} of shape {array.shape}; expected real numbers of shape "
            "(height, width), with or without pages before and channels after"
        )
    if array.ndim == 3 and 1 < array.shape[0] <= MOST_COLOURS < min(array.shape[1:]):
        raise ValueError(
            f"it has shape {array.shape}, with its channels first; save np.moveaxis(array, 0, -1), "
            "or for a volume array[..., None]"
        )
    is_grey = array.ndim == 2 or (array.ndim == 3 and array.shape[-1] > MOST_COLOURS)
    coloured = array[..., None] if is_grey else array
    return coloured[None] if coloured.ndim == 3 else coloured


def _image_pages(path: Path) -> list[np.ndarray]:
    """Each page as viewers turn it, without its alpha."""
    import OpenImageIO as oiio

    settings = oiio.ImageSpec()
    settings["oiio:UnassociatedAlpha"] = 1  # or the colours would be multiplied by it
    path.open("rb").close()  # whose error names the cause
    if not (file := oiio.ImageInput.open(str(path), settings)):
        raise ValueError(oiio.geterror().partition("\n")[0])
    pages: list[np.ndarray] = []
    while file.seek_subimage(len(pages), 0):
        spec = file.spec()
        if (pixels := file.read_image(spec.format)) is None:
            raise ValueError(file.geterror().partition("\n")[0])
        pixels = pixels.reshape(spec.depth, spec.height, spec.width, -1)
        if spec.alpha_channel > 0:
            pixels = np.delete(pixels, min(spec.alpha_channel, spec.nchannels - 1), axis=-1)
        if (orientation := spec.get_int_attribute("Orientation", 1)) != 1:
            stored = oiio.ImageBuf(np.ascontiguousarray(pixels[0]))
            stored.orientation = orientation
            pixels = np.array([oiio.ImageBufAlgo.reorient(stored).get_pixels(spec.format)])
        pages.append(pixels)
    file.geterror()  # seeking past the last page leaves one
    file.close()
    return pages


def read_kernel(path: Path) -> np.ndarray:
    """A .npy file, or text with a row of the kernel on each line."""
    try:
        if path.suffix.lower() == ".npy":
            weights = np.array(np.lib.format.open_memmap(path, mode="r"))
        else:
            lines = path.read_text(encoding="utf-8-sig").splitlines()
            # A spreadsheet's #DIV/0! is no comment.
            lines = [re.sub(r"#(\s.*)?$", "", line).strip() for line in lines]
            delimiter = next((mark for mark in ";\t," if mark in "".join(lines)), None)
            with warnings.catch_warnings(action="ignore"):  # of an empty file
                weights = np.loadtxt(
                    [line.rstrip(delimiter) for line in lines],
                    comments=None,
                    delimiter=delimiter,
                    quotechar='"',
                    ndmin=2,
                )
    except (OSError, ValueError) as error:
        raise BenchError(
            f"cannot read {path} as a kernel: {str(error).partition('; use')[0].rstrip('.')}; "
            "expected a .npy file, or UTF-8 rows of numbers like -0.25, with no header"
        ) from error
    if not (weights.size and weights.dtype.kind in "biuf" and np.isfinite(weights).all()):
        raise BenchError(f"{path}: a kernel needs one or more real numbers, all finite")
    return weights
