"""The lengths that can be transformed, and the stages of each."""

import functools
import math

from fastconv.core.caching import cached
from fastconv.cpu import tuning
from fastconv.cpu.simd.butterflies import RADICES

LEAST_MULTIPLE = 4  # no stage has a radix of 2
ODD_FACTORS = (1, 3, 5, 9, 15, 25, 27, 45, 75)  # leave gaps of an eighth at most


def radices(length: int) -> list[int]:
    stages = []
    for radix in RADICES:
        while length % radix == 0 and not (radix == 8 and length // 8 % 4 == 2):
            stages.append(radix)
            length //= radix
    return stages


@cached
def stage_cycles(length: int) -> float:
    """Of all the stages. A lone factor of 2 counts as the share of a stage that it will be."""
    each = {
        8: tuning.FFT_RADIX_8_CYCLES,
        5: tuning.FFT_RADIX_5_CYCLES,
        4: tuning.FFT_RADIX_4_CYCLES,
        3: tuning.FFT_RADIX_3_CYCLES,
    }
    return sum(each[radix] for radix in radices(length)) + each[8] / 3 * (length % 4 == 2)


@functools.cache
def multiples(factor: int) -> list[int]:
    return sorted(factor * odd << power for odd in ODD_FACTORS for power in range(56))


@cached
def folded_columns(samples: int, length: int, multiple: int) -> int:
    """The columns of a tile of real samples whose lines of this length are folded into rows."""
    # Columns stay in L1, unless the tile is so long that their twists would take much memory.
    most, choices = max(128, math.isqrt(samples)), []
    for columns in multiples(multiple):
        if columns > most:
            break
        if length % columns == samples % (2 * multiple * columns) == 0:
            cycles = stage_cycles(samples // 2 // columns) + stage_cycles(columns)
            choices.append((cycles + tuning.FFT_LINE_CYCLES / columns, columns))
    return min(choices)[1]
