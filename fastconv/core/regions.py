"""A box of outputs as a problem of its own: the samples it needs, and its geometry over them.

Slabs of an array too large for temporaries and the chunks of a Dask array are both such boxes.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.boundary import MIRROR, SYMM, WRAP
from fastconv.core.geometry import Axis, Geometry

SLAB_SAMPLES = 1 << 18  # a slab's temporaries stay in cache, and Python's time for it is small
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


class Region(tuple[Selection, ...]):
    """One `Selection` for each axis."""

    __slots__ = ()

    @classmethod
    def of(cls, geometry: Geometry, outputs: Sequence[Any]) -> "Region":
        return cls(select(a, s.start, s.stop) for a, s in zip(geometry, outputs, strict=False))

    @property
    def outputs(self) -> tuple[Any, ...]:
        """The index of the box in the result. The ellipsis keeps a 0-d result a view."""
        return *(selection.outputs for selection in self), ...

    @property
    def geometry(self) -> Geometry:
        return Geometry(selection.axis for selection in self)

    def samples(self, x: Any) -> np.ndarray:
        """The input of `geometry`: a view of `x`, unless the box wraps around it."""
        runs = [selection.samples for selection in self]
        pieces = [x[(*index, ...)] for index in itertools.product(*runs)]
        return join(pieces, [[run.stop - run.start for run in axis] for axis in runs])

    def weights(self, kernel: Any) -> Any:
        """The kernel of `geometry`: all of it, or this box's part of a filter bank."""
        if not any(selection.axis.bank for selection in self):
            return kernel
        return kernel[tuple(s.outputs if s.axis.bank else slice(None) for s in self)]


def join(pieces: Sequence[np.ndarray], lengths: Sequence[Sequence[int]]) -> np.ndarray:
    """One array from a grid of pieces in C order, with these lengths along each axis."""
    if len(pieces) == 1:
        return pieces[0]
    empty: Any = np.ma.empty if any(map(np.ma.isMA, pieces)) else np.empty
    whole = empty(tuple(map(sum, lengths)), pieces[0].dtype)
    edges = (itertools.pairwise(itertools.accumulate(axis, initial=0)) for axis in lengths)
    for place, piece in zip(itertools.product(*edges), pieces, strict=True):
        whole[tuple(slice(*ends) for ends in place)] = piece
    return whole


def slabs(geometry: Geometry) -> Iterator[Region]:
    """Boxes that cover the outputs, each of about SLAB_SAMPLES or a few kernels' worth."""
    spans = [axis.outputs * axis.stride + axis.extent - 1 for axis in geometry]
    cuts = []
    for number, axis in enumerate(geometry if geometry.outputs else ()):
        halo, others = axis.extent - 1, math.prod(spans[:number] + spans[number + 1 :])
        least = LEAST_SLAB + LEAST_HALOS * halo if halo else 1
        longest = max(1, max(SLAB_SAMPLES // max(others, 1) - halo, least) // axis.stride)
        length = -(-axis.outputs // -(-axis.outputs // longest))  # near-equal slabs
        spans[number] = length * axis.stride + halo
        cuts.append(cut(axis, [*range(0, axis.outputs, length), axis.outputs]))
    return map(Region, itertools.product(*cuts) if geometry.outputs else ())
