import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings

import fastconv
from fastconv.cpu.filters import box_axes
from fastconv.cpu.filters.direct import dot_products, tiled
from tests.checks import assert_correlation, random_array
from tests.filters.test_methods import LAYOUTS, layouts, problems, seeds


@pytest.fixture
def always_dots(monkeypatch):
    def forget():
        fastconv.filters.correlation.find_route.cache_clear()

    monkeypatch.setattr(dot_products, "LEAST_TAPS", 2)
    monkeypatch.setattr(dot_products, "LEAST_TERMS", 1)
    monkeypatch.setattr(tiled, "cost", lambda _: 1e3)
    forget()
    yield
    forget()


@pytest.mark.parametrize("dtype", [pytest.param("f4", marks=pytest.mark.edges), "c8", "i8"])
@settings(max_examples=40)
@given(problem=problems(banks=True), layout=layouts, seed=seeds)
def test_any_geometry_and_layout(always_dots, dtype, problem, layout, seed):
    shape, kernel_shape, mode, options = problem
    rng = np.random.default_rng(seed)
    x, kernel = (
        LAYOUTS[layout](random_array(rng, shape, dtype)),
        random_array(rng, kernel_shape, dtype),
    )
    result = fastconv.correlate(x, kernel, mode, "direct", fillvalue=3, **options)
    assert_correlation(result, x, kernel, mode, fillvalue=3, **options)


@pytest.mark.parametrize("method", ["auto", "direct"])
@pytest.mark.parametrize("kernel_shape", [(256, 256), (1024, 1024), (1, 100_003)])
def test_pooling_over_long_windows_takes_little_memory(method, kernel_shape):
    x = np.broadcast_to(np.full(2 * kernel_shape[1], 0.1, "f4"), np.multiply(kernel_shape, 2))
    kernel = np.full(kernel_shape, 0.7, "f4")
    fastconv.correlate(x[:1, :99], kernel[:1, :9], method=method)  # compiles
    fastconv.correlate(np.ones(5000, "f4"), np.ones(5000, "f4"), "valid", "direct")
    tracemalloc.start()
    result = fastconv.correlate(x, kernel, "valid", method, stride=kernel_shape, workers=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * kernel.nbytes + 1e6
    np.testing.assert_allclose(result, np.full((2, 2), 0.07 * math.prod(kernel_shape)), rtol=1e-5)


def test_a_few_lags_of_a_long_dilated_kernel_take_little_memory():
    x, kernel = np.ones(150 * 19_999 + 100, "f4"), np.ones(20_000, "f4")
    fastconv.correlate(x[:-1], kernel, "valid", dilation=150)  # compiles
    tracemalloc.start()
    result = fastconv.correlate(x, kernel, "valid", dilation=150, workers=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6
    np.testing.assert_allclose(result, np.full(100, 20_000), rtol=1e-5)


def test_a_buffer_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(box_axes, "memory_bytes", lambda: 10**7)
    x = np.ones((512, 512), "f4")
    with pytest.raises(MemoryError, match=r"buffer.*MB.*method='direct'"):
        fastconv.correlate(x, x[:256, :256], "valid", "im2col", stride=256)
