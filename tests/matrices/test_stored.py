"""toeplitz as CSR and dense, against its definition."""

import numpy as np
import pytest
import scipy.sparse

import fastconv
from fastconv import reference, toeplitz
from tests.checks import assert_within_bound, random_array, run_python
from tests.matrices.problems import BOUNDARIES, laid_out, problems


def assert_canonical(matrix):
    """Judged afresh: the builder sets the flag itself."""
    fresh = scipy.sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
    fresh.check_format(full_check=True)
    assert type(matrix) is scipy.sparse.csr_array
    assert fresh.has_canonical_format
    assert matrix.has_canonical_format
    assert fresh.nnz == len(matrix.data)


@pytest.mark.parametrize("dtype", [pytest.param("f4", marks=pytest.mark.edges), "c16", "i2"])
def test_any_geometry(dtype):
    for rng, shape, taps, options in problems(4, 250 if dtype == "f4" else 50, 120):
        kernel = laid_out(rng, random_array(rng, taps, dtype))
        options["flip"] = bool(rng.integers(2))
        matrix = toeplitz(kernel, shape, **options)
        assert_canonical(matrix)
        sums = reference.toeplitz(np.abs(kernel), shape, **options)
        assert_within_bound(matrix.toarray(), reference.toeplitz(kernel, shape, **options), sums)
        assert matrix.nnz == np.count_nonzero(reference.toeplitz(np.ones(taps), shape, **options))
        assert np.array_equal(toeplitz(kernel, shape, format="dense", **options), matrix.toarray())


@pytest.mark.edges
@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize(
    ("shape", "taps", "dilation"),
    [
        ((150, 211), (3, 4), 1),
        ((5, 9000), (2, 5), 1),
        ((21, 20, 33), (3, 2, 3), 2),
        (30000, 4, 2500),
    ],
)
def test_matrices_of_many_tasks(shape, taps, dilation, boundary):
    rng = np.random.default_rng(5)
    x, kernel = (rng.integers(-9, 10, size).astype("f4") for size in (shape, taps))
    options = {"mode": "same", "boundary": boundary, "dilation": dilation}
    matrix, alone = (toeplitz(kernel, shape, workers=n, **options) for n in (3, 1))
    assert_canonical(matrix)
    assert np.array_equal(matrix @ x.ravel(), reference.correlate(x, kernel, **options).ravel())
    assert all(
        np.array_equal(vars(matrix)[a], vars(alone)[a]) for a in ("data", "indices", "indptr")
    )


@pytest.mark.parametrize(
    ("given", "stored"), [("?", "i8"), ("u1", "i8"), ("u8", "i8"), ("f2", "f4"), (">f4", "f4")]
)
def test_weights_are_widened_and_zeros_kept(given, stored):
    matrix = toeplitz(np.array([1, 0], given), 3)
    assert (matrix.dtype, matrix.indices.dtype) == (stored, np.int32)
    assert matrix.data.tolist() == [1, 0, 1, 0]


def test_it_conjugates_and_centres_as_correlate_does():
    x, kernel = np.array([1, 2j, 3, 4]), np.array([1j, 10])
    for flip, function in (False, fastconv.correlate), (True, fastconv.convolve):
        product = toeplitz(kernel, 4, mode="same", flip=flip) @ x
        assert np.array_equal(product, function(x, kernel, "same"))


def test_matrices_share_nothing_with_each_other_or_the_kernel():
    kernel = np.array([1.0, 2.0])
    first = toeplitz(kernel, 3)
    first.data[:], first.indices[:] = 0, 0
    first.resize(1, 1)
    kernel[0] = 5
    assert toeplitz(kernel, 3).toarray().tolist() == [[5, 2, 0], [0, 5, 2]]


def test_folded_integers_are_exact_or_refused():
    big, options = 2**63 - 1, {"mode": "same", "boundary": "nearest"}
    assert toeplitz([big, big, -big], 1, **options).data.tolist() == [big]
    for kernel in [big, 1], [-big, -2], np.array([2**63], np.uint64):
        with pytest.raises(OverflowError, match="does not fit int64"):
            toeplitz(kernel, 1, **options)


def test_columns_past_2_to_the_31_get_64_bit_indices():
    width = 2**30 + 8
    matrix = toeplitz(np.float32([[1, 2]]), (20, width), stride=(1, width - 2))
    assert matrix.indices.dtype == matrix.indptr.dtype == np.int64
    expected = [row * width + c for row in range(20) for c in (0, 1, width - 2, width - 1)]
    assert matrix.indices.tolist() == expected
    assert_canonical(matrix)


def test_empty_and_scalar_matrices():
    assert toeplitz(np.ones((3, 3)), (0, 4), mode="same").shape == (0, 0)
    assert toeplitz([1.0, 2], 0, mode="full").indptr.tolist() == [0, 0]
    assert toeplitz([1.0], 2, mode=[(2, -2)], format="dense").tolist() == [[0, 0], [0, 0]]
    assert toeplitz(2.0, ()).toarray().tolist() == [[2]]


@pytest.mark.parametrize(
    ("taps", "shape", "options", "message"),
    [
        ((3, 3), (10**6, 10**6), {}, r"152 TB.*format='blocks'"),
        (10**6, 10**6, {"mode": "full", "boundary": "symm"}, r"16 TB.*linear_operator"),
        ((3, 3), (2000, 2000), {"format": "dense"}, r"128 TB.*format='csr'"),
        ((3, 3), (10**11, 10**3), {"format": "blocks"}, r"TB.*linear_operator"),
        ((3, 3), (10**20, 10**20), {}, "input_shape"),
    ],
)
def test_a_matrix_too_large_is_refused_with_its_size(taps, shape, options, message):
    with pytest.raises(MemoryError, match=message):
        toeplitz(np.ones(taps), shape, **options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"fillvalue": 1}, ValueError, "not linear"),
        ({"fillvalue": np.nan}, ValueError, "not linear"),
        ({"format": "coo"}, ValueError, "format must be"),
        ({"input_shape": 9}, ValueError, "each axis of input_shape"),
        ({"input_shape": (3, -1)}, ValueError, "input_shape must be at least 0"),
        ({"input_shape": (1, 3)}, ValueError, "must fit inside"),
        ({"kernel": np.ones((2, 0))}, ValueError, "at least one tap"),
        ({"kernel": [["a"]]}, TypeError, "kernel has dtype"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        toeplitz(**{"kernel": np.ones((2, 2)), "input_shape": (3, 3)} | options)


def test_importing_fastconv_leaves_scipy_sparse_alone():
    process = run_python("-c", "import sys, fastconv; print('scipy.sparse' in sys.modules)")
    assert process.stdout == "False\n", process.stderr
