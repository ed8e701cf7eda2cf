"""The direct method's register tile: a few outputs in a line, over which the kernel slides.

Each vector of samples is loaded once and feeds every tap along that line. All other taps, and the
input channels, are a run-time list of offsets, so a few variants serve every kernel.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastconv.cpu.host import VECTORS
from fastconv.cpu.native.pointer import WORD, Intrinsic, PointerType, emit_advance
from fastconv.cpu.scattered import emit_item, emit_settled
from fastconv.cpu.simd import VectorType, emit_muladd, emit_shuffle, emit_splat

# The sums, seven weights and a sample fill 16 registers, and the usual images are 7·2ⁿ wide.
LENGTH = 7
MOST_TERMS = 1024  # that one accumulator adds well within the bound
SHUFFLE_BYTES = 16  # shuffles that stay within blocks of this size are the cheap ones


class Variant(NamedTuple):
    taps: int  # along the line
    stride: int
    spread: int = 1  # the lanes hold every sample, or every second one


def choose_variant(
    variants: tuple[Variant, ...], taps: int, stride: int, spread: int = 1
) -> Variant:
    """The one that shares most loads. A single tap serves any stride, as a larger pitch."""
    fitting = [v for v in variants if (v.taps, v.stride, v.spread) == (taps, stride, spread)]
    return fitting[0] if fitting else Variant(1, 1, spread)


def _every_second(lanes: int) -> list[int]:
    """The even elements of two vectors, in the order that needs no shuffle across blocks."""
    block = SHUFFLE_BYTES * lanes // VECTORS.bytes
    starts = (vector + start for start in range(0, lanes, block) for vector in (0, lanes))
    return [start + i for start in starts for i in range(0, block, 2)]


def _emit_variant(
    builder: ir.IRBuilder, variant: Variant, broadcast: bool, sums: list[ir.Value], args: Any
) -> None:
    corner, pitch, offsets, count, weights = args
    kind = sums[0].allocated_type
    nbytes, order = WORD(VECTORS.bytes // kind.count), _every_second(kind.count)

    def weight(index: ir.Value) -> ir.Value:
        if broadcast:
            return emit_splat(builder, emit_item(builder, weights, index, kind.element), kind.count)
        return emit_item(builder, weights, builder.mul(index, WORD(kind.count)), kind)

    bias = weight(WORD(0))
    for total in sums:
        builder.store(bias, total)
    with cgutils.for_range(builder, count) as line:
        first = builder.mul(line.index, WORD(variant.taps))
        taps = [weight(builder.add(first, WORD(1 + t))) for t in range(variant.taps)]
        values = [builder.load(total) for total in sums]
        place, step = corner, emit_item(builder, offsets, line.index, WORD)
        for i in range((LENGTH - 1) * variant.stride + variant.taps):
            place = emit_settled(builder, emit_advance(builder, place, builder.mul(step, nbytes)))
            sample, step = emit_item(builder, place, WORD(0), kind), pitch
            if variant.spread == 2:
                further = emit_item(builder, place, WORD(kind.count), kind)
                sample = emit_shuffle(builder, sample, further, order)
            for j in range(LENGTH):
                if 0 <= (tap := i - j * variant.stride) < variant.taps:
                    values[j] = emit_muladd(builder, sample, taps[tap], values[j])
        for value, total in zip(values, sums, strict=True):
            builder.store(value, total)
    if variant.spread == 2:
        in_order = [order.index(2 * lane) for lane in range(kind.count)]
        for total in sums:
            value = builder.load(total)
            builder.store(emit_shuffle(builder, value, value, in_order), total)


def sliding_sums(variants: tuple[Variant, ...], broadcast: bool) -> Any:
    """An intrinsic that gives LENGTH vectors of outputs, whose samples lie `pitch` apart.

    `weights` holds the bias and then the taps of each of `count` lines, as whole vectors or as
    scalars to `broadcast`. `number` picks one of `variants`.
    """

    @intrinsic
    def slide(
        _: Any,
        number: Any,
        corner: PointerType,
        pitch: Any,
        offsets: PointerType,
        count: Any,
        weights: PointerType,
    ) -> Intrinsic:
        vector, word = VectorType(corner.element), types.int64

        def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
            kind, done = context.get_value_type(vector), builder.append_basic_block()
            sums = [cgutils.alloca_once(builder, kind) for _ in range(LENGTH)]
            blocks = [builder.append_basic_block() for _ in variants]
            switch = builder.switch(args[0], blocks[0])
            for i, (variant, block) in enumerate(zip(variants, blocks, strict=True)):
                switch.add_case(WORD(i), block)
                builder.position_at_end(block)
                _emit_variant(builder, variant, broadcast, sums, args[1:])
                builder.branch(done)
            builder.position_at_end(done)
            return cgutils.pack_array(builder, [builder.load(total) for total in sums])

        return types.UniTuple(vector, LENGTH)(word, corner, word, offsets, word, weights), emit

    return slide
