"""Machine code for Winograd's transforms: a routine for each family, and a tile's two passes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.layers.winograd.algorithms import FAMILIES, Algorithm
from fastconv.cpu.runtime import Pointer, Real, Routine, Scratch, call, routine
from fastconv.cpu.runtime.numba_internals import (
    alloca_once_value,
    for_range,
    for_range_slice,
    unpack_tuple,
)
from fastconv.cpu.runtime.pointer import WORD, Intrinsic, PointerType, emit_advance
from fastconv.cpu.simd import VectorType
from fastconv.cpu.simd.masked import emit_at, emit_item, emit_store_first

SAMPLES, WEIGHTS, SUMS, OUTPUTS = range(4)  # OUTPUTS is SUMS with the bias and the checks
STAGES = 4
SLAB_BYTES = 256  # of each pixel at a time: a half-transformed tile stays in the first cache


def _transform_number(algorithm: Algorithm, stage: int) -> int:
    return FAMILIES[algorithm[:2]].index(algorithm) * STAGES + stage


class _Register:
    """A vector whose arithmetic writes instructions, which LLVM may fuse but not reorder."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    def _apply(self, instruction: Callable, other: ir.Value) -> "_Register":
        return _Register(self.builder, instruction(self.value, other, flags=("contract",)))

    def __add__(self, other: "_Register") -> "_Register":
        return self._apply(self.builder.fadd, other.value)

    def __sub__(self, other: "_Register") -> "_Register":
        return self._apply(self.builder.fsub, other.value)

    def __mul__(self, factor: float) -> "_Register":
        kind = self.value.type
        return self._apply(self.builder.fmul, kind([float(factor)] * kind.count))


def _emit_pass(
    builder: ir.IRBuilder, algorithm: Algorithm, stage: int, probe: ir.Value, args: Any
) -> None:
    lines, channels, source, source_line, source_point = args[:5]
    target, target_line, target_point, kept, bias = args[5:]
    kind = probe.allocated_type
    nbytes = WORD(4 if isinstance(kind.element, ir.FloatType) else 8)
    transform = (algorithm.samples, algorithm.weights, algorithm.sums, algorithm.sums)[stage]
    count = algorithm.taps if stage == WEIGHTS else algorithm.points

    def place(base: ir.Value, pitch: ir.Value, line: ir.Value, channel: ir.Value) -> ir.Value:
        offset = builder.add(builder.mul(line, pitch), channel)
        return emit_advance(builder, base, builder.mul(offset, nbytes))

    with (
        for_range(builder, lines) as line,
        for_range_slice(builder, WORD(0), channels, WORD(kind.count)) as (channel, _),
    ):
        here = place(source, source_line, line.index, channel)
        there = place(target, target_line, line.index, channel)
        starts = (builder.mul(source_point, WORD(i)) for i in range(count))
        results = transform(
            *(_Register(builder, emit_item(builder, here, i, kind)) for i in starts)
        )
        if stage == OUTPUTS:
            shift = _Register(builder, emit_item(builder, bias, channel, kind))
            checked = _Register(builder, builder.load(probe)) + sum(results, shift) * 0
            builder.store(checked.value, probe)
            emit_store_first(
                builder, there, target_point, [(r + shift).value for r in results], kept
            )
        else:
            for i, result in enumerate(results):
                at = emit_at(builder, there, builder.mul(target_point, WORD(i)), kind)
                builder.store(result.value, at, align=1)


@intrinsic(prefer_literal=True)
def _transform(
    _: Any, taps: Any, stride: Any, number: Any, like: PointerType, arguments: Any
) -> Intrinsic:
    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        kind = context.get_value_type(VectorType(like.element))
        probe, done = alloca_once_value(builder, kind(None)), builder.append_basic_block()
        values, switch = unpack_tuple(builder, args[4]), builder.switch(args[2], done)
        for algorithm in FAMILIES[taps.literal_value, stride.literal_value]:
            for stage in range(STAGES):
                block = builder.append_basic_block()
                switch.add_case(WORD(_transform_number(algorithm, stage)), block)
                builder.position_at_end(block)
                _emit_pass(builder, algorithm, stage, probe, values)
                builder.branch(done)
        builder.position_at_end(done)
        spoiled = builder.fcmp_unordered("uno", builder.load(probe), kind(None))
        return builder.zext(builder.bitcast(spoiled, ir.IntType(kind.count)), WORD)

    return types.int64(taps, stride, types.int64, like, arguments), emit


def _family_loop(taps: int, stride: int) -> Routine:
    @routine
    def transform(
        number: int,
        lines: int,
        channels: int,
        source: Pointer[Real],
        source_line: int,
        source_point: int,
        target: Pointer[Real],
        target_line: int,
        target_point: int,
        kept: int,
        bias: Pointer[Real],
    ) -> int:
        """Transform `lines` sets of points, in whole vectors of channels.

        The stage OUTPUTS adds `bias`, writes only the first `kept` of each set, and returns other
        than zero if any of them was not finite.
        """
        reading = lines, channels, source, source_line, source_point
        writing = target, target_line, target_point, kept, bias
        return _transform(taps, stride, number, source, reading + writing)

    return transform


TRANSFORMS = {family: _family_loop(*family) for family in FAMILIES}


class _Pass(NamedTuple):
    transform: int
    number: int


class Passes(NamedTuple):
    """A 2-D transform: down the columns into `half`, and then along its rows."""

    down: _Pass
    across: _Pass
    columns: int
    slab: int  # the channels of a pixel in `half`
    half: Pointer[Real]


@routine
def transform_tile(
    passes: Pointer[Passes],
    channels: int,
    source: Pointer[Real],
    source_row: int,
    source_column: int,
    target: Pointer[Real],
    target_row: int,
    target_column: int,
    rows: int,
    kept: int,
    bias: Pointer[Real],
) -> int:
    p = passes[0]
    half, slab, row = p.half, p.slab, p.columns * p.slab
    # fmt: off
    call(p.down.transform, p.down.number, p.columns, channels, source, source_column,
         source_row, half, slab, row, 0, bias)
    return call(p.across.transform, p.across.number, rows, channels, half, row, slab,
                target, target_row, target_column, kept, bias)
    # fmt: on


def describe_passes(pair: tuple[Algorithm, Algorithm], stage: int, dtype: np.dtype) -> Passes:
    down, across = pair

    def one_pass(algorithm: Algorithm, stage: int) -> _Pass:
        address = TRANSFORMS[algorithm[:2]].compile(Real=dtype)
        return _Pass(address, _transform_number(algorithm, stage))

    return Passes(
        one_pass(down, SUMS if stage == OUTPUTS else stage),
        one_pass(across, stage),
        across.taps if stage == WEIGHTS else across.points,
        SLAB_BYTES // dtype.itemsize,
        Scratch(down.points * across.points * SLAB_BYTES),
    )
