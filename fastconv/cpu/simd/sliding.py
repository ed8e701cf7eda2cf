"""A register tile of a few outputs in a line, over which a kernel slides.

sums[j] = bias + Σ line[j·stride + t]·w[line, t], over the taps t along each of a list of lines of
vectors. Each vector of samples is loaded once and feeds every tap along its line. All other taps,
and the input channels, only lengthen the list, so a few variants serve every kernel. Samples
outside the input are masked, so that zero padding needs no copy.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.runtime import Pointer, Real
from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.numba_internals import alloca_once, for_range, pack_array, unpack_tuple
from fastconv.cpu.runtime.pointer import WORD, Intrinsic, PointerType, emit_advance, emit_settled
from fastconv.cpu.simd import VectorType, emit_muladd, emit_shuffle, emit_splat
from fastconv.cpu.simd.masked import emit_item, emit_lanes, emit_load_lanes

# The sums, seven weights and a sample fill 16 registers, and the usual images are 7·2ⁿ wide.
LENGTH = 7
HAS_MASKS = VECTORS.bytes >= 32  # narrower instruction sets cannot load some lanes only
SHUFFLE_BYTES = 16  # shuffles that stay within blocks of this size are the cheap ones


class SlidingVariant(NamedTuple):
    taps: int  # along the line
    stride: int
    spread: int = 1  # the lanes hold every sample, or every second one

    @property
    def samples(self) -> int:
        return (LENGTH - 1) * self.stride + self.taps


class SlidingLine(NamedTuple):
    offset: int  # of its first sample
    position: int  # on the axis that crosses the line


class SlidingWindow(NamedTuple):
    """Where a tile's samples lie, from its corner."""

    variant: int
    lines: Pointer[SlidingLine]
    line_count: int
    reach: int  # the positions across the lines that a tile loads
    zeros: Pointer[Real]


def _every_second(lanes: int) -> list[int]:
    """The even elements of two vectors, in the order that needs no shuffle across blocks."""
    block = SHUFFLE_BYTES * lanes // VECTORS.bytes
    starts = (vector + start for start in range(0, lanes, block) for vector in (0, lanes))
    return [start + i for start in starts for i in range(0, block, 2)]


def _emit_guards(
    builder: ir.IRBuilder,
    variant: SlidingVariant,
    broadcast: bool,
    kind: Any,
    position: Any,
    args: Any,
) -> tuple[ir.Value, list]:
    """Which of a line's samples exist, as bits, and which lanes of each."""
    inside, low, high = args[3], *(builder.sub(end, position) for end in args[4:6])
    if broadcast:
        starts = range(0, variant.spread * kind.count, kind.count)
        return inside, [
            emit_lanes(builder, kind, low, high, i) if HAS_MASKS else None for i in starts
        ]
    begun = builder.icmp_signed("<=", low, WORD(0))
    crosses = builder.and_(begun, builder.icmp_signed(">", high, WORD(0)))
    return builder.select(crosses, inside, WORD(0)), [None]


