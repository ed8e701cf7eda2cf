"""Filters from and into stored arrays, such as zarr's and HDF5's, one slab at a time.

A slab is whole chunks of `out`, so each of those is written once. The input is read in blocks of
its own whole chunks, and what later slabs need of a block is kept for them while there is room.
"""

import functools
import itertools
import math
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fastconv.core.arrays import allocate, as_operand
from fastconv.core.geometry import Geometry
from fastconv.core.mapped import lie_apart
from fastconv.core.masks import is_stored
from fastconv.core.slabs import Piece, Selection, Slab, cut, join, pieces_of
from fastconv.filters.correlation import TOO_LARGE

SLAB_BYTES = 4 << 20  # a library holds a few times as much while it decodes or encodes them
KEPT_BYTES = 16 << 20
RUN_SAMPLES = 1 << 14  # of a row, for which a seek in a file without chunks is worthwhile


def _chunks(array: Any) -> list[int] | None:
    chunks = array.chunks if is_stored(array) else None
    return None if chunks is None else [int(np.max(length, initial=1)) for length in chunks]


def _slab_shape(geometry: Geometry, x: Any, out: Any, samples: int) -> list[int]:
    """Doubled, from one chunk of `out`, along the axis on which most would be read twice."""
    read = _chunks(x) or [1] * (len(geometry) - 1) + [RUN_SAMPLES]
    axes = list(zip(geometry, read, strict=False))
    written = getattr(out, "shards", None) or _chunks(out)  # zarr writes a shard at once
    shape = list(written or ((n // a.stride or 1) if _chunks(x) else 1 for a, n in axes))

    def spans() -> list[int]:
        return [
            min(n, axis.outputs) * axis.stride + axis.extent - 1
            for n, axis in zip(shape, geometry, strict=True)
        ]

    while growing := [n for n, axis in enumerate(geometry) if shape[n] < axis.outputs]:
        halos = {n: (geometry[n].extent - 1) / geometry[n].stride for n in growing}
        if math.prod(spans()) > 0.7 * samples:  # then only so that it is not mostly halo
            growing = [n for n in growing if shape[n] < halos[n]]
        if not growing:
            break
        shape[max(reversed(growing), key=lambda n: (halos[n] + read[n]) / shape[n])] *= 2
    return shape


def _read_slabs(
    x: Any, cuts: Sequence[list[Selection]], masks: bool, room: int
) -> Iterator[np.ndarray]:
    """The samples of each slab in turn. `room` is in bytes, for those of later slabs."""
    longest = [max(s.axis.size for s in axis) for axis in cuts]
    steps = [(axis[0].outputs.stop * axis[0].axis.stride) for axis in cuts]
    chunks = _chunks(x) or x.shape
    block = [
        min(n, c * max(1, round(s / c))) for n, c, s in zip(x.shape, chunks, steps, strict=True)
    ]
    if not _chunks(x) or math.prod(block) > 2 * max(math.prod(longest), math.prod(chunks)):
        block, room = list(x.shape), 0  # no slab lies along its chunks
    needs = [
        [pieces_of(s.samples, [*range(0, size, length), size]) for s in axis]
        for axis, size, length in zip(cuts, x.shape, block, strict=True)
    ]
    # For each axis and block: the pieces of it, with their slab's part of its number in C order.
    users: list[dict[int, list[tuple[int, Piece]]]] = [defaultdict(list) for _ in cuts]
    for number, axis in enumerate(needs):
        for i, pieces in enumerate(axis):
            for piece in pieces:
                users[number][piece.chunk].append(
                    (i * math.prod(map(len, cuts[number + 1 :])), piece)
                )
    kept: dict[tuple[int, tuple[Piece, ...]], np.ndarray] = {}

    def read(place: Iterable[Piece]) -> np.ndarray:
        box = (
            slice(p.chunk * n + p.start, p.chunk * n + p.stop)
            for p, n in zip(place, block, strict=True)
        )
        return as_operand("the input", x[tuple(box)], masks)

    def take(now: int, place: tuple[Piece, ...]) -> np.ndarray:
        if (now, place) in kept:
            return kept.pop((now, place))
        uses = itertools.product(*(users[n][p.chunk] for n, p in enumerate(place))) if room else ()
        later = {(sum(i for i, _ in use), tuple(p for _, p in use)) for use in uses}
        later = {key for key in later if key[0] > now} - kept.keys()
        nbytes = {
            key: math.prod(p.length for p in key[1]) * x.dtype.itemsize for key in (*kept, *later)
        }
        # Small pieces that are needed soon come first, of those that no slab now needs.
        order = sorted(nbytes, key=lambda key: nbytes[key] * (key[0] - now))
        for key, total in zip(
            order, itertools.accumulate(map(nbytes.__getitem__, order)), strict=True
        ):
            if total > room and key[0] > now:
                kept.pop(key, None)
                later.discard(key)
        if not later:
            return read(place)
        whole = read(p._replace(start=0, stop=p.size) for p in place)
        for key in later:
            kept[key] = whole[tuple(slice(p.start, p.stop) for p in key[1])].copy()
        own = whole[tuple(slice(p.start, p.stop) for p in place)]
        return own.copy() if 2 * own.size < whole.size else own

    for now, chosen in enumerate(itertools.product(*needs)):
        lengths = ([piece.length for piece in pieces] for pieces in chosen)
        yield join([take(now, place) for place in itertools.product(*chosen)], lengths)


def _results(
    operation: Any, x: Any, kernel: Any, shape: list[int], workers: Any, masks: bool, room: int
) -> Iterator[np.ndarray]:
    """Those of each slab of this shape, in C order."""
    if not getattr(operation, "shares_geometry", True):
        terms = zip(operation.terms, kernel, strict=True)
        each = (_results(t, x, k, shape, workers, masks, room // len(kernel)) for t, k in terms)
        return map(functools.partial(operation.combine_chunks, workers=workers), *each)

    def compute(slab: Slab) -> np.ndarray:
        samples = next(read) if is_stored(x) else slab.samples(x)
        return operation.on(slab.geometry)(samples, slab.weights(kernel), None, workers)

    cuts = _cuts(operation.geometry, shape)
    read = _read_slabs(x, cuts, masks, room)
    return map(compute, map(Slab.of, itertools.product(*cuts)))


def _cuts(geometry: Geometry, shape: list[int]) -> list[list[Selection]]:
    axes = zip(geometry, shape, strict=True)
    return [cut(axis, [*range(0, axis.outputs, length), axis.outputs]) for axis, length in axes]


def _write_staged(out: Any, boxes: list[tuple[slice, ...]], results: Iterator[np.ndarray]) -> None:
    """Through a temporary file. One Ctrl-C waits for the copy, so that `out` is never a mix."""
    with tempfile.TemporaryFile() as file:
        starts = []
        for _ in boxes:
            starts.append(file.tell())
            np.save(file, next(results))
        done, interruption = 0, None
        while done < len(boxes):
            try:
                while done < len(boxes):
                    file.seek(starts[done])
                    out[boxes[done]] = np.load(file)
                    done += 1
            except KeyboardInterrupt as error:
                if interruption:
                    raise
                interruption = error
    if interruption:
        interruption.add_note("The result had been computed, and has all been written.")
        raise interruption


def filter_slabs(
    operation: Any, x: Any, kernel: Any, out: Any, workers: int | None, masks: bool
) -> Any:
    """`operation(x, kernel, out)`, where `x` or `out` is stored, and `out` has been checked."""
    geometry, dtype = operation.geometry, operation.dtype
    is_apart = out is None or lie_apart(x, out)
    out = allocate(geometry.output_shape, dtype, TOO_LARGE) if out is None else out
    if not geometry.outputs:
        return out
    kernel = kernel.copy() if isinstance(kernel, np.ndarray) else kernel  # it may be part of `out`
    shape = _slab_shape(geometry, x, out, SLAB_BYTES // max(x.dtype.itemsize, dtype.itemsize, 4))
    boxes = list(itertools.product(*([s.outputs for s in axis] for axis in _cuts(geometry, shape))))
    results = _results(operation, x, kernel, shape, workers, masks, KEPT_BYTES)
    if is_apart or len(boxes) == 1:
        for box in boxes:
            out[box] = next(results)
    else:
        _write_staged(out, boxes, results)
    return out
