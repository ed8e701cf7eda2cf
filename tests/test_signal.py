"""The conventions of the `scipy.signal` namesakes, and the inputs on which libraries go wrong."""

import itertools
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.signal
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import fastconv
from fastconv import convolve, convolve2d, correlate, correlate2d
from fastconv.core import caching
from tests.checks import CPU_METHODS, assert_correlation, random_array

each_method = pytest.mark.parametrize("method", ["auto", *CPU_METHODS])
nan = np.nan


@each_method
@pytest.mark.parametrize(
    ("function", "x", "kernel", "options", "expected"),
    [
        (convolve, [1, nan, 2, 3, 4], [1, 1], {}, [1, nan, nan, 5, 7, 4]),
        (convolve, [1, 1], [1, nan, 2, 3, 4], {}, [1, nan, nan, 5, 7, 4]),
        (convolve, [1, nan], [1, 2, 3], {}, [1, nan, nan, nan]),
        (convolve, [1.0, 0, 0, 0, 0, 0, 0, 9], [1, 2, 1], {}, [1, 2, 1, 0, 0, 0, 0, 9, 18, 9]),
        (correlate2d, [[1, 2, 3, 4]], [[1, 10]], {"mode": "same"}, [[21, 32, 43, 4]]),
        (correlate, [[1, 2, 3, 4]], [[1, 10]], {"mode": "same"}, [[10, 21, 32, 43]]),
        (convolve2d, [[1, 2, 3, 4]], [[1, 10]], {"mode": "same"}, [[1, 12, 23, 34]]),
        (correlate, [5], [1, 2, 4], {"mode": "same", "boundary": "mirror"}, [35]),
        (correlate, [1, 10], [1] * 17, {"mode": "same", "boundary": "symm"}, [89, 98]),
        (correlate, [[1 + 2j, 3j]], [[1j]], {}, [[2 - 1j, 3]]),
        (correlate, [1, 2, 3, 4, 5], [1, 10], {"mode": [(-1, -1)]}, [32, 43]),
        (correlate, [1, 2, 3, 4, 5], [1, 10], {"mode": "valid", "stride": 10**30}, [21]),
        (
            correlate,
            [1, 2, 3],
            [1, 10],
            {"mode": (0, 10**9), "dilation": 10**9, "boundary": "wrap"},
            [21, 32, 13],
        ),
        (correlate, 2, 3j, {}, -6j),
    ],
)
def test_known_answers(method, function, x, kernel, options, expected):
    result = function(x, kernel, method=method, **options)
    assert result.shape == np.shape(expected)
    assert_allclose(result, expected, rtol=1e-13)


@each_method
@pytest.mark.parametrize("function", [correlate, convolve, correlate2d, convolve2d])
def test_valid_with_the_larger_array_second_is_the_middle_of_full(method, function):
    rng = np.random.default_rng(0)
    x, kernel = random_array(rng, (1, 3), complex), random_array(rng, (1, 8), complex)
    full = getattr(fastconv.reference, function.__name__)(x, kernel)
    assert_allclose(function(x, kernel, "valid", method=method), full[:, 2:8].astype(complex))


@pytest.mark.parametrize("name", ["correlate", "convolve"])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(
    "shapes",
    [((9,), (4,)), ((4,), (9,)), ((3, 2), (6, 7)), ((5, 6, 7), (2, 3, 4)), ((2, 2), (2, 2))],
)
def test_n_dimensions_match_scipy(name, mode, shapes):
    x, kernel = (random_array(np.random.default_rng(1), shape, complex) for shape in shapes)
    expected = getattr(scipy.signal, name)(x, kernel, mode, "fft")
    assert_allclose(getattr(fastconv, name)(x, kernel, mode), expected, atol=1e-12)


@pytest.mark.parametrize("name", ["fftconvolve", "oaconvolve"])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("axes", [None, 1, (0,), (1, 0)])
def test_fft_namesakes_have_scipys_shapes_values_and_errors(name, mode, axes):
    rng = np.random.default_rng(2)
    for shapes in itertools.product([(1, 1), (1, 5), (4, 1), (4, 5), (2, 7), (4, 2)], repeat=2):
        x, kernel = (random_array(rng, shape, float) for shape in shapes)
        try:
            expected = getattr(scipy.signal, name)(x, kernel, mode, axes)
        except ValueError:
            with pytest.raises(ValueError, match=r"at least as large|incompatible shapes"):
                getattr(fastconv, name)(x, kernel, mode, axes)
        else:
            result = getattr(fastconv, name)(x, kernel, mode, axes)
            assert result.shape == expected.shape, shapes
            assert_allclose(result, expected, atol=1e-12)