def _emit_lines(
    builder: ir.IRBuilder,
    variant: SlidingVariant,
    broadcast: bool,
    guarded: bool,
    sums: list,
    args: Any,
) -> None:
    (corner, weights), pitch, kind = args[1:3], args[6], sums[0].allocated_type
    window = SlidingWindow(*unpack_tuple(builder, args[0]))
    nbytes, order = WORD(VECTORS.bytes // kind.count), _every_second(kind.count)

    def weight(index: ir.Value) -> ir.Value:
        if broadcast:
            return emit_splat(builder, emit_item(builder, weights, index, kind.element), kind.count)
        return emit_item(builder, weights, builder.mul(index, WORD(kind.count)), kind)

    bias = weight(WORD(0))
    for total in sums:
        builder.store(bias, total)
    with for_range(builder, window.line_count) as line:
        first, entry = (
            builder.mul(line.index, WORD(n)) for n in (variant.taps, len(SlidingLine._fields))
        )
        taps = [weight(builder.add(first, WORD(1 + t))) for t in range(variant.taps)]
        step, position = (
            emit_item(builder, window.lines, builder.add(entry, WORD(i)), WORD) for i in (0, 1)
        )
        values, place = [builder.load(total, typ=kind) for total in sums], corner
        masks: list = [None] * variant.spread
        if guarded:
            present, masks = _emit_guards(builder, variant, broadcast, kind, position, args)
        for i in range(variant.samples):
            at = place = emit_settled(
                builder, emit_advance(builder, place, builder.mul(step, nbytes))
            )
            step = pitch
            if guarded:
                exists = builder.icmp_signed("!=", builder.and_(present, WORD(1 << i)), WORD(0))
                at = builder.select(exists, place, window.zeros)
            starts = (emit_advance(builder, at, WORD(n * VECTORS.bytes)) for n in range(len(masks)))
            parts = [
                emit_load_lanes(builder, a, kind, m) for a, m in zip(starts, masks, strict=True)
            ]
            sample = emit_shuffle(builder, parts[0], parts[1], order) if parts[1:] else parts[0]
            for j in range(LENGTH):
                if 0 <= (tap := i - j * variant.stride) < variant.taps:
                    values[j] = emit_muladd(builder, sample, taps[tap], values[j])
        for value, total in zip(values, sums, strict=True):
            builder.store(value, total)


def _emit_variant(
    builder: ir.IRBuilder, variant: SlidingVariant, broadcast: bool, sums: list[ir.Value], args: Any
) -> None:
    """Guards cost more than the products, so tiles that touch no edge have a loop without them."""
    (inside, first, stop), kind = args[3:6], sums[0].allocated_type
    reach, every = SlidingWindow(*unpack_tuple(builder, args[0])).reach, 2**variant.samples - 1
    along = builder.icmp_signed("==", builder.and_(inside, WORD(every)), WORD(every))
    across = builder.and_(
        builder.icmp_signed("<=", first, WORD(0)), builder.icmp_signed(">=", stop, reach)
    )
    with builder.if_else(builder.and_(along, across)) as branches:
        for guarded, branch in enumerate(branches):
            with branch:
                _emit_lines(builder, variant, broadcast, bool(guarded), sums, args)
    if variant.spread == 2:
        order = _every_second(kind.count)
        in_order = [order.index(2 * lane) for lane in range(kind.count)]
        for total in sums:
            value = builder.load(total, typ=kind)
            builder.store(emit_shuffle(builder, value, value, in_order), total)


def sliding_sums(variants: tuple[SlidingVariant, ...], broadcast: bool) -> Any:
    """An intrinsic that gives LENGTH vectors of outputs, for a window on one of `variants`.

    `weights` holds the bias and then the taps of each line, as whole vectors or as scalars to
    `broadcast`. A sample counts as zero unless its bit along the line is set in `inside`, and its
    position across the lines is from `first` to `stop`. Along a line they lie `pitch` apart.
    """

    @intrinsic
    def slide(
        _: Any,
        window: Any,
        corner: PointerType,
        weights: Any,
        inside: Any,
        first: Any,
        stop: Any,
        pitch: Any,
    ) -> Intrinsic:
        vector, word = VectorType(corner.element), types.int64

        def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
            kind, done = context.get_value_type(vector), builder.append_basic_block()
            sums = [alloca_once(builder, kind) for _ in range(LENGTH)]
            blocks = [builder.append_basic_block() for _ in variants]
            switch = builder.switch(
                SlidingWindow(*unpack_tuple(builder, args[0])).variant, blocks[0]
            )
            for i, (variant, block) in enumerate(zip(variants, blocks, strict=True)):
                switch.add_case(WORD(i), block)
                builder.position_at_end(block)
                _emit_variant(builder, variant, broadcast, sums, args)
                builder.branch(done)
            builder.position_at_end(done)
            return pack_array(builder, [builder.load(total, typ=kind) for total in sums])

        return types.UniTuple(vector, LENGTH)(window, corner, weights, word, word, word, word), emit

    return slide
