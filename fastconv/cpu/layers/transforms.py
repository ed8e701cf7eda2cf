"""Winograd's minimal filtering along one axis: y = Aᵀ[(G g) ⊙ (Bᵀ d)].

Each transform is written once, as arithmetic on a list. It runs on NumPy arrays as it stands, and
on stand-ins for registers to give the machine code.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastconv.cpu.native import Pointer, Real, routine
from fastconv.cpu.native.pointer import WORD, Intrinsic, PointerType, emit_advance
from fastconv.cpu.scattered import emit_at, emit_item, emit_store_first
from fastconv.cpu.simd import VectorType

Transform = Callable[..., list]
# F(4, 3) evaluates at 0, ±A, ±B and ∞. These points have a third of the error of ±1 and ±2, and
# their powers are exact in float32.
A, B = 11 / 16, 3 / 2


class Algorithm(NamedTuple):
    taps: int
    stride: int
    outputs: int
    points: int  # as many products, from as many samples
    samples: Transform  # Bᵀ
    weights: Transform  # G
    sums: Transform  # Aᵀ


def _same(*values: Any) -> list:
    return list(values)


def _samples_2(d0: Any, d1: Any, d2: Any, d3: Any) -> list:
    return [d0 - d2, d1 + d2, d2 - d1, d3 - d1]


def _weights_2(g0: Any, g1: Any, g2: Any) -> list:
    return [g0, (g0 + g2 + g1) * 0.5, (g0 + g2 - g1) * 0.5, g2]


def _sums_2(m0: Any, m1: Any, m2: Any, m3: Any) -> list:
    return [m0 + m1 + m2, m1 - m2 + m3]


def _samples_4(*d: Any) -> list:
    first, last = (d[i + 4] - d[i + 2] * (A * A + B * B) + d[i] * (A * B) ** 2 for i in (0, 1))
    pairs = []
    for point, other in (A, B), (B, A):
        even, odd = d[4] - d[2] * other**2, d[3] - d[1] * other**2
        pairs += [even + odd * point, even + odd * -point]
    return [first, *pairs, last]


def _weights_4(g0: Any, g1: Any, g2: Any) -> list:
    pairs = []
    for point, other in (A, B), (B, A):
        even, scale = g0 + g2 * point**2, 0.5 / (point**2 * (point**2 - other**2))
        pairs += [(even + g1 * point) * scale, (even + g1 * -point) * scale]
    return [g0 * (A * B) ** -2, *pairs, g2]


def _sums_4(*m: Any) -> list:
    even_a, odd_a, even_b, odd_b = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [
        m[0] + even_a + even_b,
        odd_a * A + odd_b * B,
        even_a * A**2 + even_b * B**2,
        m[5] + odd_a * A**3 + odd_b * B**3,
    ]


# At stride 2 the outer taps are a two-tap filter on the even samples, F(2, 2) or F(4, 2), and the
# middle tap multiplies the odd samples as they are.
def _samples_2_strided(*d: Any) -> list:
    return [d[0] - d[2], d[2], d[4] - d[2], d[1], d[3]]


def _weights_2_strided(g0: Any, g1: Any, g2: Any) -> list:
    return [g0, g0 + g2, g2, g1, g1]


def _sums_2_strided(*m: Any) -> list:
    return [m[0] + m[1] + m[3], m[1] + m[2] + m[4]]


def _samples_4_strided(*d: Any) -> list:
    e0, e1, e2, e3, e4 = d[::2]
    odd, left, right = e3 - e1, e2 - e1 * 2, e3 - e2 * 2
    first, last = odd + (e0 - e2) * 2, e4 - e2 - odd * 2
    return [first, right + left, right - left, odd, last, *d[1::2]]


def _weights_4_strided(g0: Any, g1: Any, g2: Any) -> list:
    pair = (g0 + g2) * -0.5, (g2 - g0) * (1 / 6)
    return [g0 * 0.5, *pair, (g0 + g2 * 2) * (1 / 6), g2, g1, g1, g1, g1]


def _sums_4_strided(*m: Any) -> list:
    even, odd = m[1] + m[2], m[1] - m[2]
    return [
        m[0] + m[3] + even + m[5],
        odd + m[3] * 2 + m[6],
        even + m[3] * 4 + m[7],
        odd + m[3] * 8 + m[4] + m[8],
    ]


ALGORITHMS = (
    Algorithm(1, 1, 1, 1, _same, _same, _same),
    Algorithm(3, 1, 2, 4, _samples_2, _weights_2, _sums_2),
    Algorithm(3, 1, 4, 6, _samples_4, _weights_4, _sums_4),
    Algorithm(3, 2, 2, 5, _samples_2_strided, _weights_2_strided, _sums_2_strided),
    Algorithm(3, 2, 4, 9, _samples_4_strided, _weights_4_strided, _sums_4_strided),
)
SAMPLES, WEIGHTS, SUMS, OUTPUTS = range(4)  # OUTPUTS is SUMS with the bias and the checks
STAGES = 4


def transform_number(algorithm: Algorithm, stage: int) -> int:
    return ALGORITHMS.index(algorithm) * STAGES + stage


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
        cgutils.for_range(builder, lines) as line,
        cgutils.for_range_slice(builder, WORD(0), channels, WORD(kind.count)) as (channel, _),
    ):
        here = place(source, source_line, line.index, channel)
        there = place(target, target_line, line.index, channel)
        starts = (builder.mul(source_point, WORD(i)) for i in range(count))
        results = transform(
            *(_Register(builder, emit_item(builder, here, i, kind)) for i in starts)
        )
        if stage == OUTPUTS:
            checked = _Register(builder, builder.load(probe)) + sum(results[1:], results[0]) * 0
            builder.store(checked.value, probe)
            shift = _Register(builder, emit_item(builder, bias, channel, kind))
            emit_store_first(
                builder, there, target_point, [(r + shift).value for r in results], kept
            )
        else:
            for i, result in enumerate(results):
                at = emit_at(builder, there, builder.mul(target_point, WORD(i)), kind)
                builder.store(result.value, at, align=1)


@intrinsic
def _transform(_: Any, number: Any, like: PointerType, arguments: Any) -> Intrinsic:
    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        kind = context.get_value_type(VectorType(like.element))
        probe, done = cgutils.alloca_once_value(builder, kind(None)), builder.append_basic_block()
        values, switch = cgutils.unpack_tuple(builder, args[2]), builder.switch(args[0], done)
        for algorithm in ALGORITHMS:
            for stage in range(STAGES):
                block = builder.append_basic_block()
                switch.add_case(WORD(transform_number(algorithm, stage)), block)
                builder.position_at_end(block)
                _emit_pass(builder, algorithm, stage, probe, values)
                builder.branch(done)
        builder.position_at_end(done)
        spoiled = builder.fcmp_unordered("uno", builder.load(probe), kind(None))
        return builder.zext(builder.bitcast(spoiled, ir.IntType(kind.count)), WORD)

    return types.int64(types.int64, like, arguments), emit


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

    The stage OUTPUTS adds `bias`, writes only the first `kept` of each set, and returns other than
    zero if any of them was not finite.
    """
    reading = lines, channels, source, source_line, source_point
    return _transform(number, source, reading + (target, target_line, target_point, kept, bias))  # noqa: RUF005
