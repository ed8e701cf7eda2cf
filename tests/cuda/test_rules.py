"""Flat stays flat and whole stays whole, by every method, with the weights on either side."""

import numpy as np
import pytest

import fastconv
from fastconv import reference
from fastconv.plan import METHODS
from tests.checks import assert_correlation, random_array

pytestmark = pytest.mark.usefixtures("device")
CUDA_METHODS = [row.name for row in METHODS if row.device == "cuda"]
LEVELS = [0.1, 255, 0, -7e-20, 101325.3, 3e30, 1]

# The shapes of the samples and the kernel, and the options. The kernel's last axes are its taps.
GEOMETRIES = {
    "plane": ((19, 14), (3, 4), {"mode": "full", "fillvalue": 255, "axes": (0, 1)}),
    "line": ((330,), (35,), {"mode": "same", "boundary": "nearest", "axes": (0,)}),
    "colour": ((12, 7, 2), (3, 2), {"mode": "same", "boundary": "symm", "axes": (0, 1)}),
    "bank": ((1, 15, 8), (3, 2, 3), {"mode": "valid", "stride": [1, 2], "axes": (1, 2)}),
    "volume": (
        *((3, 16, 5), (2, 3, 2)),
        {"mode": "same", "boundary": "mirror", "dilation": [1, 2, 1], "axes": (0, 1, 2)},
    ),
}


def plateaus(rng, shape, dtype):
    """Bands of very different levels, the last with faint noise, and a few stray samples."""
    axis = np.argmax(shape)
    levels = rng.permutation(LEVELS)
    if np.dtype(dtype).kind == "c":
        levels = levels + 1j * rng.permutation(LEVELS)
    bands = np.indices(shape)[axis] * 3 // shape[axis]
    x = np.where(bands < 2, levels[bands], 101325 + 0.05 * rng.standard_normal(shape))
    x.flat[rng.integers(x.size, size=2)] *= 1 + 1e-6
    return x.astype(dtype)


def with_gain(rng, shape, taps, gain, dtype):
    kernel = random_array(rng, shape, np.result_type(dtype, float))
    axes = tuple(range(-taps, 0))
    return (kernel - kernel.mean(axes, keepdims=True) + gain / np.prod(shape[-taps:])).astype(dtype)


def window_samples(x, kernel_shape, options):
    """For each tap, the sample that it meets in each window."""
    taps = kernel_shape[-len(options["axes"]) :]
    picks = np.eye(np.prod(taps)).reshape(-1, *taps)
    return np.array(
        [reference.correlate(x, np.broadcast_to(p, kernel_shape), **options) for p in picks]
    )


def assert_flat_stays_flat(result, x, kernel, gain, options):
    samples = window_samples(x, kernel.shape, options)
    is_flat = (samples == samples[0]).all(0)
    gains = np.broadcast_to(gain, result.shape)
    assert (samples[0][is_flat] != 0).any()
    exact = is_flat & np.isin(gains, (0, 1))
    np.testing.assert_array_equal(result[exact], (samples[0] * gains)[exact].astype(result.dtype))
    others = is_flat & ~exact
    assert len(np.unique(result[others])) == len(np.unique(samples[0][others]))
    assert_correlation(result, x, kernel, **options)


@pytest.mark.parametrize("method", CUDA_METHODS)
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_flat_stays_flat(library, geometry, method):
    shape, kernel_shape, options = GEOMETRIES[geometry]
    seed = list(GEOMETRIES).index(geometry) + 5 * CUDA_METHODS.index(method)
    rng, taps = np.random.default_rng(seed), len(options["axes"])
    # The samples, the weights, the result, and whether the weights are on the GPU.
    for source, weights, dtype, on_gpu in [
        [("f4", "f8", "f4", False), ("c16", "f8", "c16", True)],
        [("f4", "f4", "f4", True), ("f8", "c16", "c16", False)],
        [("f8", "f8", "f8", True), ("c8", "c8", "c8", False)],
    ][seed % 3]:
        x = plateaus(rng, shape, source)
        gain = np.reshape([1, 0, 0.7], (3, 1, 1)) if geometry == "bank" else (seed + on_gpu) % 2
        kernel = with_gain(rng, kernel_shape, taps, gain, weights)
        given = library.upload(kernel) if on_gpu else kernel
        result = fastconv.correlate(x, given, method=method, dtype=dtype, device="cuda", **options)
        assert_flat_stays_flat(result, x, kernel, gain, options)


