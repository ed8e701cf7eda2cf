"""The direct method's inner loops: one for each way in which a kernel lets loads be shared."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.filters import register_tiles
from fastconv.cpu.filters.register_tiles import ROWS, STRIP, Block, Patch, Stencil
from fastconv.cpu.runtime import Pointer, inline, routine
from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.indices import clamp, pulled_in
from fastconv.cpu.runtime.numba_internals import (
    alloca_once_value,
    for_range,
    gep_inbounds,
    pack_array,
    unpack_tuple,
)
from fastconv.cpu.runtime.pointer import (
    WORD,
    Intrinsic,
    emit_access,
    emit_advance,
    emit_volatile_load,
    settled,
)
from fastconv.cpu.simd import (
    add,
    emit_load,
    emit_muladd,
    emit_splat,
    lanes,
    load_rows,
    load_strip,
    muladd,
    multiply,
    splat,
    store,
    zero_tile,
)

# A stencil's variant. Looping over a few taps costs a good share of their FMAs, so these widths
# are unrolled; each is also its own variant.
UNROLLED_WIDTHS = (1, 5)
ANY_WIDTH, UNSHARED, PAIRED, THREE_BY_THREE = 0, -1, -2, -3


@intrinsic(prefer_literal=True)
def _add_rows(_: Any, tile: Any, rows: Any, weights: Any, taps: Any, split: Any) -> Intrinsic:
    """Add rows[0] to the tile's first `split` strips and rows[1] to the others.

    weights[0] and weights[1] are the kernel rows that they would meet in strip 0; each strip
    below meets the kernel row above.
    """
    pointer, parts = rows.dtype, (range(split.literal_value), range(split.literal_value, ROWS))

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        unrolled, width, *steps = unpack_tuple(builder, args[3])
        scalar, nbytes = context.get_value_type(pointer.element), pointer.itemsize(context)
        sample_step, row_step, column_step = (builder.mul(step, WORD(nbytes)) for step in steps)
        sources = list(zip(parts, *(unpack_tuple(builder, a) for a in args[1:3]), strict=True))
        sums = alloca_once_value(builder, args[0])
        slots = [[gep_inbounds(builder, sums, 0, i, j) for j in range(STRIP)] for i in range(ROWS)]

        def add_tap(column: ir.Value, strips: range, row: ir.Value, kernel_row: ir.Value) -> None:
            at = emit_advance(builder, row, builder.mul(column, sample_step))
            samples = unpack_tuple(builder, emit_load(builder, at, args[0].type.element))
            for i in strips:
                offset = builder.sub(
                    builder.mul(column, column_step), builder.mul(WORD(i), row_step)
                )
                at = emit_access(builder, emit_advance(builder, kernel_row, offset), scalar, nbytes)
                # Volatile, or LLVM keeps the weight for the next row and spills a sum instead.
                weight = emit_splat(builder, emit_volatile_load(builder, at), samples[0].type.count)
                for vector, slot in zip(samples, slots[i], strict=True):
                    builder.store(emit_muladd(builder, vector, weight, builder.load(slot)), slot)

        def add_column(column: ir.Value) -> None:
            for source in sources:
                if source[0]:
                    add_tap(column, *source)

        for column in map(WORD, range(max(UNROLLED_WIDTHS))):
            with builder.if_then(builder.icmp_signed("<", column, unrolled)):
                add_column(column)
        with for_range(builder, width, start=unrolled) as loop:
            add_column(loop.index)
        return builder.load(sums)

    return tile(tile, rows, weights, types.UniTuple(types.int64, 5), split), emit


@inline
def _copy_weights(stencil: Stencil, patch: Patch, row_step: int, column_step: int) -> None:
    for r in range(patch.block.height):
        for c in range(patch.block.width):
            weight = patch.weights[r * stencil.weight_row + c * stencil.weight_column]
            stencil.workspace[r * row_step + c * column_step] = weight


@inline
def _finish(sums: Pointer, strip: Any) -> None:
    store(sums, add(strip, 0))  # so that zeros give 0.0 under negative weights, and not -0.0


@inline
def _sweep_shared(stencil: Stencil, patch: Patch, unrolled: int) -> None:
    """A tile's first three rows of samples reach only its upper strips, and the last three only
    its lower ones. So each tile starts in the registers that the one before has finished with,
    and every step has a full set of independent FMAs. Padding the kernel with zeros instead would
    spread NaN and Inf beyond their windows.
    """
    height, width = patch.block.height, unrolled or patch.block.width
    pitch, sums_pitch, weights = stencil.row_pitch, patch.row_pitch, stencil.workspace
    # The weights that meet one strip of samples lie at constant distances.
    step, column_step = (unrolled, 1) if unrolled else (1, height)
    _copy_weights(stencil, patch, step, column_step)
    taps = unrolled or 1, width, stencil.tap_column, step, column_step
    late, tile = weights + height * step, zero_tile(weights, ROWS, STRIP)
    # Starting from -0.0 folds a strip's first FMA into a multiply, and frees a register.
    zeros, strip, top = multiply(tile[0], -1), STRIP * lanes(weights), 0
    before, unfinished = patch.source, patch.sums  # the first tile's are written twice
    while top < patch.rows + ROWS:
        first, columns, reach, left = pulled_in(top, ROWS, patch.rows), patch.columns, height, 0
        source, sums = settled(patch.source + first * pitch), patch.sums + first * sums_pitch
        if top >= patch.rows:  # a spare tile finishes the last; a branch below would spill sums
            sums, columns, reach = weights + register_tiles.BLOCK_TAPS, strip, 0
        while left < columns:
            at = pulled_in(left, strip, columns)
            row, last = settled(source + at), settled(before + height * pitch)
            rows, kernel_rows = (row, last), (weights, late)
            tile = _add_rows((zeros, tile[1], tile[2], tile[3]), rows, kernel_rows, taps, 1)
            _finish(unfinished + sums_pitch, tile[1])
            rows, kernel_rows = (row + pitch, last + pitch), (weights + step, late + step)
            tile = _add_rows((tile[0], zeros, tile[2], tile[3]), rows, kernel_rows, taps, 2)
            _finish(unfinished + 2 * sums_pitch, tile[2])
            rows = row + 2 * pitch, last + 2 * pitch
            kernel_rows = weights + 2 * step, late + 2 * step
            tile = _add_rows((tile[0], tile[1], zeros, tile[3]), rows, kernel_rows, taps, 3)
            _finish(unfinished + 3 * sums_pitch, tile[3])
            tile, r = (tile[0], tile[1], tile[2], zeros), 3
            while r < reach:
                rows, kernel_rows = (row + r * pitch, row), (weights + r * step, weights)
                tile, r = _add_rows(tile, rows, kernel_rows, taps, ROWS), r + 1
            before, unfinished, left = row, settled(sums + at), left + strip
            _finish(unfinished, tile[0])
        top += ROWS


@inline
def _three_weights(stencil: Stencil, row: Pointer) -> Any:
    step = stencil.weight_column
    return splat(row, row[0]), splat(row, row[step]), splat(row, row[2 * step])


@inline
def _add_three(total: Any, samples: Any, weights: Any) -> Any:
    total = muladd(samples[1], weights[1], muladd(samples[0], weights[0], total))
    return muladd(samples[2], weights[2], total)


@inline
def _next_three(row: Pointer, pitch: int, step: int, like: Any) -> tuple[Any, Pointer]:
    below = settled(row + pitch)
    return load_rows(below, step, like), below


@inline
def _sweep_3x3(stencil: Stencil, patch: Patch) -> None:
    """All nine weights stay in registers, which halves the loads; a tile goes vector by vector."""
    upper = _three_weights(stencil, patch.weights)
    middle = _three_weights(stencil, patch.weights + stencil.weight_row)
    lower = _three_weights(stencil, patch.weights + 2 * stencil.weight_row)
    pitch, step, sums_pitch = stencil.row_pitch, stencil.tap_column, patch.row_pitch
    zero, top = splat(patch.sums, 0), 0
    while top < patch.rows:
        first, left = pulled_in(top, ROWS, patch.rows), 0
        source, target = patch.source + first * pitch, patch.sums + first * sums_pitch
        while left < patch.columns:
            at = pulled_in(left, lanes(source), patch.columns)
            row, sums = settled(source + at), settled(target + at)
            a = _add_three(zero, load_rows(row, step, upper), upper)
            samples, row = _next_three(row, pitch, step, upper)
            a, b = _add_three(a, samples, middle), _add_three(zero, samples, upper)
            samples, row = _next_three(row, pitch, step, upper)
            store(sums, _add_three(a, samples, lower))
            b, c = _add_three(b, samples, middle), _add_three(zero, samples, upper)
            samples, row = _next_three(row, pitch, step, upper)
            store(sums + sums_pitch, _add_three(b, samples, lower))
            c, d = _add_three(c, samples, middle), _add_three(zero, samples, upper)
            samples, row = _next_three(row, pitch, step, upper)
            store(sums + 2 * sums_pitch, _add_three(c, samples, lower))
            d = _add_three(d, samples, middle)
            samples, row = _next_three(row, pitch, step, upper)
            store(sums + 3 * sums_pitch, _add_three(d, samples, lower))
            left += lanes(source)
        top += ROWS


@inline
def _add_tap(tile: Any, samples: Pointer, pitch: int, weight: Any) -> Any:
    # Strip by strip: given a whole tile of loads first, LLVM keeps them all and spills a sum.
    return (
        muladd(load_strip(samples, STRIP), weight, tile[0]),
        muladd(load_strip(samples + pitch, STRIP), weight, tile[1]),
        muladd(load_strip(samples + 2 * pitch, STRIP), weight, tile[2]),
        muladd(load_strip(samples + 3 * pitch, STRIP), weight, tile[3]),
    )


@inline
def _feed_unshared(stencil: Stencil, _: Block, taps: int, corner: Pointer, pitch: int) -> Any:
    tile, tap = zero_tile(corner, ROWS, STRIP), 0
    while tap < taps:
        samples = settled(corner + stencil.offsets[tap])
        tile, tap = _add_tap(tile, samples, pitch, stencil.workspace[tap]), tap + 1
    return tile


@intrinsic
def _add_pair(_: Any, tile: Any, samples: Any, near: Any, far: Any) -> Intrinsic:
    """Add two taps that lie one vector apart to a flat tile: each load serves both."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        strips = unpack_tuple(builder, args[0])
        sums = [vector for strip in strips for vector in unpack_tuple(builder, strip)]
        weights = [emit_splat(builder, weight, sums[0].type.count) for weight in args[2:]]
        for i in range(len(sums) + 1):
            at = emit_advance(builder, args[1], WORD(i * VECTORS.bytes))
            vector = emit_load(builder, at, sums[0].type)
            for output, weight in (i - 1, weights[1]), (i, weights[0]):
                if 0 <= output < len(sums):
                    sums[output] = emit_muladd(builder, vector, weight, sums[output])
        rows = [sums[row * STRIP : (row + 1) * STRIP] for row in range(ROWS)]
        return pack_array(builder, [pack_array(builder, row) for row in rows])

    return tile(tile, samples, near, far), emit


