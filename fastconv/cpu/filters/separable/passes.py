"""One 1-D pass for each axis of a kernel that is an outer product. Every pass is a direct loop.

The axes before the rows are reduced first, across the whole box; then the rows and the columns take
turns on a few rows at a time, which stay in L1. A derivative goes before all others, whose rounding
errors would otherwise drown its differences.
"""

from typing import Any, NamedTuple

from fastconv.core.caching import cached
from fastconv.core.problem import Problem, Runner
from fastconv.core.strided_axes import UNIT
from fastconv.cpu import tuning
from fastconv.cpu.filters import direct, register_tiles
from fastconv.cpu.filters.box import Box, Loop, sum_box
from fastconv.cpu.filters.boxes import box_job, column_granule
from fastconv.cpu.filters.direct import differences, tiled
from fastconv.cpu.filters.direct.inner_loops import ANY_WIDTH, PAIRED, UNSHARED
from fastconv.cpu.filters.grid import AxisLayout, Grid, grid_of
from fastconv.cpu.filters.register_tiles import ROWS
from fastconv.cpu.filters.separable import factorize
from fastconv.cpu.runtime import UNUSED, Address, Pointer, Real, Scratch, call, inline, routine
from fastconv.cpu.runtime.aligned import round_up, row_pitch
from fastconv.cpu.runtime.indices import at_least, clamp, pulled_in

BAND_BYTES = 12 << 10  # of the rows between two passes
ONE = AxisLayout(UNIT, 1, 1, 1)


class _AxisPass(NamedTuple):
    loop: Address[sum_box]  # 0 if there is nothing to do
    settings: Pointer[Any]
    factor: int  # where its weights start


_NO_PASS = _AxisPass(0, UNUSED, 0)


class _WholePass(NamedTuple):
    """One over the whole box, whose sums lie as its samples did."""

    along: _AxisPass
    sums: Pointer[Real]
    planes: int  # 0 for those of the box
    rows: int  # for the derivative, these two are what it needs beyond the box
    columns: int


class _Passes(NamedTuple):
    derivative: _WholePass
    leading: Pointer[_WholePass]
    leading_count: int
    down: _AxisPass
    across: _AxisPass
    band: Pointer[Real]  # the rows between those two
    band_rows: int
    band_pitch: int
    beyond: int  # the samples of a row past the box's columns
    least_columns: int


@inline
def _run(step: _AxisPass, weights: Pointer, source: Any, target: Any, size: Any) -> None:
    """`source` and `target` are a pointer with its two pitches."""
    box = Box(
        samples=source[0],
        sample_plane=source[1],
        sample_row=source[2],
        sums=target[0],
        sums_plane=target[1],
        sums_row=target[2],
        planes=size[0],
        rows=size[1],
        columns=size[2],
    )
    call(step.loop, step.settings, box, weights + step.factor)


@routine
def run_passes(settings: Pointer[_Passes], box: Box, weights: Pointer[Real]) -> int:
    p, source, plane_pitch, pitch = settings[0], box.samples, box.sample_plane, box.sample_row
    rows, columns = at_least(box.rows, ROWS), at_least(box.columns, p.least_columns)
    first = p.derivative
    if first.along.loop:
        planes = first.planes if first.planes else box.planes
        samples, sums = (source, plane_pitch, pitch), (first.sums, plane_pitch, pitch)
        _run(
            first.along,
            weights,
            samples,
            sums,
            (planes, rows + first.rows, columns + first.columns),
        )
        source = first.sums
    for number in range(p.leading_count):
        step = p.leading[number]
        samples, sums = (source, 0, step.columns), (step.sums, 0, step.columns)
        _run(step.along, weights, samples, sums, (1, step.rows, step.columns))
        source = step.sums
    between = p.band, 0, p.band_pitch
    for plane in range(box.planes):
        for top in range(0, rows, p.band_rows):
            row = pulled_in(top, ROWS, rows)
            band = clamp(rows - row, 0, p.band_rows)
            samples = source + (plane * plane_pitch + row * pitch), 0, pitch
            sums = box.sums + (plane * box.sums_plane + row * box.sums_row), 0, box.sums_row
            if p.across.loop:
                _run(p.down, weights, samples, between, (1, band, columns + p.beyond))
                _run(p.across, weights, between, sums, (1, band, box.columns))
            else:
                _run(p.down, weights, samples, sums, (1, band, box.columns))
    return 0


def _filtered_taps(problem: Problem) -> list[int]:
    return [axis.taps for axis in problem.geometry if axis.taps > 1]


def _ends_in_one_row(grid: Grid) -> bool:
    """Whether the last pass runs on tiles that lie in one row."""
    in_one_row, in_rows = (register_tiles.covered(grid, in_one_row) for in_one_row in (True, False))
    return register_tiles.pairs_taps(grid) and in_one_row < 1.2 * in_rows


def _late_derivative(grid: Grid) -> int | None:
    """The axis of the first derivative, if another one would be filtered before it."""
    first = grid.problem.derivatives[:1]
    filtered = [n for n, d in enumerate(grid.strided_axes) if d.axis.taps > 1]
    return next((n for n in filtered[1:] if grid.strided_axes[n].derivative in first), None)


