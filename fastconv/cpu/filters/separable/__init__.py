"""The separable method: a kernel that is an outer product, applied as one 1-D pass for each axis.

Every pass is the direct loop. The axes before the rows are reduced first, across the whole box;
then the rows and the columns take turns on a few rows at a time, which stay in L1. A derivative
goes before all others, whose rounding errors would otherwise drown its differences.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.problem import Problem, Runner
from fastconv.core.strided_axes import UNIT
from fastconv.cpu.filters import direct, register_tiles
from fastconv.cpu.filters.boxes import Loop, box_job, column_granule, loop_job
from fastconv.cpu.filters.direct import differences
from fastconv.cpu.filters.direct.inner_loops import ANY_WIDTH, PAIRED, UNSHARED
from fastconv.cpu.filters.grid import AxisLayout, Grid, grid_of
from fastconv.cpu.filters.register_tiles import ROWS
from fastconv.cpu.filters.separable import factorize, moving_sum_float, moving_sum_int
from fastconv.cpu.runtime import Pointer, Real, Scratch, call, inline, routine
from fastconv.cpu.runtime.aligned import round_up, row_pitch
from fastconv.cpu.runtime.indices import clamp, pulled_in

REQUIRES = "one real kernel that is an outer product of 1-D kernels"
HANDOVER_OPERATIONS = 4  # in FMAs' worth of time: a loop starts twice for every few rows
BOX_LOOPS = (moving_sum_int, moving_sum_float)  # for kernels of equal weights
BAND_BYTES = 12 << 10  # of the rows between two passes
ONE = AxisLayout(UNIT, 1, 1, 1)


class _Pass(NamedTuple):
    loop: int
    settings: Pointer[Any]
    factor: int  # where its weights start
    sums: Pointer[Real]
    pitch: int
    rows: int
    columns: int


class _Passes(NamedTuple):
    leading: Pointer[_Pass]
    leading_count: int
    plane_pitch: int
    row_pitch: int
    down: _Pass  # its `columns` are those beyond the box's own
    across: _Pass  # its `loop` is 0 if there is nothing to do
    least_columns: int


@inline
def _run(
    step: _Pass, source: Pointer, weights: Pointer, sums: Pointer, pitch: int, rows: int, width: int
) -> None:
    call(step.loop, step.settings, source, weights + step.factor, sums, 0, pitch, 1, rows, width)


@routine
def run_passes(
    settings: Pointer[_Passes],
    source: Pointer[Real],
    weights: Pointer[Real],
    sums: Pointer[Real],
    plane_pitch: int,
    row_pitch: int,
    planes: int,
    rows: int,
    columns: int,
) -> int:
    passes = settings[0]
    down, across = passes.down, passes.across
    for number in range(passes.leading_count):
        step = passes.leading[number]
        _run(step, source, weights, step.sums, step.pitch, step.rows, step.columns)
        source = step.sums
    wide = down.columns + (columns if columns > passes.least_columns else passes.least_columns)
    rows = rows if rows > ROWS else ROWS
    for plane in range(planes):
        for top in range(0, rows, down.rows):
            row = pulled_in(top, ROWS, rows)
            band = clamp(rows - row, 0, down.rows)
            samples = source + (plane * passes.plane_pitch + row * passes.row_pitch)
            results = sums + (plane * plane_pitch + row * row_pitch)
            if across.loop:
                _run(down, samples, weights, down.sums, down.pitch, band, wide)
                _run(across, down.sums, weights, results, row_pitch, band, columns)
            else:
                _run(down, samples, weights, results, row_pitch, band, columns)
    return 0


def _filtered_axes(problem: Problem) -> list[int]:
    return [axis.taps for axis in problem.geometry if axis.taps > 1]


def _is_flat(grid: Grid) -> bool:
    """Whether the last pass runs on flat tiles."""
    return register_tiles.pairs_taps(grid) and register_tiles.covered(
        grid, True
    ) < 1.2 * register_tiles.covered(grid, False)


def factor_finder(problem: Problem) -> Callable[[np.ndarray], np.ndarray | None]:
    """What finds the weights of the factored problem in a dense float kernel."""
    strided_axes = grid_of(problem._replace(factored=True)).strided_axes
    first = next(d.factor_start for d in strided_axes if d.axis.taps > 1)
    eps = factorize.tolerance(problem)
    return lambda weights: factorize.float_factors(weights, first, eps)


def _late_derivative(grid: Grid) -> int | None:
    """The dimension of the first derivative, if another one would be filtered before it."""
    first = grid.problem.derivatives[:1]
    filtered = [n for n, d in enumerate(grid.strided_axes) if d.axis.taps > 1]
    return next((n for n in filtered[1:] if grid.strided_axes[n].derivative in first), None)


def _pass(problem: Problem, down: AxisLayout, across: AxisLayout, flat: bool, **room: Any) -> _Pass:
    """Along whichever of the two has taps."""
    strided = (down if down.strided.axis.taps > 1 else across).strided
    layouts = [
        ONE,
        *(w._replace(strided=w.strided._replace(weight_stride=1)) for w in (down, across)),
    ]
    # The weights end with a 1, for an axis of one tap.
    factor = strided.factor_start if strided.axis.taps > 1 else sum(_filtered_axes(problem))
    if strided.derivative:
        loop = differences.loop_for(strided.derivative, problem.compute, flat)
        return _Pass(loop.address, loop.settings(layouts), factor, **room)
    address = register_tiles.cover.compile(Real=problem.compute)
    return _Pass(address, direct.stencil(problem, layouts, flat), factor, **room)


def _settings(grid: Grid, given: list[AxisLayout]) -> _Passes:
    problem, itemsize, layouts = grid.problem, grid.problem.compute.itemsize, list(given)
    passes, late = [], _late_derivative(grid)
    if late is not None:  # the reader's whole buffer is one long row to it, and keeps its layout
        w, size = layouts[late], layouts[0].phase_pitch
        room = {"sums": Scratch(size * itemsize), "pitch": 0, "rows": 1}
        passes.append(_pass(problem, ONE, w, True, **room, columns=size - w.halo * w.pitch))
        layouts[late] = w._replace(strided=UNIT)
    *leading, rows, columns = layouts
    # In the reader's buffer, everything inside an axis is one contiguous run to filter along it.
    for w in leading:
        if w.strided.axis.taps > 1:
            room = {"sums": Scratch(w.box * w.pitch * itemsize), "pitch": w.pitch, "rows": w.box}
            passes.append(_pass(problem, w, ONE, w.box < ROWS, **room, columns=w.pitch))
    beyond = (columns.phases - 1) * columns.phase_pitch + columns.halo * columns.pitch
    pitch = row_pitch(columns.box * columns.pitch + beyond, itemsize)
    band = ROWS * max(1, BAND_BYTES // (ROWS * pitch * itemsize))
    room = {"sums": Scratch(band * pitch * itemsize), "pitch": pitch, "rows": band}
    down = _pass(problem, rows, ONE, False, **room, columns=beyond)
    across = _pass(problem, ONE._replace(pitch=pitch), columns, _is_flat(grid), **room, columns=0)
    if columns.strided.axis.taps == 1:
        down, across = down._replace(rows=round_up(rows.box, ROWS)), across._replace(loop=0)
    return _Passes(
        leading=passes,
        leading_count=len(passes),
        plane_pitch=leading[-1].pitch,
        row_pitch=rows.pitch,
        down=down,
        across=across,
        least_columns=register_tiles.granule(problem.compute, _is_flat(grid))[1],
    )


def _finds_edges(grid: Grid) -> bool:
    """Whether the kernel is 3×3, with a first difference along one axis."""
    derivatives, taps = grid.problem.derivatives, [d.axis.taps for d in grid.strided_axes]
    return [d.is_odd for d in derivatives] == [True] and taps[-2:] == [3, 3] and max(taps[:-2]) == 1


def supports(problem: Problem) -> bool:
    # A 1-D kernel is its own factor, even with taps for the two parts of a complex sample.
    spatial = [axis for number, axis in enumerate(problem.geometry) if number != problem.fill_axis]
    return problem.factored or sum(axis.taps > 1 for axis in spatial) < 2


def cost(problem: Problem) -> float:
    return min(_passes_cost(problem), *(loop.cost(problem) for loop in BOX_LOOPS))


@cached
def _passes_cost(problem: Problem) -> float:
    if not problem.factored:
        return direct.cost(problem)
    grid = grid_of(problem)
    *leading, rows, columns = (d.axis for d in grid.strided_axes)
    variant = PAIRED if _is_flat(grid) else UNSHARED
    across = direct.operations(1, columns.taps, variant, problem.compute)
    downs = [
        direct.operations(a.taps, 1, ANY_WIDTH, problem.compute)
        for a in (*leading, rows)
        if a.taps > 1
    ]
    # The earlier passes also filter the halos of the later ones, and the columns between strides.
    spread = columns.stride * (1 + columns.extent / min(grid.shape[2], 300))
    return register_tiles.seconds(
        grid,
        HANDOVER_OPERATIONS
        + 1.15 * across
        + 1.15 * spread * sum(downs) * (1.9 if len(downs) > 1 else 1),
    )


def prepare(problem: Problem) -> Runner:
    box_loop = min(BOX_LOOPS, key=lambda loop: loop.cost(problem))
    if box_loop.cost(problem) < _passes_cost(problem):
        return box_loop.prepare(problem)
    if not problem.factored:
        return direct.prepare(problem)
    grid, seconds = grid_of(problem), cost(problem)
    if _finds_edges(grid):
        return Runner(loop_job(grid, differences.edges_loop(problem.compute), seconds))
    rows, samples = ROWS, register_tiles.granule(problem.compute, _is_flat(grid))[1]
    through_planes = any(d.axis.taps > 1 for d in grid.strided_axes[:-2])
    planes = ROWS if grid.strided_axes[-3].axis.taps > 1 and grid.shape[0] >= ROWS else 1
    box = grid.choose_box((planes, rows, column_granule(grid, samples)), seconds)
    roundings = sum(min(taps, register_tiles.BLOCK_TAPS + 20) for taps in _filtered_axes(problem))
    loop = Loop(
        address=run_passes.compile(Real=problem.compute),
        settings=lambda layouts: _settings(grid, layouts),
        granule=(rows, samples),
        roundings=0 if problem.derivatives else roundings + 2 * factorize.tolerance(problem),
        in_place=not (through_planes or _is_flat(grid) or _late_derivative(grid)),
    )
    return Runner(box_job(grid, box, loop, seconds))
