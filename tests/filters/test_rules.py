"""The rules for results beyond the window bound, on data that noise never reaches."""

import math

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import fastconv
from fastconv import kernels, ndimage, reference
from tests.checks import CPU_METHODS, assert_correlation, assert_within_bound

every_method = pytest.mark.parametrize("method", ["auto", *CPU_METHODS])
both_floats = pytest.mark.parametrize("dtype", [pytest.param("f4", marks=pytest.mark.edges), "f8"])
seeds = st.integers(0, 2**32)
LEVELS = [0, 1, 0.1, 255, -7.3, 101325.3, 1e-20, 3e9]
EPS32 = float(np.finfo(np.float32).eps)


def plateaus(rng, shape, dtype, levels=LEVELS):
    """Boxes of very different levels, one of noise, and a hot pixel."""
    x = np.full(shape, rng.choice(levels))
    for number in range(4):
        box = tuple(slice(*sorted(rng.integers(0, size + 1, 2))) for size in shape)
        x[box] = rng.choice(levels) * (1 if number else rng.random(x[box].shape))
    x[tuple(rng.integers(shape))] = 1e6
    return x.astype(dtype)


def kernel_that_sums_to(total, rng, shape, dtype):
    """An outer product, so that every method can take it. None leaves its sum to chance."""
    factors = [rng.random(taps) + 0.1 for taps in shape]
    factors = [factor / factor.sum() for factor in factors]
    longest = int(np.argmax(shape))
    if total == 0:
        factors[longest] = rng.standard_normal(shape[longest])
        factors[longest] -= factors[longest].mean()
        factors[longest] -= factors[longest].mean()
    return (math.prod(np.ix_(*factors)) * (1.7 if total is None else 1)).astype(dtype)


@st.composite
def geometries(draw):
    ndim = draw(st.integers(1, 3))
    shape = [
        draw(st.integers(*{1: (40, 3000), 2: (20, 190), 3: (9, 30)}[ndim])) for _ in range(ndim)
    ]
    taps = [draw(st.integers(1, {1: 300, 2: 19, 3: 4}[ndim])) for _ in range(ndim)]
    taps[draw(st.integers(0, ndim - 1))] += 1
    options = {
        "boundary": draw(st.sampled_from(["fill", "wrap", "nearest", "symm"])),
        "fillvalue": draw(st.sampled_from([0, 255])),
        "stride": [draw(st.sampled_from([1, 1, 1, 2, 3])) for _ in range(ndim)],
        "dilation": [draw(st.sampled_from([1, 1, 1, 2])) for _ in range(ndim)],
        "axes": tuple(range(ndim)),
    }
    return shape + draw(st.sampled_from([[], [], [3]])), taps, options


