"""Streams of calls that each bring a new shape or a new σ. One timed call is a whole stream."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

import fastconv

from .. import images
from ..accuracy import Check, SeveralChecks, expect_correlation
from ..case import Case, choice, dtypes, integer
from ..operation import Backend, Call, Inputs, Operation, Unsupported, Work
from . import _peers
from .filters import TWO_GREY_LEVELS, gaussian_kernel
from .layers import CnnLayer

Apply = Callable[[np.ndarray, Any], Any]  # to an item and its weights
CHECKED = 8  # results of a stream that are kept; the others are freed at once, as in a program
CHANNELS, LAYER_TAPS = 64, 3
SIGMA, SIGMAS = 1.5, (1.0, 3.0)
PLANE = 0, 1


class Kind(NamedTuple):
    """What is done to each item, and the lengths that each of its axes may have."""

    filter: str
    lengths: tuple[range, ...]
    taps: tuple[int, ...] = ()

    @property
    def counts(self) -> list[int]:
        return [len(lengths) for lengths in self.lengths]


def _only(length: int) -> range:
    return range(length, length + 1)


KINDS = {
    "cutouts": Kind("dense", (range(24, 97),) * 2, (5, 5)),
    "blurred-cutouts": Kind("gaussian", (range(24, 97),) * 2),
    "photographs": Kind("gaussian", (range(300, 641), range(300, 641), _only(3))),
    "signals": Kind("dense", (range(200, 20_001),), (31,)),
    "sigmas": Kind("gaussian", (_only(256),) * 2),
    "sequences": Kind("layer", (_only(1), _only(CHANNELS), range(100, 1001)), (LAYER_TAPS,)),
}


def _shapes(case: Case) -> list[tuple[int, ...]]:
    kind, rng = KINDS[case["stream"]], np.random.default_rng(0)
    picks = rng.choice(prod(kind.counts), case["items"], replace=case["stream"] == "sigmas")
    places = np.transpose(np.unravel_index(picks, kind.counts))
    return [tuple(axis[at] for axis, at in zip(kind.lengths, p, strict=True)) for p in places]


def _weights(case: Case) -> list[Any]:
    """Each item's kernel or σ."""
    kind, rng = KINDS[case["stream"]], np.random.default_rng(1)
    if case["stream"] == "sigmas":
        return rng.uniform(*SIGMAS, case["items"]).tolist()
    if kind.filter == "gaussian":
        return [SIGMA] * case["items"]
    shape = (CHANNELS, CHANNELS) * (kind.filter == "layer") + kind.taps
    return [images.dense_kernel(shape, case["dtype"])] * case["items"]


def _samples(case: Case, shapes: list[tuple[int, ...]]) -> np.ndarray:
    """The items end to end: the photograph's corners, or its rows as one signal."""
    largest = [lengths[-1] for lengths in KINDS[case["stream"]].lengths]
    colours = largest.pop() if case["stream"] == "photographs" else 1
    whole = images.picture(None, tuple(largest), case["dtype"], colours)
    return np.concatenate([whole[*map(slice, shape)].ravel() for shape in shapes])


def _items(inputs: Inputs) -> list[tuple[np.ndarray, Any]]:
    x, shapes, weights = inputs.values()
    pieces = np.split(x, np.cumsum([prod(shape) for shape in shapes])[:-1])
    return list(zip(map(np.reshape, pieces, shapes), weights, strict=True))


def _checked(count: int) -> set[int]:
    return set(np.linspace(0, count - 1, CHECKED, dtype=int).tolist())


def _streaming(inputs: Inputs, start: Callable[[], Apply], **options: Any) -> Call:
    """A pass over the items with the function that `start` gives, which is timed too."""
    items = _items(inputs)
    checked = _checked(len(items))

    def run() -> dict[int, Any]:
        apply, kept = start(), {}
        for number, (x, weights) in enumerate(items):
            if number in checked:
                kept[number] = apply(x, weights)
            else:
                apply(x, weights)
        return kept

    return Call(run, collect=dict, **options)


