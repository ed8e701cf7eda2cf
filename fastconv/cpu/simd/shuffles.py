"""Vectors whose lanes come from elsewhere than neighbouring elements in memory."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.runtime.host import TARGET, VECTORS
from fastconv.cpu.runtime.numba_internals import (
    alloca_once,
    alloca_once_value,
    for_range_slice,
    pack_array,
)
from fastconv.cpu.runtime.pointer import WORD, Intrinsic, PointerType, emit_advance
from fastconv.cpu.simd import (
    I32,
    VectorType,
    emit_convert,
    emit_llvm,
    emit_load_bits,
    emit_shuffle,
    emit_splat,
    emit_transpose,
)
from fastconv.cpu.simd.masked import emit_item, emit_lanes, emit_load_lanes, emit_store_first_rows


def emit_shift(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, shift: int) -> ir.Value:
    """The vector that starts `shift` lanes into a, and goes on into b."""
    if shift and VECTORS.name == "avx512" and "+avx512f" in TARGET.features.split(","):
        # For floats LLVM would take a permutation, with a register for each shift's indices.
        instruction = f"valignd $${shift * 16 // a.type.count}, $1, $2, $0"
        kind = ir.FunctionType(a.type, [a.type, b.type])
        return builder.asm(kind, instruction, "=v,v,v", [a, b], False)
    return emit_shuffle(builder, a, b, list(range(shift, shift + a.type.count)))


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
        return emit_convert(context, builder, builder.load(loaded, typ=kind), pointer, vector)

    return vector(pointer, types.int64, like), emit


@intrinsic
def transpose_narrow(
    _: Any, source: PointerType, pitch: Any, target: PointerType, target_pitch: Any, count: Any
) -> Intrinsic:
    """`transpose_square` for rows of only `count` elements, beyond which nothing is touched."""
    vector = VectorType(source.element)

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        kind, nbytes = context.get_value_type(vector), WORD(source.itemsize(context))
        mask, step = emit_lanes(builder, kind, WORD(0), args[4]), builder.mul(args[1], nbytes)
        places = (
            emit_advance(builder, args[0], builder.mul(step, WORD(i))) for i in range(kind.count)
        )
        rows = [emit_load_lanes(builder, place, kind, mask) for place in places]
        emit_store_first_rows(builder, args[2], args[3], emit_transpose(builder, rows), args[4])

    return types.none(source, types.int64, target, types.int64, types.int64), emit


@intrinsic
def interleaved(_: Any, a: VectorType, b: VectorType) -> Intrinsic:
    """The strip a[0], b[0], a[1], b[1], and so on."""
    order = [i // 2 + i % 2 * a.lanes for i in range(2 * a.lanes)]

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        halves = order[: a.lanes], order[a.lanes :]
        return pack_array(builder, [emit_shuffle(builder, args[0], args[1], h) for h in halves])

    return types.UniTuple(a, 2)(a, b), emit


@intrinsic
def magnitude_sums(_: Any, samples: PointerType, pitch: Any, channels: Any) -> Intrinsic:
    """Σ|x| over the channels of as many pixels as a vector has lanes."""
    vector = VectorType(samples.element)

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        kind = context.get_value_type(vector)
        sums = [alloca_once_value(builder, kind(None)) for _ in range(kind.count)]
        with for_range_slice(builder, WORD(0), args[2], WORD(kind.count)) as (channel, _):
            inside = emit_lanes(builder, kind, WORD(0), builder.sub(args[2], channel))
            for pixel, slot in enumerate(sums):
                at = builder.add(builder.mul(args[1], WORD(pixel)), channel)
                sizes = emit_llvm(builder, "fabs", emit_item(builder, args[0], at, kind))
                sizes = builder.select(inside, sizes, kind(None))
                builder.store(builder.fadd(builder.load(slot, typ=kind), sizes), slot)
        rows = [builder.load(slot, typ=kind) for slot in sums]
        halves = [list(range(first, 2 * kind.count, 2)) for first in (0, 1)]
        while len(rows) > 1:  # add neighbouring lanes, which makes one vector of two
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows = [builder.fadd(*(emit_shuffle(builder, *p, h) for h in halves)) for p in pairs]
        return rows[0]

    return vector(samples, types.int64, types.int64), emit