def window_extremes(x, taps, **options):
    """The least and the greatest sample of each window in "same" mode, NaN aside."""
    count = len(taps)
    steps = [np.broadcast_to(options.get(name, 1), count) for name in ("stride", "dilation")]
    extents = [(k - 1) * step + 1 for k, step in zip(taps, steps[1], strict=True)]
    padding = [(k // 2, (k - 1) // 2) for k in extents] + [(0, 0)] * (x.ndim - count)
    mode = {"fill": "constant", "nearest": "edge", "symm": "symmetric", "wrap": "wrap"}
    mode = mode[options.get("boundary", "symm")]
    fill = {"constant_values": options.get("fillvalue", 0)} if mode == "constant" else {}
    extremes = []
    for reduction in np.fmin, np.fmax:
        values = np.pad(x, padding, mode, **fill)
        for axis, (extent, stride, dilation) in enumerate(zip(extents, *steps, strict=True)):
            windows = sliding_window_view(values, extent, axis)[..., ::dilation]
            values = reduction.reduce(windows, -1)[(slice(None),) * axis + (np.s_[::stride],)]
        extremes.append(values)
    return extremes


def assert_flat_stays_flat(y, flat, level, total):
    if total is not None:
        np.testing.assert_array_equal(y[flat], level[flat] * total)
    for value in np.unique(level[flat]):
        assert len(np.unique(y[flat & (level == value)])) == 1


@every_method
@both_floats
@settings(max_examples=40)
@given(geometry=geometries(), total=st.sampled_from([0, 1, None]), seed=seeds)
def test_flat_stays_flat(method, dtype, geometry, total, seed):
    (shape, taps, options), rng = geometry, np.random.default_rng(seed)
    x = plateaus(rng, shape, dtype)
    kernel = kernel_that_sums_to(total, rng, taps, rng.choice([dtype, "f8"]))
    y = fastconv.correlate(x, kernel, "same", method, dtype=dtype, **options)
    low, high = window_extremes(x, taps, **options)
    assert_flat_stays_flat(y, low == high, low, total)
    assert_correlation(y, x, kernel, "same", **options)


@pytest.mark.parametrize("method", ["direct", "fft"])
@pytest.mark.parametrize(("source", "weights"), [("c8", "f4"), ("c16", "c16"), ("f4", "c8")])
@settings(max_examples=8)
@given(total=st.sampled_from([0, 1, None]), seed=seeds)
def test_flat_stays_flat_in_complex_numbers(method, source, weights, total, seed):
    rng = np.random.default_rng(seed)
    real, imaginary = (plateaus(rng, (60, 90), "f4") * f for f in (1, source[0] == "c"))
    x = (real + 1j * imaginary if source[0] == "c" else real).astype(source)
    kernel = kernel_that_sums_to(total, rng, (7, 9), weights)
    if weights[0] == "c":
        kernel += 1j * kernel_that_sums_to(0, rng, (7, 9), weights)
    y = fastconv.convolve(x, kernel, "same", method, boundary="symm")
    flat = np.equal(*window_extremes(real, (7, 9))) & np.equal(*window_extremes(imaginary, (7, 9)))
    assert_flat_stays_flat(y, flat, x, total)
    assert_correlation(y, x, kernel, "same", reference.convolve, boundary="symm")


@pytest.mark.parametrize("method", ["direct", "toeplitz", "fft"])
def test_each_kernel_of_a_bank_has_its_own_sum(method):
    rng = np.random.default_rng(0)
    bank = np.stack([kernel_that_sums_to(total, rng, [30], "f4") for total in (1, 0, 1)], axis=1)
    y = fastconv.correlate(np.full((200, 3), 0.1, "f4"), bank, "valid", method, axes=0)
    assert (y == np.float32([0.1, 0, 0.1])).all()


@pytest.mark.parametrize("method", ["auto", "fft"])
@pytest.mark.parametrize("total", [1, None])
@pytest.mark.parametrize("masked", [False, True])
def test_flat_stays_flat_around_omitted_samples(method, total, masked, thin_slabs):
    rng = np.random.default_rng(4)
    x, kernel = plateaus(rng, (30, 40), "f4"), kernel_that_sums_to(total, rng, (5, 3), "f4")
    absent = rng.random(x.shape) < 0.1 * (np.arange(40) < 20)
    gaps = np.where(absent, np.nan, x)
    samples = np.ma.array(x + absent, mask=absent) if masked else gaps
    y = fastconv.correlate(samples, kernel, "same", method, boundary="symm", nan="omit")
    low, high = window_extremes(gaps, (5, 3))
    assert (low == high).sum() > 100
    assert_flat_stays_flat(y, low == high, low, total)


@pytest.mark.edges
@pytest.mark.parametrize("method", ["direct", "separable"])
@settings(max_examples=12)
@given(geometries(), st.sampled_from([1, None]), st.sampled_from([0.02, 0.7]), seeds)
def test_flat_stays_flat_around_gaps_in_any_geometry(method, geometry, total, gaps, seed):
    (shape, taps, options), rng = geometry, np.random.default_rng(seed)
    x, kernel = plateaus(rng, shape, "f4"), kernel_that_sums_to(total, rng, taps, "f4")
    x[rng.random(shape) < gaps] = np.nan
    y = fastconv.correlate(x, kernel, "same", method, nan="omit", **options)
    low, high = window_extremes(x, taps, **options)
    assert_flat_stays_flat(y, low == high, low, total)
    sums = reference.correlate(np.nan_to_num(x), kernel, "same", **options)
    shares = reference.correlate(~np.isnan(x), kernel, "same", **options | {"fillvalue": 1})
    sizes = reference.correlate(abs(np.nan_to_num(x)), kernel, "same", **options)
    with np.errstate(invalid="ignore"):
        assert_within_bound(y, *(a * kernel.sum(dtype=float) / shares for a in (sums, sizes)))


FILTERS = {
    "gaussian": (lambda x, **o: ndimage.gaussian_filter(x, 2, **o), 1),
    "wide gaussian": (lambda x, **o: ndimage.gaussian_filter(x, 150, **o), 1),
    "box": (lambda x, **o: ndimage.uniform_filter(x, 5, **o), 1),
    "wide box": (lambda x, **o: ndimage.uniform_filter(x, 1001, **o), 1),
    "line": (lambda x, **o: ndimage.uniform_filter1d(x, 31, **o), 1),
    "slope": (lambda x, **o: ndimage.gaussian_filter1d(x, 1, order=1, **o), 0),
    "wide slope": (lambda x, **o: ndimage.gaussian_filter1d(x, 150, order=1, **o), 0),
    "gradient": (lambda x, **o: ndimage.gaussian_gradient_magnitude(x, 1.5, **o), 0),
    "twist": (lambda x, **o: ndimage.gaussian_filter(x, 1, (2, 1), **o), 0),
    "sobel down": (lambda x, **o: ndimage.sobel(x, 0, **o), 0),
    "prewitt across": (lambda x, **o: ndimage.prewitt(x, 1, **o), 0),
    "laplace": (ndimage.laplace, 0),
}


@every_method
@pytest.mark.parametrize("name", FILTERS)
def test_a_constant_image(method, name):
    function, total = FILTERS[name]
    for level in np.float32(1), np.float32(0.1), np.float64(255), np.float64(0.1), np.uint16(65531):
        output = np.promote_types(level.dtype, np.float32)
        y = function(np.full((37, 70), level), method=method, output=output)
        assert (y == level * total).all(), level


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_blur_of_a_mask_stays_between_0_and_1(dtype):
    rng = np.random.default_rng(1)
    mask = np.kron(rng.random((6, 6)) < 0.8, np.ones((50, 70), dtype))
    for sigma in 1, 2, 3.3, 6:
        y = ndimage.gaussian_filter(mask, sigma)
        assert (y.min(), y.max()) == (0, 1)


def test_a_blur_of_three_stars_has_three_peaks():
    x = np.full((700, 700), 100.0)
    x[[150, 300, 520], [200, 500, 310]] += 1e4
    y = ndimage.gaussian_filter(x, 20, method="fft")
    assert ((y == scipy.ndimage.maximum_filter(y, 11)) & (y > y.min())).sum() == 3


@every_method
def test_faint_noise_on_an_offset_is_still_blurred(method):
    x = (101325 + 0.05 * np.random.default_rng(0).standard_normal((200, 200))).astype("f4")
    y = ndimage.gaussian_filter(x, 3, method=method)
    assert y.std(dtype=float) < 0.3 * x.std(dtype=float)


@every_method
@both_floats
@settings(max_examples=25)
@given(geometry=geometries(), shift=st.sampled_from([0, 0, 3, 16]), seed=seeds)
def test_whole_stays_whole(method, dtype, geometry, shift, seed):
    (shape, taps, options), rng = geometry, np.random.default_rng(seed)
    largest = rng.choice([1, 255, 2**15, 2 ** (np.finfo(dtype).nmant - 8)])
    x = (rng.integers(-largest * rng.integers(2), largest + 1, shape)).astype(dtype)
    x[tuple(slice(size // 3) for size in shape)] = 0
    x[tuple(rng.integers(shape))] = rng.choice([0, 1e30, np.nan])
    whole = math.prod(np.ix_(*(rng.integers(-2 * rng.integers(2), 7, k) for k in taps)))
    kernel = (whole / 2**shift).astype(dtype)
    y = fastconv.correlate(x, kernel, "same", method, **options)
    exact = reference.correlate(x, kernel, "same", **options)
    sums = reference.correlate(abs(x), abs(kernel), "same", **options)
    fits = sums * 2**shift <= 2 ** (np.finfo(dtype).nmant + 1)
    np.testing.assert_array_equal(y[fits], exact[fits])
    assert_correlation(y, x, kernel, "same", **options)


@every_method
def test_sums_at_the_end_of_the_significand(method):
    x = np.float32([4e6, 4e6, 4000001])
    assert fastconv.correlate(x, np.ones(3, "f4"), "valid", method) == [12000001]
    # The weights add up to 2, which is within rounding of 1 beside their size.
    steep = np.float32([2**22 + 2, -(2**22)])
    assert fastconv.correlate(np.ones(2, "f4"), steep, "valid", method) == [2]


@pytest.mark.parametrize("method", ["auto", "fft"])
def test_counts_and_masks_through_large_kernels(method):
    rng = np.random.default_rng(0)
    cells, neighbours = rng.random((300, 300)) < 0.5, np.ones((15, 15))
    neighbours[7, 7] = 0
    counts = ndimage.convolve(cells.astype(float), neighbours, method=method).astype(int)
    np.testing.assert_array_equal(counts, scipy.ndimage.convolve(cells * 1, neighbours))
    balanced = np.ones((31, 31))
    balanced[:15], balanced[15] = -1, 0
    sums = scipy.signal.correlate(np.pad(cells * 1, 15, "symmetric"), balanced.astype(int), "valid")
    np.testing.assert_array_equal(ndimage.correlate(cells, balanced, method=method), sums != 0)


def offset_data(rng, shape):
    """Faint detail on plateaus of large offsets."""
    levels = plateaus(rng, shape, float, [101325, -3e4, 7.5, 1e7])
    return (levels * (1 + 10.0 ** rng.integers(-7, -1) * rng.standard_normal(shape))).astype("f4")


def offset_bound(x, kernel):
    """The exact outputs in float64, and the error that each may have."""
    exact, (low, high) = scipy.ndimage.correlate(x, kernel, float), window_extremes(x, kernel.shape)
    spread = high.astype(float) - low
    bound = EPS32 * (2 * abs(exact) + 1000 * abs(kernel).sum() * spread)
    return exact, np.where(spread > 0, bound, 5 * EPS32 * abs(kernel).sum() * abs(x))


@every_method
@settings(max_examples=25)
@given(geometry=geometries(), total=st.sampled_from([0, None]), seed=seeds)
@pytest.mark.edges
def test_an_offset_costs_nothing(method, geometry, total, seed):
    (shape, taps, _), rng = geometry, np.random.default_rng(seed)
    taps = [min(k, size) for k, size in zip([*taps, 1], shape, strict=False)]
    x, kernel = offset_data(rng, shape), kernel_that_sums_to(0, rng, taps, rng.choice(["f4", "f8"]))
    if total is None and method != "separable":
        kernel[tuple(rng.integers(taps))] += 0.3
    exact, bound = offset_bound(x, kernel.astype(float))
    assert (abs(ndimage.correlate(x, kernel, method=method) - exact) <= bound).all()


@every_method
@pytest.mark.parametrize("shape", [(90, 150), (70, 3), (12, 20, 70)])
@pytest.mark.edges
def test_an_offset_costs_nothing_in_each_derivative(method, shape):
    x, ndim = offset_data(np.random.default_rng(len(shape)), shape), len(shape)

    def along(axis, line):
        return np.reshape(line, [-1 if a == axis else 1 for a in range(ndim)]).astype(float)

    def check(y, axis, line, smoothing):
        exact, bound = offset_bound(x, along(axis, line))
        bound += 1000 * EPS32 * abs(exact)
        for other in set(range(ndim)) - {axis}:
            exact, bound = (scipy.ndimage.correlate1d(a, smoothing, other) for a in (exact, bound))
        assert (abs(y - exact) <= bound).all()

    for axis in range(ndim):
        check(ndimage.sobel(x, axis, method=method), axis, [-1, 0, 1], [1, 2, 1])
        for order, sigma in (1, 1), (2, 1), (2, 10):
            line = kernels.gaussian(sigma, 1, order=order)
            if len(line) <= shape[axis]:
                y = ndimage.gaussian_filter1d(x, sigma, axis, order, method=method)
                check(y, axis, line, [1])
    y = ndimage.gaussian_filter(x, 1, [2] + [0] * (ndim - 1), method=method)
    check(y, 0, kernels.gaussian(1, 1, order=2), kernels.gaussian(1, 1))
    terms = [offset_bound(x, along(axis, [1, -2, 1])) for axis in range(ndim)]
    exact, bound = (sum(parts) for parts in zip(*terms, strict=True))
    assert (abs(ndimage.laplace(x, method=method) - exact) <= bound).all()


def test_wide_integers_keep_their_differences():
    x = np.int32(10**9) + np.arange(20, dtype=np.int32) ** 2
    assert (ndimage.correlate(x, [0.5, -1, 0.5], np.float32)[1:-1] == 1).all()


@every_method
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@settings(max_examples=4)
@given(seed=seeds)
def test_a_finite_answer_is_finite(method, dtype, seed):
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    x = rng.random((40, 70)).astype(dtype)
    x[rng.integers(20) :, rng.integers(40) :] = rng.choice([limits.min, limits.max * 0.9])
    x[30, 60] = 0.5
    for kernel in (
        kernel_that_sums_to(1, rng, (9, 9), float),
        np.outer([1.0, 2, 1], [-1, 0, 1]),
        np.outer([-1.0, 3, -1], [-1, 3, -1]),
    ):
        y = ndimage.correlate(x, kernel, method=method)
        exact = scipy.ndimage.correlate(x / 1024, kernel, float)
        sums = scipy.ndimage.correlate(abs(x / 1024), abs(kernel), float)
        fits = abs(exact) <= limits.max / 1024
        assert np.isfinite(y[fits]).all()
        assert (abs(y[fits] / 1024 - exact[fits]) <= 1000 * limits.eps * sums[fits]).all()


@every_method
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_no_data_values(method, dtype):
    x = np.full((8, 8), np.finfo(dtype).min)
    assert not ndimage.sobel(x, method=method).any()
    assert not ndimage.laplace(x, method=method).any()
    assert not ndimage.correlate(x, [[2.0, -4, 2]], np.int16, method=method).any()
    np.testing.assert_array_equal(ndimage.gaussian_filter(x, 2, method=method), x)


@every_method
def test_no_weight_is_lost_to_a_cast(method):
    with np.errstate(all="raise"):
        y = ndimage.correlate(np.float32([0, 0, np.inf, 0, 0]), [1e-50, 1, 1e-50], method=method)
        assert y.tolist() == [0, np.inf, np.inf, np.inf, 0]
        faint = ndimage.convolve(np.float32([0, 0, 1e38]), [1e-50, 1, 1e-50], method=method)
        assert faint[1] == pytest.approx(1e-12)
        tail = ndimage.gaussian_filter1d(
            np.float32([1e38] + [0] * 20), 1, radius=15, mode="constant"
        )
        assert tail[15] == pytest.approx(1e38 * math.exp(-112.5) / math.sqrt(2 * math.pi), 1e-5)


@every_method
@pytest.mark.parametrize("shape", [(70, 80), (400, 2)])
def test_no_pass_underflows_before_the_result(method, shape):
    x = np.zeros(shape, np.float32)
    x[30:, 1] = 1e-32
    kernel = (kernels.gaussian(4, radius=27) * 1e23).astype(np.float32)
    assert_correlation(fastconv.correlate(x, kernel, "same", method), x, kernel, "same")


@pytest.mark.edges
@pytest.mark.parametrize("total", [0, 1, None])
@pytest.mark.parametrize("weights", ["f4", "f8"])
def test_three_by_three_kernels_keep_every_rule(total, weights):
    rng = np.random.default_rng(5)
    x = np.where(np.arange(600) < 300, offset_data(rng, (30, 600)), plateaus(rng, (30, 600), "f4"))
    kernel = kernel_that_sums_to(total, rng, (3, 3), weights)
    if total is None:
        kernel[0], kernel[2, 2] = -kernel[0], 0
    y, (low, high) = ndimage.correlate(x, kernel), window_extremes(x, (3, 3))
    assert_flat_stays_flat(y, low == high, low, total)
    exact, bound = offset_bound(x, kernel.astype(float))
    assert total == 1 or (abs(y - exact) <= bound).all()
    x[9, 100], x[20, 400] = np.inf, np.nan
    y, exact = ndimage.correlate(x, kernel), scipy.ndimage.correlate(x, kernel)
    np.testing.assert_array_equal(
        np.where(np.isfinite(y), 0, y), np.where(np.isfinite(exact), 0, exact)
    )


@every_method
@pytest.mark.parametrize("fill", [0, -np.inf])
@pytest.mark.parametrize("weight", [1, 0, np.inf])
def test_inf_and_nan_do_not_depend_on_the_method(method, fill, weight):
    rng = np.random.default_rng(6)
    x, line = rng.standard_normal((3, 200)), rng.standard_normal(9)
    x[0, 30], x[0, 100:102], x[1, 50], x[1, 54], x[2, 70] = np.inf, np.inf, -np.inf, np.nan, 0
    line[2] = weight
    y = fastconv.correlate(x, line, "same", method, fillvalue=fill, axes=1)
    with np.errstate(invalid="ignore"):
        padded = np.pad(x, [(0, 0), (4, 4)], constant_values=fill)
        exact = (sliding_window_view(padded, 9, 1) * line).sum(-1)
    np.testing.assert_allclose(y, exact, atol=1e-12)


def test_an_average_of_an_infinite_sample_is_infinite():
    x = np.ones((60, 70), np.float32)
    x[30, 30] = np.inf
    for size in 3, 7, 21:
        assert np.isposinf(ndimage.uniform_filter(x, size)).sum() == size**2
        assert np.isposinf(ndimage.gaussian_filter1d(x, 2, radius=size // 2)).sum() == size
    assert ndimage.laplace(x)[30, 29:32].tolist() == [np.inf, -np.inf, np.inf]


@pytest.mark.parametrize("sigma", [3, 20, 30])
def test_a_float32_blur_of_stars_on_a_bright_sky_has_no_other_peaks(sigma):
    x = np.full((500, 500), 100, np.float32)
    x[[130, 370], [150, 360]] += 1e4
    y = ndimage.gaussian_filter(x, sigma)
    is_peak = (y == scipy.ndimage.maximum_filter(y, 11)) & (y > y.min())
    assert scipy.ndimage.label(is_peak, np.ones((3, 3)))[1] == 2


@pytest.mark.parametrize("method", ["auto", "fft"])
def test_an_average_never_exceeds_its_samples(method):
    below = np.nextafter(np.float32(1), np.float32(0))
    x = np.where(np.random.default_rng(0).random((200, 200)) < 0.05, below, np.float32(1))
    assert max(ndimage.gaussian_filter(x, s, method=method).max() for s in (1, 3, 12)) <= 1
    assert max(ndimage.uniform_filter(x, n, method=method).max() for n in (5, 25)) <= 1


def test_a_kernel_of_equal_weights_gives_a_flat_input_one_value():
    assert len(np.unique(ndimage.correlate(np.full((300, 300), 0.1), np.ones((9, 9))))) == 1
    assert len(np.unique(fastconv.correlate(np.full(20000, 0.1), np.ones(500), "valid"))) == 1


def test_sums_that_truly_overflow_are_infinite():
    y = fastconv.convolve([1e308, 1e308], [1.0, 1, 1])
    assert y.tolist() == [1e308, np.inf, np.inf, 1e308]
    assert np.isposinf(ndimage.correlate([4.0, 4, 4], [1e308, 1.0])).all()


def test_a_no_data_value_leaves_the_bits_of_far_outputs_alone():
    rng = np.random.default_rng(1)
    x, kernel = rng.random((60, 70), np.float32), rng.random((5, 5), np.float32) * 3 - 1
    clean = fastconv.correlate(x, kernel, "same")
    x[:3, :3] = np.finfo(np.float32).min
    np.testing.assert_array_equal(fastconv.correlate(x, kernel, "same")[6:], clean[6:])


def test_cval_keeps_the_digits_that_float32_would_round_away():
    x = np.full((3, 3), 101325.3, np.float32)
    x[0, 1] += 0.01
    options = {"mode": "constant", "cval": 101325.3}
    expected = scipy.ndimage.laplace(x.astype(float), **options)
    np.testing.assert_allclose(ndimage.laplace(x, **options), expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_gradient_beside_a_no_data_value_is_finite(dtype):
    x = np.zeros((30, 40), dtype)
    x[:, :20] = np.finfo(dtype).min
    expected = abs(ndimage.gaussian_filter(x, 2, (0, 1)))
    np.testing.assert_allclose(ndimage.gaussian_gradient_magnitude(x, 2), expected, 1e-6)
