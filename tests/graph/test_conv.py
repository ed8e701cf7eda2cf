import numpy as np
import pytest
import scipy.sparse

import fastconv
from fastconv import graph, reference
from fastconv.cpu.graph import csr, csr_product, products
from fastconv.cpu.runtime.job import Job
from fastconv.graph import calls, formats
from tests.checks import assert_within_bound, random_array
from tests.graph.samples import assert_product, hub, normal, random_matrix, untidy
from tests.matrices.problems import LAYOUTS


@pytest.fixture(params=[True, False], ids=["(AX)W", "A(XW)"])
def either_order(request, monkeypatch):
    monkeypatch.setattr(products, "gathers_first", lambda *_: request.param)
    monkeypatch.setattr(products, "_steps", products._steps.__wrapped__)


@pytest.mark.edges
@pytest.mark.parametrize("channels", [1, 3, 5, 8, 13, 16, 128])
def test_every_width_in_either_order(either_order, channels):
    rng = np.random.default_rng(channels)
    for rows, sources, outputs in (1, 1, 1), (203, 40, 7), (31, 150, 16), (100, 600, 125):
        A = random_matrix(rng, rows, sources, 0.6)
        X, W = normal(rng, (sources, channels), (channels, outputs))
        assert_product(graph.conv(A, X, W), A, X, W)


@pytest.mark.parametrize("width", [20, 100])
def test_widths_that_overlap_vectors_and_passes(either_order, width):
    rng = np.random.default_rng(0)
    A, (X, W) = random_matrix(rng, 9, 700, 0.9), normal(rng, (700, width), (width, width))
    assert_product(graph.conv(A, X, W), A, X, W)


@pytest.mark.parametrize(
    ("x_dtype", "w_dtype", "expected"),
    [
        ("f4", "f4", "f4"),
        ("f2", "f2", "f4"),
        (">f4", "?", "f4"),
        ("i2", "u1", "f4"),
        ("f4", "f8", "f8"),
        ("i8", "i8", "f8"),
        ("c8", "f4", "c8"),
        ("f8", "c8", "c16"),
    ],
)
def test_the_dtype_is_that_of_x_and_w(x_dtype, w_dtype, expected):
    rng = np.random.default_rng(0)
    A = random_matrix(rng, 20, dtype=np.float64)
    X, W = random_array(rng, (20, 2), x_dtype), random_array(rng, (2, 2), w_dtype)
    result = graph.conv(A, X, W)
    assert result.dtype == np.dtype(expected)
    assert result.flags.c_contiguous
    assert_product(result, A, X, W)


@pytest.mark.parametrize(("dtype", "result"), [("f4", "f4"), (">i2", "f4"), ("c8", "c8")])
@pytest.mark.parametrize("channels", [0, 3, 128])
def test_without_w_it_is_a_x(dtype, result, channels):
    rng = np.random.default_rng(0)
    A, X = random_matrix(rng, 30, 20), random_array(rng, (channels, 20), dtype).T
    for matrix in A, A.tocoo(), A.toarray():
        product = graph.conv(matrix, X)
        assert (product.dtype, product.flags.c_contiguous) == (result, True)
        assert_product(product, matrix, X, np.eye(channels))
    if channels:
        assert_product(graph.conv([A] * channels, X), A, X, np.eye(channels))


def test_without_w_channels_stay_apart_and_entries_keep_their_range():
    A = scipy.sparse.csr_array([[1e60, 0], [0, 1]])
    result = graph.conv(A, np.float32([[1e-30, 0], [np.inf, 2]]))
    np.testing.assert_allclose(result, np.float32([[1e30, 0], [np.inf, 2]]), 1e-6, strict=True)


def test_a_complex_matrix():
    rng = np.random.default_rng(0)
    A, X, W = (random_array(rng, shape, "c16") for shape in ((5, 6), (6, 2), (2, 2)))
    for matrix in A, scipy.sparse.csr_array(A), A.real:
        for features in X, X.real:
            assert_product(graph.conv(matrix, features, W), matrix, features, W)
    with pytest.raises(TypeError, match="A is complex"):
        graph.conv(A, X.real, W.real)


@pytest.mark.parametrize("density", [0.01, 0.5])
@pytest.mark.parametrize("shape", [(90, 30), (4, 300)])
@pytest.mark.parametrize("listed_share", [0, 0.1])
def test_a_dense_matrix_has_no_edge_at_a_zero(density, shape, listed_share, monkeypatch):
    monkeypatch.setattr(calls, "_listed_share", lambda *_: listed_share)
    monkeypatch.setattr(calls, "_dense_steps", calls._dense_steps.__wrapped__)
    rng = np.random.default_rng(0)
    A = random_matrix(rng, *shape, density).toarray()
    X, W = normal(rng, (shape[1], 8), (8, 8))
    assert_product(graph.conv(A, X, W), A, X, W)
    X[3, 2] = np.nan
    assert_product(graph.conv(A, X, W), A, X, W)


