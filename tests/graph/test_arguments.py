import pickle

import numpy as np
import pytest
import scipy.sparse

from fastconv import graph
from tests.graph.samples import FORMATS, normal, random_matrix, untidy

NODES = 24
X, W, VECTOR = normal(np.random.default_rng(0), (NODES, 8), (8, 8), (1, 8))
CALLS = {
    "conv": lambda A, X=X: graph.conv(A, X, W),
    "narrowing": lambda A, X=X: graph.conv(A, X, W[:, :1]),
    "each": lambda A, X=X: graph.conv([A, A], X, W[:, :2]),
    "gcn": lambda A, X=X: graph.gcn(A, X, W),
    "gat": lambda A, X=X: graph.gat(A, X, W[:, None], VECTOR, VECTOR),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def matrix():
    return random_matrix(np.random.default_rng(1), NODES)


def with_indices(A, indptr, indices):
    A.indptr, A.indices = A.indptr.astype(indptr), A.indices.astype(indices)
    return A


@every_call
def test_every_form_of_a_matrix_gives_one_result_and_is_left_alone(call):
    A = matrix()
    shuffled, strided = untidy(A, np.random.default_rng(0)), matrix()
    strided.data, strided.indices = np.repeat(A.data, 2)[::2], np.repeat(A.indices, 2)[::2]
    forms = [A.asformat(name) for name in FORMATS]
    forms += [A.tobsr((3, 2)), scipy.sparse.csr_matrix(A), A.toarray(), A.toarray().astype(">f4")]
    forms += [shuffled, shuffled.tocoo(), shuffled.tocsc(), strided]
    forms += [with_indices(matrix(), "i8", "i8"), with_indices(matrix(), "i4", "u1")]
    for form in forms:
        before = pickle.dumps(form)
        np.testing.assert_allclose(call(form), call(A), atol=1e-5)
        assert pickle.dumps(form) == before


@every_call
def test_any_ordinary_features(call):
    frozen = X.copy()
    frozen.flags.writeable = False
    for form in frozen, np.asfortranarray(X), X.astype(">f4"), X[::-1].copy()[::-1]:
        np.testing.assert_array_equal(call(matrix(), form), call(matrix()))


def test_repeats_of_small_integers_do_not_wrap():
    A = scipy.sparse.coo_array((np.int8([100, 100]), ([0, 0], [0, 0])))
    assert graph.conv(A, [[1.0]], [[1.0]]).tolist() == [[200]]


@pytest.mark.edges
@every_call
@pytest.mark.parametrize("layout", ["csr", "csc", "bsr"])
@pytest.mark.parametrize(
    ("part", "at", "value"),
    [
        ("indices", 0, NODES),
        ("indices", -1, -1),
        ("indices", 9, 2**31 - 1),
        ("indptr", 0, 1),
        ("indptr", 5, -(2**31)),
        ("indptr", 5, 2**31 - 1),
        ("indptr", 9, 0),
        ("indptr", -1, 10**6),
        ("indptr", -1, -1),
    ],
)
def test_a_broken_structure_is_refused(call, layout, part, at, value):
    A = matrix().asformat(layout)
    getattr(A, part)[at] = value
    with pytest.raises(ValueError, match=f"broken sparse matrix: .*{part}"):
        call(A)


@pytest.mark.parametrize(
    ("layout", "part", "damage"),
    [
        *[("csr", part, lambda a: a[:-1]) for part in ("indptr", "indices", "data")],
        ("csr", "indices", lambda a: a + 0.5),
        ("coo", "coords", lambda c: (c[0] + NODES, c[1])),
        ("coo", "coords", lambda c: (c[0], -c[1])),
        ("coo", "data", lambda a: a[:-1]),
        ("dia", "offsets", lambda a: a[:-1]),
        ("lil", "data", lambda a: a[::-1]),
    ],
)
def test_arrays_that_do_not_belong_together_are_refused(layout, part, damage):
    A = matrix().asformat(layout)
    setattr(A, part, damage(getattr(A, part)))
    with pytest.raises(ValueError, match="A is a broken sparse matrix"):
        graph.conv(A, X, W)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda A: graph.conv(A, X[1:], W), ValueError, r"X has shape \(23, 8\).* 24 rows"),
        (lambda A: graph.conv(A, X, W[1:]), ValueError, r"W has shape \(7, 8\).* 8 rows"),
        (lambda A: graph.conv(A, X[:, 0], W), ValueError, r"must be \(nodes, channels\)"),
        (lambda A: graph.conv(A, A, W), TypeError, r"X must be a dense.*toarray\(\)"),
        (lambda A: graph.conv(A, np.ma.masked_less(X, 0), W), TypeError, "X has masked"),
        (lambda A: graph.conv(A, X.astype(object), W), TypeError, "X has dtype object"),
        (lambda A: graph.conv(X[:, 0], X, W), ValueError, r"must be \(targets, sources\)"),
        (lambda A: graph.conv([A], X, W), ValueError, "A lists 1 matrices"),
        (lambda A: graph.conv([A, A[1:]], X, W[:, :2]), ValueError, r"A\[1\] has 23 rows"),
        (lambda A: graph.conv(A, X, W, workers=0), ValueError, "workers"),
        (lambda A: graph.normalize(A[1:]), ValueError, "must be square"),
        (lambda A: graph.normalize(1j * A), TypeError, "must be real"),
        (lambda A: graph.gcn(A, X, W, hops=-1), ValueError, "hops must be at least 0"),
        (lambda A: graph.gcn(A, X, W, hops=1.5), TypeError, "hops must be an integer"),
        (lambda A: graph.gat(A, X, W, VECTOR, VECTOR), ValueError, "channels, heads, features"),
        (lambda A: graph.gat(A, X, W[:, None], VECTOR, W), ValueError, "a_target has shape"),
        (lambda A: graph.gat(A, X[1:], W[:, None], VECTOR, VECTOR), ValueError, "24 rows"),
        (lambda A: graph.gat(A, 1j * X, W[:, None], VECTOR, VECTOR), TypeError, "must be real"),
        (lambda _: graph.adjacency([[0, 1], [1, 3]], 3), ValueError, r"edges\[:, 1\] is \[1, 3\]"),
        (lambda _: graph.adjacency([[-1], [0]], 3), ValueError, "out of range"),
        (lambda _: graph.adjacency([[0.5], [1]], 3), TypeError, "must hold integers"),
        (lambda _: graph.adjacency([(0, 1)] * 3, 3), ValueError, "transpose"),
        (lambda _: graph.adjacency([[0], [1]], 3, [1, 2]), ValueError, "weights has 2 values"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call(matrix())


def test_a_result_too_large_is_refused_at_once():
    with pytest.raises(MemoryError, match="TB"):
        graph.conv(scipy.sparse.csr_array((10**6, 1)), [[1.0]], np.ones((1, 10**6)))
