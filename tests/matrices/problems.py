"""Seeded geometries and layouts for the tests of the matrix builders."""

import math

import numpy as np

BOUNDARIES = ["fill", "wrap", "nearest", "symm", "mirror"]
LAYOUTS = [
    lambda a: a,
    lambda a: a.T.copy().T,
    lambda a: np.flip(np.flip(a).copy()),
    lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
]


def laid_out(rng, array):
    return LAYOUTS[rng.integers(len(LAYOUTS))](array)


def _problem(rng, samples):
    ndim = int(rng.choice([1, 1, 2, 2, 2, 3, 4]))
    longest, widest = round(1.6 * samples ** (1 / ndim)), {1: 70, 2: 10, 3: 4, 4: 3}[ndim]
    shape = [int(rng.integers(1, rng.choice([4, longest, longest]) + 1)) for _ in range(ndim)]
    taps = [int(rng.integers(1, rng.choice([3, widest]) + 1)) for _ in range(ndim)]
    stride, dilation = rng.choice([1, 1, 1, 1, 1, 2, 3, 4, 7], (2, ndim)).tolist()
    extents = [(k - 1) * d + 1 for k, d in zip(taps, dilation, strict=True)]
    padding = []
    for size, extent in zip(shape, extents, strict=True):
        before, after = rng.integers(-2, extent + 3, 2).tolist()
        padding.append((before, max(extent - size - before, after)))
    fits = all(np.greater_equal(shape, extents))
    mode = [padding, padding, "same", "full", "valid" if fits else "same"][rng.integers(5)]
    boundary = rng.choice(BOUNDARIES, ndim).tolist()
    options = {"mode": mode, "boundary": boundary, "stride": stride, "dilation": dilation}
    return tuple(shape), tuple(taps), options, math.prod(np.add(shape, np.multiply(2, extents)))


def problems(seed, count, samples):
    """(rng, input shape, kernel shape, options), with inputs of up to about `samples` values."""
    rng = np.random.default_rng(seed)
    while count:
        shape, taps, options, extended = _problem(rng, samples)
        if extended < 12 * samples:
            count -= 1
            yield rng, shape, taps, options
