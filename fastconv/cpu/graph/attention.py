"""Graph attention: Y[i, h] = Σ softmax_j(LeakyReLU(t[i, h] + s[j, h]))·(X W)[j, h].

Both scores are linear in X, so one dense product gives each node a row of X W, s and t. Then a box
of rows at a time gets its weights, with the heads side by side in a vector. The weights stay in
cache, and go through the sparse product. A single head is A X W for its weights, so where (A X) W
is the cheaper order, those are stored instead of X W.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.arrays import allocate
from fastconv.core.caching import cached
from fastconv.core.dtypes import FLOAT32
from fastconv.cpu import tuning
from fastconv.cpu.graph import products
from fastconv.cpu.graph.csr import Csr
from fastconv.cpu.graph.csr_product import entry_seconds
from fastconv.cpu.graph.dense_product import multiply_into
from fastconv.cpu.graph.features import new_rows, padded_rows
from fastconv.cpu.graph.tasks import (
    TOO_NARROW,
    NeedsFloat64,
    RowTasks,
    SparseClass,
    first_row,
    roughly,
    split_rows,
)
from fastconv.cpu.products.dense import padded_columns
from fastconv.cpu.products.sparse import (
    BLOCK_TERMS,
    VECTORS_A_PASS,
    add_block,
    row_product,
    sparse_rows,
)
from fastconv.cpu.runtime import (
    UNUSED,
    Address,
    Operand,
    Pointer,
    Real,
    Scratch,
    call,
    element,
    inline,
    routine,
)
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import lanes, lanes_of, load, prefetch, splat, store
from fastconv.cpu.simd.compare import larger, where_at_most
from fastconv.cpu.simd.functions import exp, reciprocal

BOX_ROWS, BOX_ENTRIES = 64, 256  # a longer row is a box by itself
LOOKAHEAD = 24
ROW_WEIGHT = 5
FLOAT32_SCORE = 128  # the largest; a weight is off by about eps times the size of its score
WIDE_HEAD_BYTES = 256  # from here on, not storing X W repays a second pass over the graph

_join_in_range = np.errstate(over="raise", under="raise", invalid="ignore")(np.concatenate)


class AttentionOptions(NamedTuple):
    slope: float
    concat: bool
    keeps: bool  # the weights of each head and entry


class _Attention(NamedTuple):
    split: RowTasks
    table: Pointer[Real]  # a row is the heads' features, then their s, then their t
    table_pitch: int
    heads: int
    width: int  # of a head
    slope: float
    most_squared: float  # of a score
    squares: Pointer[Real]  # a vector
    weights: Pointer[Real]  # a box's, entry by entry
    weights_pitch: int
    multiply: Address[sparse_rows]
    heads_a_pass: int
    averaged: int
    box: Pointer[Real]  # the heads that are to be averaged
    target: Pointer[Real]
    keeps: int
    kept: Pointer[Real]  # (heads, entries)


@inline
def _softmax(scores: Pointer, pitch: int, count: int, highest: Any) -> None:
    """Replace `count` vectors of scores by their softmax, given the highest for each head."""
    total = block = splat(scores, 0)
    start = 0
    while start < count:
        stop = count if count - start < BLOCK_TERMS else start + BLOCK_TERMS
        for i in range(start, stop):
            weight = exp(load(scores + i * pitch) - highest)
            store(scores + i * pitch, weight)
            block = block + weight
        (total, block), start = add_block(total, block), stop
    scale = reciprocal(total)
    for i in range(count):
        store(scores + i * pitch, load(scores + i * pitch) * scale)


@routine
def _weigh(job: Pointer[_Attention], first_row: int, stop_row: int) -> int:
    a = job[0]
    sizes, indptr, indices = a.split.pattern[0]
    slope, pitch = splat(a.table, a.slope), a.weights_pitch
    prefetched, lowest = sizes[0].entries - LOOKAHEAD, splat(a.table, -math.inf)
    for head in range(0, a.heads, lanes(a.table)):
        sources, weights = a.table + (a.heads * a.width + head), a.weights + head
        squares = splat(a.table, 0)
        for row in range(first_row, stop_row):
            first, stop = indptr[row], indptr[row + 1]
            own, highest = load(sources + (row * a.table_pitch + a.heads)), lowest
            for entry in range(first, stop):
                if entry < prefetched:
                    prefetch(sources + indices[entry + LOOKAHEAD] * a.table_pitch)
                score = own + load(sources + indices[entry] * a.table_pitch)
                score = where_at_most(score, 0, score * slope, score)
                store(weights + (entry - first) * pitch, score)
                highest = larger(score, highest)
            _softmax(weights, pitch, stop - first, highest)
            weights += (stop - first) * pitch
            if stop > first:  # the scores that count lie near the highest
                squares = larger(own * own, larger(highest * highest, squares))
        store(a.squares, squares)
        for lane in range(clamp(a.heads - head, 0, lanes(a.table))):
            if a.squares[lane] > a.most_squared:
                return TOO_NARROW
    return 0


@inline
def _average(a: _Attention, target: Pointer, rows: int) -> None:
    share = element(target, 1 / a.heads)
    for row in range(rows):
        for column in range(0, a.width, lanes(a.box)):
            sums = a.box + (row * a.heads * a.width + column)
            total = load(sums)
            for head in range(1, a.heads):
                total = total + load(sums + head * a.width)
            store(a.weights + column, total)
        for column in range(a.width):
            target[row * a.width + column] = a.weights[column] * share


@routine
def _attend(job: Pointer[_Attention], task: int) -> int:
    a = job[0]
    sizes, indptr, _ = a.split.pattern[0]
    row, stop, pitch = first_row(a.split, task), first_row(a.split, task + 1), a.heads * a.width
    entries = sizes[0].entries
    while row < stop:
        first, end = indptr[row], row + 1
        while end < stop and end - row < BOX_ROWS and indptr[end + 1] - first <= BOX_ENTRIES:
            end += 1
        if _weigh(job, row, end):
            return TOO_NARROW
        weights = a.weights - first * a.weights_pitch
        for head in range(a.heads if a.keeps else 0):
            for entry in range(first, indptr[end]):
                a.kept[head * entries + entry] = weights[entry * a.weights_pitch + head]
        sums = a.box if a.averaged else a.target + row * pitch
        for head in range(0, a.heads if a.width else 0, a.heads_a_pass):
            call(
                a.multiply,
                a.split.pattern,
                weights + head,
                a.weights_pitch,
                a.table + head * a.width,
                a.table_pitch,
                sums + head * a.width,
                pitch,
                row,
                end,
                a.width,
            )
        if a.averaged:
            _average(a, a.target + row * a.width, end - row)
        row = end
    return 0


@cached
def _job(
    form: SparseClass,
    far: bool,
    most_entries: int,
    shape: tuple[int, int, int],
    dtype: np.dtype,
    options: AttentionOptions,
) -> Job:
    heads, width, table_pitch = shape
    size, weights_pitch = lanes_of(dtype), padded_columns(heads, dtype)
    room = max(1, VECTORS_A_PASS // (-(-width // size) or 1))
    heads_a_pass = max(count for count in range(1, room + 1) if heads % count == 0)
    averaged = heads > 1 and not options.concat
    entry = entry_seconds(far, table_pitch * dtype.itemsize)
    entry += tuning.GRAPH_SOFTMAX_SECONDS * weights_pitch / size
    seconds = (form.entries + ROW_WEIGHT * form.rows) * entry
    split = split_rows(seconds, form.rows, ROW_WEIGHT)
    most_score = FLOAT32_SCORE / max(1, abs(options.slope)) if dtype == FLOAT32 else math.inf
    record = _Attention(
        split=split,
        table=Operand(3),
        table_pitch=table_pitch,
        heads=heads,
        width=width,
        slope=options.slope,
        most_squared=most_score**2,
        squares=Scratch(dtype, size),
        weights=Scratch(dtype, max(most_entries * weights_pitch, width + size)),
        weights_pitch=weights_pitch,
        multiply=width and row_product(width, dtype, form.index_dtype, heads=heads_a_pass, far=far),
        heads_a_pass=heads_a_pass,
        averaged=averaged,
        box=Scratch(dtype, BOX_ROWS * heads * width + size) if averaged else UNUSED,
        target=Operand(4),
        keeps=options.keeps,
        kept=Operand(5),
    )
    return Job(_attend.compile(Real=dtype, Index=form.index_dtype), record, split.tasks, seconds)


def _run(
    edges: Csr,
    x: np.ndarray,
    weights: np.ndarray,
    scoring: np.ndarray,
    options: AttentionOptions,
    workers: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    dtype, (depth, heads, width) = weights.dtype, weights.shape
    parts = weights.reshape(depth, heads * width), scoring.reshape(depth, -1)
    try:
        widened = _join_in_range(parts, axis=1, dtype=dtype)
    except FloatingPointError:
        raise NeedsFloat64 from None
    result = new_rows(edges.rows, heads * width if options.concat else width, dtype)
    kept_shape = heads, options.keeps * len(edges.indices)
    kept = allocate(kept_shape, dtype, "leave return_attention off")
    # Scores are loaded by whole vectors, which may reach past the last row.
    table = padded_rows(len(x) + lanes_of(dtype), widened.shape[1], dtype)
    multiply_into(x, widened, table, workers)
    longest = int((edges.indptr[1:] - edges.indptr[:-1]).max(initial=BOX_ENTRIES))
    far, shape = edges.is_far(table.strides[0]), (heads, width, table.shape[1])
    job = _job(edges.form, far, roughly(longest), shape, dtype, options)
    if job(workers, *edges.operands[:3], table, result, kept):
        raise NeedsFloat64
    return result, kept


def attend(
    edges: Csr,
    x: np.ndarray,
    weights: np.ndarray,
    vectors: np.ndarray,
    options: AttentionOptions,
    workers: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The result and, if it `keeps` them, the weights of each head and entry.

    `edges` is a `normalized` pattern, and `vectors` is a_source and a_target, stacked.
    """
    depth, heads, width = weights.shape
    scoring = np.einsum("chf,vhf->cvh", weights, vectors, dtype=np.float64)
    if heads > 1 or depth > width or width * weights.itemsize < WIDE_HEAD_BYTES:
        return _run(edges, x, weights, scoring, options, workers)
    _, kept = _run(edges, x, weights[..., :0], scoring, options._replace(keeps=True), workers)
    return products.convolve(edges.with_values(kept[0]), x, weights[:, 0], 1, workers), kept