@pytest.mark.parametrize(
    "dtypes", [("i8", "i8"), ("u1", "f4"), ("f4", "f4"), ("f2", "f2"), ("c8", "f4")]
)
def test_fftconvolve_has_scipys_dtypes(dtypes):
    x, kernel = (np.ones(4, dtype) for dtype in dtypes)
    assert fastconv.fftconvolve(x, kernel).dtype == scipy.signal.fftconvolve(x, kernel).dtype
    assert fastconv.fftconvolve(x[:0], kernel).shape == (0,)


def test_fftconvolve_refuses_a_mode_in_scipys_words():
    with pytest.raises(ValueError, match="acceptable mode flags are 'valid', 'same', or 'full'"):
        fastconv.fftconvolve([1], [2], "chips")


def test_two_numbers_give_a_number():
    assert type(convolve(2.0, 3.0)) is type(scipy.signal.convolve(2.0, 3.0))
    out = np.empty(())
    assert convolve(2.0, 3.0, out=out) is out
    assert out == 6


@pytest.mark.parametrize(
    "fill", [2, np.longdouble(2), np.float16([[2]]), [np.array(2)], np.int8(2)]
)
def test_any_one_number_is_a_fill_value(fill):
    assert convolve([1], [1, 10], fillvalue=fill).tolist() == [21, 12]


@pytest.mark.parametrize("taps", [5, 200])
def test_a_batch_of_inputs_shorter_than_the_kernel(taps):
    x, kernel = (random_array(np.random.default_rng(4), s, float) for s in ((9, 3), (taps,)))
    assert_correlation(correlate(x, kernel, axes=1), x, kernel, axes=1)


def test_a_separable_kernel_may_be_larger_than_the_input():
    x, kernel = np.eye(3), np.outer(np.arange(5.0), np.arange(6.0))
    for mode in ("full", "same"):
        assert_correlation(correlate(x, kernel, mode, "separable"), x, kernel, mode)


def test_axes_give_a_kernel_its_order_and_broadcast_a_bank():
    rng = np.random.default_rng(3)
    x, kernel = random_array(rng, (6, 3, 7), float), random_array(rng, (2, 4), float)
    for _ in range(2):  # the second call takes a shorter path
        assert_correlation(correlate(x, kernel, axes=[2, 0]), x, kernel, axes=[2, 0])
    bank = random_array(rng, (5, 2, 2), float)
    expected = [scipy.signal.convolve2d(x[0], one, "same") for one in bank]
    assert_allclose(convolve(x[:1], bank, "same", axes=(1, 2)), expected)


@each_method
@pytest.mark.parametrize(
    ("shape", "kernel_shape", "mode"),
    [
        ((0, 4), (3, 3), "same"),
        ((0, 4), (3, 3), "full"),
        ((3, 3), (0, 2), "full"),
        ((3, 4), (0, 0), "same"),
    ],
)
def test_empty_arrays(method, shape, kernel_shape, mode):
    x, kernel = np.ones(shape), np.ones(kernel_shape)
    result = correlate2d(x, kernel, mode, fillvalue=2, method=method)
    expected = scipy.signal.correlate2d(x, kernel, mode, fillvalue=2)
    np.testing.assert_allclose(result, expected, rtol=1e-13, strict=True)


@each_method
def test_the_output_may_be_either_input(method):
    x = np.array([1.0, 2, 3, 4])
    assert correlate(x, [1, 1, 1], "same", method, out=x) is x
    assert_allclose(x, [3, 6, 9, 7])
    kernel = np.array([1.0, 1, 1])
    correlate([1.0, 2, 3], kernel, "same", method, out=kernel)
    assert_allclose(kernel, [3, 6, 5])


