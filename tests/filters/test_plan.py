import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastconv import Plan, convolve, correlate
from tests.checks import CPU_METHODS, random_array

rng = np.random.default_rng(0)
X = random_array(rng, (70, 90), np.float32)
KERNEL = random_array(rng, (4, 5), np.float32, separable=True)


@pytest.mark.parametrize("method", ["auto", *CPU_METHODS])
@pytest.mark.parametrize("flip", [False, True])
def test_a_plan_is_the_function_with_its_own_kernel(method, flip):
    options = {"mode": "same", "boundary": ["wrap", "mirror"], "stride": (1, 2), "method": method}
    kernel = KERNEL.copy()
    plan = Plan(kernel, X.shape, X.dtype, flip=flip, **options)
    kernel[:] = 0
    expected = (convolve if flip else correlate)(X, KERNEL, **options)
    assert (plan.output_shape, plan.dtype) == (expected.shape, expected.dtype)
    for x in (X, X, np.asfortranarray(X)):
        assert_array_equal(plan(x), expected)
    assert_array_equal(pickle.loads(pickle.dumps(plan))(X), expected)
    out = np.empty_like(expected)
    assert plan(X, out) is out
    assert_array_equal(out, expected)


def test_out_chooses_the_dtype():
    plan = Plan(np.uint8([1, 1]), 2, np.uint8)
    assert plan(np.uint8([200, 100]), out=np.empty(3, np.int32)).tolist() == [200, 300, 100]


def test_integers_stay_exact_as_the_data_grows():
    plan = Plan([1, 1], (2,), np.int64, mode="valid")
    assert [plan([n, 1]).item() for n in (1, 2**60, 3)] == [2, 2**60 + 1, 4]


def test_threads_may_share_a_plan():
    plan = Plan(KERNEL, X.shape, X.dtype)
    inputs = [X * scale for scale in range(40)]
    with ThreadPoolExecutor(4) as threads:
        for x, result in zip(inputs, threads.map(plan, inputs), strict=True):
            assert_array_equal(result, correlate(x, KERNEL))


def test_another_input_is_refused():
    plan = Plan(KERNEL, X.shape, X.dtype)
    with pytest.raises(ValueError, match=r"shape \(69, 90\), but this plan is for \(70, 90\)"):
        plan(X[1:])
    with pytest.raises(TypeError, match="dtype float64, but this plan is for float32"):
        plan(X.astype(float))
    with pytest.raises(ValueError, match="input_shape must be at least 0"):
        Plan(KERNEL, (3, -1), float)
    with pytest.raises(TypeError, match="kernel has dtype object"):
        Plan(KERNEL.astype(object), X.shape, float)


@pytest.mark.parametrize("nan", ["propagate", "omit"])
def test_either_byte_order_is_accepted(nan):
    plan, x = Plan(KERNEL, X.shape, X.dtype, nan=nan), np.where(X > 2, np.nan, X)
    for _ in range(2):
        assert_array_equal(plan(x.astype(x.dtype.newbyteorder())), plan(x), strict=True)


def test_a_plan_keeps_its_options_when_the_callers_lists_change():
    boundary = ["wrap", "mirror"]
    plan = Plan(KERNEL, X.shape, X.dtype, boundary=boundary)
    boundary[0] = "fill"
    assert_array_equal(pickle.loads(pickle.dumps(plan))(X), plan(X))


def test_an_array_in_place_of_its_shape():
    with pytest.raises(TypeError, match=r"input_shape must be a shape.*\.shape"):
        Plan(np.ones((2, 2)), np.ones((5, 5)), float)
