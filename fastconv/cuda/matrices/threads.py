"""How a GPU's threads share the entries of an im2col or Toeplitz matrix.

Along one axis, the rows of interior outputs differ only by a constant shift. So a thread works out
one entry of one row, which takes divisions and the boundary's rule, and then repeats it for later
outputs with two additions each. Neighbouring threads hold neighbouring entries, so every store of
a warp is contiguous. An output that a thread works out is a *stand-in* for those that follow.
"""

import math
from typing import NamedTuple

from fastconv.core.geometry import Geometry
from fastconv.cuda.language import lang

THREADS = 256
MOST_REPEATS = 32
BATCH = 8  # repeats whose loads are in flight together
LONG_INTERIOR = 32  # outputs


class RowRepeats(NamedTuple):
    first: int  # of the interior
    stop: int
    lane_bits: int  # a thread's outputs are 2**lane_bits apart
    length: int
    interior: int  # stand-ins; those of the border follow, each for itself alone


class RowSharing(NamedTuple):
    axis: int
    repeats: RowRepeats
    stand_ins: tuple[int, ...]  # along each axis

    @property
    def lanes(self) -> int:
        return 1 << self.repeats.lane_bits


def share(geometry: Geometry) -> RowSharing:
    lengths = [len(axis.interior()) for axis in geometry]
    number = max(range(len(geometry)), key=lambda i: (min(lengths[i], LONG_INTERIOR), i))
    interior, shape = geometry[number].interior(), list(geometry.output_shape)
    # The closer a thread's outputs, the more its loads hit L1: leave just room to fill a block.
    entries = geometry.taps * math.prod(shape[number + 1 :])
    lane_bits = max(0, min(THREADS // entries, len(interior) // BATCH // 2) - 1).bit_length()
    per_lane = -(-len(interior) >> lane_bits)
    groups = -(-per_lane // MOST_REPEATS)
    length = BATCH * -(-per_lane // (BATCH * groups or 1))
    repeats = RowRepeats(
        first=interior.start,
        stop=interior.stop,
        lane_bits=lane_bits,
        length=length,
        interior=groups << lane_bits,
    )
    shape[number] += repeats.interior - len(interior)
    return RowSharing(number, repeats, tuple(shape))


@lang.inline
def represented(repeats: RowRepeats, stand_in: int) -> tuple[int, int]:
    """The first output of a stand-in, and their number."""
    border = stand_in - repeats.interior
    if border >= 0:
        return (border if border < repeats.first else border - repeats.first + repeats.stop), 1
    group = stand_in >> repeats.lane_bits << repeats.lane_bits
    output = repeats.first + group * repeats.length + stand_in - group
    return output, min(repeats.length, -(output - repeats.stop >> repeats.lane_bits))