@pytest.mark.parametrize("function", [correlate2d, convolve2d])
def test_a_kernel_changed_in_place_takes_effect(function):
    x, kernel = np.arange(12.0).reshape(3, 4), np.ones((2, 2))
    for _ in range(3):
        kernel[0, 1] += 1
        assert_allclose(function(x, kernel), getattr(scipy.signal, function.__name__)(x, kernel))


def test_any_ordinary_array(tmp_path):
    values, kernel = np.arange(60, dtype=np.float32).reshape(3, 20), np.float32([[1, 10]])
    read_only = values.copy()
    read_only.flags.writeable = False
    packed = np.zeros(values.shape, [("pad", "u1"), ("value", "f4")])
    packed["value"] = values
    np.save(tmp_path / "x.npy", values)
    unaligned = np.frombuffer(b"\0" + values.tobytes(), np.float32, offset=1).reshape(3, 20)
    for x in (
        read_only,
        packed["value"],
        unaligned,
        values.tolist(),
        values.astype(">f4"),
        values.astype(np.float16),
        np.ma.masked_array(values),
        np.load(tmp_path / "x.npy", mmap_mode="r"),
    ):
        result = convolve2d(x, kernel)
        assert type(result) is np.ndarray
        assert result.dtype.isnative
        assert_array_equal(result, scipy.signal.convolve2d(values, kernel))


def test_a_cpu_tensor():
    torch = pytest.importorskip("torch")
    assert_array_equal(
        correlate(torch.arange(3.0), torch.ones(2)), np.float32([0, 1, 3, 2]), strict=True
    )


