"""The lengths that can be transformed, and the stages of each."""

import functools
import math

from fastconv.core.caching import cached

# For each radix, the cycles that a complex vector spends in a stage, there and back.
RADICES = {8: 9.5, 5: 8.5, 4: 6.5, 3: 6.0}
LEAST_MULTIPLE = 4  # no stage has a radix of 2
ODD_FACTORS = (1, 3, 5, 9, 15, 25, 27, 45, 75)  # leave gaps of an eighth at most
LINE_CYCLES = 1500  # to start on a group of rows


def radices(length: int) -> list[int]:
    stages = []
    for radix in RADICES:
        while length % radix == 0 and not (radix == 8 and length // 8 % 4 == 2):
            stages.append(radix)
            length //= radix
    return stages


@functools.cache
def stage_cycles(length: int) -> float:
    """Of all the stages. A lone factor of 2 counts as the share of a stage that it will be."""
    return sum(RADICES[radix] for radix in radices(length)) + RADICES[8] / 3 * (length % 4 == 2)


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
            choices.append((cycles + LINE_CYCLES / columns, columns))
    return min(choices)[1]
