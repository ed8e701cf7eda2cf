"""The cases that every layer runs: in the simulator, through ptxas, and on a GPU.

Each needs one kernel. Their sizes suit the simulator, and still reach a second tile or pass.
"""

from functools import partial

import numpy as np
import scipy.signal

import fastconv
from fastconv import reference
from tests.checks import assert_correlation, assert_within_bound, random_array


def arrays(dtype, *shapes):
    rng = np.random.default_rng(0)
    return [random_array(rng, shape, dtype) for shape in shapes]


def like_scipy(shape, kernel_shape, dtype, method, *options):
    x, kernel = arrays(dtype, shape, kernel_shape)
    x[-1, 0] = np.nan
    result = fastconv.correlate2d(x, kernel, *options, method=method, device="cuda")
    assert type(result) is np.ndarray
    assert result.dtype == dtype
    exact = scipy.signal.correlate2d(x.astype(float), kernel, *options)
    assert_within_bound(result, exact, scipy.signal.correlate2d(abs(x), abs(kernel), *options))


def like_the_definition(shape, kernel_shape, source, weights, mode, method="direct", **options):
    (x,), (kernel,) = arrays(source, shape), arrays(weights, kernel_shape)
    result = fastconv.correlate(x, kernel, mode, method, device="cuda", **options)
    assert result.dtype == np.result_type(x, kernel)
    assert_correlation(result, x, kernel, mode, **options)


def im2col(shape, kernel_shape, dtype, **options):
    (x,) = arrays(dtype, shape)
    result = fastconv.im2col(x, kernel_shape, device="cuda", **options)
    np.testing.assert_array_equal(result, reference.im2col(x, kernel_shape, **options))


def col2im(shape, kernel_shape, dtype, average=False, **options):
    (columns,) = arrays(dtype, reference.im2col(np.zeros(shape), kernel_shape, **options).shape)
    result = fastconv.col2im(
        columns, shape, kernel_shape, average=average, device="cuda", **options
    )
    fold = partial(reference.col2im, input_shape=shape, kernel_shape=kernel_shape, **options)
    assert_within_bound(result, fold(columns, average=average), fold(abs(columns)))


def toeplitz(shape, kernel_shape, dtype, **options):
    (kernel,) = arrays(dtype, kernel_shape)
    matrix = fastconv.toeplitz(kernel, shape, device="cuda", **options)
    exact, sums = (reference.toeplitz(k, shape, **options) for k in (kernel, abs(kernel)))
    assert_within_bound(matrix.toarray(), exact, sums)
    on_cpu = fastconv.toeplitz(kernel, shape, **options)
    np.testing.assert_array_equal(matrix.indices, on_cpu.indices, strict=True)
    np.testing.assert_array_equal(matrix.indptr, on_cpu.indptr, strict=True)


CASES = {
    "direct 3x3, inner tiles": partial(like_scipy, (18, 99), (3, 3), "f4", "direct", "valid"),
    "direct 15x15": partial(like_scipy, (18, 21), (15, 15), "f4", "auto", "same", "symm"),
    "direct in passes": partial(like_scipy, (43, 37), (41, 31), "f8", "direct", "valid"),
    "im2col method": partial(like_scipy, (17, 13), (2, 5), "f4", "im2col", "full", "wrap"),
    "toeplitz method": partial(like_scipy, (9, 13), (4, 3), "f4", "toeplitz", "full", "fill", 2),
    "long line": partial(like_the_definition, (700,), (541,), "f4", "f4", "valid"),
    "strided volume": partial(
        like_the_definition,
        *((3, 11, 14), (2, 3, 2), "u1", "i2", "same"),
        boundary=["nearest", "mirror", "fill"],
        stride=[2, 2, 3],
        dilation=[1, 3, 2],
        fillvalue=7,
    ),
    "colour in half precision": partial(
        like_the_definition, (6, 7, 3), (3, 3), "f2", "f2", "same", axes=(0, 1), boundary="wrap"
    ),
    "complex bank": partial(
        like_the_definition, (1, 9), (2, 3), "c8", "c8", "full", axes=1, fillvalue=1 - 2j
    ),
    "im2col": partial(im2col, (3, 45), (2, 3), "f4", mode="same", fillvalue=5, order="F"),
    "col2im": partial(col2im, (5, 9), (3, 2), "f4", mode="full", boundary=["symm", "fill"]),
    "toeplitz": partial(toeplitz, (4, 40), (3, 3), "f4", mode="same", boundary=["fill", "mirror"]),
}
