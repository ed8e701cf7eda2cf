"""Y = X W, for X and W of any layout.

Each thread packs W for itself, and multiplies one box of rows after another by it. A vector holds
neighbouring columns of Y. With very few columns most of it would be spare, so each output is then
a dot product, whose vectors hold neighbouring channels. A single column of Y is a sum of X's
columns, if those are few.
"""

from typing import Any, NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.problem import OVERFLOWED
from fastconv.cpu import tuning
from fastconv.cpu.copying.rectangles import Source
from fastconv.cpu.graph.features import (
    RowCopy,
    RowLayout,
    copy_from,
    copy_rows,
    row_step,
    strides_of,
)
from fastconv.cpu.graph.tasks import (
    TOO_NARROW,
    NeedsFloat64,
    even_start,
    narrows,
    roughly,
    task_count,
)
from fastconv.cpu.products import dense
from fastconv.cpu.products.runs import add_run
from fastconv.cpu.products.sparse import BLOCK_TERMS
from fastconv.cpu.runtime import (
    UNUSED,
    Address,
    Operand,
    Pointer,
    Real,
    Scratch,
    ShapeOf,
    advance,
    call,
    inline,
    routine,
    view,
)
from fastconv.cpu.runtime.float_state import left_range, watch_range
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import (
    add,
    lanes,
    lanes_of,
    load,
    load_rows,
    muladd,
    multiply,
    total,
    zero_strip,
)

TILE_ROWS = 24  # rows: a whole number of every tile of the dense product
BOX_ROWS, MOST_BOX_ROWS = 4 * TILE_ROWS, 6 * TILE_ROWS
FEWEST_TASKS = 8  # short of these, tasks shrink below a box
DOT_ROWS = 4
FEW_COLUMNS, COLUMN_ROWS = 4, 1024  # of X, to add up; the sums that stay in L1 meanwhile
DEEPEST_DOT = BLOCK_TERMS**2  # its partial sums are added without compensation
ALL_PACKED_BYTES = 256 << 20  # limits the threads, if W is huge


class _Unpacked(NamedTuple):
    panels: int  # that this thread has yet to pack in this call


class _WeightPacking(NamedTuple):
    weights: Pointer[Any]
    copy: RowCopy
    depth: int
    columns: int
    edges: Pointer[int]  # the first column of each panel, and the end of the last
    unpacked: Pointer[_Unpacked]


def _rows_times_packed(
    settings: Pointer[Any],
    source: Pointer[Any],
    packed: Pointer[Real],
    target: Pointer[Real],
    rows: int,
    columns: int,
) -> int:
    """The arguments of `dense.multiply` and `_dots`."""
    raise NotImplementedError


class WeightProduct(NamedTuple):
    packing: Pointer[_WeightPacking]
    multiply: Address[_rows_times_packed]
    settings: Pointer[Any]
    packed: Pointer[Real]
    target: Pointer[Real]
    pitch: int
    columns: int


@routine
def _pack(packing: Pointer[_WeightPacking], packed: Pointer[Real]) -> int:
    job = packing[0]
    for number in range(job.unpacked[0].panels):
        left, right = job.edges[number], job.edges[number + 1]
        panel, width = packed + left * job.depth, right - left
        for i in range(job.depth * width if right > job.columns else 0):
            panel[i] = 0
        corner = advance(job.weights, left * strides_of(job.copy)[1])
        copy_rows(job.copy, corner, panel, width, job.depth, clamp(job.columns - left, 0, width))
    job.unpacked[0] = _Unpacked(0)
    return 0


@inline
def box_end(row: int, stop: int) -> int:
    return stop if stop - row <= MOST_BOX_ROWS else row + BOX_ROWS


@inline
def multiply_box(product: WeightProduct, samples: Pointer, first: int, stop: int) -> None:
    packed, target = product.packed, product.target + first * product.pitch
    _pack(product.packing, packed)
    call(product.multiply, product.settings, samples, packed, target, stop - first, product.columns)


@inline
def is_spoilt(product: WeightProduct, row: int) -> Any:
    """Whether a row of outputs holds NaN or Inf. Such a weight spoils its column in every row."""
    spoilt, outputs = False, product.target + row * product.pitch
    for column in range(product.columns):
        spoilt |= outputs[column] - outputs[column] != outputs[column] - outputs[column]
    return spoilt


