"""Winograd's minimal filtering along one axis: y = Aᵀ[(G g) ⊙ (Bᵀ d)].

F(m, r) gives m outputs of r taps from m + r − 1 products, by evaluating polynomials at as many
points. Bᵀ depends on the points alone, so it is written out once for each number of them. Each
transform is arithmetic on a list: it runs on numbers, and on stand-ins for registers.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

Transform = Callable[..., list]
# Six points with these have a third of the error of ±1 and ±2, and their powers are exact.
A, B = 11 / 16, 3 / 2


class Algorithm(NamedTuple):
    taps: int
    stride: int
    outputs: int
    points: int  # as many products, from as many samples
    samples: Transform  # Bᵀ
    weights: Transform  # G
    sums: Transform  # Aᵀ


class _Points(NamedTuple):
    """In order: 0, plus and minus each of `pairs`, each of `singles`, and ∞."""

    pairs: tuple[float, ...]
    singles: tuple[float, ...]
    samples: Transform


def _five_samples(d0: Any, d1: Any, d2: Any, d3: Any, d4: Any) -> list:
    odd, left, right = d3 - d1, d2 - d1 * 2, d3 - d2 * 2
    return [odd + (d0 - d2) * 2, right + left, right - left, odd, d4 - d2 - odd * 2]


def _six_samples(*d: Any) -> list:
    first, last = (d[i + 4] - d[i + 2] * (A * A + B * B) + d[i] * (A * B) ** 2 for i in (0, 1))
    pairs = []
    for point, other in (A, B), (B, A):
        even, odd = d[4] - d[2] * other**2, d[3] - d[1] * other**2
        pairs += [even + odd * point, even + odd * -point]
    return [first, *pairs, last]


_POINTS = {
    3: _Points((), (1,), lambda d0, d1, d2: [d0 - d1, d1, d2 - d1]),
    4: _Points((1,), (), lambda d0, d1, d2, d3: [d0 - d2, d1 + d2, d2 - d1, d3 - d1]),
    5: _Points((1,), (2,), _five_samples),
    6: _Points((A, B), (), _six_samples),
}


def _total(values: Iterable) -> Any:
    return functools.reduce(operator.add, values)


def _polynomial(coefficients: Sequence, x: float) -> Any:
    return _total(c * x**power for power, c in enumerate(coefficients))


def _same(*values: Any) -> list:
    return list(values)


def _minimal(taps: int, outputs: int) -> Algorithm:
    count = outputs + taps - 1
    if taps == 1:
        return Algorithm(
            taps=1,
            stride=1,
            outputs=outputs,
            points=count,
            samples=_same,
            weights=lambda g: [g] * outputs,
            sums=_same,
        )
    pairs, singles, samples = _POINTS[count]
    finite = [0, *(sign * x for x in pairs for sign in (1, -1)), *singles]
    scales = [1 / samples(*(x**i for i in range(count)))[n] for n, x in enumerate(finite)]

    def weights(*g: Any) -> list:
        values = [g[0]]
        for x in pairs:
            even, odd = _polynomial(g[::2], x * x), _polynomial(g[1::2], x * x)
            values += [even + odd * x, even + odd * -x]
        values += [_polynomial(g, x) for x in singles]
        return [*map(operator.mul, values, scales), g[-1]]

    def sums(*m: Any) -> list:
        plus, minus, others = m[1 : 2 * len(pairs) : 2], m[2::2], m[1 + 2 * len(pairs) : -1]
        folded = [[*map(join, plus, minus), *others] for join in (operator.add, operator.sub)]
        ends = [[m[0]], *[[]] * (outputs - 2), [m[-1]]]
        return [
            _total([*end, *(v * x**j for v, x in zip(folded[j % 2], pairs + singles, strict=True))])
            for j, end in enumerate(ends)
        ]

    return Algorithm(
        taps=taps,
        stride=1,
        outputs=outputs,
        points=count,
        samples=samples,
        weights=weights,
        sums=sums,
    )


def _strided(taps: int, outputs: int) -> Algorithm:
    """At stride 2, the even taps filter the even samples and the odd taps the odd ones."""
    even, odd = _minimal((taps + 1) // 2, outputs), _minimal(taps // 2, outputs)
    return Algorithm(
        taps=taps,
        stride=2,
        outputs=outputs,
        points=even.points + odd.points,
        samples=lambda *d: even.samples(*d[::2]) + odd.samples(*d[1::2]),
        weights=lambda *g: even.weights(*g[::2]) + odd.weights(*g[1::2]),
        sums=lambda *m: [
            *map(operator.add, even.sums(*m[: even.points]), odd.sums(*m[even.points :]))
        ],
    )


_OUTPUTS = {1: (1,), 2: (3, 5), 3: (2, 3, 4), 4: (3,), 5: (2,)}  # by taps, at stride 1
# By taps and stride.
FAMILIES = {(taps, 1): [_minimal(taps, m) for m in sizes] for taps, sizes in _OUTPUTS.items()} | {
    (taps, 2): [_strided(taps, m) for m in (2, 4)] for taps in (3, 4, 5)
}