@inline
def _feed_paired(stencil: Stencil, block: Block, _: int, corner: Pointer, __: int) -> Any:
    tile, apart = zero_tile(corner, ROWS, STRIP), lanes(corner)
    for r in range(block.height):
        row, weights = corner + r * stencil.tap_row, stencil.workspace + r * block.width
        for first in range(0, block.width, 2 * apart):
            stop = clamp(block.width, first, first + apart)
            pairs_stop = clamp(block.width - apart, first, stop)
            for c in range(first, pairs_stop):
                tile = _add_pair(tile, row + c, weights[c], weights[c + apart])
            for c in range(pairs_stop, stop):
                tile = _add_tap(tile, row + c, STRIP * apart, weights[c])
    return tile


_sweep_unshared, _sweep_paired = (
    register_tiles.tile_sweep(_feed_unshared),
    register_tiles.tile_sweep(_feed_paired),
)


@inline
def _holds_nan(patch: Patch) -> bool:
    found = False
    for row in range(patch.rows):
        sums = patch.sums + row * patch.row_pitch
        for column in range(patch.columns):
            found |= sums[column] != sums[column]
    return found


@routine
def sweep(settings: Pointer[Stencil]) -> int:
    """Weights of zero add nothing to a finite sum, so where loads are shared they multiply like
    any other. Only if that meets a NaN or Inf is the patch summed again without them.
    """
    stencil, patch = settings[0], settings[0].patch[0]
    variant, area = stencil.variant, patch.block.height * patch.block.width
    if stencil.skip_zeros and 2 * register_tiles.list_taps(stencil, patch) < area + 8:
        variant = UNSHARED
    # Each call is inlined with its constant, which folds the other widths away.
    if variant == PAIRED:
        _sweep_paired(stencil, patch)
    elif variant == 1:
        _sweep_shared(stencil, patch, 1)
    elif variant == THREE_BY_THREE:
        _sweep_3x3(stencil, patch)
    elif variant == 5:
        _sweep_shared(stencil, patch, 5)
    elif variant == ANY_WIDTH:
        _sweep_shared(stencil, patch, ANY_WIDTH)
    if variant == UNSHARED or (stencil.skip_zeros and _holds_nan(patch)):
        _sweep_unshared(stencil, patch)
    return 0
