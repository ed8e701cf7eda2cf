"""Rule 3: result dtypes, exact integers, rounding and overflow."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastconv import convolve, correlate, correlate2d, reference
from tests.checks import CPU_METHODS, assert_correlation, random_array

each_method = pytest.mark.parametrize("method", ["auto", *CPU_METHODS])


@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", "u4", "u8", ">f2", ">f8", ">c8"])
def test_each_dtype_is_read_and_written(dtype):
    rng = np.random.default_rng(0)
    x, kernel = random_array(rng, (9, 50), dtype), np.array([[1, 0], [1, 1]], dtype)
    result = correlate(x, kernel)
    assert result.dtype == np.dtype(dtype).newbyteorder("=")
    assert_correlation(result, x, kernel)


def test_every_float16_is_read_and_rounded_as_numpy_does():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float32)
        between = np.concatenate(
            [(wide[1:] + wide[:-1]) / 2, wide * np.float32(1.0004), wide * 300]
        )
        assert_array_equal(correlate(halves, np.float32([1])), wide)
        assert_array_equal(correlate(halves[::3], np.float32([1])), wide[::3])
        assert_array_equal(correlate(between, np.float32([1]), dtype="f2"), between.astype("f2"))


@each_method
def test_integers_do_not_pass_through_floats(method):
    x = np.array([2**27 + 1, 1])
    assert convolve(x, x, method=method).tolist() == [18014398777917441, 268435458, 1]


@each_method
def test_integers_never_wrap(method):
    x, kernel = np.uint8([[200, 100, 250]]), np.uint8([[1, 1]])
    with pytest.raises(OverflowError, match=r"uint8.*dtype=.*clip=True"):
        correlate2d(x, kernel, "valid", method=method)
    assert correlate2d(x, kernel, "valid", method=method, dtype=np.int32).tolist() == [[300, 350]]
    assert correlate2d(x, kernel, "valid", method=method, clip=True).tolist() == [[255, 255]]
    with pytest.raises(OverflowError):
        correlate2d(x, kernel, "same", method=method, out=x)
    assert x.tolist() == [[200, 100, 250]]


def integers_of(dtype):
    info = np.iinfo(dtype)
    near_powers = [
        s * 2**p + d for p in (7, 15, 24, 31, 53, 63) for s in (1, -1) for d in (-1, 0, 1)
    ]
    special = [n for n in (*near_powers, info.min, info.max) if info.min <= n <= info.max]
    values = st.integers(max(info.min, -2), 2) | st.sampled_from(special)
    return st.lists(values, min_size=1, max_size=4).map(lambda numbers: np.array(numbers, dtype))


@pytest.mark.parametrize(
    ("source", "result"), [("u1", "i2"), ("i2", "i4"), ("i8", "i8"), ("u8", "u8")]
)
@settings(max_examples=150)
@given(data=st.data())
def test_integers_are_exact_or_refused_at_every_limit(source, result, data):
    x, kernel = data.draw(integers_of(source)), data.draw(integers_of("i8"))
    exact = reference.correlate(x, kernel, "same", fillvalue=1)
    fitted = exact.clip(np.iinfo(result).min, np.iinfo(result).max).tolist()
    assert correlate(x, kernel, "same", fillvalue=1, dtype=result, clip=True).tolist() == fitted
    if fitted == exact.tolist():
        assert correlate(x, kernel, "same", fillvalue=1, dtype=result).tolist() == fitted
    else:
        with pytest.raises(OverflowError):
            correlate(x, kernel, "same", fillvalue=1, dtype=result)


@pytest.mark.parametrize(
    ("source", "result"), [("f4", "u1"), ("f4", ">i2"), ("f8", "i4"), ("f8", "i8")]
)
@pytest.mark.parametrize("length", [1, 70])
def test_floats_round_to_the_nearest_integer_that_fits(source, result, length):
    def convert(value, **options):
        x = np.zeros(length, source)
        x[length // 2] = value
        return int(correlate(x, np.ones(1, source), dtype=result, **options)[length // 2])

    low, high = np.iinfo(result).min, np.iinfo(result).max
    assert [convert(value) for value in (-0.4, 0.6, 1.5, 2.5, 99.99, low)] == [0, 1, 2, 2, 100, low]
    for value in (high + 1.0, 1.001 * low - 1, 2.0**70, -(2.0**70), -3 * 2.0**62, np.inf, -np.inf):
        assert convert(value, clip=True) == (high if value > 0 else low)
        with pytest.raises(OverflowError, match="does not fit"):
            convert(value)
    for clip in (False, True):
        with pytest.raises(OverflowError, match="holds NaN"):
            convert(np.nan, clip=clip)


@each_method
def test_bools_are_true_where_the_sum_is_not_zero(method):
    x = np.arange(600) < 300
    result = correlate(x, np.ones(256, bool), "valid", method)
    assert_array_equal(result, np.arange(345) < 300, strict=True)


@pytest.mark.parametrize("fill", [0.5, -1, 256, np.nan])
def test_an_integer_result_refuses_a_fill_value_that_it_cannot_hold(fill):
    x = np.ones((2, 2), np.uint8)
    with pytest.raises(ValueError, match="could not cast `fillvalue`"):
        correlate2d(x, x, fillvalue=fill)
    assert_correlation(correlate2d(x, x, fillvalue=fill, dtype=float), x, x, fillvalue=fill)


@each_method
def test_float64_is_summed_in_float64(method):
    x = np.float32([1, 2**-30, 2**-30])
    result = correlate(x, np.ones(3, np.float32), "valid", method, dtype=float)
    np.testing.assert_allclose(result, [1 + 2**-29], rtol=1e-13)


def test_an_integer_kernel_that_almost_factors_stays_exact():
    kernel = np.outer([10**6, 3, 1], [10**6, 7, 2]).astype(np.int64)
    kernel[1, 1] += 1
    with pytest.raises(ValueError, match="outer product"):
        correlate2d(np.ones((4, 4), np.uint8), kernel, method="separable")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_float_kernel_factors_only_if_every_weight_does(dtype):
    line = np.exp(-(np.linspace(-6, 6, 9) ** 2)).astype(dtype)
    kernel, x = np.outer(line, line), np.eye(12, dtype=dtype)
    assert_correlation(correlate2d(x, kernel, method="separable"), x, kernel)
    for wrong in (kernel[0, 1] * 1.01, np.inf, np.nan):  # far too small a change for any norm
        kernel[0, 1] = wrong
        with pytest.raises(ValueError, match="outer product"):
            correlate2d(x, kernel, method="separable")


@each_method
@pytest.mark.parametrize("kernel_shape", [(15, 15), (5, 3, 7)])
def test_a_mean_of_huge_samples_does_not_overflow_on_the_way(method, kernel_shape):
    x = np.full(np.add(kernel_shape, 50), -3.4e38, np.float32)  # the "no data" of many rasters
    kernel = np.full(kernel_shape, 1 / np.prod(kernel_shape), np.float32)
    np.testing.assert_allclose(correlate(x, kernel, "valid", method), x.flat[0], rtol=1e-4)


@pytest.mark.parametrize("line", [np.float64([1e100, 2e100]), np.float32([1, 0.5, 1e-25])])
def test_a_kernel_of_extreme_weights_factors(line):
    kernel, x = np.outer(line, line), np.eye(4, dtype=line.dtype)
    assert_correlation(correlate2d(x, kernel, method="separable"), x, kernel)


@pytest.mark.parametrize("method", ["auto", *CPU_METHODS])
@pytest.mark.parametrize(("sample", "weight"), [(1e30, 1e-50), (1e-30, 1e50), (1e30, 1e-50j)])
def test_weights_beyond_float32_still_give_a_float32_result(method, sample, weight):
    x, dtype = np.full(4, sample, np.float32), np.complex64 if weight.imag else np.float32
    y = convolve(x, np.full(2, weight), method=method, dtype=dtype)
    np.testing.assert_allclose(y, np.array([1, 2, 2, 2, 1]) * sample * weight, rtol=1e-6)


def test_a_fill_value_beyond_float32_still_gives_a_float32_result():
    y = correlate(np.zeros(2, np.float32), np.full(2, 1e-30, np.float32), fillvalue=1e50)
    np.testing.assert_allclose(y, [1e20, 0, 1e20], rtol=1e-6)
