"""Every row of the method table, on every kind of geometry and layout, against the definitions."""

import math

import numpy as np
import pytest
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st

import fastconv
from fastconv import reference
from tests.checks import CPU_METHODS, assert_correlation, assert_within_bound, random_array

BOUNDARIES = ["fill", "wrap", "nearest", "symm", "mirror"]
LAYOUTS = {
    "c": lambda a: a,
    "fortran": lambda a: a.T.copy().T,
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "cropped": lambda a: np.pad(a, 1)[(slice(1, -1),) * a.ndim],
}
layouts = st.sampled_from(list(LAYOUTS))
seeds = st.integers(0, 2**32)
pytestmark = pytest.mark.parametrize("method", ["auto", *CPU_METHODS])


@st.composite
def problems(draw, banks):
    """Shapes and options for `correlate`, sized to reach whole tiles, slivers and several boxes."""
    ndim = draw(st.integers(1, 4))
    longest = {1: 700, 2: 150, 3: 36, 4: 10}[ndim]
    shape = [
        draw(st.integers(1, 5) | st.integers(1, longest) | st.just(longest)) for _ in range(ndim)
    ]
    axes = draw(st.permutations(range(ndim)))[: draw(st.integers(1, ndim))]
    kernel_shape, mode = [1] * ndim, []
    options = {"boundary": [], "stride": [], "dilation": [], "axes": axes}
    for axis in range(ndim):
        if axis not in axes and banks and draw(st.integers(0, 3)) == 0:
            kernel_shape[axis] = shape[axis]
            shape[axis] = draw(st.sampled_from([1, shape[axis]]))
    for axis in axes:
        kernel_shape[axis] = draw(st.integers(1, {1: 40, 2: 8, 3: 4, 4: 3}[len(axes)]))
        options["boundary"].append(draw(st.sampled_from(BOUNDARIES)))
        options["stride"].append(draw(st.sampled_from([1, 1, 1, 1, 2, 3, 7])))
        options["dilation"].append(draw(st.sampled_from([1, 1, 1, 1, 2, 3, 11 if ndim < 3 else 4])))
        extent = (kernel_shape[axis] - 1) * options["dilation"][-1] + 1
        before = draw(st.integers(-2, extent + 2))
        mode.append((before, max(extent - shape[axis] - before, draw(st.integers(-2, extent)))))
    return shape, kernel_shape, draw(st.sampled_from([mode, "same", "full"])), options


@pytest.mark.parametrize("dtype", [pytest.param("f4", marks=pytest.mark.edges), "f8"])
@settings(max_examples=80)
@given(
    data=st.data(),
    layout=layouts,
    out_layout=layouts,
    fill=st.sampled_from([0, 0, -2.5]),
    seed=seeds,
)
def test_any_geometry_and_layout(method, dtype, data, layout, out_layout, fill, seed):
    separable = method == "separable"
    shape, kernel_shape, mode, options = data.draw(problems(banks=not separable))
    rng = np.random.default_rng(seed)
    x = LAYOUTS[layout](random_array(rng, shape, dtype))
    kernel = random_array(rng, kernel_shape, dtype, separable)
    result = fastconv.correlate(x, kernel, mode, method, fillvalue=fill, **options)
    assert result.dtype == dtype
    assert_correlation(result, x, kernel, mode, fillvalue=fill, **options)

    # The layout of `out` may change the order of a sum, but the number of workers may not.
    outs = {workers: LAYOUTS[out_layout](np.full_like(result, np.nan)) for workers in (1, 3)}
    for count, out in outs.items():
        fastconv.correlate(
            x, kernel, mode, method, fillvalue=fill, out=out, workers=count, **options
        )
    np.testing.assert_array_equal(outs[3], outs[1])
    assert_correlation(outs[1], x, kernel, mode, fillvalue=fill, **options)


@pytest.mark.parametrize(
    ("source", "weights"),
    [("c8", "c8"), ("c16", "f8"), ("f4", "c8"), ("u1", "i4"), ("i8", "i8"), (">i2", "f4")],
)
@settings(max_examples=15)
@given(data=st.data(), layout=layouts, seed=seeds)
def test_any_geometry_in_other_dtypes(method, source, weights, data, layout, seed):
    separable = method == "separable"
    if separable and weights == "c8":
        weights = "f4"
    shape, kernel_shape, mode, options = data.draw(problems(banks=not separable))
    rng = np.random.default_rng(seed)
    x = LAYOUTS[layout](random_array(rng, shape, source))
    kernel = random_array(rng, kernel_shape, weights, separable)
    fill = data.draw(st.sampled_from([0, 3, 1 - 2j if "c" in source + weights else -1]))
    result = fastconv.convolve(x, kernel, mode, method, fillvalue=fill, **options)
    assert result.dtype == np.result_type(x, kernel)
    assert_correlation(result, x, kernel, mode, reference.convolve, fillvalue=fill, **options)


@pytest.mark.edges
@pytest.mark.parametrize(
    "view", [np.s_[:], np.s_[::-1], np.s_[:, ::-1], np.s_[..., 3:-2], np.s_[:, ::2]]
)
@pytest.mark.parametrize("kernel_shape", [(1, 3, 3), (2, 4, 2), (1, 1, 13)])
def test_rows_wide_enough_to_be_read_in_place(method, view, kernel_shape):
    rng = np.random.default_rng(2)
    x = random_array(rng, (3, 26, 1100), np.float32)[view]
    kernel = random_array(rng, kernel_shape, np.float32, method == "separable")
    out = np.full(x.shape, np.nan, np.float32)[::-1, ::-1]
    fastconv.correlate(x, kernel, "same", method, boundary="wrap", out=out)
    assert_correlation(out, x, kernel, "same", boundary="wrap")