class _FeatureDots(NamedTuple):
    depth: int
    source_pitch: int
    target_pitch: int
    fresh: Pointer[Real]  # 1 in the lanes of a row's last vector that no other holds, else 0


@routine
def _dots(
    settings: Pointer[_FeatureDots],
    source: Pointer[Real],
    transposed: Pointer[Real],
    target: Pointer[Real],
    rows: int,
    columns: int,
) -> int:
    depth, source_pitch, target_pitch, fresh = settings[0]
    zeros, size, row = zero_strip(source, DOT_ROWS), lanes(source), 0
    last, block_length = depth - size, BLOCK_TERMS * size
    while row < rows:
        apart = 1 if row + DOT_ROWS <= rows else 0  # the last few rows go alone
        samples, pitch = source + row * source_pitch, apart * source_pitch
        step = apart * target_pitch
        for column in range(columns):
            weights, k = transposed + column * depth, 0
            tail = load(weights + last) * load(fresh)
            sums = multiply(load_rows(samples + last, pitch, zeros), tail)
            while k < last:
                block, end = zeros, last if last - k < block_length else k + block_length
                while k < end:
                    block = muladd(load_rows(samples + k, pitch, zeros), load(weights + k), block)
                    k += size
                sums = add(sums, block)
            outputs = target + (row * target_pitch + column)
            outputs[0], outputs[step] = total(sums[0]), total(sums[1])
            outputs[2 * step], outputs[3 * step] = total(sums[2]), total(sums[3])
        row += DOT_ROWS if apart else 1
    return 0


