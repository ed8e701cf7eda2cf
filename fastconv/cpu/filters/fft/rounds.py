"""Runs the tiles in rounds, until every box is done.

The plain round transforms in the compute dtype. A box that it cannot finish cheaply waits for a
precise round, in float64 and with as many digits as the boxes ask for. Once all that promises to
cost more than the direct method, that one takes the whole call.
"""

from typing import Any

import numpy as np

from fastconv.core.caching import once
from fastconv.core.first_use import uninterrupted
from fastconv.core.float_mode import in_standard_mode, lasting
from fastconv.core.problem import REMARKS, Problem
from fastconv.core.workers import default_workers
from fastconv.cpu import tuning
from fastconv.cpu.filters import direct
from fastconv.cpu.filters.fft import tile
from fastconv.cpu.filters.fft.buffers import TileBuffers
from fastconv.cpu.filters.fft.job import (
    BOXES,
    BUFFERS,
    CONTROL,
    IMPATIENT,
    STATES,
    UNFINISHED,
    round_job,
)
from fastconv.cpu.filters.fft.tile import PATIENT_SECONDS
from fastconv.cpu.filters.fft.tile_state import RECORD_WORDS, WAITING
from fastconv.cpu.filters.fft.tiling import FftTiling
from fastconv.cpu.filters.fft.work_sharing import CREDIT, PATIENT, STOP

ENDLESS = 1 << 62
TRIFLE = 0.2  # of the direct method's time: what may be spent in vain before giving up for it


class FftRound:
    def __init__(self, tiling: FftTiling, digits: int) -> None:
        self._buffers = buffers = TileBuffers(tiling, BUFFERS)
        record, nbytes = tile.describe(tiling, buffers, CONTROL, digits)
        self._records = tiling.banks, -(-nbytes // 8)
        self._job, self.count = round_job(tiling, digits, buffers, record, 8 * self._records[1])
        self._is_long = tiling.seconds_with(digits) / self.count > PATIENT_SECONDS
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
        operands = (*operands, control, *self._buffers.operands())
        if not (patient or self._is_long):
            return self._job(workers, *operands)
        # A task may now take long, and Ctrl-C cannot wait for it.
        control[PATIENT], workers = 1, workers or default_workers()  # this thread's default
        return uninterrupted(
            lambda: self._job(workers, *operands), stop=lambda: control.put(STOP, 1)
        )


class FftRounds:
    """The rounds of a problem, each built when a call first needs it."""

    def __init__(self, problem: Problem, first: FftTiling) -> None:
        self._problem, self._first = problem, first
        self._rounds: dict[int, FftRound] = {}

    @once
    def _precise(self) -> FftTiling:
        return FftTiling(self._problem, True, self._first)

    @once
    def _direct(self) -> Any:
        return direct.prepare(self._problem).run

    @once
    def _credits(self) -> tuple[int, int]:
        """The cycles that repairs may take in the plain round, and in all precise ones together."""
        seconds, least = direct.cost(self._problem), self._first.seconds
        if seconds < least:  # then the caller asked for this method by name
            return ENDLESS, ENDLESS
        overhead = tuning.FFT_ASSESSING_TILES * least
        spare = max(TRIFLE * seconds, seconds - overhead)
        credit = int(min(ENDLESS, spare / tuning.FFT_CYCLE_SECONDS))
        # Only a precise round can tilt, so it gets to decide if that wastes little.
        return ENDLESS if overhead < TRIFLE * seconds else credit, credit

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
        rules, status, digits = self._problem.rules, 0, tiling.least_digits * tiling.precise
        while True:
            if (current := self._rounds.get(digits)) is None:
                current = self._rounds.setdefault(digits, lasting(FftRound, tiling, digits))
            if control is None:
                control = np.zeros(STATES + current.count, np.int64)
                control[CREDIT] = self._credits[tiling.precise]
            # Tiles write to the records, so a call takes them, and returns them only if it ends.
            needs_exact = tiling.precise and rules and rules.ignores_offset
            taps, records = kept.pop(current, None) or current.pack(
                given if needs_exact else weights
            )
            status |= current.run(workers, (x, result, taps, given, records), control, patient)
            if in_standard_mode() and digits <= tiling.least_digits:
                kept[current] = taps, records
            if status & ~REMARKS:
                return status
            if control[CREDIT] < 0:
                break
            if not control[UNFINISHED]:
                return status
            states, credit = control[STATES:][: control[BOXES]], control[CREDIT]
            if control[IMPATIENT]:
                patient = True
            elif tiling.precise and WAITING in states:  # such as a NaN on its way to an integer
                break
            else:
                digits = max(tiling.least_digits, -int(states.min()))
                if not tiling.precise:  # its wishes are no lower limit, since it cannot tilt
                    tiling, states[states < 0] = self._precise, WAITING
                    credit = self._credits[1]
            control[:STATES] = 0
            control[CREDIT] = credit
        return self._direct(workers, x, result, weights, given)
