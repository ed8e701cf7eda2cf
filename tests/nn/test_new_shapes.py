import itertools

import numpy as np
import pytest

from fastconv import nn, plan
from fastconv.core import caching
from fastconv.core.layer_sizes import fewest_outputs
from tests.nn.layers import channels_last, function_for

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("arrange", [np.asarray, channels_last])
@pytest.mark.parametrize(("stride", "transposed"), [(1, False), (2, False), (2, True)])
def test_a_class_of_sizes_is_planned_once(arrange, stride, transposed, monkeypatch):
    weight = RNG.standard_normal((4, 4, 3, 3), np.float32)
    layer = nn.Conv(weight, stride=stride, padding=1, transposed=transposed)
    shapes = itertools.product((7, 5), [4], (128, 67, 90), (128, 71))
    for number, shape in enumerate(shapes):
        x = arrange(np.ones(shape, np.float32))
        y = function_for(weight, transposed)(x, weight, None, stride, 1)
        np.testing.assert_allclose(layer(x), y, atol=1e-4)
        if number == 0:
            monkeypatch.setattr(plan, "candidates", None)


def test_a_result_does_not_depend_on_earlier_calls():
    weight = RNG.standard_normal((32, 32, 3, 3), np.float32)
    images = [RNG.standard_normal((1, 32, size, 50 - size), np.float32) for size in range(9, 42, 4)]
    results = []
    for order in images, images[::-1]:
        caching.clear()
        results.append([nn.conv2d(x, weight) for x in order])
    assert all(map(np.array_equal, results[0], results[1][::-1]))


def test_the_fewest_outputs_of_a_class():
    fewest = {1: 1, 8: 8, 13: 10, 14: 11, 16: 16, 32: 29, 63: 32, 64: 33}
    assert {outputs: fewest_outputs(outputs) for outputs in fewest} == fewest
