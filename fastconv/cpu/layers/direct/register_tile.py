"""The direct method's register tile: a few outputs in a line, over which the kernel slides.

Each vector of samples is loaded once and feeds every tap along that line. All other taps, and the
input channels, are a run-time list of offsets, so a few variants serve every kernel. Samples
outside the input are guarded, so that zero padding needs no copy.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.core.boundary import FILL
from fastconv.cpu.layers.tasks import Dimension
from fastconv.cpu.runtime import Pointer, Real, inline
from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.numba_internals import alloca_once, for_range, pack_array, unpack_tuple
from fastconv.cpu.runtime.pointer import WORD, Intrinsic, PointerType, emit_advance
from fastconv.cpu.simd import VectorType, emit_muladd, emit_shuffle, emit_splat, lanes_of
from fastconv.cpu.simd.masked import (
    emit_item,
    emit_lanes,
    emit_load_lanes,
    emit_settled,
    prefetch_rows,
)

# The sums, seven weights and a sample fill 16 registers, and the usual images are 7·2ⁿ wide.
LENGTH = 7
HAS_MASKS = VECTORS.bytes >= 32  # narrower instruction sets cannot load some lanes only
MOST_TERMS = 1024  # that one accumulator adds well within the bound
SHUFFLE_BYTES = 16  # shuffles that stay within blocks of this size are the cheap ones


class Variant(NamedTuple):
    taps: int  # along the line
    stride: int
    spread: int = 1  # the lanes hold every sample, or every second one

    @property
    def samples(self) -> int:
        return (LENGTH - 1) * self.stride + self.taps


class Line(NamedTuple):
    offset: int  # of its first sample
    position: int  # on the axis that crosses the line


class Window(NamedTuple):
    """Where a tile's samples lie, from its corner."""

    variant: int
    pitch: int  # along a line
    lines: Pointer[Line]
    line_count: int
    reach: int  # the positions across the lines that a tile loads
    zeros: Pointer[Real]
    ahead: Pointer[int]  # the lines that the next tile will be the first to read
    ahead_count: int


def can_guard(cut: list[Dimension], along: int, variant: Variant) -> bool:
    """Whether tiles that slide along this axis can read the input itself, padding and all."""
    depth, fills = cut[0].axis, all(d.axis.boundary == FILL for d in cut)
    slides = (cut[along].axis.taps, cut[along].stride) == variant[:2]
    return fills and slides and len(depth.interior()) == depth.outputs


def make_window(
    number: int,
    pitch: int,
    offsets: np.ndarray,
    spacing: int,
    width: int,
    ahead: list[int],
    dtype: np.dtype,
) -> Window:
    """The last two axes of `offsets` are the taps across the lines, and the lines along them.

    The lines are `spacing` positions apart, and each sample is `width` positions wide.
    """
    positions = np.broadcast_to(spacing * np.arange(offsets.shape[-2])[:, None], offsets.shape)
    lines, zeros = np.stack([offsets, positions], -1), np.zeros(2 * lanes_of(dtype), dtype)
    return Window(
        number,
        pitch,
        lines,
        offsets.size,
        int(positions.max()) + width,
        zeros,
        np.array(ahead, np.int64),
        len(ahead),
    )


@inline
def prefetch_next(
    window: Window, corner: Pointer, pitch: int, target: Pointer, target_pitch: int
) -> None:
    prefetch_rows(target, target_pitch, LENGTH)
    i = 0
    while i < window.ahead_count:
        prefetch_rows(corner + window.ahead[i], pitch, LENGTH)
        i += 1


@inline
def bits_between(first: int, stop: int) -> int:
    return (-1 << clamp(first, 0, 62)) & ~(-1 << clamp(stop, 0, 62))


def choose_variant(
    variants: tuple[Variant, ...], taps: int, stride: int, spread: int = 1
) -> Variant:
    """The one that shares most loads. A single tap serves any stride, as a larger pitch."""
    fitting = [v for v in variants if v[1:] == (stride, spread) and taps % v.taps == 0]
    return max(fitting, default=Variant(1, 1, spread))


