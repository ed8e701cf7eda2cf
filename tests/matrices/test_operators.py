"""linear_operator and the block format: both directions against the dense matrix."""

import pickle

import numpy as np
import pytest
import scipy.sparse

from fastconv import linear_operator, reference, toeplitz
from fastconv.matrices import adjoint, shortcuts
from tests.checks import assert_within_bound, random_array
from tests.matrices.problems import BOUNDARIES, laid_out, problems


@pytest.mark.parametrize(
    ("kernel_dtype", "dtype"), [("f4", "f4"), ("c8", "c8"), ("c8", "f4"), ("i2", "i8")]
)
def test_both_directions_of_any_geometry(kernel_dtype, dtype, monkeypatch):
    for rng, shape, taps, options in problems(6, 120 if kernel_dtype == "f4" else 25, 100):
        kernel = random_array(rng, taps, kernel_dtype)
        options["flip"] = bool(rng.integers(2))
        by_entries = rng.integers(2)
        monkeypatch.setattr(adjoint, "_is_quicker_by_entries", lambda *_, answer=by_entries: answer)
        keeps = rng.integers(3) == 0
        monkeypatch.setattr(shortcuts, "keeps_matrix", lambda *_, answer=keeps: answer)
        operator = linear_operator(kernel, shape, **options)
        exact, sizes = (reference.toeplitz(k, shape, **options) for k in (kernel, np.abs(kernel)))
        for multiply, matrix, magnitudes in [
            (operator.dot, exact, sizes),
            (operator.T.dot, exact.T, sizes.T),
            (operator.H.dot, exact.conj().T, sizes.T),
            (operator.T.H.dot, exact.conj(), sizes),
        ]:
            batch = [(), (1,), (3,)][rng.integers(3)]
            x = laid_out(rng, random_array(rng, (matrix.shape[1], *batch), dtype))
            product = multiply(x)
            assert product.dtype == np.result_type(operator.dtype, x)
            assert_within_bound(product, matrix @ x, magnitudes @ np.abs(x))
        y = random_array(rng, len(exact), dtype)
        assert np.array_equal(operator.rmatvec(y), operator.H @ y)


def test_a_flipped_kernel_is_not_the_adjoint():
    operator = linear_operator([1, 2, 4], 3, mode="same", boundary="symm")
    assert operator.rmatvec([1, 10, 100]).tolist() == [13, 124, 640]


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_a_dilation_far_wider_than_the_input(boundary):
    options = {"mode": "same", "boundary": boundary, "dilation": 2**40 + 1}
    kernel, y = np.float32([1, 2, 4]), np.arange(7, dtype="f4")
    expected = toeplitz(kernel, 7, **options).T @ y
    assert np.array_equal(linear_operator(kernel, 7, **options).T @ y, expected)


def test_integer_products_are_exact_or_refused():
    big = 2**62 + 1
    operator = linear_operator([2, -2, 1], 2, mode="same", boundary="nearest")
    assert (operator.T @ np.array([big, 1])).tolist() == [2, big - 1]
    with pytest.raises(OverflowError):
        operator.T @ np.array([0, big])


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("taps", [1, 8], ids=["scaling", "kept matrix"])
def test_a_shortcut_never_wraps_around(taps, batch):
    operator = linear_operator([-3] * taps, 2 * taps, stride=taps)
    for product in operator, operator.T:
        x = np.zeros((product.shape[1], *batch), "i8")
        x[0] = 2**61 + 1
        assert (product @ x).flat[0] == -3 * (2**61 + 1)
        with pytest.raises(OverflowError):
            product @ (2 * x)


def test_a_kept_matrix_is_shared_and_small():
    operator = linear_operator(np.ones((3, 3), "f4"), (30, 30), stride=3)
    for count in 2, 3:
        assert (operator @ np.ones((900, count), "f4") == 9).all()
    assert len(operator._kept) == 1
    assert len(pickle.dumps(operator)) < 3000
    large = linear_operator(np.ones((3, 3), "f4"), (3000, 3000), stride=3)
    assert not shortcuts.keeps_matrix(large._matrix.geometry, 2, large.dtype)


def test_nan_stays_within_its_windows():
    operator = linear_operator(np.float32([1, 1, 1]), 9, stride=2)
    assert np.isnan(operator.T @ np.float32([1, np.nan, 1, 1])).nonzero()[0].tolist() == [2, 3, 4]


def test_it_copies_the_kernel_and_pickles():
    kernel = np.float32([[1, 2]])
    operator = linear_operator(kernel, (1, 3))
    kernel[:] = 0
    assert (operator @ np.float32([1, 10, 100])).tolist() == [21, 210]
    turned = pickle.loads(pickle.dumps(operator.T))
    assert (turned.input_shape, turned.output_shape) == ((1, 2), (1, 3))
    assert (turned @ np.float32([1, 10])).tolist() == [1, 12, 20]
    assert (np.float32([1, 10]) @ operator).tolist() == [1, 12, 20]


def test_a_transpose_is_kept_but_not_pickled():
    operator = linear_operator([1j, 2], 3)
    assert operator.T is operator.T
    assert operator.H is operator.H is not operator.T
    assert (operator.T.T.H @ np.ones(2)).tolist() == [1j, 2 + 1j, 2]
    assert len(pickle.dumps(operator)) == len(pickle.dumps(linear_operator([1j, 2], 3)))


def test_bad_vectors_are_refused():
    operator = linear_operator([1.0, 2.0], 3)
    with pytest.raises(ValueError, match="imension mismatch"):
        operator @ np.ones(4)
    with pytest.raises(TypeError, match="masked"):
        operator.matvec(np.ma.masked_equal([1, 2, 3], 2))
    with pytest.raises(ValueError, match="not linear"):
        linear_operator([1.0], 3, fillvalue=2)


def assembled(matrix):
    height, width = matrix.blocks[0].shape
    whole = np.zeros(matrix.shape, matrix.dtype)
    for (i, a), j in np.ndenumerate(matrix.placement):
        if j >= 0:
            whole[i * height : (i + 1) * height, j * width : (j + 1) * width] += matrix.blocks[a]
    return whole


def test_the_blocks_make_up_the_matrix():
    for rng, shape, taps, options in problems(7, 30, 60):
        kernel = random_array(rng, taps, "i8")
        matrix = toeplitz(kernel, shape, format="blocks", **options)
        exact = reference.toeplitz(kernel, shape, **options).astype("i8")
        assert np.array_equal(assembled(matrix), exact)
        assert np.array_equal(matrix.toarray(), exact)
        assert np.array_equal(matrix.T.toarray(), exact.T)
        assert np.array_equal(matrix.T.tocsr().toarray(), exact.T)
        assert np.array_equal(
            matrix.T.T.matmat(scipy.sparse.eye_array(exact.shape[1], dtype="i8")), exact
        )


def test_blocks_are_small_and_follow_the_adjoint():
    matrix = toeplitz(np.full((3, 3), 1j), (4096, 4096), format="blocks")
    assert matrix.nbytes < 10**6
    assert np.array_equal(matrix.H.blocks[0][:4, :2].toarray(), toeplitz([-1j] * 3, 4).T.toarray())
