"""Graph attention: Y[i, h] = Σ softmax_j(LeakyReLU(t[i, h] + s[j, h]))·(X W)[j, h].

Both scores are linear in X, so one dense product gives each node a row of X W, s and t. Then a
block of rows at a time gets its weights, which stay in cache, and goes through the sparse product
with several heads at once. Nothing is stored for every edge unless the caller asks for it.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastconv.core.arrays import allocate
from fastconv.core.caching import ENTRIES
from fastconv.cpu.gemm import padded_columns
from fastconv.cpu.graph import products
from fastconv.cpu.graph.csr import Csr, Form, Split, first_row
from fastconv.cpu.graph.features import Features, copy_rows
from fastconv.cpu.graph.softmax import larger, leaky_relu, softmax
from fastconv.cpu.native import Operand, Pointer, Real, Scratch, call, inline, routine
from fastconv.cpu.simd import lanes, lanes_of, load, prefetch, splat, store
from fastconv.cpu.sparse import VECTORS_A_PASS, Pattern, row_product
from fastconv.cpu.threads import Job

BLOCK_ROWS, BLOCK_ENTRIES = 64, 256  # a longer row is a block by itself
LOOKAHEAD = 24
SOFTMAX_SECONDS = 4e-9  # for an entry and a vector of heads
ROW_WEIGHT = 5


class _Attention(NamedTuple):
    split: Split
    pattern: Pointer[Pattern]
    table: Pointer[Real]  # a row is the heads' features, then their s, then their t
    table_pitch: int
    heads: int
    width: int  # of a head
    slope: float
    weights: Pointer[Real]  # a block's, entry by entry
    weights_pitch: int
    multiply: int
    heads_a_pass: int
    block: Pointer[Real]  # sums that cannot go straight to the target
    block_pitch: int  # 0 if they can
    averaged: int
    target: Pointer[Real]
    columns: int
    keeps: int
    kept: Pointer[Real]  # (heads, entries)


@routine
def _weigh(job: Pointer[_Attention], first_row: int, stop_row: int) -> int:
    a = job[0]
    indptr, indices, entries, _ = a.pattern[0]
    slope, pitch = splat(a.table, a.slope), a.weights_pitch
    for head in range(0, a.heads, lanes(a.table)):
        sources, weights = a.table + (a.heads * a.width + head), a.weights + head
        for row in range(first_row, stop_row):
            first, stop = indptr[row], indptr[row + 1]
            own, highest = (
                load(sources + (row * a.table_pitch + a.heads)),
                splat(a.table, -math.inf),
            )
            for entry in range(first, stop):
                if entry < entries - LOOKAHEAD:
                    prefetch(sources + indices[entry + LOOKAHEAD] * a.table_pitch)
                score = leaky_relu(own + load(sources + indices[entry] * a.table_pitch), slope)
                store(weights + (entry - first) * pitch, score)
                highest = larger(score, highest)
            softmax(weights, pitch, stop - first, highest)
            weights += (stop - first) * pitch
    return 0


@inline
def _average(a: _Attention, rows: int) -> None:
    """Put the mean of each row's heads in place of the first."""
    share = splat(a.block, 1 / a.heads)
    for row in range(rows):
        for column in range(0, a.width, lanes(a.block)):
            sums = a.block + (row * a.block_pitch + column)
            total = load(sums)
            for head in range(1, a.heads):
                total = total + load(sums + head * a.width)
            store(sums, total * share)


class _Attending(NamedTuple):
    weigh: int
    attention: Pointer[_Attention]


