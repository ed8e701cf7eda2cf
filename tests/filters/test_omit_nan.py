import pickle

import numpy as np
import pytest

import fastconv
from fastconv import reference
from tests.checks import CPU_METHODS

NAN = np.nan


def definition(x, kernel, mode, function=reference.correlate, **options):
    absent = np.isnan(x)
    total = function(np.where(absent, 0, x), kernel, mode, **options)
    options["fillvalue"] = 1
    present = function(~absent, kernel, mode, **options)
    whole = function(np.ones(x.shape), kernel, mode, **options)
    with np.errstate(invalid="ignore"):
        return (total * whole / present).astype(np.result_type(x, kernel))


def with_gaps(shape, dtype=np.float64):
    rng = np.random.default_rng(shape)
    x = rng.uniform(1, 2, shape).astype(dtype)
    x[rng.random(shape) < 0.2] = NAN
    x[2:8, 3:9] = NAN
    return x


def test_a_gap_takes_the_scaled_sum_of_the_rest():
    y = fastconv.correlate([1, NAN, 3, NAN, NAN, NAN], [1, 2, 1], "same", nan="omit")
    np.testing.assert_allclose(y, [8 / 3, 8, 12, 12, NAN, 0])


@pytest.mark.parametrize("method", CPU_METHODS)
@pytest.mark.parametrize("row", [[1, 2, 4], [-1, 9, 2]])
def test_every_method(method, row):
    x, kernel = with_gaps((40, 50)), np.outer([1.0, 3, 2, 7], row)
    y = fastconv.correlate(x, kernel, "same", method, nan="omit")
    np.testing.assert_allclose(y, definition(x, kernel, "same"), rtol=1e-11)
    assert np.isnan(y).any()


@pytest.mark.parametrize("boundary", ["fill", "wrap", "nearest", "symm", "mirror"])
@pytest.mark.parametrize("mode", ["full", "valid", [(5, -2), (0, 30)]])
def test_every_geometry_in_slabs(thin_slabs, boundary, mode):
    x, kernel = with_gaps((13, 17)), np.random.default_rng(0).random((3, 2))
    options = {"boundary": boundary, "fillvalue": 5, "stride": (1, 2), "dilation": (2, 1)}
    y = fastconv.convolve(x, kernel, mode, nan="omit", **options)
    np.testing.assert_allclose(y, definition(x, kernel, mode, reference.convolve, **options))


def test_each_kernel_of_a_bank_has_its_own_sum(thin_slabs):
    x, kernels = with_gaps((9, 30)), np.random.default_rng(0).random((9, 3))
    for samples in x, x[:1]:
        y = fastconv.correlate(samples, kernels, "same", axes=1, nan="omit")
        np.testing.assert_allclose(y, definition(samples, kernels, "same", axes=1))


@pytest.mark.parametrize("kernel", [[[1, 2j, 3]], [[1.0, 2, 3]]])
def test_complex_samples_and_weights(kernel):
    x, kernel = with_gaps((9, 12)) * (1 + 2j), np.array(kernel)
    y = fastconv.correlate(x, kernel, nan="omit")
    np.testing.assert_allclose(y, definition(x, kernel, "full"))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_divisor_that_is_zero_but_for_rounding_gives_nan(dtype):
    kernel = np.array([0.1, 0.2, -0.3, 1], dtype)
    y = fastconv.correlate(np.array([1, 2, 4, NAN, 1], dtype), kernel, "valid", nan="omit")
    assert y.dtype == dtype
    np.testing.assert_allclose(y, [NAN, 2 / 1.3], rtol=1e-5)


def test_a_tiny_divisor_that_does_not_cancel_counts():
    y = fastconv.correlate([5, NAN, NAN], [1e-30, 2, -1], "valid", nan="omit")
    np.testing.assert_allclose(y, [5])


def test_whole_windows_keep_their_plain_sums():
    x, kernel = np.array([1, 5, 2, 7, NAN]), np.array([0.1, 0.2, -0.3 + 1e-11])
    y = fastconv.correlate(x, kernel, "valid", nan="omit")
    assert y[:2].tolist() == fastconv.correlate(x, kernel, "valid")[:2].tolist()


def test_masked_samples_are_absent_and_inf_is_present():
    x = np.ma.array([1, 1e300, 3, NAN, 5, np.inf], mask=[0, 1, 0, 0, 0, 0])
    y = fastconv.correlate(x, [1, 1], "valid", nan="omit")
    assert type(y) is np.ndarray
    assert y.tolist() == [2, 6, 6, 10, np.inf]
    with pytest.raises(TypeError, match="masked"):
        fastconv.correlate(x, [1, 1])
    with pytest.raises(TypeError, match="in2 has masked"):
        fastconv.correlate(np.ones(9), x, nan="omit")


