"""Copies lines of pixels of channels between any two layouts."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.native import Pointer, Real, routine
from fastconv.cpu.native.pointer import (
    WORD,
    Intrinsic,
    PointerType,
    emit_advance,
)
from fastconv.cpu.scattered import emit_at, emit_lanes, emit_load_lanes, emit_store_first
from fastconv.cpu.simd import (
    VectorType,
    emit_transpose,
    lanes,
    load,
    store,
    transpose_square,
)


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
    last_channel = channels - width if channels > width else 0
    from_planes = source_pixel == 1 and target_channel == 1 and channels >= width
    to_planes = source_channel == 1 and target_pixel == 1 and pixels >= width

    if alike and channels >= width:
        for line in range(lines):
            here, there = source + line * source_line, target + line * target_line
            for _ in range(pixels):
                channel = 0
                while channel < last_channel:
                    store(there + channel, load(here + channel))
                    channel += width
                store(there + last_channel, load(here + last_channel))
                here, there = here + source_pixel, there + target_pixel
    elif from_planes or to_planes or channels >= width:
        # A few planes at a time, each from end to end, so that the hardware can prefetch them.
        squares = from_planes or to_planes
        pitch = source_channel if from_planes else source_pixel
        target_pitch = target_pixel if from_planes else target_channel
        count, step = (
            pixels if from_planes else channels,
            width if squares or pixels >= width else 1,
        )
        last_pixel = pixels - step if pixels > step else 0
        for block in range(0, channels, width):
            channel = block if block < last_channel else last_channel
            for line in range(lines):
                start = source + (channel * source_channel + line * source_line)
                end = target + (channel * target_channel + line * target_line)
                left = 0
                while left < pixels:
                    pixel = left if left < last_pixel else last_pixel
                    here, there = start + pixel * source_pixel, end + pixel * target_pixel
                    if step == 1:
                        _copy_spaced(here, source_channel, there, target_channel)
                    elif not squares:
                        for _ in range(width):
                            _copy_spaced(here, source_pixel, there, target_pixel)
                            here, there = here + source_channel, there + target_channel
                    elif count < width:
                        _transpose_narrow(here, pitch, there, target_pitch, count)
                    else:
                        transpose_square(here, pitch, there, target_pitch)
                    left += step
    else:
        for line in range(lines):
            for channel in range(channels):
                here = source + (line * source_line + channel * source_channel)
                there = target + (line * target_line + channel * target_channel)
                left = pixels
                while left >= width:
                    _copy_spaced(here, source_pixel, there, target_pixel)
                    here, there = here + width * source_pixel, there + width * target_pixel
                    left -= width
                while left:
                    left -= 1
                    there[left * target_pixel] = here[left * source_pixel]
    return 0
