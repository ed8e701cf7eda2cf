"""Interleaves the phases of a transposed layer into whole rows of its result."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.runtime import Pointer, Real, Routine, routine
from fastconv.cpu.runtime.indices import pulled_in
from fastconv.cpu.runtime.pointer import WORD, Intrinsic, PointerType
from fastconv.cpu.simd import VectorType, emit_shuffle, lanes
from fastconv.cpu.simd.masked import emit_at, emit_item


def _emit_woven(builder: ir.IRBuilder, vectors: list[ir.Value]) -> list[ir.Value]:
    """The first lane of each vector, then the second of each, and so on."""
    count, width = len(vectors), vectors[0].type.count
    if count % 2 == 0:
        pairs = zip(*(_emit_woven(builder, vectors[i::2]) for i in (0, 1)), strict=True)
        zipped = [i // 2 + i % 2 * width for i in range(2 * width)]
        halves = zipped[:width], zipped[width:]
        return [emit_shuffle(builder, a, b, half) for a, b in pairs for half in halves]
    # With an odd count, a vector's elements all end in different lanes: place them, and blend.
    woven = [vectors[0]] * count
    for phase, vector in enumerate(vectors):
        order = sorted(range(width), key=lambda i: (i * count + phase) % width)
        placed = emit_shuffle(builder, vector, vector, order)
        for n in range(count):
            blend = [i + width * ((n * width + i) % count == phase) for i in range(width)]
            woven[n] = emit_shuffle(builder, woven[n], placed, blend)
    return woven


@intrinsic(prefer_literal=True)
def _weave_vectors(_: Any, source: PointerType, pitch: Any, target: Any, count: Any) -> Intrinsic:
    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        kind = context.get_value_type(VectorType(source.element))
        starts = (builder.mul(args[1], WORD(i)) for i in range(count.literal_value))
        vectors = [emit_item(builder, args[0], start, kind) for start in starts]
        for i, vector in enumerate(_emit_woven(builder, vectors)):
            builder.store(vector, emit_at(builder, args[2], WORD(i * kind.count), kind), align=1)

    return types.none(source, types.int64, target, count), emit


def _weaving_loop(phases: int) -> Routine:
    @routine
    def weave(
        planes: int,
        rows: int,
        length: int,
        source: Pointer[Real],
        source_plane: int,
        source_row: int,
        phase_pitch: int,
        target: Pointer[Real],
        target_plane: int,
        target_row: int,
        _: int,
    ) -> int:
        """Takes the place of `move`: element j of a row is cell j // phases of phase j % phases."""
        width, cells = lanes(source), length // phases
        cells = cells if cells >= width else 0
        for plane in range(planes):
            for row in range(rows):
                here, left = source + (plane * source_plane + row * source_row), 0
                there = target + (plane * target_plane + row * target_row)
                while left < cells:
                    cell, left = pulled_in(left, width, cells), left + width
                    _weave_vectors(here + cell, phase_pitch, there + cell * phases, phases)
                j, cell, phase = cells * phases, cells, 0
                while j < length:
                    there[j] = here[phase * phase_pitch + cell]
                    j += 1
                    cell, phase = (cell, phase + 1) if phase + 1 < phases else (cell + 1, 0)
        return 0

    return weave


WEAVERS = {phases: _weaving_loop(phases) for phases in (2, 3, 4)}