@routine
def _attend(job: Pointer[_Attending], task: int) -> int:
    a = job[0].attention[0]
    indptr, _, entries, _ = a.pattern[0]
    row, stop = first_row(a.split, task), first_row(a.split, task + 1)
    while row < stop:
        first, end = indptr[row], row + 1
        while end < stop and end - row < BLOCK_ROWS and indptr[end + 1] - first <= BLOCK_ENTRIES:
            end += 1
        call(job[0].weigh, job[0].attention, row, end)
        weights, target = a.weights - first * a.weights_pitch, a.target + row * a.columns
        sums, pitch = (a.block, a.block_pitch) if a.block_pitch else (target, a.columns)
        for head in range(0, a.heads, a.heads_a_pass):
            left = head * a.width
            call(
                a.multiply,
                a.pattern,
                weights + head,
                a.weights_pitch,
                a.table + left,
                a.table_pitch,
                sums + left,
                pitch,
                row,
                end,
                a.width,
            )
        if a.averaged:
            _average(a, end - row)
        if a.block_pitch:
            copy_rows(sums, pitch, target, a.columns, end - row, a.columns)
        for head in range(a.heads if a.keeps else 0):
            for entry in range(first, indptr[end]):
                a.kept[head * entries + entry] = weights[entry * a.weights_pitch + head]
        row = end
    return 0


@functools.lru_cache(ENTRIES)
def _job(
    form: Form,
    most_entries: int,
    shape: tuple[int, int, int],
    dtype: np.dtype,
    slope: float,
    concat: bool,
    keeps: bool,
) -> Job:
    heads, width, table_pitch = shape
    size, weights_pitch = lanes_of(dtype), padded_columns(heads, dtype)
    room = max(1, VECTORS_A_PASS // -(-width // size))
    heads_a_pass = max(count for count in range(1, room + 1) if heads % count == 0)
    block_pitch = 0 if concat and width >= size else heads * width + size
    row_bytes = table_pitch * dtype.itemsize
    entry = products.entry_seconds(form, row_bytes) + SOFTMAX_SECONDS * weights_pitch / size
    seconds = (form.entries + ROW_WEIGHT * form.rows) * entry
    split = form.split(seconds, ROW_WEIGHT)
    attention = _Attention(
        split,
        form.pattern(),
        Operand(2),
        table_pitch,
        heads,
        width,
        slope,
        Scratch(most_entries * weights_pitch * dtype.itemsize),
        weights_pitch,
        row_product(width, dtype, form.index_dtype, heads=heads_a_pass, far=form.far),
        heads_a_pass,
        Scratch(BLOCK_ROWS * block_pitch * dtype.itemsize),
        block_pitch,
        not concat,
        Operand(3),
        heads * width if concat else width,
        keeps,
        Operand(4),
    )
    weigh, attend = (loop.compile(Real=dtype, Index=form.index_dtype) for loop in (_weigh, _attend))
    return Job(attend, _Attending(weigh, attention), split.tasks, seconds)


def attend(
    edges: Csr,
    x: np.ndarray,
    weights: np.ndarray,
    vectors: np.ndarray,
    slope: float,
    concat: bool,
    keeps: bool,
    workers: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The result and, if it `keeps` them, the weights of each head and entry.

    `edges` comes from `neighbourhoods`, and `vectors` is a_source and a_target, stacked.
    """
    dtype, (depth, heads, width) = x.dtype, weights.shape
    scoring = np.einsum("chf,vhf->cvh", weights, vectors, dtype=np.float64)
    parts = weights.reshape(depth, -1), scoring.reshape(depth, -1)
    widened = np.concatenate(parts, axis=1, dtype=dtype)
    result = Features.result(edges.rows, heads * width if concat else width, dtype).data
    kept = allocate((heads, keeps * len(edges.indices)), dtype, "leave return_attention off")
    table = products.mix(x, widened, Features.roomy(len(x), widened.shape[1], dtype), workers)
    longest = int((edges.indptr[1:] - edges.indptr[:-1]).max(initial=BLOCK_ENTRIES))
    form = edges.gathering(table.pitch * dtype.itemsize).form
    job = _job(form, longest, (heads, width, table.pitch), dtype, slope, concat, keeps)
    job(workers, edges.indptr, edges.indices, table.data, result, kept)
    return result, kept
