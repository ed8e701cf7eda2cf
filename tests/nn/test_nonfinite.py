import numpy as np
import pytest

from fastconv import nn
from tests.nn.layers import LAYER_METHODS, assert_layer, function_for, random_layer


def test_an_infinite_weight_spares_the_border_that_it_does_not_reach():
    y = nn.conv_transpose1d([[[1.0, -2.0]]], [[[1.0, np.inf, 10.0]]])
    assert y.tolist() == [[[1, np.inf, -np.inf, -20]]]


def test_a_tap_that_meets_only_padding_still_multiplies_it():
    weight = np.array([[[np.inf, 2.0, 1.0]], [[1.0, 3.0, 1.0]]])
    layer = nn.Conv(weight, padding=2, dilation=2)
    for y in nn.conv1d([[1.0, 2.0]], weight, padding=2, dilation=2), layer([[1.0, 2.0]]):
        np.testing.assert_array_equal(y, [[np.nan, np.nan], [3, 6]])


@pytest.mark.parametrize("method", ["auto", *LAYER_METHODS])
@pytest.mark.parametrize("transposed", [False, True])
def test_nonfinite_weights_reach_what_the_definition_says(method, transposed):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x, weight, bias, options = random_layer(rng, method, transposed=transposed)
        weight.flat[rng.integers(weight.size, size=2)] = np.nan, -np.inf
        layer = nn.Conv(weight, bias, transposed=transposed, method=method, **options)
        for y in (
            layer(x),
            function_for(weight, transposed)(x, weight, bias, method=method, **options),
        ):
            assert_layer(y, x, weight, bias, transposed, **options)


def test_a_bias_beyond_float32_can_cancel():
    x, weight = np.float32([[[2.0**127]]]), np.float32([[[-4]]])
    assert nn.conv1d(x, weight, [2.0**129], dtype=np.float32) == 0


@pytest.mark.parametrize("method", ["auto", *LAYER_METHODS])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64])
@pytest.mark.parametrize("transposed", [False, True])
def test_strict_numpy_changes_nothing(method, dtype, transposed):
    x = np.float32([[[1e-30, 1e-30, 1e-30, 1e-30, 3e38, -np.inf, 1]]])
    for taps in [1e-50, 1e-12, 1e-50], [1e-30, 1e-9, 1e-30], [np.inf, 1e30, 1e300]:
        weight = np.array([[taps]])
        layer = function_for(weight, transposed)
        with np.errstate(all="raise"):
            y = layer(x, weight, [1e-60], method=method, dtype=dtype)
        np.testing.assert_array_equal(y, layer(x, weight, [1e-60], method=method, dtype=dtype))
