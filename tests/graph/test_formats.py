"""Matrices that are not stored by rows: scattered where rows are narrow, and otherwise sorted."""

import numpy as np
import pytest
import scipy.sparse

from fastconv import graph
from fastconv.cpu.graph import to_csr
from fastconv.cpu.graph.csr import Csr
from fastconv.graph import formats
from tests.graph.samples import assert_product, normal, random_matrix


def forms(A):
    """Each spans several chunks and parts. The diagonals are shorter or longer than a row."""
    coo, dia = A.tocoo(), scipy.sparse.dia_array
    order = np.random.default_rng(0).permutation(A.nnz)
    yield scipy.sparse.coo_array((coo.data[order], (coo.row[order], coo.col[order])), A.shape)
    yield from (A.tocsc(), A.tobsr((3, 2)), A.tobsr((A.shape[0], A.shape[1] // 2)))
    for length in A.shape[1] - 9, A.shape[1] + 9:
        offsets = [-A.shape[0] - 1, -20, 0, 3, A.shape[1] - 2, A.shape[1] + 1]
        yield dia((np.resize(A.data, (len(offsets), length)), offsets), A.shape)


@pytest.mark.edges
@pytest.mark.parametrize(("channels", "outputs"), [(5, 1), (3, 16), (16, 13), (128, 128)])
def test_every_format_at_every_width(channels, outputs):
    rng = np.random.default_rng(0)
    X, W = normal(rng, (700, channels), (channels, outputs))
    for A in forms(random_matrix(rng, 24, 700, 0.9)):
        result = graph.conv(A, X, W, workers=3)
        assert_product(result, A, X, W)
        np.testing.assert_array_equal(graph.conv(A, X, W, workers=1), result)


@pytest.mark.parametrize("poisoned", range(2), ids=["X", "W"])
def test_nan_stays_in_its_windows_and_out_of_the_padding(poisoned):
    rng = np.random.default_rng(0)
    X, W = normal(rng, (40, 3), (3, 3 + poisoned * 10))
    (X, W)[poisoned].flat[7] = np.nan
    for A in forms(random_matrix(rng, 24, 40)):
        assert_product(graph.conv(A, X, W), A, X, W)


@pytest.mark.parametrize(("at", "value"), [(5, 0), (350, 0), (350, 10**4), (699, 0)])
def test_a_fall_in_indptr_is_found_in_any_chunk(at, value):
    A = random_matrix(np.random.default_rng(0), 24, 700, 0.9).tocsc()
    A.indptr[at] = value
    with pytest.raises(ValueError, match="indptr must never decrease"):
        graph.conv(A, np.ones((700, 1), "f4"), np.ones((1, 1), "f4"))


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize("ordered", [0, 100, 9000], ids="the first {} in order".format)
def test_adjacency_is_canonical(ordered, undirected):
    rng = np.random.default_rng(0)
    edges, weights = rng.integers(150, size=(2, 9000)), rng.integers(1, 9, 9000).astype(float)
    edges[0, :ordered].sort()
    expected = np.zeros((160, 160))
    np.add.at(expected, (edges[1], edges[0]), weights)
    expected += undirected * (expected.T - np.diag(expected.diagonal()))
    result, wanted = graph.adjacency(edges, 160, weights, undirected=undirected), expected.nonzero()
    assert result.indices.dtype == np.int32
    np.testing.assert_array_equal(result.tocoo().coords, wanted)
    np.testing.assert_array_equal(result.data, expected[wanted])


@pytest.mark.edges
@pytest.mark.parametrize("swapped", [None, 1, 4001, -2], ids="swapped at {}".format)
def test_coo_in_row_order_is_read_as_csr(swapped):
    """It has empty rows at both ends and between, and a row that spans several tasks."""
    rng = np.random.default_rng(0)
    rows = np.sort(np.append(3 + 2 * rng.integers(4000, size=6000), [7001] * 5000))
    if swapped:
        rows[[swapped, swapped - 900]] = rows[[swapped - 900, swapped]]
    entries = rng.integers(1, 9, len(rows)).astype("f4"), (rows, rng.integers(50, size=len(rows)))
    A, X = scipy.sparse.coo_array(entries, (8010, 50)), rng.integers(9, size=(50, 3)).astype("f4")
    taken = to_csr.in_place(formats.as_sparse("A", A), 3)
    assert isinstance(taken, Csr) == (swapped is None)
    np.testing.assert_array_equal(graph.conv(A, X, workers=3), A @ X)


@pytest.mark.edges
@pytest.mark.parametrize(("part", "at", "value"), [("row", 0, -1), ("row", 8, 9), ("col", 4, 9)])
def test_coo_in_row_order_is_checked(part, at, value):
    A = scipy.sparse.eye_array(9, format="coo")
    getattr(A, part)[at] = value
    with pytest.raises(ValueError, match=rf"{part}\[{at}\] is {value}"):
        graph.conv(A, np.ones((9, 1)))


def test_a_zero_is_padding_even_in_a_block_of_one():
    A, X = scipy.sparse.bsr_array(np.float32([[2, 3]]), blocksize=(1, 1)), np.float32([[1], [10]])
    assert graph.conv(A, X).tolist() == [[32]]
    A.data[1], X[1] = 0, np.nan
    assert graph.conv(A, X).tolist() == [[2]]