def _expected(case: Case, x: np.ndarray, weights: Any) -> Check:
    kind = KINDS[case["stream"]]
    if kind.filter == "layer":
        keys = {"layer": f"{x.shape[-1]}:{CHANNELS}-{CHANNELS}:k{LAYER_TAPS}", "padding": "half"}
        keys |= {"layout": "nchw", "dtype": case["dtype"]}
        layer = Case(operation="layer", params={**keys, "batch": 1}, label="")
        bias = np.zeros(CHANNELS, x.dtype)
        return CnnLayer().check(layer, {"x": x, "weight": weights, "bias": bias})
    kernel, mode = weights, "constant"
    if kind.filter == "gaussian":
        kernel, mode = gaussian_kernel(weights), "symmetric"
    return expect_correlation(x, kernel, [(taps // 2,) * 2 for taps in kernel.shape], mode)


class Stream(Operation):
    name = "stream"
    title = "Streams of shapes seen once"
    keys = {  # noqa: RUF012
        "stream": replace(choice(*KINDS), default=None),  # so that every label names it
        "items": integer(),
        "dtype": dtypes("float32", "float64", "uint8"),
    }
    axes = "stream", "dtype"

    def validate(self, case: Case) -> None:
        kind = KINDS[case["stream"]]
        if case["dtype"] == "uint8" and kind.filter != "gaussian":
            raise ValueError("only the Gaussian streams take uint8")
        if case["stream"] != "sigmas" and case["items"] > prod(kind.counts):
            raise ValueError(f"this stream has only {prod(kind.counts)} shapes")

    def work(self, case: Case) -> Work:
        sizes = np.prod(_shapes(case), axis=1)
        if KINDS[case["stream"]].filter == "gaussian":
            products = [sum(gaussian_kernel(sigma).shape) for sigma in _weights(case)]
        else:
            products = [w[0].size if w.ndim == 3 else w.size for w in _weights(case)]
        nbytes = int(sizes.sum()) * np.dtype(case["dtype"]).itemsize
        return Work(flops=2.0 * float(sizes @ products), read=nbytes, written=nbytes)

    def inputs(self, case: Case) -> Inputs:
        shapes = _shapes(case)
        return {"x": _samples(case, shapes), "shapes": shapes, "weights": _weights(case)}

    def check(self, case: Case, inputs: Inputs) -> Check:
        items = _items(inputs)
        return SeveralChecks({n: _expected(case, *items[n]) for n in _checked(len(items))})

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        from fastconv.core import caching

        kind, workers = KINDS[case["stream"]], case.workers

        def start() -> Apply:
            caching.clear()  # so that every pass pays for its plans, as a new process would
            if kind.filter == "layer":
                layer = fastconv.nn.Conv(inputs["weights"][0], padding=1, workers=workers)
                return lambda x, _: layer(x)
            if kind.filter == "dense":
                return lambda x, kernel: fastconv.correlate(x, kernel, "same", workers=workers)
            blur = fastconv.ndimage.gaussian_filter
            return lambda x, sigma: blur(x, sigma, axes=PLANE, workers=workers)

        return _streaming(inputs, start)

    def peers(self) -> list[Backend]:
        opencv = "filter2D or GaussianBlur, which for uint8 may be two grey levels off."
        return [
            Backend("opencv", _opencv, note=opencv),
            Backend("opencv.serial", partial(_opencv, workers=1), note="The same on one thread."),
            Backend("scipy.ndimage", _ndimage, note="One thread. It sums in float64."),
            Backend("numpy", _numpy, note="numpy.correlate; one thread."),
            Backend("torch", _torch, note="conv1d. It keeps its plans from one pass to the next."),
        ]


def _filter_of(case: Case, *known: str) -> str:
    if (name := KINDS[case["stream"]].filter) not in known:
        raise Unsupported(f"it is no peer for a {name} stream")
    return name


def _opencv(case: Case, inputs: Inputs, workers: int | None = None) -> Call:
    name, cv2 = _filter_of(case, "dense", "gaussian"), _peers.opencv(workers or case.workers)

    def blur(x: np.ndarray, sigma: float) -> np.ndarray:
        taps = 2 * int(4 * sigma + 0.5) + 1
        return cv2.GaussianBlur(x, (taps, taps), sigma, borderType=cv2.BORDER_REFLECT)

    def correlate(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        if x.ndim == 1:
            return correlate(x[None], kernel[None])[0]
        return cv2.filter2D(x, -1, kernel, borderType=cv2.BORDER_CONSTANT)

    tolerance = TWO_GREY_LEVELS if case["dtype"] == "uint8" else None
    return _streaming(inputs, lambda: correlate if name == "dense" else blur, tolerance=tolerance)


def _ndimage(case: Case, inputs: Inputs) -> Call:
    from scipy import ndimage

    _peers.floats_only(inputs["x"], "ndimage truncates integers after each pass")
    if _filter_of(case, "dense", "gaussian") == "gaussian":
        return _streaming(inputs, lambda: partial(ndimage.gaussian_filter, axes=PLANE))
    correlate = ndimage.correlate1d if case["stream"] == "signals" else ndimage.correlate
    return _streaming(inputs, lambda: partial(correlate, mode="constant"))


def _numpy(case: Case, inputs: Inputs) -> Call:
    if case["stream"] != "signals":
        raise Unsupported("numpy.correlate takes one axis")
    return _streaming(inputs, lambda: partial(np.correlate, mode="same"))


def _torch(case: Case, inputs: Inputs) -> Call:
    _filter_of(case, "layer")
    torch = _peers.torch(case.workers)
    convolve, weight = torch.nn.functional.conv1d, torch.from_numpy(inputs["weights"][0]).clone()
    return _streaming(inputs, lambda: lambda x, _: convolve(torch.from_numpy(x), weight, padding=1))


OPERATIONS = [Stream()]
