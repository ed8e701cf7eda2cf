"""Filters Dask arrays lazily: one task for each chunk of the result, over that chunk's region.

A task takes whole the chunks that it mostly needs. What it needs of the others is cut out
beforehand, by one task beside each chunk, so only thin rims travel between workers.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from fastconv.core.arrays import as_operand, empty_apart_from
from fastconv.core.caching import cached
from fastconv.core.first_use import load
from fastconv.core.geometry import Axis, Geometry
from fastconv.core.masks import is_lazy
from fastconv.core.slabs import Piece, Slab, cut, join, pieces_of, select

Box = tuple[tuple[int, int], ...]  # a start and a stop for each axis; slices do not hash
COPIED_SAMPLES = 1 << 19  # joining fewer costs less than filtering the seams apart


def _edges(lengths: Iterable[int]) -> list[int]:
    return list(itertools.accumulate(lengths, initial=0))


def _output_edges(axis: Axis, edges: Sequence[int]) -> list[int]:
    """Cuts the outputs where the input is cut, so that "same" mode keeps the chunks."""
    shift = axis.before - min(max(axis.before, 0), axis.extent - 1)
    inner = (-(-(edge + shift) // axis.stride) for edge in edges if 0 < edge < axis.size)
    return sorted({0, axis.outputs, *(edge for edge in inner if 0 < edge < axis.outputs)})


def _cut_out(chunk: Any, box: Box, shape: tuple[int, ...]) -> np.ndarray:
    if np.shape(chunk) != shape:
        raise ValueError(
            f"a chunk of the Dask array has shape {np.shape(chunk)}, but its .chunks promise "
            f"{shape}: declare the true chunks, or call .compute_chunk_sizes()"
        )
    return np.asanyarray(chunk)[(*(slice(*ends) for ends in box), ...)]


def _cut_rims(boxes: set[Box], shape: tuple[int, ...], chunk: Any) -> dict[Box, np.ndarray]:
    return {box: _cut_out(chunk, box, shape).copy() for box in boxes}


def _box_and_shape(pieces: Sequence[Piece]) -> tuple[Box, tuple[int, ...]]:
    return tuple((p.start, p.stop) for p in pieces), tuple(p.size for p in pieces)


@dataclass(frozen=True)
class _Setup:
    """What every task needs. `token` stands for the operation, which arrives as a new copy."""

    token: str
    operation: Any = field(compare=False)
    source: np.dtype
    masks: bool
    workers: int


def _identity(value: Any) -> Any:
    return value


_first_copy = cached(_identity)  # which has its loops prepared


class _Mosaic:
    """A grid of pieces that can be sliced as one array, copying only what crosses a seam."""

    def __init__(self, parts: list[np.ndarray], pieces: list[list[Piece]]) -> None:
        self._parts = dict(zip(np.ndindex(*map(len, pieces)), parts, strict=True))
        self._edges = [_edges(piece.length for piece in axis) for axis in pieces]

    def __getitem__(self, index: tuple) -> np.ndarray:
        pieces = [pieces_of([run], edges) for run, edges in zip(index, self._edges, strict=False)]
        parts = [
            _cut_out(self._parts[tuple(p.chunk for p in place)], *_box_and_shape(place))
            for place in itertools.product(*pieces)
        ]
        return join(parts, ([piece.length for piece in axis] for axis in pieces))

    def cut_at_seams(self, geometry: Geometry) -> list[Slab]:
        """The outputs that read the largest piece alone, and the bands around those."""
        inner = [select(axis, 0, axis.outputs) for axis in geometry]
        bands = []
        for number, (axis, edges) in enumerate(zip(geometry, self._edges, strict=True)):
            start, stop = max(itertools.pairwise(edges), key=lambda ends: ends[1] - ends[0])
            # An end of the input is no seam: the boundary extends it as before.
            first = max(0, -(-(start + axis.before) // axis.stride)) if start else 0
            last = (stop + axis.before - axis.extent) // axis.stride + 1
            last = min(last, axis.outputs) if stop < axis.size else axis.outputs
            if first < last:
                for band in (0, first), (last, axis.outputs):
                    if band[0] < band[1]:
                        rest = inner[:number], inner[number + 1 :]
                        bands.append(Slab.of([*rest[0], select(axis, *band), *rest[1]]))
                inner[number] = select(axis, first, last)
        return [*bands, Slab.of(inner)]


def _filter_chunk(
    setup: _Setup, slab: Slab, pieces: list[list[Piece]], kernel: Any, *sources: Any
) -> np.ndarray:
    parts = []
    for place, source in zip(itertools.product(*pieces), sources, strict=True):
        box, shape = _box_and_shape(place)
        part = source[box] if isinstance(source, dict) else _cut_out(source, box, shape)
        part = as_operand("a chunk of the input", part, setup.masks)
        parts.append(part.astype(setup.source, casting="same_kind", copy=False))
    if isinstance(kernel, np.ndarray | np.generic):
        kernel = as_operand("the kernel", kernel)
    operation, geometry = _first_copy(setup).operation, slab.geometry
    kernel = slab.weights(kernel)
    if len(parts) < 2 or math.prod(geometry.input_shape) <= COPIED_SAMPLES:
        lengths = ([piece.length for piece in axis] for axis in pieces)
        samples = join(parts, lengths) if parts else np.empty(geometry.input_shape, setup.source)
        return operation.on(geometry)(samples, kernel, None, setup.workers)
    mosaic, largest = _Mosaic(parts, pieces), max(parts, key=np.size)
    result = empty_apart_from(largest, geometry.output_shape, operation.dtype)
    for band in mosaic.cut_at_seams(geometry):
        arrays = band.samples(mosaic), band.weights(kernel), result[band.outputs]
        operation.on(band.geometry)(*arrays, setup.workers)
    return result


class _Layer:
    """The tasks of one call, whatever the arrays come to be named."""

    def __init__(self, setup: _Setup, x: Any, kernel: Any) -> None:
        self.token = tokenize(setup.token, setup.masks, setup.workers, x, kernel)
        self._setup, self._kernel_ndim = setup, kernel.ndim if is_lazy(kernel) else 0
        self._kernel = (
            kernel.copy() if isinstance(kernel, np.ndarray) else kernel
        )  # users change it
        if is_lazy(kernel):
            self._kernel = None
        self._cuts = []
        for axis, lengths in zip(setup.operation.geometry, x.chunks, strict=True):
            edges = _edges(lengths)
            selections = cut(axis, _output_edges(axis, edges))
            self._cuts.append([(s, pieces_of(s.samples, edges)) for s in selections])
        self.chunks = tuple(
            tuple(s.outputs.stop - s.outputs.start for s, _ in c) for c in self._cuts
        )
        self.meta = np.empty((0,) * x.ndim, setup.operation.dtype)

    def __dask_tokenize__(self) -> str:
        return self.token

    def tasks(self, name: str, x_name: str, kernel_name: str | None = None) -> dict:
        tasks: dict[Any, Any] = {}  # inside a partial, tuples and lists are not read as tasks
        kernel_key: Any = (kernel_name, *[0] * self._kernel_ndim)
        if kernel_name is None:
            kernel_key = f"kernel-{name}"  # a key, so that it reaches each worker once
            tasks[kernel_key] = (functools.partial(_identity, self._kernel),)
        rims: dict[tuple, set[Box]] = defaultdict(set)
        for index in np.ndindex(*map(len, self._cuts)):
            chosen = [axis[i] for axis, i in zip(self._cuts, index, strict=True)]
            slab, pieces = Slab.of([s for s, _ in chosen]), [p for _, p in chosen]
            sources = []
            for place in itertools.product(*pieces):
                chunk, (box, shape) = tuple(p.chunk for p in place), _box_and_shape(place)
                if 2 * math.prod(p.length for p in place) > math.prod(shape):
                    sources.append((x_name, *chunk))
                else:
                    rims[chunk, shape].add(box)
                    sources.append((f"rims-{name}", *chunk))
            task = functools.partial(_filter_chunk, self._setup, slab, pieces)
            tasks[name, *index] = (task, kernel_key, *sources)
        for (chunk, shape), boxes in rims.items():
            cutter = functools.partial(_cut_rims, boxes, shape)
            tasks[f"rims-{name}", *chunk] = (cutter, (x_name, *chunk))
        return tasks


def filter_chunks(
    operation: Any, x: Any, kernel: Any, workers: int | None, masks: bool = False
) -> da.Array:
    """A lazy `operation(x, kernel)`, for a `Correlation` or a `Stepwise` filter.

    Dask already runs a task on each core, so a task has one thread unless `workers` says more.
    """
    if not operation.geometry.outputs:
        return da.empty(operation.geometry.output_shape, dtype=operation.dtype, chunks=-1)
    x = x if is_lazy(x) else da.from_array(x, asarray=False)
    layer = _Layer(_Setup(tokenize(operation), operation, x.dtype, masks, workers or 1), x, kernel)
    arrays = [x, kernel.rechunk(-1)] if is_lazy(kernel) else [x]
    if hasattr(x, "expr"):  # query planning is on
        expression = load("fastconv.filters.dask_expressions").Filtered
        return type(x)(expression(layer, *(array.expr for array in arrays)))
    name = f"fastconv-{layer.token}"
    tasks = layer.tasks(name, *(array.name for array in arrays))
    graph = HighLevelGraph.from_collections(name, tasks, arrays)
    return da.core.Array(graph, name, layer.chunks, meta=layer.meta)


def choose(condition: da.Array, if_true: da.Array, if_false: da.Array) -> da.Array:
    """`np.where` for one condition, which query planning lacks."""
    axes = tuple(range(if_true.ndim))
    operands = condition, (), if_true, axes, if_false, axes
    return da.blockwise(np.where, axes, *operands, dtype=if_true.dtype)
