"""What the steps that correct flat windows tell each other."""

from typing import Annotated, Any, NamedTuple

from fastconv.cpu.filters.box import Box, TapPlace, offset_in
from fastconv.cpu.runtime import Address, Pointer, Real, inline

Given = Annotated[Any, "Given"]  # the dtype of the caller's own weights
# A window counts as nearly flat only if its spread is under this many times its least sample.
# Beyond that, the bound on Σ|x||k| is the tighter one. This also leaves out zeros, which are right.
MOST_SPREAD = 99
# Of Σ|k|: where NaN is left out, weights of both signs that add up to less have cancelled too far.
LEAST_SHARE = 1 / 32


class TapAxis(NamedTuple):
    """Where one axis's taps find their samples, as in `AxisLayout`, and their weights."""

    taps: int = 1
    phases: int = 1
    phase_pitch: int = 0
    jump: int = 1
    step: TapPlace = TapPlace()  # from a tap to the next of its phase
    weight_stride: int = 0


class Gain(NamedTuple):
    """What one kernel makes of a flat window."""

    kernel: int  # its number in the bank, or -1 before any is measured
    matters: int = 0  # whether the method's own sums can break a rule
    averages: int = 0  # no weight is negative, and they add up to 1
    is_signed: int = 0  # it has weights of both signs
    size: float = 0  # Σ|k|
    total: float = 0  # Σk
    snapped: float = 0  # the same, but exactly 0 or 1 where it is that to within rounding
    imaginary: float = 0  # the factor for the imaginary part of complex samples
    exact_limit: float = 0  # whole samples up to this have exact sums, which no snapping may change
    nearness: float = 0  # samples within this share of each other need their offset taken off
    error_spread: float = 0  # the same as an amount, for each unit of the sums' error


class Kernels(NamedTuple):
    """The caller's weights, one kernel after another, and how a method sums them."""

    weights: Pointer[Any]
    is_wide: int  # they are float64, and not float32
    size: int  # of a kernel, in real numbers
    bank_size: int
    is_complex: int
    tolerance: float  # of Σ|k|
    is_narrow: int  # the sums are float32
    ignores_offset: int
    has_sums: int  # otherwise the outputs hold a mark or leave out NaN, and only flat ones change
    always: int  # flat windows need correcting under any kernel
    roundings: int  # that one product can meet in the method's sums
    precision: float  # their eps, in float32's
    harmless: float  # a smaller Σ|k| has no error that outlasts rounding to an integer
    unseen: float  # a smaller relative error does not outlast rounding to the result
    gain: Pointer[Gain]
    average_nearness: float


def measure_prototype(
    kernels: Pointer[Kernels], given: Pointer[Any], number: int, room: Pointer[Any]
) -> int:
    """`gain.measure`, for whichever dtype the caller's weights have."""
    raise NotImplementedError


class FlatWindows(NamedTuple):
    kernels: Pointer[Kernels]
    gain: Pointer[Gain]
    measure: Address[measure_prototype]
    leading: Pointer[TapAxis]  # the filtered axes before the rows
    leading_count: int
    sheets: int  # the taps of those
    rows: TapAxis
    columns: TapAxis
    imaginary_offset: int  # from a sample's real part, under a complex kernel; otherwise 0
    skip_zeros: int  # so a NaN sample need not spoil its windows
    mean_error: float  # relative, of outputs that leave out NaN; 0 for any others
    cell_rows: int
    cell_columns: int
    shared_probes: Pointer[
        TapPlace
    ]  # pairs of samples that are in the windows of all rows of a cell
    shared_count: int
    probes: Pointer[TapPlace]  # and pairs from all over one window
    probe_count: int
    budget: Pointer[float]  # the products left for summing windows again
    sliding_pitch: int
    sliding: Pointer[Real]  # rows of a cell's samples, on their way to being extremes
    pitch: int
    extremes: Pointer[Real]  # rows of each window's least sample, then of its greatest negated


@inline
def sheet_offsets(windows: FlatWindows, box: Box, sheet: int) -> tuple[int, int]:
    """Of the samples and of the weights, for one tap of the axes before the rows."""
    samples = weights = 0
    for number in range(windows.leading_count):
        axis = windows.leading[number]
        tap, sheet = sheet % axis.taps, sheet // axis.taps
        samples += tap % axis.phases * axis.phase_pitch
        samples += tap // axis.phases * offset_in(box, axis.step)
        weights += tap * axis.weight_stride
    return samples, weights


@inline
def taps_in_phase(axis: TapAxis, phase: int) -> int:
    return (axis.taps - phase + axis.phases - 1) // axis.phases
