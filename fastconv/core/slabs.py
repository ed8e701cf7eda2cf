"""A box of outputs as a problem of its own: the samples it needs, and its geometry over them.

Slabs of an array too large for temporaries and the chunks of a Dask array are both such boxes.
"""

import bisect
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.arrays import all_finite
from fastconv.core.boundary import MIRROR, SYMM, WRAP
from fastconv.core.caching import cached
from fastconv.core.first_use import load
from fastconv.core.geometry import Axis, Geometry

SLAB_SAMPLES = 1 << 20  # a slab's temporaries stay in L3, and Python's time for it is small
LEAST_SLAB, LEAST_HALOS = 16, 4  # outputs along an axis: thinner slabs would mostly overlap


class Selection(NamedTuple):
    """Some outputs of one axis. `axis` gives them from the `samples`, laid end to end."""

    outputs: slice
    samples: tuple[slice, ...]
    axis: Axis


def select(axis: Axis, first: int, stop: int) -> Selection:
    """What outputs `first` to `stop` need. Only an axis that wraps has two runs of samples."""
    size, low, high = axis.size, axis.position(first), axis.position(stop - 1) + axis.extent
    outputs = slice(first, stop)
    unpadded = Axis(high - low, axis.taps, stride=axis.stride, dilation=axis.dilation)
    unpadded = unpadded._replace(bank=axis.bank)
    if low >= 0 and high <= size:
        return Selection(outputs, (slice(low, high),), unpadded)
    if axis.boundary == WRAP and high - low < size:
        start = low % size
        end = start + high - low
        runs = (slice(start, end),) if end <= size else (slice(start, size), slice(0, end - size))
        return Selection(outputs, runs, unpadded)

    # The run ends where the input does on each side that is extended, so the boundary is the same.
    start, end = min(low, size - 1), max(high, 1)
    if axis.boundary == WRAP:
        start, end = 0, size
    elif axis.boundary in (SYMM, MIRROR):
        start, end = min(start, 2 * size - 1 - high), max(end, 1 - low)
    start, end = max(start, 0), min(end, size)
    padded = axis._replace(size=end - start, before=start - low, after=high - end)
    return Selection(outputs, (slice(start, end),), padded)


def cut(axis: Axis, edges: Iterable[int]) -> list[Selection]:
    return [select(axis, first, stop) for first, stop in itertools.pairwise(edges)]


class Slab(NamedTuple):
    """A box of outputs. `geometry` gives them from `samples(x)` and `weights(kernel)`."""

    outputs: tuple[Any, ...]  # an index, whose ellipsis keeps a 0-d result a view
    runs: tuple[tuple[slice, ...], ...]
    geometry: Geometry

    @classmethod
    def of(cls, selections: Sequence[Selection]) -> "Slab":
        outputs, runs, axes = zip(*selections, strict=True) if selections else ((), (), ())
        return cls((*outputs, ...), runs, Geometry(axes))

    def within(self, geometry: Geometry) -> "Slab":
        """The same outputs of another geometry."""
        boxes = zip(geometry, self.outputs[:-1], strict=True)
        return Slab.of([select(axis, box.start, box.stop) for axis, box in boxes])

    def samples(self, x: Any) -> np.ndarray:
        """A view of `x`, unless the box wraps around it."""
        pieces = [x[(*index, ...)] for index in itertools.product(*self.runs)]
        return join(pieces, ([run.stop - run.start for run in axis] for axis in self.runs))

    def weights(self, kernel: Any) -> Any:
        """All of the kernel, or this box's part of a filter bank."""
        if not self.geometry.is_bank:
            return kernel
        boxes = zip(self.geometry, self.outputs[:-1], strict=True)
        return kernel[tuple(box if axis.bank else slice(None) for axis, box in boxes)]


class Piece(NamedTuple):
    """Part of one chunk, along one axis."""

    chunk: int
    start: int
    stop: int
    size: int  # of the chunk

    @property
    def length(self) -> int:
        return self.stop - self.start


def pieces_of(runs: Iterable[slice], edges: Sequence[int]) -> list[Piece]:
    """These runs of samples, in chunks that start and end at these edges."""
    pieces = []
    for run in runs:
        chunks = range(bisect.bisect(edges, run.start) - 1, bisect.bisect_left(edges, run.stop))
        for chunk in chunks:
            offset, size = edges[chunk], edges[chunk + 1] - edges[chunk]
            if size:
                start, stop = max(run.start - offset, 0), min(run.stop - offset, size)
                pieces.append(Piece(chunk, start, stop, size))
    return pieces


def join(pieces: Sequence[np.ndarray], lengths: Iterable[Sequence[int]]) -> np.ndarray:
    """One array from a grid of pieces in C order, with these lengths along each axis."""
    if len(pieces) == 1:
        return pieces[0]
    ma = load("numpy.ma")
    empty = ma.empty if any(map(ma.isMA, pieces)) else np.empty
    edges = [list(itertools.accumulate(axis, initial=0)) for axis in lengths]
    whole = empty([axis[-1] for axis in edges], pieces[0].dtype)
    places = itertools.product(*map(itertools.pairwise, edges))
    for place, piece in zip(places, pieces, strict=True):
        whole[tuple(slice(*ends) for ends in place)] = piece
    return whole


def in_pieces(array: np.ndarray) -> Iterable[np.ndarray]:
    """Views that cover `array`, for a reduction that Ctrl-C can stop and whose temporaries fit."""
    if array.size <= SLAB_SAMPLES:
        return (array,)
    return (array[slab.outputs] for slab in slabs(Geometry(map(Axis, array.shape))))


def is_finite_throughout(array: np.ndarray) -> bool:
    """`all_finite` for an array of any size."""
    return all(map(all_finite, in_pieces(array)))


def slabs(geometry: Geometry, samples: int | None = None) -> Iterable[Slab]:
    """Boxes that cover the outputs, each reading about this many samples, or a few windows."""
    return map(Slab.of, itertools.product(*_cuts(geometry, samples or SLAB_SAMPLES)))


@cached
def _cuts(geometry: Geometry, samples: int) -> list[list[Selection]]:
    if not geometry.outputs:
        return [[]]
    spans = [axis.outputs * axis.stride + axis.extent - 1 for axis in geometry]
    cuts = []
    for number, axis in enumerate(geometry):
        halo, others = axis.extent - 1, math.prod(spans[:number] + spans[number + 1 :])
        fitting = samples // max(others, 1) - halo
        least = LEAST_SLAB + LEAST_HALOS * halo if halo else 1
        longest = max(1, max(fitting, least) // axis.stride)
        length = -(-axis.outputs // -(-axis.outputs // longest))  # near-equal slabs
        spans[number] = length * axis.stride + halo
        cuts.append(cut(axis, [*range(0, axis.outputs, length), axis.outputs]))
    return cuts
