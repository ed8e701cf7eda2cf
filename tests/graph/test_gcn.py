import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.csgraph import shortest_path

from fastconv import graph, reference
from tests.graph.samples import assert_product, hub, normal, random_matrix, untidy


def test_adjacency_carries_sources_to_targets():
    edges, weights = [[0, 0, 1, 2], [1, 1, 2, 2]], np.uint8([200, 100, 3, 4])
    A = graph.adjacency(edges, 4, weights)
    assert (A.format, A.dtype) == ("csr", np.float64)
    assert A.toarray().tolist() == [[0, 0, 0, 0], [300, 0, 0, 0], [0, 3, 4, 0], [0, 0, 0, 0]]
    both_ways = graph.adjacency(edges, 3, undirected=True)
    assert both_ways.toarray().tolist() == [[0, 2, 0], [2, 0, 1], [0, 1, 1]]


@pytest.mark.parametrize(
    ("edges", "weights", "expected"),
    [
        ([[0, 1], [1, 0]], None, [[0, 1], [1, 0]]),
        ([[0, 1, 0, 1], [1, 0, 1, 1]], None, [[0, 2], [2, 1]]),
        ([[0, 1], [1, 0]], [2, 3], [[0, 5], [5, 0]]),
    ],
    ids=["once", "repeats", "weights"],
)
def test_an_edge_listed_both_ways(edges, weights, expected):
    A = graph.adjacency(edges, 2, weights, undirected=True)
    assert (A.format, A.dtype, A.has_canonical_format) == ("csr", np.float64, True)
    assert A.toarray().tolist() == expected


@pytest.mark.parametrize(
    ("edges", "expected"),
    [([[0, 0], [1, 1]], [7 / 3, 5 / 3]), ([[0, 0], [1, 0]], [2, 2]), ([], [1, 3])],
    ids=["a repeated edge", "no second loop", "no edges"],
)
def test_known_values(edges, expected):
    result = graph.gcn(graph.adjacency(edges, 2, undirected=True), [[1], [3]], [[1]])
    np.testing.assert_allclose(result[:, 0], expected, rtol=1e-15)


@pytest.mark.edges
@pytest.mark.parametrize("self_loops", [True, False])
@pytest.mark.parametrize("nodes", [0, 1, 300])
def test_normalize_follows_the_definition(self_loops, nodes):
    rng = np.random.default_rng(0)
    A = random_matrix(rng, nodes)
    result = graph.normalize(A, self_loops=self_loops)
    assert (result.dtype, result.has_canonical_format) == (np.float32, True)
    exact = reference.normalize(A, self_loops=self_loops)
    np.testing.assert_allclose(result.toarray(), exact, rtol=2e-7)
    np.testing.assert_allclose(
        graph.normalize(untidy(A, rng), self_loops=self_loops).toarray(), exact, rtol=4e-7
    )
    assert not any(
        np.shares_memory(a, b) for a, b in ((A.indices, result.indices), (A.indptr, result.indptr))
    )


def test_a_symmetric_matrix_stays_exactly_so():
    A = random_matrix(np.random.default_rng(0), 50, dtype=np.float64)
    result = graph.normalize(A + A.T).toarray()
    np.testing.assert_array_equal(result, result.T)


def test_a_stored_zero_is_no_loop():
    A = scipy.sparse.csr_array(np.ones((2, 2)))
    A.setdiag(0)
    np.testing.assert_allclose(graph.normalize(A).toarray(), 0.5)


def test_weights_that_cancel_give_degree_zero():
    A = np.array([[0.0, 2, -2], [2, 1, 0], [0, 0, 4]])
    np.testing.assert_allclose(
        graph.normalize(A, self_loops=False).toarray(), np.diag([0, 1 / 3, 1])
    )


def test_a_negative_degree_names_the_node():
    A = graph.adjacency([[1], [2]], 3, [-2], undirected=True)
    with pytest.raises(ValueError, match="node 1 has negative degree -1"):
        graph.gcn(A, np.ones((3, 1)), [[1]])


def test_the_degree_of_a_hub_is_accurate():
    result = graph.normalize(hub(10**6, 0.1))
    np.testing.assert_allclose(result.data[:2], [1e-6, 0.1 / 10**2.5], rtol=1e-15)


@pytest.mark.parametrize("hops", [0, 1, 3])
@pytest.mark.parametrize(("channels", "outputs"), [(3, 16), (16, 3), (5, 128)])
def test_gcn_follows_the_definition(hops, channels, outputs):
    rng = np.random.default_rng(0)
    A, (X, W) = random_matrix(rng, 110), normal(rng, (110, channels), (channels, outputs))
    result = graph.gcn(A, X, W, hops=hops)
    assert result.dtype == np.float32
    assert_product(result, np.linalg.matrix_power(reference.normalize(A), hops), X, W)
    np.testing.assert_allclose(result, reference.gcn(A, X, W, hops=hops), atol=1e-5)


@pytest.mark.parametrize("hops", range(5))
def test_hops_reach_exactly_the_nodes_within_that_many_steps(hops):
    A, eye = random_matrix(np.random.default_rng(0), 64, density=0.04), np.eye(64, dtype="f4")
    np.testing.assert_array_equal(
        graph.gcn(A, eye, eye, hops=hops) != 0, shortest_path(A, unweighted=True) <= hops
    )


def test_bits_do_not_depend_on_the_workers():
    rng = np.random.default_rng(0)
    A, (X, W) = random_matrix(rng, 700), normal(rng, (700, 16), (16, 16))
    assert len({graph.gcn(A, X, W, hops=2, workers=n).tobytes() for n in (1, 2, 5)}) == 1
