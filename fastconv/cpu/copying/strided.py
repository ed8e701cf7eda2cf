"""Copies lines of pixels of channels between any two layouts."""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.copying.rectangles import load_spaced
from fastconv.cpu.runtime import Pointer, Real, inline, itemsize, routine
from fastconv.cpu.runtime.indices import pulled_in
from fastconv.cpu.runtime.pointer import WORD, Intrinsic, PointerType, emit_advance
from fastconv.cpu.simd import (
    VectorType,
    emit_shuffle,
    emit_transpose,
    lanes,
    load,
    store,
    transpose_square,
)
from fastconv.cpu.simd.masked import (
    emit_at,
    emit_item,
    emit_lanes,
    emit_load_lanes,
    emit_store_first,
)


class _Axis(NamedTuple):
    length: int
    source: int  # strides, in elements
    target: int


@intrinsic
def _transpose_narrow(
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
        emit_store_first(builder, args[2], args[3], emit_transpose(builder, rows), args[4])

    return types.none(source, types.int64, target, types.int64, types.int64), emit


@intrinsic
def _transpose_alternate(
    _: Any, source: PointerType, pitch: Any, target: PointerType, target_pitch: Any
) -> Intrinsic:
    """`transpose_square` for every second element of each row."""
    vector, count = VectorType(source.element), VectorType(source.element).lanes

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        kind, rows = context.get_value_type(vector), []
        picked = [*range(0, count, 2), *range(count + 1, 2 * count, 2)]
        for i in range(count):
            starts = (builder.add(builder.mul(args[1], WORD(i)), WORD(j)) for j in (0, count - 1))
            first, second = (emit_item(builder, args[0], start, kind) for start in starts)
            rows.append(emit_shuffle(builder, first, second, picked))
        emit_store_first(builder, args[2], args[3], emit_transpose(builder, rows), WORD(count))

    return types.none(source, types.int64, target, types.int64), emit


@intrinsic
def _copy_spaced(
    _: Any, source: PointerType, step: Any, target: PointerType, target_step: Any
) -> Intrinsic:
    """A vector's worth of elements, one by one."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        kind = context.get_value_type(source.element)
        for i in map(WORD, range(VectorType(source.element).lanes)):
            value = builder.load(emit_at(builder, args[0], builder.mul(args[1], i), kind), align=1)
            builder.store(value, emit_at(builder, args[2], builder.mul(args[3], i), kind), align=1)

    return types.none(source, types.int64, target, types.int64), emit


@inline
def _copy_pixels(
    source: Pointer, target: Pointer, line: _Axis, pixel: _Axis, channels: int
) -> None:
    last, lines = channels - lanes(source), line.length
    while lines:
        here, there, pixels = source, target, pixel.length
        while pixels:
            channel = 0
            while channel < last:
                store(there + channel, load(here + channel))
                channel += lanes(source)
            store(there + last, load(here + last))
            here, there, pixels = here + pixel.source, there + pixel.target, pixels - 1
        source, target, lines = source + line.source, target + line.target, lines - 1


@inline
def _copy_blocks(
    source: Pointer, target: Pointer, line: _Axis, pixel: _Axis, channel: _Axis
) -> None:
    """A vector of planes at a time, each from end to end, so that the hardware prefetches them."""
    width, wide = lanes(source), pixel.length >= lanes(source)
    from_planes = pixel.source == 1 and channel.target == 1
    to_planes = channel.source == 1 and pixel.target == 1 and wide
    alternate = pixel.source == 2 and channel.target == 1 and wide
    across, along = (channel, pixel) if from_planes else (pixel, channel)
    step = width if from_planes or wide else 1
    for block in range(0, channel.length, width):
        c = pulled_in(block, width, channel.length) if channel.length > width else 0
        for i in range(line.length):
            start = source + (c * channel.source + i * line.source)
            end, left = target + (c * channel.target + i * line.target), 0
            while left < pixel.length:
                j = pulled_in(left, step, pixel.length) if left else 0
                here, there = start + j * pixel.source, end + j * pixel.target
                if from_planes or to_planes:
                    if along.length < width:
                        _transpose_narrow(here, across.source, there, along.target, along.length)
                    else:
                        transpose_square(here, across.source, there, along.target)
                elif alternate:
                    _transpose_alternate(here, channel.source, there, pixel.target)
                elif wide:
                    for _ in range(width):
                        _copy_spaced(here, pixel.source, there, pixel.target)
                        here, there = here + channel.source, there + channel.target
                else:
                    _copy_spaced(here, channel.source, there, channel.target)
                left += step


@inline
def _copy_lines(
    source: Pointer, target: Pointer, line: _Axis, pixel: _Axis, channel: _Axis
) -> None:
    width, spacing = lanes(source), pixel.source * itemsize(source)
    gathered = pixel.length if pixel.target == 1 and pixel.length >= width else 0
    for i in range(line.length):
        for c in range(channel.length):
            here, left = source + (i * line.source + c * channel.source), 0
            there = target + (i * line.target + c * channel.target)
            while left < gathered:
                j, left = pulled_in(left, width, gathered), left + width
                store(there + j, load_spaced(here + j * pixel.source, spacing, here))
            while left + width <= pixel.length:
                _copy_spaced(here, pixel.source, there, pixel.target)
                here, there = here + width * pixel.source, there + width * pixel.target
                left += width
            while left < pixel.length:
                there[0] = here[0]
                here, there, left = here + pixel.source, there + pixel.target, left + 1


@routine
def move(
    lines: int,
    pixels: int,
    channels: int,
    source: Pointer[Real],
    source_line: int,
    source_pixel: int,
    source_channel: int,
    target: Pointer[Real],
    target_line: int,
    target_pixel: int,
    target_channel: int,
) -> int:
    """The last vector of a row overlaps the one before it, so nothing else is read or written."""
    width = lanes(source)
    if source_line == pixels * source_pixel and target_line == pixels * target_pixel:
        lines, pixels = 1, lines * pixels
    alike = source_channel == 1 and target_channel == 1
    if alike and source_pixel == channels and target_pixel == channels:
        pixels, channels = 1, pixels * channels
    line, pixel = _Axis(lines, source_line, target_line), _Axis(pixels, source_pixel, target_pixel)
    channel = _Axis(channels, source_channel, target_channel)
    if channels < width:
        in_blocks = source_channel == 1 and target_pixel == 1 and pixels >= width
    else:
        in_blocks = source_channel == 1 or target_channel == 1 or pixels < width
    if alike and channels >= width:
        _copy_pixels(source, target, line, pixel, channels)
    elif in_blocks:
        _copy_blocks(source, target, line, pixel, channel)
    else:
        _copy_lines(source, target, line, pixel, channel)
    return 0
