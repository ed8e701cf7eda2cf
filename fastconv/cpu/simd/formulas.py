"""Turns linear formulas on lists, written in plain Python, into loops over vectors in memory."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.numba_internals import (
    alloca_once_value,
    for_range,
    for_range_slice,
    unpack_tuple,
)
from fastconv.cpu.runtime.pointer import WORD, Intrinsic, emit_advance
from fastconv.cpu.simd import VectorType
from fastconv.cpu.simd.masked import emit_at, emit_item, emit_store_first_rows


class LinearFormula(NamedTuple):
    apply: Callable[..., list]
    inputs: int
    is_final: bool  # it adds the bias, writes only the results that are kept, and checks them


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


def _emit_loop(builder: ir.IRBuilder, formula: LinearFormula, probe: ir.Value, args: Any) -> None:
    lines, channels, source, source_line, source_point = args[:5]
    target, target_line, target_point, kept, bias = args[5:]
    kind = probe.allocated_type

    def place(base: ir.Value, pitch: ir.Value, line: ir.Value, channel: ir.Value) -> ir.Value:
        offset = builder.add(builder.mul(line, pitch), channel)
        return emit_advance(builder, base, builder.mul(offset, WORD(VECTORS.bytes // kind.count)))

    with (
        for_range(builder, lines) as line,
        for_range_slice(builder, WORD(0), channels, WORD(kind.count)) as (channel, _),
    ):
        here = place(source, source_line, line.index, channel)
        there = place(target, target_line, line.index, channel)
        starts = (builder.mul(source_point, WORD(i)) for i in range(formula.inputs))
        results = formula.apply(
            *(_Register(builder, emit_item(builder, here, i, kind)) for i in starts)
        )
        if formula.is_final:
            shift = _Register(builder, emit_item(builder, bias, channel, kind))
            checked = _Register(builder, builder.load(probe, typ=kind)) + sum(results, shift) * 0
            builder.store(checked.value, probe)
            outputs = [(result + shift).value for result in results]
            emit_store_first_rows(builder, there, target_point, outputs, kept)
        else:
            for i, result in enumerate(results):
                at = emit_at(builder, there, builder.mul(target_point, WORD(i)), kind)
                builder.store(result.value, at, align=1)


def formula_loops(name: str, formulas: Sequence[LinearFormula]) -> Any:
    """An intrinsic `(number, arguments)` that applies one of the formulas along lines of points.

    The arguments are those that `_emit_loop` names. It returns other than zero if a final result
    was not finite. The name tells it from others in the compile cache.
    """

    def apply(_: Any, number: Any, arguments: Any) -> Intrinsic:
        def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
            kind = context.get_value_type(VectorType(arguments[2].element))
            probe, done = alloca_once_value(builder, kind(None)), builder.append_basic_block()
            values, switch = unpack_tuple(builder, args[1]), builder.switch(args[0], done)
            for case, formula in enumerate(formulas):
                block = builder.append_basic_block()
                switch.add_case(WORD(case), block)
                builder.position_at_end(block)
                _emit_loop(builder, formula, probe, values)
                builder.branch(done)
            builder.position_at_end(done)
            spoiled = builder.fcmp_unordered("uno", builder.load(probe, typ=kind), kind(None))
            return builder.zext(builder.bitcast(spoiled, ir.IntType(kind.count)), WORD)

        return types.int64(types.int64, arguments), emit

    apply.__name__ = name
    return intrinsic(apply)
