"""Copies rectangles of samples, of any dtype and strides, into rows of the compute dtype."""

from typing import Annotated, Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.runtime import Pointer, Real, advance, inline, itemsize, routine
from fastconv.cpu.runtime.indices import pulled_in
from fastconv.cpu.runtime.numba_internals import alloca_once
from fastconv.cpu.runtime.pointer import WORD, Intrinsic, PointerType, emit_advance, settled
from fastconv.cpu.simd import (
    I32,
    VectorType,
    emit_convert,
    emit_load_bits,
    emit_shuffle,
    emit_splat,
    lanes,
    load_as,
    store,
    transpose_square,
)

Source = Annotated[Any, "Source"]
BAND = 32  # columns that are copied together where the samples lie closer down than across


class Run(NamedTuple):
    """Evenly spaced samples along one axis."""

    length: int
    step: int  # in the source, in bytes
    pitch: int  # in the buffer, in elements


@intrinsic
def load_spaced(_: Any, pointer: PointerType, step: Any, like: PointerType) -> Intrinsic:
    """`load_as` for samples that lie `step` bytes apart. It touches nothing beyond them."""
    vector = VectorType(like.element)

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        (first, step, _), nbytes, count = args, pointer.itemsize(context), vector.lanes

        def vector_at(index: int) -> ir.Value:
            start = emit_advance(builder, first, WORD(index * nbytes))
            return emit_load_bits(builder, start, nbytes, count)

        def repeated() -> ir.Value:
            return emit_splat(builder, emit_load_bits(builder, first, nbytes), count)

        def backwards() -> ir.Value:
            bits = vector_at(1 - count)
            return emit_shuffle(builder, bits, bits, list(reversed(range(count))))

        def every_other() -> ir.Value:
            picked = [*range(0, count, 2), *range(count + 1, 2 * count, 2)]
            return emit_shuffle(builder, vector_at(0), vector_at(count - 1), picked)

        def one_by_one() -> ir.Value:
            bits = kind(ir.Undefined)
            for lane in range(count):
                at = emit_advance(builder, first, builder.mul(step, WORD(lane)))
                bits = builder.insert_element(bits, emit_load_bits(builder, at, nbytes), I32(lane))
            return bits

        kind = ir.VectorType(ir.IntType(8 * nbytes), count)
        loaded, done = alloca_once(builder, kind), builder.append_basic_block()
        switch = builder.switch(step, builder.append_basic_block())
        ways = {0: repeated, -nbytes: backwards, 2 * nbytes: every_other, None: one_by_one}
        for spacing, way in ways.items():
            block = switch.default if spacing is None else builder.append_basic_block()
            if spacing is not None:
                switch.add_case(WORD(spacing), block)
            builder.position_at_end(block)
            builder.store(way(), loaded)
            builder.branch(done)
        builder.position_at_end(done)
        return emit_convert(context, builder, builder.load(loaded), pointer, vector)

    return vector(pointer, types.int64, like), emit


@inline
def _copy_rows(source: Pointer, buffer: Pointer, rows: Run, columns: int) -> None:
    last, left = columns - lanes(buffer), rows.length
    while left:
        j = 0
        while j < last:
            store(buffer + j, load_as(source + j, buffer))
            j += lanes(buffer)
        store(buffer + last, load_as(source + last, buffer))
        source, buffer, left = advance(source, rows.step), buffer + rows.pitch, left - 1


@inline
def _copy_vectors(source: Pointer, buffer: Pointer, rows: Run, columns: Run) -> None:
    """In bands of columns, whose cache lines are used up before the next band needs the room."""
    width, nbytes, left = lanes(buffer), itemsize(source), 0
    squares = rows.step == nbytes and rows.length >= width and not columns.step & (nbytes - 1)
    sideways = 0 < rows.step * rows.step < columns.step * columns.step
    height, band = width if squares else 1, BAND if sideways else columns.length
    while left < columns.length:
        top, right = 0, pulled_in(left + band, 0, columns.length)
        while top < rows.length:
            i, column = pulled_in(top, height, rows.length), left
            row, line = advance(source, i * rows.step), buffer + i * rows.pitch
            while column < right:
                j = pulled_in(column, width, columns.length)
                corner, target = settled(advance(row, j * columns.step)), settled(line + j)
                if squares:
                    transpose_square(corner, columns.step // nbytes, target, rows.pitch)
                else:
                    store(target, load_spaced(corner, columns.step, buffer))
                column += width
            top += height
        left += band


@inline
def _copy_samples(source: Pointer, buffer: Pointer, rows: Run, columns: Run) -> None:
    outer, inner = (columns, rows) if columns.length < 4 else (rows, columns)
    lines = outer.length
    while lines:
        sample, target, left = source, buffer, inner.length
        while left:
            target[0] = sample[0]
            sample, target, left = advance(sample, inner.step), target + inner.pitch, left - 1
        source, buffer, lines = advance(source, outer.step), buffer + outer.pitch, lines - 1


@routine
def copy_rectangles(source: Pointer[Source], buffer: Pointer[Real], runs: Pointer[Run]) -> int:
    """`runs` are the planes, rows and columns."""
    planes, rows, columns = runs[0], runs[1], runs[2]
    left = planes.length
    while left:
        if columns.pitch != 1 or columns.length < lanes(buffer):
            _copy_samples(source, buffer, rows, columns)
        elif columns.step == itemsize(source):
            _copy_rows(source, buffer, rows, columns.length)
        else:
            _copy_vectors(source, buffer, rows, columns)
        source, buffer, left = advance(source, planes.step), buffer + planes.pitch, left - 1
    return 0
