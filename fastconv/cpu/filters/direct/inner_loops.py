"""The direct method's inner loops: one for each way in which a kernel lets loads be shared."""

from typing import Any

from fastconv.cpu.filters import register_tiles
from fastconv.cpu.filters.register_tiles import ROWS, STRIP, BlockSum, Stencil
from fastconv.cpu.runtime import Pointer, inline, routine
from fastconv.cpu.runtime.indices import clamp, pulled_in
from fastconv.cpu.runtime.pointer import (
    settled,
)
from fastconv.cpu.simd import (
    add,
    lanes,
    load_rows,
    load_strip,
    muladd,
    multiply,
    splat,
    store,
    zero_tile,
)
from fastconv.cpu.simd.masked import AHEAD, prefetch_rows
from fastconv.cpu.simd.tile_sums import MOST_UNROLLED, add_pair, add_rows

# A stencil's variant. Looping over a few taps costs a good share of their FMAs, so these widths
# are unrolled; each is also its own variant.
UNROLLED_WIDTHS = (1, MOST_UNROLLED)
ANY_WIDTH, UNSHARED, PAIRED, THREE_BY_THREE = 0, -1, -2, -3


@inline
def _copy_weights(stencil: Stencil, part: BlockSum, row_step: int, column_step: int) -> None:
    for r in range(part.block.height):
        for c in range(part.block.width):
            weight = part.weights[r * stencil.weight_row + c * stencil.weight_column]
            stencil.workspace[r * row_step + c * column_step] = weight


@inline
def _finish(sums: Pointer, strip: Any) -> None:
    store(sums, add(strip, 0))  # so that zeros give 0.0 under negative weights, and not -0.0


@inline
def _sweep_shared(stencil: Stencil, part: BlockSum, unrolled: int) -> None:
    """A tile's first three rows of samples reach only its upper strips, and the last three only
    its lower ones. So each tile starts in the registers that the one before has finished with,
    and every step has a full set of independent FMAs. Padding the kernel with zeros instead would
    spread NaN and Inf beyond their windows.
    """
    height, width = part.block.height, unrolled or part.block.width
    pitch, sums_pitch, weights = part.sample_row, part.sums_row, stencil.workspace
    # The weights that meet one strip of samples lie at constant distances.
    step, column_step = (unrolled, 1) if unrolled else (1, height)
    _copy_weights(stencil, part, step, column_step)
    taps = unrolled or 1, width, stencil.tap_column, step, column_step
    late, tile = weights + height * step, zero_tile(weights, ROWS, STRIP)
    # Starting from -0.0 folds a strip's first FMA into a multiply, and frees a register.
    zeros, strip, top = multiply(tile[0], -1), STRIP * lanes(weights), 0
    before, unfinished = part.source, part.sums  # the first tile's are written twice
    while top < part.rows + ROWS:
        first, columns, reach, left = pulled_in(top, ROWS, part.rows), part.columns, height, 0
        source, sums = settled(part.source + first * pitch), part.sums + first * sums_pitch
        if top >= part.rows:  # a spare tile finishes the last; a branch below would spill sums
            sums, columns, reach = weights + register_tiles.BLOCK_TAPS, strip, 0
        while left < columns:
            at = pulled_in(left, strip, columns)
            row, last = settled(source + at), settled(before + height * pitch)
            rows, kernel_rows = (row, last), (weights, late)
            tile = add_rows((zeros, tile[1], tile[2], tile[3]), rows, kernel_rows, taps, 1)
            _finish(unfinished + sums_pitch, tile[1])
            rows, kernel_rows = (row + pitch, last + pitch), (weights + step, late + step)
            tile = add_rows((tile[0], zeros, tile[2], tile[3]), rows, kernel_rows, taps, 2)
            _finish(unfinished + 2 * sums_pitch, tile[2])
            rows = row + 2 * pitch, last + 2 * pitch
            kernel_rows = weights + 2 * step, late + 2 * step
            tile = add_rows((tile[0], tile[1], zeros, tile[3]), rows, kernel_rows, taps, 3)
            _finish(unfinished + 3 * sums_pitch, tile[3])
            tile, r = (tile[0], tile[1], tile[2], zeros), 3
            while r < reach:
                rows, kernel_rows = (row + r * pitch, row), (weights + r * step, weights)
                tile, r = add_rows(tile, rows, kernel_rows, taps, ROWS), r + 1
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
def _sweep_3x3(stencil: Stencil, part: BlockSum) -> None:
    """All nine weights stay in registers, which halves the loads; a tile goes vector by vector."""
    upper = _three_weights(stencil, part.weights)
    middle = _three_weights(stencil, part.weights + stencil.weight_row)
    lower = _three_weights(stencil, part.weights + 2 * stencil.weight_row)
    pitch, step, sums_pitch = part.sample_row, stencil.tap_column, part.sums_row
    zero, top = splat(part.sums, 0), 0
    while top < part.rows:
        first, left = pulled_in(top, ROWS, part.rows), 0
        source, target = part.source + first * pitch, part.sums + first * sums_pitch
        while left < part.columns:
            at = pulled_in(left, lanes(source), part.columns)
            row, sums = settled(source + at), settled(target + at)
            prefetch_rows(row + (2 * pitch + AHEAD * lanes(row)), pitch, ROWS)
            prefetch_rows(sums + AHEAD * lanes(row), sums_pitch, ROWS)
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
def _feed_unshared(stencil: Stencil, _: BlockSum, taps: int, corner: Pointer, pitch: int) -> Any:
    tile, tap = zero_tile(corner, ROWS, STRIP), 0
    while tap < taps:
        samples = settled(corner + stencil.offsets[tap])
        tile, tap = _add_tap(tile, samples, pitch, stencil.workspace[tap]), tap + 1
    return tile