def _every_second(lanes: int) -> list[int]:
    """The even elements of two vectors, in the order that needs no shuffle across blocks."""
    block = SHUFFLE_BYTES * lanes // VECTORS.bytes
    starts = (vector + start for start in range(0, lanes, block) for vector in (0, lanes))
    return [start + i for start in starts for i in range(0, block, 2)]


def _emit_guards(
    builder: ir.IRBuilder, variant: Variant, broadcast: bool, kind: Any, position: Any, args: Any
) -> tuple[ir.Value, list]:
    """Which of a line's samples exist, as bits, and which lanes of each."""
    inside, low, high = args[3], *(builder.sub(end, position) for end in args[4:])
    if broadcast:
        starts = range(0, variant.spread * kind.count, kind.count)
        return inside, [
            emit_lanes(builder, kind, low, high, i) if HAS_MASKS else None for i in starts
        ]
    begun = builder.icmp_signed("<=", low, WORD(0))
    crosses = builder.and_(begun, builder.icmp_signed(">", high, WORD(0)))
    return builder.select(crosses, inside, WORD(0)), [None]


def _emit_lines(
    builder: ir.IRBuilder, variant: Variant, broadcast: bool, guarded: bool, sums: list, args: Any
) -> None:
    (window, corner, weights), kind = args[:3], sums[0].allocated_type
    _, pitch, lines, count, _, zeros, *_ = unpack_tuple(builder, window)
    nbytes, order = WORD(VECTORS.bytes // kind.count), _every_second(kind.count)

    def weight(index: ir.Value) -> ir.Value:
        if broadcast:
            return emit_splat(builder, emit_item(builder, weights, index, kind.element), kind.count)
        return emit_item(builder, weights, builder.mul(index, WORD(kind.count)), kind)

    bias = weight(WORD(0))
    for total in sums:
        builder.store(bias, total)
    with for_range(builder, count) as line:
        first, entry = (builder.mul(line.index, WORD(n)) for n in (variant.taps, len(Line._fields)))
        taps = [weight(builder.add(first, WORD(1 + t))) for t in range(variant.taps)]
        step, position = (
            emit_item(builder, lines, builder.add(entry, WORD(i)), WORD) for i in (0, 1)
        )
        values, place = [builder.load(total) for total in sums], corner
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
                at = builder.select(exists, place, zeros)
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
    builder: ir.IRBuilder, variant: Variant, broadcast: bool, sums: list[ir.Value], args: Any
) -> None:
    """Guards cost more than the products, so tiles that touch no edge have a loop without them."""
    (inside, first, stop), kind = args[3:], sums[0].allocated_type
    reach, every = (
        builder.extract_value(args[0], Window._fields.index("reach")),
        2**variant.samples - 1,
    )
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
            value = builder.load(total)
            builder.store(emit_shuffle(builder, value, value, in_order), total)


def sliding_sums(variants: tuple[Variant, ...], broadcast: bool) -> Any:
    """An intrinsic that gives LENGTH vectors of outputs, for a `Window` on one of `variants`.

    `weights` holds the bias and then the taps of each line, as whole vectors or as scalars to
    `broadcast`. A sample counts as zero unless its bit along the line is set in `inside`, and its
    position across the lines is from `first` to `stop`.
    """

    @intrinsic
    def slide(
        _: Any, window: Any, corner: PointerType, weights: Any, inside: Any, first: Any, stop: Any
    ) -> Intrinsic:
        vector, word = VectorType(corner.element), types.int64

        def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
            kind, done = context.get_value_type(vector), builder.append_basic_block()
            sums = [alloca_once(builder, kind) for _ in range(LENGTH)]
            blocks = [builder.append_basic_block() for _ in variants]
            switch = builder.switch(builder.extract_value(args[0], 0), blocks[0])
            for i, (variant, block) in enumerate(zip(variants, blocks, strict=True)):
                switch.add_case(WORD(i), block)
                builder.position_at_end(block)
                _emit_variant(builder, variant, broadcast, sums, args)
                builder.branch(done)
            builder.position_at_end(done)
            return pack_array(builder, [builder.load(total) for total in sums])

        return types.UniTuple(vector, LENGTH)(window, corner, weights, word, word, word), emit

    return slide
