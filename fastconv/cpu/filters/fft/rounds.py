"""Runs the tiles in rounds, until every box is done.

The plain round transforms in the compute dtype. A box that its guard cannot settle cheaply waits
for the precise one, which has 10 to 29 more bits and sums directly whatever is left.
"""

import math
from typing import Any

import numpy as np

from fastconv.core.caching import once
from fastconv.core.first_use import uninterrupted
from fastconv.core.float_mode import in_standard_mode, lasting
from fastconv.core.problem import REMARKS, Problem
from fastconv.cpu import tuning
from fastconv.cpu.filters import direct
from fastconv.cpu.filters.fft import tile
from fastconv.cpu.filters.fft.job import CONTROL, STATES, UNSETTLED, WORKSPACE, round_job
from fastconv.cpu.filters.fft.tile import PATIENT_SECONDS
from fastconv.cpu.filters.fft.tile_state import RECORD_WORDS, WANTS_TIME
from fastconv.cpu.filters.fft.tiling import FftTiling
from fastconv.cpu.filters.fft.work_sharing import PATIENT, STOP
from fastconv.cpu.filters.fft.workspace import TileBuffers


class FftRound:
    def __init__(self, tiling: FftTiling) -> None:
        next_seconds = math.inf if tiling.precise else tuning.FFT_PRECISE_COST * tiling.seconds
        self._workspace = workspace = TileBuffers(tiling, WORKSPACE)
        record, nbytes = tile.describe(tiling, workspace, CONTROL, next_seconds)
        self._records = tiling.banks, -(-nbytes // 8)
        self._job, self.count = round_job(tiling, workspace, record, 8 * self._records[1])
        self._is_long = tiling.seconds / self.count > PATIENT_SECONDS
        axes = [d.axis for d in tiling.natural]
        self.tiling, self._shape = tiling, [a.outputs if a.bank else a.taps for a in axes]
        self._order = sorted(tiling.order, key=lambda number: not axes[number].bank)
        self._spaced = any(
            w.phases > 1 or w.halo >= w.strided.axis.taps for w in tiling.transformed
        )

    def pack(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The taps by bank, part and sheet, and a blank record for each bank."""
        tiling, layouts = self.tiling, self.tiling.transformed
        taps = (
            (weights[0] if tiling.parts > 1 else weights)
            .reshape(self._shape)
            .transpose(self._order)
        )
        if self._spaced:
            numbers = np.ix_(*(range(w.strided.axis.taps) for w in layouts))
            shape = [w.phases for w in layouts] + [w.halo + 1 for w in layouts]
            spaced = np.zeros([*taps.shape[: -len(layouts)], *shape], tiling.problem.compute)
            pairs = list(zip(layouts, numbers, strict=True))
            places: list[Any] = [..., *(tap % w.phases for w, tap in pairs)]
            places += [tap // w.phases * w.jump for w, tap in pairs]
            spaced[tuple(places)] = taps
            taps = spaced
        records = np.empty(self._records, np.int64)
        records[:, :RECORD_WORDS] = 0
        return np.ascontiguousarray(taps, tiling.problem.compute), records

    def run(self, workers: int | None, operands: tuple, control: np.ndarray, patient: bool) -> int:
        operands = (*operands, control, *self._workspace.operands())
        if not (patient or self._is_long):
            return self._job(workers, *operands)
        # A task may now take long, and Ctrl-C cannot wait for it.
        control[PATIENT] = 1
        return uninterrupted(
            lambda: self._job(workers, *operands), stop=lambda: control.put(STOP, 1)
        )


class FftRounds:
    """The rounds of a problem, each built when a call first needs it."""

    def __init__(self, problem: Problem, first: FftTiling) -> None:
        self._problem, self._first = problem, first
        self._rounds: dict[bool, FftRound] = {}

    @once
    def _precise(self) -> FftTiling:
        return FftTiling(self._problem, True, self._first)

    @once
    def _direct(self) -> Any:
        """For a NaN or an Inf on its way to an integer."""
        return direct.prepare(self._problem).run

    def __call__(
        self,
        workers: int | None,
        x: np.ndarray,
        result: np.ndarray,
        weights: np.ndarray,
        kept: dict,
        given: np.ndarray,
    ) -> int:
        """`kept` holds the kernel's spectra, for a caller that keeps its operands."""
        tiling, control, patient = self._first, None, False
        rules, status = self._problem.rules, 0
        while True:
            key = tiling.precise
            if (current := self._rounds.get(key)) is None:
                current = self._rounds.setdefault(key, lasting(FftRound, tiling))
            if control is None:
                control = np.zeros(STATES + current.count, np.int64)
            # Tiles write to the records, so a call takes them, and returns them only if it ends.
            needs_exact = tiling.precise and rules and rules.ignores_offset
            taps, records = kept.pop(current, None) or current.pack(
                given if needs_exact else weights
            )
            status |= current.run(workers, (x, result, taps, given, records), control, patient)
            if in_standard_mode():
                kept[current] = taps, records
            if status & ~REMARKS or not control[UNSETTLED]:
                return status
            wanted, control[:STATES] = int(control[STATES:].max()), 0
            if wanted == WANTS_TIME:
                patient = True
            elif tiling.precise:
                return self._direct(workers, x, result, weights, given)
            else:
                tiling = self._precise
