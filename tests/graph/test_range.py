"""No cast turns an entry into 0 or Inf, and NumPy's error state makes no call raise."""

import numpy as np
import pytest
import scipy.sparse

from fastconv import graph, reference
from tests.graph.samples import FORMATS, assert_product, hub, normal, random_matrix, untidy

ONE = np.ones((1, 1), np.float32)
# An entry that float32 cannot hold, and a feature that brings their product back into range.
EXTREMES = pytest.mark.parametrize(
    ("entry", "feature"), [(1e40, 1e-30), (1e-50, 1e30), (1e-43, 1e30)]
)


def strictly(function, *arguments, **options):
    with np.errstate(all="raise"):
        return function(*arguments, **options)


def with_one_extreme(entry, feature, channels, outputs):
    """Only the last node hears the last node."""
    rng = np.random.default_rng(0)
    A = random_matrix(rng, 120, dtype=np.float64).toarray()
    X, W = normal(rng, (120, channels), (channels, outputs))
    A[-1], A[:, -1] = 0, 0
    A[-1, -1], X[-1] = entry, feature
    return A, X, W


@EXTREMES
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("format", [*FORMATS, "dense", "list"])
@pytest.mark.parametrize(("channels", "outputs"), [(3, 16), (16, 3), (128, 128)])
def test_conv(entry, feature, format, channels, outputs):
    A, X, W = with_one_extreme(entry, feature, channels, outputs)
    given = scipy.sparse.coo_array(A).asformat(format) if format in FORMATS else A
    result = strictly(graph.conv, [A] * outputs if format == "list" else given, X, W)
    assert result.dtype == np.float32
    assert_product(result, A, X, W)


@EXTREMES
@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_complex_entries(entry, feature, convert):
    A, X, W = with_one_extreme(entry * 1e-3, feature, 3, 3)
    A, X = A * (1 + 2j), X * np.complex64(1j)
    result = strictly(graph.conv, convert(A), X, W)
    assert result.dtype == np.complex64
    assert_product(result, A, X, W)


@EXTREMES
def test_a_hub_on_any_thread(entry, feature):
    A, X = hub(10**6, entry), np.full((10**6, 1), feature, np.float32)
    for workers in 1, 3:
        result = graph.conv(A, X, ONE, workers=workers)
        np.testing.assert_allclose(result[0], 10**6 * entry * feature, rtol=1e-6)


def test_a_result_beyond_the_range_is_rounded_quietly():
    result = strictly(graph.conv, np.diag([1e40, 1e-50]), ONE[[0, 0]], ONE)
    assert result.tolist() == [[np.inf], [0]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_faint_normalised_entry(dtype):
    A, X = np.array([[1e30, 1e-30], [1e-30, 1e30]], dtype), np.float32([[0], [1e30]])
    np.testing.assert_allclose(strictly(graph.gcn, A, X, ONE), [[1e-30], [1e30]], rtol=1e-6)
    normalized = strictly(graph.normalize, A)
    assert normalized.dtype == dtype
    np.testing.assert_allclose(normalized.toarray(), reference.normalize(A).astype(dtype))


@EXTREMES
def test_attention_vectors_and_the_pattern(entry, feature):
    rng = np.random.default_rng(0)
    A, W = random_matrix(rng, 30, dtype=np.float64) * entry, ONE[None] * np.float32(1e-10)
    if entry < 1:
        W, feature = ONE[None], 1e38
    X, a = rng.random((30, 1), np.float32) * np.float32(feature), np.full((1, 1), entry)
    result = strictly(graph.gat, untidy(A, rng), X, W, a * 1e5, a)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, reference.gat(A, X, W, a * 1e5, a), rtol=1e-5, atol=1e-44)


@pytest.mark.parametrize(("source", "target"), [(1, 0), (0, 1), (1, -1)])
def test_large_scores_keep_their_differences(source, target):
    rng = np.random.default_rng(0)
    A, X = random_matrix(rng, 30), rng.random((30, 2), np.float32)
    X[:, 1] = 1e6
    W, a = np.eye(2, dtype=np.float32)[:, None], np.array([[[1, source]], [[1, target]]])
    result, (attention,) = strictly(graph.gat, A, X, W, *a, return_attention=True)
    exact, (weights,) = reference.gat(A, X, W, *a, return_attention=True)
    assert result.dtype == attention.dtype == np.float32
    np.testing.assert_allclose(attention.toarray(), weights, rtol=1e-6)
    np.testing.assert_allclose(result, exact, rtol=1e-6)