def test_masked_integers_are_rounded_and_checked():
    x = np.ma.array(np.uint8([100, 9, 101, 9, 9, 9]), mask=[0, 1, 0, 1, 1, 1])
    ones = np.ones(3, np.uint8)
    with pytest.raises(OverflowError, match="clip=True"):
        fastconv.correlate(x[:3], ones, "valid", nan="omit")
    assert fastconv.correlate(x[:3], ones, "valid", nan="omit", clip=True).tolist() == [255]
    assert fastconv.correlate(x[:3], [2, 1, 1], "valid", nan="omit").tolist() == [401]
    with pytest.raises(OverflowError, match="NaN"):
        fastconv.correlate(x, ones, "valid", nan="omit", dtype=int)


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        ([1, -2, 1], "zero"),
        ([0.1, 0.2, -0.3], "zero"),
        (np.float32([0.1, 0.2, -0.3]), "zero"),
        ([1, NAN], "kernel holds NaN"),
    ],
)
def test_a_kernel_without_a_usable_sum_is_refused_before_anything_is_written(kernel, cause):
    out = np.ones(4)
    with pytest.raises(ValueError, match=cause):
        fastconv.correlate(np.zeros(4), kernel, "same", nan="omit", out=out)
    assert out.all()
    with pytest.raises(ValueError, match=cause):
        fastconv.Plan(kernel, 4, float, nan="omit")


def test_valid_mode_with_the_larger_array_second_is_the_middle_of_full():
    x, kernel = np.array([1, NAN, 3]), np.arange(1.0, 8)
    full = fastconv.correlate(x, kernel, nan="omit")
    np.testing.assert_allclose(fastconv.correlate(x, kernel, "valid", nan="omit"), full[2:-2])


def test_a_plan_in_place(thin_slabs):
    x, kernel = with_gaps((12, 14), np.float32), np.ones((3, 3), np.float32)
    plan = fastconv.Plan(kernel, x.shape, x.dtype, mode="same", nan="omit")
    expected = definition(x, kernel, "same")
    np.testing.assert_allclose(plan(np.ma.masked_invalid(x)), expected, rtol=1e-5)
    assert pickle.loads(pickle.dumps(plan))(x, out=x) is x
    np.testing.assert_allclose(x, expected, rtol=1e-5)


@pytest.mark.parametrize("method", ["direct", "separable"])
def test_boxes_read_in_place_or_copied_and_new_shapes(method):
    kernel = np.outer([1, 3, 2, 7], [1, 2, 4]).astype(np.float32)
    for shape in (70, 700), (67, 650), (9, 12):
        x = with_gaps(shape, np.float32)
        x[20:, 300:] = np.nan_to_num(x[20:, 300:])  # some parts have no gaps
        for view in x, x.T, x[::-1, ::2].astype(">f4"):
            y = fastconv.correlate(view, kernel, "same", method, nan="omit")
            np.testing.assert_allclose(y, definition(view, kernel, "same"), rtol=1e-5)


def test_a_long_kernel_with_few_outputs():
    x, kernel = with_gaps((41, 40)), np.random.default_rng(0).random((40, 39))
    y = fastconv.correlate(x, kernel, "valid", "direct", nan="omit")
    np.testing.assert_allclose(y, definition(x, kernel, "valid"))


def test_the_largest_floats_and_the_least_weights():
    top = np.finfo(np.float32).max
    y = fastconv.correlate(np.float32([top, NAN, top, -top]), np.ones(4, "f4") / 2, nan="omit")
    np.testing.assert_allclose(y[3], top / 1.5, rtol=1e-6)
    for method in "direct", "fft":
        x, kernel = np.float32([5, 7, NAN]), [1e-50, 1e-50, 1]
        y = fastconv.correlate(x, kernel, "valid", method, dtype="f4", nan="omit")
        np.testing.assert_allclose(y, [6], rtol=1e-6)


def test_a_fill_of_nan_is_present():
    y = fastconv.correlate([1, NAN, 3], [1, 1], fillvalue=NAN, nan="omit")
    np.testing.assert_array_equal(y, [NAN, 2, 6, NAN])


@pytest.mark.parametrize("function", [fastconv.fftconvolve, fastconv.oaconvolve])
@pytest.mark.parametrize("mode", ["full", "same"])
@pytest.mark.parametrize("rows", [1, 12])
def test_the_fft_functions_are_convolve(function, mode, rows):
    x, kernel = with_gaps((12, 15))[:rows], np.array([[0, 1.0, 2], [3, 0, 5], [1, 0, 1]])
    expected = definition(x, kernel, mode, reference.convolve)
    for samples in x, np.ma.array(np.nan_to_num(x), mask=np.isnan(x)):
        np.testing.assert_allclose(function(samples, kernel, mode, nan="omit"), expected)
