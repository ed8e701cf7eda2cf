import operator

import numpy as np

from fastconv.core.size_classes import size_class


def test_a_class_is_named_by_a_shape_that_holds_all_its_members():
    rng = np.random.default_rng(0)
    for ndim in [1, 2, 3] * 300:
        shape = tuple((2 ** rng.uniform(0, 22 / ndim, ndim)).astype(int).tolist())
        largest = size_class(shape)
        assert all(map(operator.le, shape, largest))
        assert size_class(largest) == largest


def test_everyday_streams_have_few_classes():
    assert len({size_class((h, w)) for h in range(24, 97) for w in range(24, 97)}) == 1
    assert len({size_class((n,)) for n in range(200, 20_000)}) == 3
    assert {size_class((n, n, 3))[2] for n in range(300, 640)} == {3}
