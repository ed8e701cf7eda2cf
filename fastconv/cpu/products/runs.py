"""sums += factor · entries, for a run of evenly spaced entries of any real dtype."""

from fastconv.cpu.runtime import Pointer, advance, inline, itemsize
from fastconv.cpu.runtime.pointer import settled
from fastconv.cpu.simd import lanes, load, load_as, muladd, store
from fastconv.cpu.simd.shuffles import load_spaced


@inline
def add_run(entry: Pointer, step: int, factor: float, sums: Pointer, move: int, left: int) -> None:
    """The entries are `step` bytes apart, and the sums `move` elements."""
    size = lanes(sums)
    if move == 1 and step == itemsize(entry):
        while left >= size:
            store(sums, muladd(load_as(entry, sums), factor, load(sums)))
            entry, sums, left = entry + size, sums + size, left - size
    elif move == 1:
        while left >= size:
            store(sums, muladd(load_spaced(entry, step, sums), factor, load(sums)))
            entry, sums, left = advance(entry, size * step), sums + size, left - size
    while left:
        sums[0] += entry[0] * factor
        entry, sums, left = settled(advance(entry, step)), settled(sums + move), left - 1