@pytest.mark.parametrize("method", CUDA_METHODS)
def test_one_unequal_sample_anywhere_leaves_the_sum_as_it_is(method):
    rng = np.random.default_rng(0)
    x = np.full((21, 9), 101325.3, "f4")
    kernel = np.float32(1000 * with_gain(rng, (4, 3), 2, 0.001, "f8"))  # so that its sums are off
    x[[5, 15], 4] += 0.05
    x[-1] += 0.05 * rng.standard_normal(9)
    plan, doubled = (
        fastconv.Plan(k, x.shape, x.dtype, mode="valid", method=method, device="cuda")
        for k in (kernel, 2 * kernel)
    )
    samples = window_samples(x, kernel.shape, {"mode": "valid", "axes": (0, 1)})
    is_flat, sums = (samples == samples[0]).all(0), doubled(x) / 2
    assert (sums[is_flat] != x[0, 0]).all()
    np.testing.assert_array_equal(plan(x), np.where(is_flat, x[0, 0], sums))


@pytest.mark.parametrize(
    ("level", "kernel", "dtype", "expected"),
    [
        (0.7, [0.1, 0.2, -0.3], bool, False),
        (1e12, [0.1, 0.6, -0.7], np.uint8, 0),  # its rounding error would not fit
        (3e38, [3.0, -6.0, 3.0], np.float32, 0),
        (np.inf, [0.1, 0.2, -0.3], np.float32, np.nan),
        (1.5, [np.inf, 1.0, 1.0], np.float32, np.inf),
        (1.0, [1.0, -1.0, 1e-9], np.float32, np.float32(1e-9)),  # not 0 in float64
    ],
)
def test_flat_windows_at_the_limits(level, kernel, dtype, expected):
    result = fastconv.correlate(
        np.full(4, level, "f4"), kernel, "valid", dtype=dtype, device="cuda"
    )
    np.testing.assert_array_equal(result, [expected] * 2)


@pytest.mark.parametrize("on_gpu", [False, True])
def test_whole_overrides_flat(library, on_gpu):
    """The kernel's sum is 1/4, and yet within 4·eps·Σ|k| of 0."""
    x, kernel = np.float32([3, 3, 3.5, 3.5, 5, 5]), np.float32([2**19, 0.25 - 2**19])
    given = library.upload(kernel) if on_gpu else kernel
    result = fastconv.correlate(x, given, "valid", stride=2, device="cuda")
    assert result.tolist() == [0.75, 0, 0]


@pytest.mark.parametrize("method", CUDA_METHODS)
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_whole_stays_whole(library, geometry, method):
    shape, kernel_shape, options = GEOMETRIES[geometry]
    seed = list(GEOMETRIES).index(geometry) + 5 * CUDA_METHODS.index(method)
    rng, dtype = np.random.default_rng(seed), ["f4", "f4", "f8"][seed % 3]
    counts = rng.poisson(100, shape).clip(0, 105) if seed % 2 else rng.random(shape) < 0.9
    kernel = (rng.integers(-99, 100, kernel_shape) / 2.0 ** rng.integers(17)).astype(dtype)
    given = library.upload(kernel) if seed % 3 else kernel
    result = fastconv.correlate(
        counts.astype(dtype), given, method=method, device="cuda", **options
    )
    np.testing.assert_array_equal(result, reference.correlate(counts, kernel, **options))