def _fmas(depth: int, columns: int, dtype: np.dtype) -> tuple[float, bool]:
    """The cost of one row, and whether it goes by dot products."""
    size = lanes_of(dtype)
    tiles = depth * max(-(-columns // size), tuning.GRAPH_NARROW_TERM_FMAS)
    tiles += tuning.GRAPH_TILE_ROW_FMAS
    dots = columns * (2 * -(-depth // size) + tuning.GRAPH_LANE_SUM_FMAS)
    if 2 * columns <= size <= depth <= DEEPEST_DOT and dots < tiles:
        return dots, True
    return tiles, False


def row_seconds(depth: int, columns: int, dtype: np.dtype) -> float:
    stored = columns * dtype.itemsize * tuning.GRAPH_BYTE_SECONDS
    return _fmas(depth, columns, dtype)[0] * tuning.FMA_SECONDS + stored


def most_tasks(rows: int, weights: int) -> int:
    """For so many rows, and bytes of W."""
    boxes = min(rows // BOX_ROWS, ALL_PACKED_BYTES // weights)
    return max(boxes, min(rows // TILE_ROWS, FEWEST_TASKS))


def weight_product(
    shape: tuple[int, int], dtype: np.dtype, source_pitch: int, target_pitch: int, operand: int
) -> WeightProduct:
    """For a job that has W, of this shape, as this operand, and the target as the next."""
    depth, columns = shape
    is_dots = _fmas(depth, columns, dtype)[1]
    settings: tuple
    loop: Any
    if is_dots:
        fresh = np.arange(lanes_of(dtype)) >= -depth % lanes_of(dtype)
        loop, settings = _dots, _FeatureDots(depth, source_pitch, target_pitch, fresh.astype(dtype))
        shape, widths = (columns, depth), [depth]
    else:
        loop, widths = dense.multiply, dense.panel_widths(columns, dtype)
        settings = dense.describe_matrices(dtype, shape, source_pitch, target_pitch, MOST_BOX_ROWS)
    packing = _WeightPacking(
        weights=Operand(operand),
        copy=copy_from(operand, dtype, dtype, transposes=is_dots),
        depth=shape[0],
        columns=shape[1],
        edges=np.cumsum([0, *widths], dtype=np.int64),
        unpacked=_Unpacked(len(widths)),
    )
    return WeightProduct(
        packing=packing,
        multiply=loop.compile(Real=dtype),
        settings=settings,
        packed=Scratch(dtype, shape[0] * sum(widths)),
        target=Operand(operand + 1),
        pitch=target_pitch,
        columns=columns,
    )


class _Multiplying(NamedTuple):
    source: Pointer[Any]
    copy: RowCopy  # without a loop if the rows are read in place
    narrows: int
    box: Pointer[Real]
    product: WeightProduct
    tasks: int


@routine
def _multiply_task(settings: Pointer[_Multiplying], task: int) -> int:
    job = settings[0]
    rows, depth = job.copy.shape[0], job.copy.shape[1]
    row = first = even_start(rows, TILE_ROWS, job.tasks, task)
    stop = even_start(rows, TILE_ROWS, job.tasks, task + 1)
    while row < stop:
        end, samples = box_end(row, stop), advance(job.source, row * strides_of(job.copy)[0])
        if job.copy.loop:
            watch_range()
            copy_rows(job.copy, samples, job.box, depth, end - row, depth)
            if job.narrows and left_range():
                return TOO_NARROW
            samples = view(job.box, samples)
        multiply_box(job.product, samples, row, end)
        row = end
    return OVERFLOWED if first == 0 < stop and is_spoilt(job.product, 0) else 0


class _ColumnSum(NamedTuple):
    source: Pointer[Source]
    shape: Pointer[int]  # its rows, its columns and their strides
    weights: Pointer[Real]
    weights_shape: Pointer[int]
    target: Pointer[Real]
    tasks: int


@routine
def _add_columns(settings: Pointer[_ColumnSum], task: int) -> int:
    source, shape, weights, weights_shape, target, tasks = settings[0]
    first = even_start(shape[0], BOX_ROWS, tasks, task)
    stop = even_start(shape[0], BOX_ROWS, tasks, task + 1)
    for row in range(first, stop, COLUMN_ROWS):
        count = clamp(stop - row, 0, COLUMN_ROWS)
        for i in range(count):
            target[row + i] = 0
        for k in range(shape[1]):
            samples = advance(source, row * shape[2] + k * shape[3])
            weight = advance(weights, k * weights_shape[2])[0]
            add_run(samples, shape[2], weight, target + row, 1, count)
    return OVERFLOWED if first == 0 < stop and not np.isfinite(target[0]) else 0


def adds_columns(depth: int, columns: int) -> bool:
    """By W's shape alone, so that the layout of X changes no bit."""
    return columns == 1 and depth <= FEW_COLUMNS


@cached
def weighing_job(
    rows: int, source: np.dtype, step: int | None, shape: tuple, dtype: np.dtype, target_step: int
) -> Job:
    """The steps are the bytes between rows. There is none for a source that has to be copied."""
    (depth, columns), size = shape, dtype.itemsize
    if adds_columns(depth, columns) and target_step == size and not narrows(source, dtype):
        seconds = rows * depth * tuning.GRAPH_COLUMN_TERM_SECONDS
        tasks = task_count(seconds, rows // BOX_ROWS)
        sums = _ColumnSum(Operand(0), ShapeOf(0), Operand(1), ShapeOf(1), Operand(2), tasks)
        return Job(_add_columns.compile(Source=source, Real=dtype), sums, tasks, seconds)
    seconds, pitch = (
        rows * row_seconds(depth, columns, dtype),
        depth if step is None else step // size,
    )
    record = _Multiplying(
        source=Operand(0),
        copy=copy_from(0, source, dtype) if step is None else RowCopy(0, UNUSED, ShapeOf(0), False),
        narrows=narrows(source, dtype),
        box=Scratch(dtype, min(rows, MOST_BOX_ROWS) * depth) if step is None else UNUSED,
        product=weight_product(shape, dtype, pitch, target_step // size, 1),
        tasks=task_count(seconds, most_tasks(rows, depth * columns * size)),
    )
    return Job(_multiply_task.compile(Real=dtype), record, record.tasks, seconds)


def find_job(x: np.ndarray | RowLayout, shape: tuple, dtype: np.dtype, target_step: int) -> Job:
    return weighing_job(roughly(x.shape[0]), x.dtype, row_step(x, dtype), shape, dtype, target_step)


def is_finite(status: int) -> bool:
    """Whether a job's first row of outputs is finite, which proves that all the weights are."""
    if status & TOO_NARROW:
        raise NeedsFloat64
    return not status


def multiply_into(
    x: np.ndarray, weights: np.ndarray, target: np.ndarray, workers: int | None
) -> bool:
    """target = x · weights, in the dtype of the last two, and whether that `is_finite`."""
    job = find_job(x, weights.shape, weights.dtype, target.strides[0])
    return is_finite(job(workers, x, weights, target))
