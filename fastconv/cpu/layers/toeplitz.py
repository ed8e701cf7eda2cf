"""The Toeplitz method: the whole layer as one sparse matrix, for study and checking.

Block (k, c) is the doubly blocked Toeplitz matrix of filter k on channel c, and images are the
columns that it multiplies. Two more columns of the matrix take the padding and the bias.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.arrays import allocate, memory_bytes, too_large
from fastconv.core.boundary import source_index
from fastconv.core.layer import Layer, LayerRunner
from fastconv.cpu import tuning
from fastconv.cpu.products import sparse
from fastconv.cpu.runtime import Address, Operand, Pointer, Real, call, routine
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import lanes, lanes_of

TASK_ENTRIES = 1 << 15
ALTERNATIVE = "method='auto' stores no matrix"


class _LayerMatrix(NamedTuple):
    multiply: Address[sparse.sparse_rows]
    pattern: Pointer[Any]
    rows: int
    task_rows: int
    values: Pointer[Real]
    images: Pointer[Real]
    sums: Pointer[Real]


@routine
def _multiply_rows(task: Pointer[_LayerMatrix], index: int) -> int:
    t = task[0]
    first, size = index * t.task_rows, lanes(t.images)
    stop, sums = clamp(first + t.task_rows, 0, t.rows), t.sums + first * size
    return call(t.multiply, t.pattern, t.values, 1, t.images, size, sums, size, first, stop, size)


def _entries(layer: Layer) -> int:
    return layer.groups * layer.outputs * layer.geometry.outputs * (layer.terms + 1)


def _columns(layer: Layer) -> np.ndarray:
    """(group, output pixel, entry): the bias's column, then each term's. Padding reads column 1."""
    samples: np.ndarray = (
        np.arange(layer.groups * layer.inputs * math.prod(layer.geometry.input_shape)) + 2
    )
    samples = samples.reshape(layer.groups, layer.inputs, *layer.geometry.input_shape)
    ndim = len(layer.geometry)
    samples = np.pad(samples, [(0, 0)] * 2 + [(0, 1)] * ndim, constant_values=1)
    for number, axis in enumerate(layer.geometry):
        positions = axis.position(np.arange(axis.outputs)[:, None], np.arange(axis.taps))
        picks = np.vectorize(source_index)(positions, axis.size, axis.boundary)
        samples = samples.take(picks, axis=2 + 2 * number)
    windows = samples.transpose(0, *range(2, samples.ndim, 2), *range(1, samples.ndim, 2))
    return np.pad(windows.reshape(layer.groups, -1, layer.terms), [(0, 0), (0, 0), (1, 0)])


def supports(layer: Layer) -> bool:
    return not layer.transposed


def cost(layer: Layer) -> float:
    return math.inf  # "auto" never builds a matrix of a layer's whole size


def prepare(layer: Layer) -> LayerRunner:
    dtype, entries, size = layer.dtype, _entries(layer), lanes_of(layer.dtype)
    if (nbytes := entries * (8 + dtype.itemsize)) > memory_bytes() // 2:
        raise too_large("the layer's sparse matrix", nbytes, ALTERNATIVE)
    shape = layer.groups, layer.outputs, layer.geometry.outputs, layer.terms + 1
    rows, task_rows = math.prod(shape[:3]), -(-TASK_ENTRIES // shape[3])
    sources = 2 + layer.groups * layer.inputs * math.prod(layer.geometry.input_shape)
    pattern = sparse.Pattern(sparse.Sizes(rows, sources, entries), Operand(0), Operand(1))
    multiply = sparse.row_product(size, dtype, np.int64)
    task = _LayerMatrix(
        multiply=multiply,
        pattern=pattern,
        rows=rows,
        task_rows=task_rows,
        values=Operand(2),
        images=Operand(3),
        sums=Operand(4),
    )
    address = _multiply_rows.compile(Real=dtype)
    job = Job(address, task, -(-rows // task_rows), entries * tuning.LAYER_ENTRY_SECONDS)

    def pack(_: int | None, weights: np.ndarray, bias: np.ndarray) -> tuple:
        indices, values = (allocate(shape, d, ALTERNATIVE) for d in (np.dtype(np.int64), dtype))
        indices[...] = _columns(layer)[:, None]
        values[..., 0] = bias.reshape(*shape[:2], 1)
        values[..., 1:] = weights.reshape(*shape[:2], 1, -1)
        return np.arange(rows + 1) * shape[3], indices, values

    def run(workers: int | None, x: np.ndarray, y: np.ndarray, *matrix: np.ndarray) -> int:
        images, sums = np.zeros((sources, size), dtype), np.empty((rows, size), dtype)
        images[0] = 1
        for first in range(0, len(x), size):
            count = len(x[first : first + size])
            images[2:, :count] = x[first : first + size].reshape(count, -1).T
            job(workers, *matrix, images, sums)
            y[first : first + size] = sums[:, :count].T.reshape(count, *y.shape[1:])
        return 0

    return LayerRunner(run, pack, ("toeplitz", layer.geometry))