@each_method
@pytest.mark.parametrize(("size", "taps", "limit"), [(128, 101, 8e6), (2048, 5, 2e6)])
def test_memory_beyond_the_result_is_small(method, size, taps, limit):
    x, kernel = np.ones((size, size), np.float32), np.ones((taps, taps), np.float32)
    out = np.empty_like(x)
    # The same call compiles the same loops. Its thread's scratch and its plan must not be reused.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(correlate2d, x, kernel, "same", method=method, out=out).result()
    caching.clear()
    out[...] = 0
    tracemalloc.start()
    correlate2d(x, kernel, "same", method=method, out=out, workers=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < limit * (4 if method in ("auto", "fft") else 1)
    assert_allclose(
        [out[size // 2, size // 2], out[0, 0]], [taps**2, (taps // 2 + 1) ** 2], rtol=1e-5
    )


ONES = np.ones((3, 3))


@pytest.mark.parametrize(
    ("arguments", "error", "phrase"),
    [
        ({"in1": np.ones(3)}, ValueError, "correlate2d inputs must both be 2-D arrays"),
        ({"in1": np.ones((2, 4)), "mode": "valid"}, ValueError, "one must be at least as large"),
        ({"in1": [[1, 2], [3]]}, ValueError, "in1 is not a rectangular array"),
        ({"in1": ONES.astype(object)}, TypeError, "in1 has dtype object.*astype"),
        ({"in2": [["a"]]}, TypeError, "in2 has dtype"),
        ({"in1": np.ma.masked_equal(ONES, 1)}, TypeError, "in1 has masked samples"),
        ({"in1": list(np.ma.masked_equal(ONES, 1))}, TypeError, "in1 has masked samples"),
        ({"in1": scipy.sparse.csr_array(ONES)}, TypeError, "in1 must be a dense array.*toarray"),
        ({"in2": None}, TypeError, "in2 must be a dense array, not NoneType"),
        ({"in1": np.ones((0, 3)), "boundary": "wrap"}, ValueError, "axis 0 of the input is empty"),
        ({"mode": "middle"}, ValueError, "Acceptable mode flags.*'middle'"),
        ({"mode": [(-2, -2), (0, 0)]}, ValueError, "leaves axis 0 shorter than the kernel"),
        ({"mode": [(0, 2**60), (0, 0)]}, ValueError, r"must be under 2\*\*48"),
        ({"mode": [(0, 10**7), (0, 10**7)]}, MemoryError, "needs 800 TB.*memmap"),
        ({"boundary": "edge"}, ValueError, "Acceptable boundary flags.*'edge'"),
        ({"boundary": "reflect"}, ValueError, "'symm'.*'mirror'"),
        (
            {"boundary": ["wrap"] * 3},
            ValueError,
            "boundary must be one value, or one for each of 2",
        ),
        ({"method": "magic"}, ValueError, "Acceptable method flags.*'direct'.*'magic'"),
        ({"in2": np.eye(3), "method": "separable"}, ValueError, "outer product.*method='direct'"),
        ({"fillvalue": [1, 2]}, ValueError, "`fillvalue` must be scalar"),
        ({"fillvalue": []}, ValueError, "`fillvalue` cannot be an empty array"),
        ({"fillvalue": "a"}, ValueError, "`fillvalue` must be a number"),
        ({"fillvalue": np.ma.masked}, ValueError, "`fillvalue` must be a number"),
        ({"fillvalue": [[1], [2, 3]]}, ValueError, "`fillvalue` must be scalar"),
        ({"fillvalue": 10**400}, ValueError, "could not cast `fillvalue` directly"),
        ({"dtype": object}, TypeError, "dtype is object.*pass np.float64"),
        ({"out": np.ones((5, 5), object)}, TypeError, "out has dtype object"),
        ({"out": SimpleNamespace(dtype="a tensor's")}, TypeError, "out must be a NumPy array"),
        ({"fillvalue": 1j}, ValueError, "could not cast `fillvalue` directly"),
        ({"dtype": "real"}, TypeError, "dtype must be a NumPy dtype"),
        ({"in2": ONES * 1j, "dtype": float}, TypeError, "the result is complex"),
        ({"out": np.ones((3, 3))}, ValueError, r"out has shape \(3, 3\).*\(5, 5\)"),
        ({"out": [[0] * 5] * 5}, TypeError, "out must be a NumPy array"),
        ({"out": np.broadcast_to(0.0, (5, 5))}, ValueError, "out is read-only"),
        ({"out": np.ones((5, 5)), "dtype": "f4"}, TypeError, "out has dtype float64"),
        ({"workers": 0}, ValueError, "workers must not be zero"),
        ({"workers": 1.5}, TypeError, "workers must be an integer"),
        ({"workers": -9999}, ValueError, "workers value out of range"),
        ({"device": "tpu"}, ValueError, "device must be"),
    ],
)
def test_bad_input_names_its_cause(arguments, error, phrase):
    with pytest.raises(error, match=phrase):
        correlate2d(**{"in1": ONES, "in2": ONES} | arguments)


@pytest.mark.parametrize(
    ("arguments", "error", "phrase"),
    [
        ({"in2": np.ones(3)}, ValueError, "should have the same dimensionality"),
        ({"clip": (0, 100)}, TypeError, "clip must be True or False"),
        ({"clip": "no"}, TypeError, "clip must be True or False"),
        ({"stride": 0}, ValueError, "stride must be at least 1"),
        ({"stride": 1.0}, TypeError, "stride must be an integer"),
        ({"dilation": (1, -1)}, ValueError, "dilation must be at least 1"),
        ({"axes": 2}, ValueError, "axes exceeds dimensionality"),
        ({"axes": (0, -2)}, ValueError, "all axes must be unique"),
        ({"axes": [1.5]}, ValueError, "axes must be a scalar or iterable of integers"),
        ({"axes": ()}, ValueError, "axes cannot be empty"),
        ({"in2": np.ones((2, 2)), "axes": 1}, ValueError, "incompatible shapes"),
        ({"nan": "skip"}, ValueError, "nan must be"),
    ],
)
def test_bad_geometry_names_its_cause(arguments, error, phrase):
    correlate(ONES, ONES)  # a cached good call must not let a bad one through
    with pytest.raises(error, match=phrase):
        correlate(**{"in1": ONES, "in2": ONES} | arguments)


def test_every_function_takes_an_accuracy():
    x, k = np.random.default_rng(0).random((2, 9, 9))
    names = "correlate", "convolve", "correlate2d", "convolve2d", "fftconvolve", "oaconvolve"
    for function in (getattr(fastconv, name) for name in names):
        np.testing.assert_allclose(function(x, k, accuracy="peak"), function(x, k))
        with pytest.raises(ValueError, match="accuracy must be 'window' or 'peak'"):
            function(x, k, accuracy="best")
    plan = fastconv.Plan(k, x.shape, x.dtype, accuracy="peak")
    np.testing.assert_allclose(plan(x), fastconv.correlate(x, k))
