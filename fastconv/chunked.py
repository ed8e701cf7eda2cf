"""Filters Dask arrays lazily: one task for each chunk of the result, over that chunk's region.

A task takes whole the chunks that it mostly needs. What it needs of the others is cut out
beforehand, by one task beside each chunk, so only thin rims travel between workers.
"""

import bisect
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from fastconv.core.arrays import as_operand
from fastconv.core.geometry import Axis
from fastconv.core.regions import Region, Selection, cut, join

Box = tuple[tuple[int, int], ...]  # a start and a stop for each axis; slices do not hash


class _Piece(NamedTuple):
    """Part of one chunk, along one axis."""

    chunk: int
    start: int
    stop: int
    size: int  # of the chunk


def _output_edges(axis: Axis, edges: Sequence[int]) -> list[int]:
    """Cuts the outputs where the input is cut, so that "same" mode keeps the chunks."""
    shift = axis.before - min(max(axis.before, 0), axis.extent - 1)
    inner = (-(-(edge + shift) // axis.stride) for edge in edges if 0 < edge < axis.size)
    return sorted({0, axis.outputs, *(edge for edge in inner if 0 < edge < axis.outputs)})


def _pieces(selection: Selection, edges: Sequence[int]) -> list[_Piece]:
    pieces = []
    for run in selection.samples:
        chunks = range(bisect.bisect(edges, run.start) - 1, bisect.bisect_left(edges, run.stop))
        for chunk in chunks:
            offset, size = edges[chunk], edges[chunk + 1] - edges[chunk]
            if size:
                start, stop = max(run.start - offset, 0), min(run.stop - offset, size)
                pieces.append(_Piece(chunk, start, stop, size))
    return pieces


def _cut_out(chunk: Any, box: Box, shape: tuple[int, ...]) -> np.ndarray:
    if np.shape(chunk) != shape:
        raise ValueError(
            f"a chunk of the Dask array has shape {np.shape(chunk)}, but its .chunks promise "
            f"{shape}: declare the true chunks, or call .compute_chunk_sizes()"
        )
    return np.asanyarray(chunk)[(*(slice(*ends) for ends in box), ...)]


def _cut_rims(boxes: set[Box], shape: tuple[int, ...], chunk: Any) -> dict[Box, np.ndarray]:
    return {box: _cut_out(chunk, box, shape).copy() for box in boxes}


def _box_and_shape(pieces: Sequence[_Piece]) -> tuple[Box, tuple[int, ...]]:
    return tuple((p.start, p.stop) for p in pieces), tuple(p.size for p in pieces)


class _Setup(NamedTuple):
    """What every task needs. It is one key of the graph, so it reaches each worker once."""

    operation: Any
    source: np.dtype
    masks: bool
    workers: int


def _filter_chunk(
    region: Region, pieces: list[list[_Piece]], setup: _Setup, kernel: Any, *sources: Any
) -> np.ndarray:
    parts = []
    for grid_piece, source in zip(itertools.product(*pieces), sources, strict=True):
        box, shape = _box_and_shape(grid_piece)
        part = source[box] if isinstance(source, dict) else _cut_out(source, box, shape)
        part = as_operand("a chunk of the input", part, setup.masks)
        parts.append(part.astype(setup.source, casting="same_kind", copy=False))
    geometry = region.geometry
    lengths = [[piece.stop - piece.start for piece in axis] for axis in pieces]
    samples = join(parts, lengths) if parts else np.empty(geometry.input_shape, setup.source)
    if isinstance(kernel, np.ndarray | np.generic):
        kernel = as_operand("the kernel", kernel)
    return setup.operation.on(geometry)(samples, region.weights(kernel), None, setup.workers)


def _identity(value: Any) -> Any:
    return value


def filter_chunks(
    operation: Any, x: Any, kernel: Any, workers: int | None, masks: bool = False
) -> da.Array:
    """A lazy `operation(x, kernel)`, for a `Correlation` or a `Stepwise` filter.

    Dask already runs a task on each core, so a task has one thread unless `workers` says more.
    """
    geometry, dtype = operation.geometry, operation.dtype
    if not geometry.outputs:
        return da.empty(geometry.output_shape, dtype=dtype, chunks=-1)
    x = x if isinstance(x, da.Array) else da.from_array(x, asarray=False)
    setup = _Setup(operation, x.dtype, masks, workers or 1)
    token = tokenize(setup, x, kernel)
    name, rims_name = f"fastconv-{token}", f"fastconv-rims-{token}"
    setup_key, kernel_key = f"fastconv-setup-{token}", f"fastconv-kernel-{token}"
    # Inside a partial, tuples and lists are safe from being read as tasks.
    tasks: dict[Any, Any] = {setup_key: (functools.partial(_identity, setup),)}
    dependencies = [x]
    if isinstance(kernel, da.Array):
        dependencies.append(kernel.rechunk(-1))
        kernel_key = (dependencies[-1].name, *[0] * kernel.ndim)  # type: ignore[assignment]
    else:
        kept = kernel.copy() if isinstance(kernel, np.ndarray) else kernel  # users change theirs
        tasks[kernel_key] = (functools.partial(_identity, kept),)

    cuts = []
    for axis, lengths in zip(geometry, x.chunks, strict=True):
        edges = list(itertools.accumulate(lengths, initial=0))
        cuts.append([(s, _pieces(s, edges)) for s in cut(axis, _output_edges(axis, edges))])
    rims: dict[tuple, set[Box]] = defaultdict(set)
    for index in np.ndindex(*map(len, cuts)):
        chosen = [axis[i] for axis, i in zip(cuts, index, strict=True)]
        region, pieces = Region.of([s for s, _ in chosen]), [p for _, p in chosen]
        sources = []
        for grid_piece in itertools.product(*pieces):
            chunk, (box, shape) = tuple(p.chunk for p in grid_piece), _box_and_shape(grid_piece)
            if 2 * math.prod(stop - start for start, stop in box) > math.prod(shape):
                sources.append((x.name, *chunk))
            else:
                rims[chunk, shape].add(box)
                sources.append((rims_name, *chunk))
        task = functools.partial(_filter_chunk, region, pieces)
        tasks[name, *index] = (task, setup_key, kernel_key, *sources)
    for (chunk, shape), boxes in rims.items():
        tasks[rims_name, *chunk] = (functools.partial(_cut_rims, boxes, shape), (x.name, *chunk))

    graph = HighLevelGraph.from_collections(name, tasks, dependencies)
    chunks = tuple(tuple(s.outputs.stop - s.outputs.start for s, _ in axis) for axis in cuts)
    return da.Array(graph, name, chunks, meta=np.empty((0,) * x.ndim, dtype))