@pytest.mark.parametrize("poisoned", range(3), ids=["A", "X", "W"])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_non_finite_values_stay_in_their_windows(either_order, poisoned, poison):
    rng = np.random.default_rng(0)
    A, (X, W) = random_matrix(rng, 40), normal(rng, (40, 3), (3, 5))
    (A.data, X, W)[poisoned].flat[7] = poison
    result = graph.conv(A, X, W)
    assert_product(result, A, X, W)
    assert not np.isfinite(result).all()
    assert not result[::7].any()


def test_a_stored_zero_multiplies_like_any_weight():
    A = scipy.sparse.csr_array((np.float32([0, 1]), [0, 1], [0, 1, 2]))
    result = graph.conv(A, np.float32([[np.nan], [2]]), np.float32([[1]]))
    np.testing.assert_array_equal(result, [[np.nan], [2]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_hub_of_a_million_edges_keeps_the_bound(either_order, dtype):
    X = np.full((10**6, 2), 0.1, dtype)
    result = graph.conv(hub(10**6), X, np.eye(2, dtype=dtype))
    np.testing.assert_allclose(result[0], 10**6 * float(X[0, 0]), rtol=100 * np.finfo(dtype).eps)
    assert not result[1:].any()


def test_a_million_repeats_keep_the_bound():
    zeros, one = np.zeros(10**6, np.int32), np.ones((1, 1), np.float32)
    A = scipy.sparse.coo_array((np.full(10**6, 0.1, np.float32), (zeros, zeros)))
    np.testing.assert_allclose(graph.conv(A, one, one), 10**5, rtol=1e-5)


@pytest.mark.edges
@pytest.mark.parametrize("width", [16, 128])
def test_prefetching_changes_no_bit(either_order, monkeypatch, width):
    rng = np.random.default_rng(0)
    A, (X, W) = random_matrix(rng, 50, 900, 0.28), normal(rng, (900, width), (width, width))
    expected = graph.conv(A, X, W)
    monkeypatch.setattr(csr.Csr, "is_far", lambda *_: True)
    np.testing.assert_array_equal(graph.conv(A, X, W), expected)


def test_only_large_scattered_sources_are_far():
    nodes = np.arange(10**5)
    band, shuffled = (
        csr.Csr(np.arange(10**5 + 1), indices, np.ones(10**5), 10**5, "A")
        for indices in (nodes, np.random.default_rng(0).permutation(nodes))
    )
    assert shuffled.is_far(256)
    assert not shuffled.is_far(4)
    assert not band.is_far(256)


def test_bits_do_not_depend_on_the_workers(either_order):
    rng = np.random.default_rng(0)
    A, (X, W) = untidy(random_matrix(rng, 700), rng), normal(rng, (700, 16), (16, 13))
    assert len({graph.conv(A, X, W, workers=n).tobytes() for n in (1, 2, 5)}) == 1


@pytest.mark.parametrize(
    "shape", [(0, 0, 2, 2), (0, 3, 2, 2), (3, 0, 2, 2), (3, 3, 0, 2), (3, 3, 2, 0), (3, 3, 2, 2)]
)
def test_empty_problems_give_zeros(either_order, shape):
    rows, sources, channels, outputs = shape
    X, W = np.ones((sources, channels)), np.ones((channels, outputs))
    for A in scipy.sparse.csr_array((rows, sources)), np.zeros((rows, sources)):
        np.testing.assert_array_equal(graph.conv(A, X, W), np.zeros((rows, outputs)), strict=True)


@pytest.mark.edges
@pytest.mark.parametrize("dtype", ["f4", "c8"])
def test_a_matrix_for_each_kernel_is_the_block_diagonal_form(dtype):
    rng = np.random.default_rng(0)
    fields = [random_matrix(rng, 130, 20) for _ in range(3)]
    X, W = random_array(rng, (20, 4), dtype), random_array(rng, (4, 3), dtype)
    result = graph.conv([fields[0], fields[1].tocoo(), fields[2].toarray()], X, W)
    stacked = result.T.reshape(-1, 1)
    assert_product(
        stacked, scipy.sparse.block_diag(fields), np.kron(np.eye(3), X), W.T.reshape(-1, 1)
    )
    cube = np.stack([A.toarray() for A in fields])
    np.testing.assert_array_equal(graph.conv(cube, X, W), graph.conv(fields, X, W))


@pytest.mark.parametrize(
    "options", [{"mode": "valid", "stride": 2}, {"mode": "same", "dilation": 2, "boundary": "wrap"}]
)
def test_a_toeplitz_matrix_gives_grid_convolution(options):
    rng = np.random.default_rng(0)
    image, kernel = normal(rng, (9, 11, 4), (3, 2))
    A, X = fastconv.toeplitz(kernel, (9, 11), **options), image.reshape(-1, 4)
    exact, sums = (
        np.stack([reference.correlate(x[..., c], k, **options).ravel() for c in range(4)], axis=1)
        for x, k in ((image, kernel), (abs(image), abs(kernel)))
    )
    assert_within_bound(graph.conv(A, X, np.eye(4, dtype="f4")), exact, sums)
    channel_sum = graph.conv(A, X, np.ones((4, 1), "f4"))
    assert_within_bound(channel_sum[:, 0], exact.sum(axis=1), sums.sum(axis=1))


def test_its_transpose_gives_transposed_convolution():
    rng = np.random.default_rng(0)
    y, kernel = normal(rng, (4, 5), (3, 3))
    A = fastconv.toeplitz(kernel, (9, 11), stride=2)
    spread = np.zeros((7, 9))
    spread[::2, ::2] = y
    result = graph.conv(A.T, y.reshape(-1, 1), np.ones((1, 1), "f4")).reshape(9, 11)
    exact = reference.convolve(spread, kernel, "full")
    assert_within_bound(result, exact, reference.convolve(abs(spread), abs(kernel), "full"))


@pytest.mark.edges
@pytest.mark.parametrize(("channels", "outputs"), [(16, 1), (37, 3), (2100, 1)])
def test_few_outputs_of_many_channels(channels, outputs):
    rng = np.random.default_rng(0)
    A, (X, W) = random_matrix(rng, 15), normal(rng, (15, channels), (channels, outputs))
    assert_product(graph.conv(A, X, W), A, X, W)
    X[4, -7] = np.inf
    assert_product(graph.conv(A, X, W), A, X, W)


@pytest.mark.edges
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("channels", [3, 128])
def test_the_layout_of_x_and_w_changes_no_bit(either_order, layout, channels):
    rng = np.random.default_rng(0)
    A, (X, W) = random_matrix(rng, 211), normal(rng, (211, channels), (channels, 125))
    np.testing.assert_array_equal(graph.conv(A, layout(X), layout(W)), graph.conv(A, X, W))


@pytest.mark.edges
@pytest.mark.parametrize("hubs", [[0], [3, 4, 39]])
def test_hubs_are_cut_into_pieces(either_order, monkeypatch, hubs):
    rng = np.random.default_rng(0)
    dense = random_matrix(rng, 40, 900, 0.01).toarray()
    dense[hubs] = 1
    A, (X, W) = scipy.sparse.csr_array(dense), normal(rng, (900, 16), (16, 16))
    find = csr_product.gathering_job
    for module in csr_product, products:
        monkeypatch.setattr(module, "gathering_job", lambda *key: (find(*key)[0], 700))
    assert csr_product._hubs(formats.as_sparse("A", A), 700) == hubs
    assert_product(graph.conv(A, X, W), A, X, W)
    A.indices[A.indptr[hubs[-1]] + 500] = 900
    with pytest.raises(ValueError, match=rf"indices\[{A.indptr[hubs[-1]] + 500}\] is 900"):
        graph.conv(A, X, W)


def test_graphs_of_similar_sizes_share_their_jobs(monkeypatch):
    rng = np.random.default_rng(0)
    (W,), graphs = normal(rng, (16, 16)), [hub(nodes, np.float32(1)) for nodes in (97, 104, 112)]
    graph.conv(graphs[0], *normal(rng, (97, 16)), W)
    monkeypatch.delattr(Job, "__init__")
    for A in graphs:
        (X,) = normal(rng, (A.shape[0], 16))
        assert_product(graph.conv(A, X, W), A, X, W)


@pytest.mark.parametrize("dtype", ["c8", ">c8", "c16"])
@pytest.mark.parametrize("channels", [1, 3, 21])
def test_complex_features_in_any_layout(dtype, channels):
    rng = np.random.default_rng(0)
    A = scipy.sparse.csr_array(np.triu(rng.random((70, 70))))
    X = (rng.standard_normal((70, 2 * channels)) * (1 - 2j)).astype(dtype)
    W = (rng.standard_normal((channels, 2)) * (3 + 1j)).astype(dtype)
    for view in X[:, ::2], X[::-1, :channels], np.asfortranarray(X[:, channels:]):
        np.testing.assert_allclose(graph.conv(A, view, W), A @ view @ W, rtol=1e-4, atol=1e-3)


@pytest.mark.edges
@pytest.mark.parametrize(("channels", "dtype"), [(1, "f4"), (4, "f4"), (3, "i2")])
def test_one_output_in_any_layout(channels, dtype):
    rng = np.random.default_rng(0)
    A, (W,) = random_matrix(rng, 400, 2101, 0.012), normal(rng, (channels, 1))
    for layout in LAYOUTS:
        X = layout(random_array(rng, (2101, channels), dtype))
        result = graph.conv(A, X, layout(W), workers=3)
        assert_product(result, A, X, W)
        assert np.array_equal(graph.conv(A, X, layout(W), workers=1), result)


@pytest.mark.edges
@pytest.mark.parametrize("entries", [3, 30, 700])
def test_one_column_keeps_inf_and_finds_a_stray_index(entries):
    A, X = scipy.sparse.csr_array(np.ones((2, entries), "f4")), np.ones((entries, 1), "f4")
    assert graph.conv(A, X).tolist() == [[entries]] * 2
    X[0] = np.inf
    assert np.isposinf(graph.conv(A, X)).all()
    A.indices[entries + 1] = entries
    with pytest.raises(ValueError, match=rf"indices\[{entries + 1}\] is {entries}"):
        graph.conv(A, X)
