import numpy as np
import pytest

from fastconv.cpu.filters.gradient_norm import TASK_SAMPLES, magnitude


@pytest.mark.edges
@pytest.mark.parametrize("size", [1, TASK_SAMPLES, 40 * TASK_SAMPLES + 5])
@pytest.mark.parametrize("count", [1, 3])
def test_lengths(count, size):
    components = np.random.default_rng(0).standard_normal((count, size), np.float32)
    lengths = np.empty(size, np.float32)
    magnitude(components, lengths, 2)
    np.testing.assert_allclose(lengths, np.linalg.norm(components, axis=0), rtol=1e-6)