@inline
def _feed_paired(stencil: Stencil, part: BlockSum, _: int, corner: Pointer, __: int) -> Any:
    tile, apart, block = zero_tile(corner, ROWS, STRIP), lanes(corner), part.block
    for r in range(block.height):
        row, weights = (
            corner + r * stencil.row_jump * part.sample_row,
            stencil.workspace + r * block.width,
        )
        for first in range(0, block.width, 2 * apart):
            stop = clamp(block.width, first, first + apart)
            pairs_stop = clamp(block.width - apart, first, stop)
            for c in range(first, pairs_stop):
                tile = add_pair(tile, row + c, weights[c], weights[c + apart])
            for c in range(pairs_stop, stop):
                tile = _add_tap(tile, row + c, STRIP * apart, weights[c])
    return tile


_sweep_unshared, _sweep_paired = (
    register_tiles.tile_sweep(_feed_unshared),
    register_tiles.tile_sweep(_feed_paired),
)


@inline
def _holds_nan(part: BlockSum) -> bool:
    found = False
    for row in range(part.rows):
        sums = part.sums + row * part.sums_row
        for column in range(part.columns):
            found |= sums[column] != sums[column]
    return found


@routine
def sweep(settings: Pointer[Stencil]) -> int:
    """Weights of zero add nothing to a finite sum, so where loads are shared they multiply like
    any other. Only if that meets a NaN or Inf is the patch summed again without them.
    """
    stencil, part = settings[0], settings[0].part[0]
    variant, area = stencil.variant, part.block.height * part.block.width
    if stencil.skip_zeros and 2 * register_tiles.list_taps(stencil, part) < area + 8:
        variant = UNSHARED
    # Each call is inlined with its constant, which folds the other widths away.
    if variant == PAIRED:
        _sweep_paired(stencil, part)
    elif variant == 1:
        _sweep_shared(stencil, part, 1)
    elif variant == THREE_BY_THREE:
        _sweep_3x3(stencil, part)
    elif variant == 5:
        _sweep_shared(stencil, part, 5)
    elif variant == ANY_WIDTH:
        _sweep_shared(stencil, part, ANY_WIDTH)
    if variant == UNSHARED or (stencil.skip_zeros and _holds_nan(part)):
        _sweep_unshared(stencil, part)
    return 0
