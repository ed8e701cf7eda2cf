"""Both passes of a square separable kernel whose factors are even or odd, all in registers.

y = Σ v[t]·(s[t] ± s[−t]) across, of the sums s = Σ u[t]·(x[t] ± x[−t]) down

A few rows of outputs move along together, one vector at a time. The last few vectors of s stay in
registers, and each tap's samples are shifted out of two of them, which is quicker than a load that
straddles cache lines. The shifts are constants, so each size has its own code.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.numba_internals import alloca_once_value, for_range
from fastconv.cpu.runtime.pointer import WORD, Intrinsic, emit_access, emit_advance, emit_settled
from fastconv.cpu.simd import (
    VectorType,
    emit_convert,
    emit_load_bits,
    emit_muladd,
    emit_prefetch,
    emit_splat,
)
from fastconv.cpu.simd.masked import AHEAD, emit_item
from fastconv.cpu.simd.rounding import emit_bytes
from fastconv.cpu.simd.shuffles import emit_shift

BUSY_SUMS = 6  # with fewer at once, the FMA units wait for their own results


class Square(NamedTuple):
    taps: int  # along each axis; an odd number
    depth: int  # the samples from a tap to the next across
    down: int  # 1 for an even factor, and -1 for an odd one
    across: int
    across_first: bool  # which is slower, since that pass then runs on every row that is read
    rows: int  # of outputs

    def held(self, lanes: int) -> int:
        """The vectors that a window reaches beyond its first."""
        return -(-(self.taps - 1) * self.depth // lanes)

    def fits_registers(self, lanes: int) -> bool:
        read, held = self.rows + self.taps - 1, self.held(lanes)
        if self.across_first:
            return read * (held + 1) + self.taps + 1 <= VECTORS.registers
        return self.rows * (held + 1) + min(read, 2 * self.rows) + 2 <= VECTORS.registers


def partial_sums(rows: int, taps: int) -> int:
    """For each output of a pass."""
    return 2 if rows < BUSY_SUMS and taps > 5 else 1


def _emit_pass(
    builder: ir.IRBuilder,
    taps: int,
    parity: int,
    weights: ir.Value,
    rows: Sequence[int],
    under: Callable,
) -> list[ir.Value]:
    """`under(tap, row)` is a vector of samples. The middle tap counts even if it is 0."""
    pair = builder.fadd if parity > 0 else builder.fsub
    sums: list[dict] = [{} for _ in range(partial_sums(len(rows), taps))]
    for tap in range(taps // 2 + 1):
        own = sums[tap % len(sums)]
        for row in rows:
            x = under(tap, row)
            x = pair(x, under(taps - 1 - tap, row)) if 2 * tap + 1 < taps else x
            weight = emit_item(builder, weights, WORD(tap), x.type.element)
            weight = emit_splat(builder, weight, x.type.count)
            own[row] = emit_muladd(builder, x, weight, own.get(row, x.type(None)))
    return [functools.reduce(builder.fadd, (own[row] for own in sums)) for row in rows]


def _emit_rows(
    context: Any, builder: ir.IRBuilder, square: Square, signature: Any, args: Any
) -> None:
    _, samples, sample_row, sums, sums_row, vectors, down, across, may_misfit = args
    source, vector = signature.args[1], VectorType(signature.args[6].element)
    kind, lanes, nbytes = context.get_value_type(vector), vector.lanes, source.itemsize(context)
    held, span = square.held(lanes), (square.taps - 1) * square.depth
    spare = held * lanes - span  # the lanes of the oldest vector that lie before the window
    read = square.rows + square.taps - 1
    lines = read if square.across_first else square.rows
    slots = [[alloca_once_value(builder, kind(None)) for _ in range(lines)] for _ in range(held)]

    def rows_at(corner: ir.Value, column: ir.Value, pitch: ir.Value) -> Callable[[int], ir.Value]:
        @functools.cache
        def place(row: int) -> ir.Value:
            start, step = (place(row - 1), pitch) if row else (corner, column)
            return emit_settled(
                builder, emit_advance(builder, start, builder.mul(step, WORD(nbytes)))
            )

        return place

    def fetch_ahead(place: ir.Value) -> None:
        if nbytes > 1:
            emit_prefetch(builder, emit_advance(builder, place, WORD(AHEAD * VECTORS.bytes)))

    def sum_down(line: Callable[[int], ir.Value]) -> list[ir.Value]:
        rows = range(square.rows)
        return _emit_pass(builder, square.taps, square.down, down, rows, lambda t, r: line(t + r))

    # Each step loads the vector that ends its window, so nothing is read beyond the last one.
    with for_range(builder, vectors, start=WORD(-held)) as step:
        column = builder.mul(step.index, WORD(lanes))
        is_first = builder.icmp_signed("==", step.index, WORD(-held))
        left = builder.select(is_first, WORD(0), builder.add(column, WORD(span)))
        place = rows_at(samples, left, sample_row)

        @functools.cache
        def load(row: int) -> ir.Value:
            if row >= square.taps - 1:  # the others came with the rows above
                fetch_ahead(place(row))
            bits = emit_load_bits(builder, place(row), nbytes, lanes)
            return emit_convert(context, builder, bits, source, vector)

        newest = list(map(load, range(read))) if square.across_first else sum_down(load)
        window = [*([builder.load(slot, typ=kind) for slot in own] for own in slots), newest]
        for own, values in zip(slots, window[1:], strict=True):
            list(map(builder.store, values, own))

        def shifted(tap: int, row: int) -> ir.Value:
            first, shift = divmod(spare + tap * square.depth, lanes)
            return emit_shift(builder, window[first][row], window[first + bool(shift)][row], shift)

        def sum_across(*rows: int) -> list[ir.Value]:
            return _emit_pass(builder, square.taps, square.across, across, rows, shifted)

        is_whole = builder.icmp_signed(">=", step.index, WORD(0))
        with builder.if_else(is_whole, likely=True) as (whole, starting):
            with whole:
                if square.across_first:
                    results = sum_down([sum_across(row)[0] for row in range(read)].__getitem__)
                else:
                    results = sum_across(*range(square.rows))
                results = emit_bytes(builder, results, may_misfit) if nbytes == 1 else results
                target = rows_at(sums, column, sums_row)
                for row, result in enumerate(results):
                    fetch_ahead(target(row))
                    at = emit_access(builder, target(row), result.type, lanes * nbytes)
                    builder.store(result, at, align=1)
            with starting, builder.if_then(is_first):
                for value, slot in zip(newest, slots[-1], strict=True):
                    builder.store(emit_shift(builder, value, value, -spare % lanes), slot)


@functools.cache
def two_passes(squares: Sequence[Square]) -> Any:
    """An intrinsic that sums `rows` rows of so many vectors of outputs, for one of these squares.

    Its arguments are that one's number, the samples and the sums each with its pitch, the vectors,
    the two factors, and whether a sum may not fit. Samples and sums are both of the factors' dtype,
    or both uint8.
    """

    def sum_rows(
        _: Any,
        number: Any,
        x: Any,
        pitch: Any,
        y: Any,
        y_pitch: Any,
        count: Any,
        down: Any,
        across: Any,
        may_misfit: Any,
    ) -> Intrinsic:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
            done = builder.append_basic_block()
            switch = builder.switch(args[0], done)
            for case, square in enumerate(squares):
                block = builder.append_basic_block()
                switch.add_case(WORD(case), block)
                builder.position_at_end(block)
                _emit_rows(context, builder, square, signature, args)
                builder.branch(done)
            builder.position_at_end(done)

        word = types.int64
        return types.none(word, x, word, y, word, word, down, across, types.boolean), emit

    sum_rows.__name__ = f"two_passes{squares}"  # tells it from others in the compile cache
    return intrinsic(sum_rows)
