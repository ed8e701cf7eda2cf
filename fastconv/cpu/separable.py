"""The separable method: a kernel that is an outer product, applied as one 1-D pass for each axis.

Every pass is the direct loop. The axes before the rows are reduced first, across the whole box;
then the rows and the columns take turns on a few rows at a time, which stay in L1.
"""

from typing import NamedTuple

from fastconv.core.caching import cached
from fastconv.core.problem import Problem, Runner
from fastconv.cpu import direct, running, tiles, uniform
from fastconv.cpu.boxes import Loop, box_job, column_granule
from fastconv.cpu.grid import UNIT, Grid, Window, grid_of, row_pitch
from fastconv.cpu.indices import clamp, pulled_in
from fastconv.cpu.native import Pointer, Real, Scratch, call, routine
from fastconv.cpu.sweeps import ANY_WIDTH, PAIRED, UNSHARED
from fastconv.cpu.tiles import ROWS, Stencil

REQUIRES = "one real kernel that is an outer product of 1-D kernels"
HANDOVER_OPERATIONS = 4  # in FMAs' worth of time: a loop starts twice for every few rows
BOX_LOOPS = (running, uniform)  # for kernels of equal weights
BAND_BYTES = 12 << 10  # of the rows between two passes
ONE = Window(UNIT, 1, 1, 1)


class _Pass(NamedTuple):
    stencil: Pointer[Stencil]
    factor: int  # where its weights start
    sums: Pointer[Real]
    pitch: int
    rows: int
    columns: int


class _Passes(NamedTuple):
    direct: int
    leading: Pointer[_Pass]
    leading_count: int
    plane_pitch: int
    row_pitch: int
    down: _Pass  # its `columns` are those beyond the box's own
    across: _Pass
    least_columns: int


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
    loop, down, across = passes.direct, passes.down, passes.across
    for number in range(passes.leading_count):
        step = passes.leading[number]
        factor = weights + step.factor
        call(
            loop, step.stencil, source, factor, step.sums, 0, step.pitch, 1, step.rows, step.columns
        )
        source = step.sums
    wide = down.columns + (columns if columns > passes.least_columns else passes.least_columns)
    rows = rows if rows > ROWS else ROWS
    for plane in range(planes):
        for top in range(0, rows, down.rows):
            row = pulled_in(top, ROWS, rows)
            band, factor = clamp(rows - row, 0, down.rows), weights + down.factor
            samples = source + (plane * passes.plane_pitch + row * passes.row_pitch)
            call(loop, down.stencil, samples, factor, down.sums, 0, down.pitch, 1, band, wide)
            results, factor = (
                sums + (plane * plane_pitch + row * row_pitch),
                weights + across.factor,
            )
            call(loop, across.stencil, down.sums, factor, results, 0, row_pitch, 1, band, columns)
    return 0


def _filtered_axes(problem: Problem) -> list[int]:
    return [axis.taps for axis in problem.geometry if axis.taps > 1]


def _is_flat(grid: Grid) -> bool:
    """Whether the last pass runs on flat tiles."""
    return tiles.pairs_taps(grid) and tiles.covered(grid, True) < 1.2 * tiles.covered(grid, False)


def _settings(grid: Grid, windows: list[Window], loop: int) -> _Passes:
    problem, itemsize = grid.problem, grid.problem.compute.itemsize
    least_columns = tiles.granule(problem.compute, _is_flat(grid))[1]
    *leading, rows, columns = windows

    def stencil(rows: Window, columns: Window, flat: bool = False) -> Stencil:
        return direct.stencil(problem, [ONE, rows, columns], flat)

    def factor(window: Window) -> int:  # the weights end with a 1, for an axis of one tap
        filtered = window.dimension.axis.taps > 1
        return window.dimension.weight_offset if filtered else sum(_filtered_axes(problem))

    # In the reader's buffer, everything inside an axis is one contiguous run to filter along it.
    passes = [
        _Pass(
            stencil(w, ONE, w.box < ROWS),
            factor(w),
            Scratch(w.box * w.pitch * itemsize),
            w.pitch,
            w.box,
            w.pitch,
        )
        for w in leading
        if w.dimension.axis.taps > 1
    ]
    beyond = (columns.phases - 1) * columns.phase_pitch + columns.halo * columns.pitch
    pitch = row_pitch(columns.box * columns.pitch + beyond, itemsize)
    band = ROWS * max(1, BAND_BYTES // (ROWS * pitch * itemsize))
    between = Scratch(band * pitch * itemsize)
    down = _Pass(stencil(rows, ONE), factor(rows), between, pitch, band, beyond)
    across = down._replace(
        stencil=stencil(ONE._replace(pitch=pitch), columns, _is_flat(grid)), factor=factor(columns)
    )
    return _Passes(
        loop, passes, len(passes), leading[-1].pitch, rows.pitch, down, across, least_columns
    )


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
    *leading, rows, columns = (d.axis for d in grid.dimensions)
    variant = PAIRED if _is_flat(grid) else UNSHARED
    across = direct.operations(1, columns.taps, variant, problem.compute)
    downs = [
        direct.operations(a.taps, 1, ANY_WIDTH, problem.compute)
        for a in (*leading, rows)
        if a.taps > 1
    ]
    # The earlier passes also filter the halos of the later ones, and the columns between strides.
    spread = columns.stride * (1 + columns.extent / min(grid.shape[2], 300))
    return tiles.seconds(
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
    rows, samples = ROWS, tiles.granule(problem.compute, _is_flat(grid))[1]
    through_planes = any(d.axis.taps > 1 for d in grid.dimensions[:-2])
    planes = ROWS if grid.dimensions[-3].axis.taps > 1 and grid.shape[0] >= ROWS else 1
    box = grid.choose_box((planes, rows, column_granule(grid, samples)), seconds)
    address = tiles.cover.compile(Real=problem.compute)
    loop = Loop(
        run_passes.compile(Real=problem.compute),
        lambda windows: _settings(grid, windows, address),
        (rows, samples),
        in_place=not (through_planes or _is_flat(grid)),
    )
    return Runner(box_job(grid, box, loop, seconds))