@pytest.mark.edges
@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("channels", [1, 3, 19])
def test_halos_longer_than_vectors_and_than_the_input(method, boundary, channels):
    rng = np.random.default_rng(3)
    x, kernel = random_array(rng, (4, 21, channels), "f4"), random_array(rng, (2, 3), "f4", True)
    for stride in 1, 2:
        options = {"boundary": boundary, "fillvalue": 2, "axes": (0, 1), "stride": stride}
        mode = [(9, 11), (50, 47)]
        result = fastconv.correlate(x, kernel, mode, method, **options)
        assert_correlation(result, x, kernel, mode, **options)


@pytest.mark.parametrize("function", ["correlate2d", "convolve2d"])
@settings(max_examples=60)
@given(
    shape=st.tuples(st.integers(1, 40), st.integers(1, 70)),
    kernel_shape=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    mode=st.sampled_from(["full", "same", "valid"]),
    boundary=st.sampled_from(["fill", "wrap", "symm"]),
    fill=st.sampled_from([0, 2]),
    dtype=st.sampled_from(["f4", "f8", "i8", "c16"]),
    seed=seeds,
)
def test_matches_scipy(method, function, shape, kernel_shape, mode, boundary, fill, dtype, seed):
    rng, separable = np.random.default_rng(seed), method == "separable"
    dtype = "f8" if separable and dtype == "c16" else dtype
    x, kernel = (random_array(rng, s, dtype, separable) for s in (shape, kernel_shape))
    ours, theirs = getattr(fastconv, function), getattr(scipy.signal, function)
    try:
        expected = theirs(x, kernel, mode, boundary, fill)
    except ValueError:
        with pytest.raises(ValueError, match="one must be at least as large as the other"):
            ours(x, kernel, mode, boundary, fill, method=method)
        return
    result = ours(x, kernel, mode, boundary, fill, method=method)
    if mode == "valid" and kernel.size > x.size:  # SciPy conjugates the wrong array here
        expected = theirs(x, kernel)[tuple(map(slice, np.subtract(shape, 1), kernel_shape))]
    assert result.dtype == expected.dtype
    assert_within_bound(result, expected, theirs(abs(x), abs(kernel), mode, boundary, fill))


@pytest.mark.parametrize("kernel_shape", [(3, 3), (2, 9), (12, 11), (25, 31)])
def test_non_finite_and_huge_samples_stay_in_their_windows(method, kernel_shape):
    rng = np.random.default_rng(0)
    x = random_array(rng, (90, 130), np.float32)
    x[40:, :50] = 0
    x[3, 4], x[20, 100], x[70, 129], x[60, 80] = np.nan, np.inf, -np.inf, 1e30
    kernel = random_array(rng, kernel_shape, np.float32, method == "separable")
    kernel[0] = 0  # a zero weight multiplies like any other
    result = fastconv.correlate2d(x, kernel, "same", method=method)
    exact, sums = (
        scipy.signal.correlate2d(f(x.astype(float)), f(kernel), "same") for f in (np.array, abs)
    )
    assert_within_bound(result, exact, sums)


@pytest.mark.parametrize("kernel_shape", [(101, 101), (1, 40_000), (3000, 1), (700, 700)])
def test_long_windows_of_equal_terms_keep_the_bound(method, kernel_shape):
    x = np.full(np.add(kernel_shape, 2), 0.1, np.float32)
    result = fastconv.correlate2d(x, np.full(kernel_shape, 0.7, np.float32), "valid", method=method)
    exact = np.full((3, 3), math.prod(kernel_shape) * float(x[0, 0]) * float(np.float32(0.7)))
    assert_within_bound(result, exact, exact)


@pytest.mark.edges
@pytest.mark.parametrize(
    ("shape", "kernel_shape"), [((301, 515), (5, 7)), ((300, 200), (33, 33)), ((99_999,), (41,))]
)
def test_same_bits_with_any_number_of_workers(method, shape, kernel_shape):
    rng = np.random.default_rng(1)
    x = random_array(rng, shape, np.float32)
    kernel = random_array(rng, kernel_shape, np.float32, method == "separable")
    alone = fastconv.correlate(x, kernel, "same", method, boundary="symm", workers=1)
    for workers in (2, 5):
        together = fastconv.correlate(x, kernel, "same", method, boundary="symm", workers=workers)
        np.testing.assert_array_equal(together, alone)
    padded = np.pad(x.astype(float), [(k // 2, (k - 1) // 2) for k in kernel_shape], "symmetric")
    exact, sums = (
        scipy.signal.correlate(f(padded), f(kernel.astype(float)), "valid") for f in (np.array, abs)
    )
    assert_within_bound(alone, exact, sums)


@pytest.mark.parametrize("axis", [0, 1])
def test_reversed_rows_or_planes_wide_enough_to_be_read_in_place(method, axis):
    rng = np.random.default_rng(0)
    x = np.flip(random_array(rng, (5, 12, 200), np.float32), axis)
    kernel = random_array(rng, (2, 3, 3), np.float32, separable=True)
    assert_correlation(fastconv.correlate(x, kernel, "valid", method), x, kernel, "valid")
