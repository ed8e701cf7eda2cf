"""One stage of an FFT, on complex vectors: a vector of real parts, then one of imaginary parts.

Each lane is a transform of its own. A block holds a polynomial modulo zⁿ − c. A forward stage
splits it into `radix` smaller blocks, modulo the factors of that, and an inverse stage joins them
again; so a block has one set of twiddles, and no order is ever bit-reversed.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.runtime import Pointer, Real, routine
from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.numba_internals import for_range, pack_array, unpack_tuple
from fastconv.cpu.runtime.pointer import WORD, Intrinsic, emit_access, emit_advance, emit_settled
from fastconv.cpu.simd import VectorType, emit_load, emit_muladd, emit_splat

RADICES = 8, 5, 4, 3
Pair = tuple[ir.Value, ir.Value]
# Rounded to nearest, as math.cos of a rounded angle is not: an error here is in every butterfly.
ROOTS = {
    3: [-0.5 + 0.86602540378443864676j],
    5: [
        0.30901699437494742410 + 0.95105651629515357212j,
        -0.8090169943749474241 + 0.58778525229247312917j,
    ],
}


def _scaled_sum(builder: ir.IRBuilder, a: Pair | None, factor: float, b: Pair) -> Any:
    """a + factor·b."""
    constant = b[0].type([factor] * b[0].type.count)
    if a is None:
        return tuple(builder.fmul(constant, part) for part in b)
    if abs(factor) == 1:
        return tuple(map(builder.fadd if factor > 0 else builder.fsub, a, b))
    return tuple(emit_muladd(builder, constant, y, x) for x, y in zip(a, b, strict=True))


def _times(builder: ir.IRBuilder, a: Pair, b: Pair) -> Pair:
    return (
        emit_muladd(builder, a[0], b[0], builder.fneg(builder.fmul(a[1], b[1]))),
        emit_muladd(builder, a[0], b[1], builder.fmul(a[1], b[0])),
    )


def _dft(builder: ir.IRBuilder, x: list[Callable[[], Pair]]) -> Iterator[tuple[int, Pair]]:
    """Each bin with its number, for a size in ROOTS or one that divides 8.

    Inputs are fetched as late and bins given as early as can be, or the registers would spill.
    """
    size, half = len(x), len(x) // 2
    if size % 2 == 0:
        evens = dict(_dft(builder, x[::2]))
        for t, odd in _dft(builder, x[1::2]):
            eighths, factor = 8 * t // size, 1.0
            if eighths % 2:
                odd, factor = (builder.fadd(*odd), builder.fsub(*odd[::-1])), math.sqrt(0.5)
            if eighths >= 2:
                odd = odd[1], builder.fneg(odd[0])
            yield t, _scaled_sum(builder, evens[t], factor, odd)
            yield t + half, _scaled_sum(builder, evens[t], -factor, odd)
        return
    steps, upper, sums, gaps = range(1, half + 1), ROOTS.get(size, []), {}, {}
    roots = [1, *upper, *(root.conjugate() for root in upper[::-1])]
    for q in steps:
        one, other = x[q](), x[-q]()
        sums[q], gaps[q] = (_scaled_sum(builder, one, f, other) for f in (1, -1))
    first = x[0]()
    yield 0, functools.reduce(lambda a, b: _scaled_sum(builder, a, 1, b), sums.values(), first)
    for t in steps:
        even, gap = first, None
        for q in steps:
            even = _scaled_sum(builder, even, roots[t * q % size].real, sums[q])
            gap = _scaled_sum(builder, gap, roots[t * q % size].imag, gaps[q])
        assert gap is not None
        odd = gap[1], builder.fneg(gap[0])
        yield t, _scaled_sum(builder, even, 1, odd)
        yield size - t, _scaled_sum(builder, even, -1, odd)


def _emit_butterfly(
    builder: ir.IRBuilder, places: list, twiddle: Any, kind: Any, radix: int
) -> None:
    # Exchanging the real and imaginary parts turns a transform into its inverse.
    order = (0, VECTORS.bytes) if radix > 0 else (VECTORS.bytes, 0)
    parts = [[emit_advance(builder, at, WORD(offset)) for offset in order] for at in places]

    def fetch(q: int) -> Any:
        pair: Any = tuple(emit_load(builder, at, kind) for at in parts[q])
        return _times(builder, pair, twiddle(q - 1)) if q and radix > 0 else pair

    for q, pair in _dft(builder, [functools.partial(fetch, q) for q in range(len(places))]):
        values = _times(builder, pair, twiddle(q - 1)) if q and radix < 0 else pair
        for at, value in zip(parts[q], values, strict=True):
            builder.store(value, emit_access(builder, at, kind, VECTORS.bytes), align=1)


@intrinsic
def _stage(_: Any, data: Any, twiddles: Any, sizes: Any) -> Intrinsic:
    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        chosen, blocks, step, lines, pitch, count = unpack_tuple(builder, args[2])
        kind, nbytes = context.get_value_type(VectorType(data.element)), data.itemsize(context)
        step, pitch = (builder.mul(elements, WORD(nbytes)) for elements in (step, pitch))

        def moved(pointer: ir.Value, index: ir.Value, by: ir.Value) -> ir.Value:
            return emit_advance(builder, pointer, builder.mul(index, by))

        def twiddle(table: ir.Value, number: int) -> list[ir.Value]:
            places = (emit_advance(builder, table, WORD((2 * number + i) * nbytes)) for i in (0, 1))
            parts = (
                builder.load(emit_access(builder, at, kind.element, nbytes), typ=kind.element)
                for at in places
            )
            return [emit_splat(builder, part, kind.count) for part in parts]

        for radix in (sign * size for size in RADICES for sign in (1, -1)):
            size = abs(radix)
            with (
                builder.if_then(builder.icmp_signed("==", chosen, WORD(radix))),
                for_range(builder, blocks) as block,
                for_range(builder, lines) as line,
                for_range(builder, count) as column,
            ):
                start = moved(args[0], block.index, builder.mul(step, WORD(size)))
                start = moved(start, line.index, pitch)
                places = [
                    emit_settled(builder, moved(start, column.index, WORD(2 * VECTORS.bytes)))
                ]
                for _ in range(size - 1):
                    places.append(emit_advance(builder, places[-1], step))
                table = emit_settled(
                    builder, moved(args[1], block.index, WORD(2 * (size - 1) * nbytes))
                )
                _emit_butterfly(builder, places, functools.partial(twiddle, table), kind, radix)

    return types.none(data, twiddles, types.UniTuple(types.int64, 6)), emit


@routine
def butterflies(
    data: Pointer[Real],
    twiddles: Pointer[Real],
    radix: int,
    blocks: int,
    step: int,
    lines: int,
    pitch: int,
    count: int,
) -> int:
    """One stage of some blocks, whose parts lie `step` elements apart.

    A part is `lines` runs of `count` complex vectors. A negative radix is the inverse stage, which
    leaves out the division.
    """
    _stage(data, twiddles, (radix, blocks, step, lines, pitch, count))
    return 0


@intrinsic
def times(_: Any, a: Any, b: Any) -> Intrinsic:
    """The product of two complex vectors."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        return pack_array(builder, _times(builder, *(unpack_tuple(builder, pair) for pair in args)))

    return a(a, b), emit