def _along(problem: Problem, layouts: list[AxisLayout], in_one_row: bool = False) -> _AxisPass:
    """The pass along whichever of these has taps."""
    strided = max((layout.strided for layout in layouts), key=lambda d: d.axis.taps)
    layouts = [w._replace(strided=w.strided._replace(weight_stride=1)) for w in layouts]
    # The weights end with a 1, for an axis of one tap.
    factor = strided.factor_start if strided.axis.taps > 1 else sum(_filtered_taps(problem))
    if strided.derivative:
        loop = differences.loop_for(strided.derivative, problem.compute, in_one_row)
        return _AxisPass(loop.address, loop.settings(layouts), factor)
    address = register_tiles.cover.compile(Real=problem.compute)
    return _AxisPass(address, tiled.stencil(problem, layouts, in_one_row), factor)


def _beyond(columns: AxisLayout) -> int:
    return (columns.phases - 1) * columns.phase_pitch + columns.halo * columns.pitch


def _derivative_pass(grid: Grid, layouts: list[AxisLayout], late: int | None) -> _WholePass:
    """In the reader's buffer, where the samples of any axes before the planes are more planes."""
    if late is None:
        return _WholePass(along=_NO_PASS, sums=UNUSED, planes=0, rows=0, columns=0)
    (planes, rows, columns), size, own = layouts[-3:], layouts[0].phase_pitch, layouts[late]
    alone = [w if w is own else w._replace(strided=UNIT) for w in layouts]
    is_sheet = all(w.strided.axis.taps == 1 for w in layouts[:-2])
    spanned = own.halo * own.pitch if own not in (rows, columns) else 0
    return _WholePass(
        along=_along(grid.problem, alone),
        sums=Scratch(grid.problem.compute, size),
        planes=0 if is_sheet else (size - spanned) // planes.pitch,
        rows=rows.halo * (own is not rows),
        columns=_beyond(columns) * (own is not columns),
    )


def _settings(grid: Grid, layouts: list[AxisLayout]) -> _Passes:
    problem, dtype, late = grid.problem, grid.problem.compute, _late_derivative(grid)
    derivative = _derivative_pass(grid, layouts, late)
    *leading, rows, columns = (
        w._replace(strided=UNIT) if number == late else w for number, w in enumerate(layouts)
    )
    # In the reader's buffer, everything inside an axis is one contiguous run to filter along it.
    whole = [
        _WholePass(
            along=_along(problem, [ONE, w, ONE], w.box < ROWS),
            sums=Scratch(dtype, w.box * w.pitch),
            planes=1,
            rows=w.box,
            columns=w.pitch,
        )
        for w in leading
        if w.strided.axis.taps > 1
    ]
    pitch = row_pitch(columns.box * columns.pitch + _beyond(columns), dtype.itemsize)
    band_rows, in_one_row = (
        ROWS * max(1, BAND_BYTES // (ROWS * pitch * dtype.itemsize)),
        _ends_in_one_row(grid),
    )
    goes_across = columns.strided.axis.taps > 1
    return _Passes(
        derivative=derivative,
        leading=whole,
        leading_count=len(whole),
        down=_along(problem, [ONE, rows, ONE]),
        across=_along(problem, [ONE, ONE, columns], in_one_row) if goes_across else _NO_PASS,
        band=Scratch(dtype, band_rows * pitch * goes_across),
        band_rows=band_rows if goes_across else round_up(rows.box, ROWS),
        band_pitch=pitch,
        beyond=_beyond(columns),
        least_columns=register_tiles.granule(dtype, in_one_row)[1],
    )


@cached
def cost(problem: Problem) -> float:
    if not problem.factored:  # a kernel along one axis is its own factor
        return direct.cost(problem)
    grid, dtype = grid_of(problem), problem.compute
    *leading, rows, columns = (d.axis for d in grid.strided_axes)
    across = tiled.fmas(1, columns.taps, PAIRED if _ends_in_one_row(grid) else UNSHARED, dtype)
    downs = [tiled.fmas(a.taps, 1, ANY_WIDTH, dtype) for a in (*leading, rows) if a.taps > 1]
    # The earlier passes also filter the halos of the later ones, and the columns between strides.
    spread = columns.stride * (1 + columns.extent / min(grid.shape[2], 300))
    spread *= tuning.PLANE_PASS_SLOWDOWN if len(downs) > 1 else 1
    fmas = tuning.PASS_HANDOVER_FMAS + tuning.PASS_SLOWDOWN * (across + spread * sum(downs))
    return register_tiles.seconds(grid, fmas)


def prepare(problem: Problem) -> Runner:
    if not problem.factored:
        return direct.prepare(problem)
    grid, seconds = grid_of(problem), cost(problem)
    samples = register_tiles.granule(problem.compute, _ends_in_one_row(grid))[1]
    through_planes = any(d.axis.taps > 1 for d in grid.strided_axes[:-2])
    planes = ROWS if grid.strided_axes[-3].axis.taps > 1 and grid.shape[0] >= ROWS else 1
    roundings = sum(min(taps, register_tiles.BLOCK_TAPS + 20) for taps in _filtered_taps(problem))
    loop = Loop(
        address=run_passes.compile(Real=problem.compute),
        settings=lambda layouts: _settings(grid, layouts),
        granule=(ROWS, samples),
        roundings=0 if problem.derivatives else roundings + 2 * factorize.tolerance(problem),
        in_place=not (through_planes or _ends_in_one_row(grid) or _late_derivative(grid)),
    )
    box = grid.choose_box((planes, ROWS, column_granule(grid, samples)), seconds)
    return Runner(box_job(grid, loop, seconds, box))
