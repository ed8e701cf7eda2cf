"""Vectors whose lanes come from elsewhere than neighbouring elements in memory."""

from functools import partial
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
    unpack_tuple,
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
from fastconv.cpu.simd.masked import (
    QUICK_MASKS,
    emit_item,
    emit_lanes,
    emit_least,
    emit_load_lanes,
    emit_store_first_rows,
)

SHUFFLED_SPACINGS = 2, 3, 4


def _emit_picked(builder: ir.IRBuilder, vectors: list, places: list[tuple[int, int]]) -> ir.Value:
    """Each place is the number of a vector and a lane of it."""
    found, kept = vectors[0], [lane for _, lane in places]
    for number, vector in enumerate(vectors[1:], 1):
        picks = [
            len(kept) + j if i == number else k for (i, j), k in zip(places, kept, strict=True)
        ]
        found, kept = emit_shuffle(builder, found, vector, picks), list(range(len(kept)))
    return found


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

        def every(spacing: int) -> ir.Value:
            """From whole vectors, of which the last ends at the last sample."""
            wanted = range(0, count * spacing, spacing)
            starts = [
                min(start, wanted[-1] + 1 - count) for start in range(0, wanted[-1] + 1, count)
            ]
            places = [(at // count, at - starts[at // count]) for at in wanted]
            return _emit_picked(builder, list(map(vector_at, starts)), places)

        def one_by_one() -> ir.Value:
            bits = kind(ir.Undefined)
            for lane in range(count):
                at = emit_advance(builder, first, builder.mul(step, WORD(lane)))
                bits = builder.insert_element(bits, emit_load_bits(builder, at, nbytes), I32(lane))
            return bits

        kind = ir.VectorType(ir.IntType(8 * nbytes), count)
        loaded, done = alloca_once(builder, kind), builder.append_basic_block()
        switch = builder.switch(step, builder.append_basic_block())
        ways = {0: repeated, -nbytes: backwards, None: one_by_one}
        ways |= {n * nbytes: partial(every, n) for n in SHUFFLED_SPACINGS}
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
    _: Any,
    source: PointerType,
    pitch: Any,
    target: PointerType,
    target_pitch: Any,
    count: Any,
    lines: Any,
) -> Intrinsic:
    """`transpose_square` for `lines` rows of `count` elements, beyond which nothing is touched.

    Without QUICK_MASKS there must be as many lines as lanes.
    """
    vector = VectorType(source.element)

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        kind, nbytes = context.get_value_type(vector), WORD(source.itemsize(context))
        mask, step = emit_lanes(builder, kind, WORD(0), args[4]), builder.mul(args[1], nbytes)
        filled, numbers = None, list(map(WORD, range(kind.count)))
        if QUICK_MASKS:
            filled, last = args[5], builder.sub(args[5], WORD(1))
            numbers = [emit_least(builder, number, last) for number in numbers]
        places = (emit_advance(builder, args[0], builder.mul(step, i)) for i in numbers)
        rows = [emit_load_lanes(builder, place, kind, mask) for place in places]
        emit_store_first_rows(
            builder, args[2], args[3], emit_transpose(builder, rows), args[4], filled
        )

    return types.none(source, types.int64, target, *[types.int64] * 3), emit


@intrinsic
def interleaved(_: Any, strip: Any) -> Intrinsic:
    """The strip of the first lanes of these vectors, then their second ones, and so on."""
    count, lanes = strip.count, strip.dtype.lanes

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        vectors, order = unpack_tuple(builder, args[0]), range(count * lanes)
        places = [(i % count, i // count) for i in order]
        pieces = [_emit_picked(builder, vectors, places[i : i + lanes]) for i in order[::lanes]]
        return pack_array(builder, pieces)

    return strip(strip), emit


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
