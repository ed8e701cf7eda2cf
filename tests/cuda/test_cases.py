"""The shared cases and the result rules, on a GPU or, from test_simulator.py, in the simulator."""

import pickle
import weakref

import numpy as np
import pytest
import scipy.sparse

import fastconv
from fastconv import reference
from fastconv.cuda.runtime import launch
from fastconv.cuda.runtime.arrays import DeviceArray
from tests.checks import assert_correlation
from tests.cuda.cases import CASES, arrays

pytestmark = pytest.mark.usefixtures("device")
nan = np.nan


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    CASES[name]()


@pytest.mark.parametrize(
    ("x", "kernel", "options", "expected"),
    [
        ([1, nan, 2, 3, 4], [1, 1], {}, [1, nan, nan, 5, 7, 4]),
        ([2**27 + 1, 1], [2**27 + 1, 1], {}, [18014398777917441, 268435458, 1]),
        ([2**62, 2**62], [4, -4], {"mode": "valid"}, [0]),
        ([5], [4, 2, 1], {"mode": "same", "boundary": "mirror"}, [35]),
        ([1, 2], [1, 10, 100, 1000], {"mode": "valid"}, [12, 120, 1200]),
        (np.array([1, 2, 3], ">f4"), np.float32([1, 1]), {"dtype": ">f4"}, [1, 3, 5, 3]),
        ([True, False, False], [True, True], {}, [True, True, False, False]),
        (np.uint8([200, 100]), np.uint8([1, 1]), {"clip": True}, [200, 255, 100]),
        ([0.5, 1.5, -1e30, 1e30], [1], {"dtype": "i8", "clip": True}, [0, 2, -(2**63), 2**63 - 1]),
        ([1.0, 2.0], [1j, 0], {"fillvalue": 1j, "dtype": complex}, [1j, 2j, -1]),
        ([1, nan, 3], [1, 1], {"mode": "valid", "nan": "omit"}, [2, 6]),
        ([], [1.0, 1.0], {"mode": "full"}, [0]),
        ([1.0, 2.0], [], {"mode": "same"}, [0, 0]),
        (2.0, 3.0, {}, 6),
    ],
)  # fmt: skip
def test_known_results(x, kernel, options, expected):
    result = fastconv.convolve(x, kernel, device="cuda", **options)
    np.testing.assert_array_equal(result, expected)
    assert result.dtype == options.get("dtype", np.result_type(*map(np.asarray, (x, kernel))).name)


def test_a_value_that_does_not_fit_leaves_an_overlapping_input_unharmed(library):
    x = library.upload(np.uint8([200, 100, 250]))
    with pytest.raises(OverflowError, match="clip=True"):
        fastconv.correlate(x, np.uint8([1, 1]), "same", out=x)
    assert library.download(x).tolist() == [200, 100, 250]
    with pytest.raises(OverflowError, match="NaN"):
        fastconv.correlate([nan], [1.0], dtype=np.uint8, clip=True, device="cuda")


def test_the_result_is_of_the_inputs_library(library):
    x, kernel = arrays("f4", (6, 14), (2, 3))
    on_gpu = library.upload(x)
    for weights in kernel, library.upload(kernel):
        result = fastconv.convolve(on_gpu[1:, ::2], weights, "same")
        assert type(result) is type(on_gpu)
        assert_correlation(library.download(result), x[1:, ::2], kernel, "same", reference.convolve)
    by_the_cpu = fastconv.convolve(on_gpu, kernel, device="cpu")
    np.testing.assert_array_equal(library.download(by_the_cpu), fastconv.convolve(x, kernel))


def test_out_may_be_on_either_side_or_the_input(library):
    x, on_host = library.upload(np.float32([1, 2, 3, 4])), np.zeros(8, np.float32)
    assert fastconv.correlate(x, [1, 1, 1], "same", out=on_host[::2]).base is on_host
    assert fastconv.correlate(x, [1, 1, 1], "same", out=x) is x
    assert library.download(x).tolist() == on_host[::2].tolist() == [3, 6, 9, 7]
    with pytest.raises(ValueError, match=r"out has shape \(4,\)"):
        fastconv.correlate(x, [1, 1, 1], out=x)


def test_a_plan_follows_its_input(library):
    x, kernel = arrays("f4", (5, 7), (3, 3))
    plan = fastconv.Plan(library.upload(kernel), x.shape, x.dtype, mode="same")
    for _ in range(2):
        assert_correlation(library.download(plan(library.upload(x))), x, kernel, "same")
    assert_correlation(plan(x), x, kernel, "same")
    with pytest.raises(ValueError, match="this plan is for"):
        plan(library.upload(x[1:]))
    copied = pickle.loads(pickle.dumps(fastconv.Plan(kernel, x.shape, x.dtype, device="cuda")))
    assert_correlation(copied(x), x, kernel)


def test_a_kernel_changed_in_place_is_read_again():
    x, kernel = arrays("f4", (5, 7), (3, 3))
    for _ in range(2):
        kernel += 1
        assert_correlation(fastconv.correlate(x, kernel, "same", device="cuda"), x, kernel, "same")


def test_a_job_past_the_grids_limit_takes_several(monkeypatch):
    monkeypatch.setattr(launch, "MOST_BLOCKS", 2)
    x, kernel = arrays("f4", (3, 2, 3), (2, 2))
    result = fastconv.correlate(x, kernel, axes=(1, 2), device="cuda")
    assert_correlation(result, x, kernel, axes=(1, 2))


def test_the_builders_leave_their_results_on_the_gpu(library):
    x, kernel = arrays("f4", (3, 5), (2, 2))
    columns = fastconv.im2col(library.upload(x), 2)
    np.testing.assert_array_equal(library.download(columns), reference.im2col(x, (2, 2)))
    image = fastconv.col2im(columns, x.shape, 2, average=True)
    np.testing.assert_allclose(library.download(image), x, rtol=1e-6)

    exact = reference.toeplitz(kernel, x.shape, flip=True)
    *parts, shape = fastconv.toeplitz(library.upload(kernel), x.shape, flip=True)
    matrix = scipy.sparse.csr_array(tuple(map(library.download, parts)), shape)
    np.testing.assert_array_equal(matrix.toarray(), exact)
    dense = fastconv.toeplitz(library.upload(kernel), x.shape, flip=True, format="dense")
    np.testing.assert_array_equal(library.download(dense), exact)


def test_the_builders_keep_integers_exact():
    columns = fastconv.im2col([1.4, 300.0, 2.6], 1, stride=2, dtype=np.uint8, device="cuda")
    assert columns.tolist() == [[1], [3]]
    columns = np.array([[1, 2**62 + 1], [2**61, 3]])
    assert fastconv.col2im(columns, 3, 2, device="cuda").tolist() == [1, 3 * 2**61 + 1, 3]
    with pytest.raises(OverflowError):
        fastconv.col2im(np.uint8([[0, 200], [200, 0]]), 3, 2, device="cuda")
    with pytest.raises(OverflowError):
        fastconv.toeplitz([2**62] * 3, 1, mode="same", boundary="wrap", device="cuda")


def test_refusals_name_the_cause():
    with pytest.raises(ValueError, match=r"'direct', 'im2col', 'toeplitz' on cuda"):
        fastconv.correlate([1], [1], method="separable", device="cuda")
    with pytest.raises(ValueError, match="use 'csr' or 'dense'"):
        fastconv.toeplitz([1], 3, format="blocks", device="cuda")
    with pytest.raises(MemoryError, match="needs 8 TB"):
        fastconv.correlate([1.0], [1.0], (0, 10**12), device="cuda")


def test_a_result_does_not_keep_its_input_alive(library):
    x = library.upload(np.float32([1, 2, 3, 4]))
    result, alive = fastconv.correlate(x, [1, 1, 1], "same", dtype="f4"), weakref.ref(x)
    del x
    assert alive() is None
    assert library.download(result).tolist() == [3, 6, 9, 7]


def test_an_error_holds_no_scratch_memory():
    with pytest.raises(OverflowError) as caught:
        fastconv.correlate(np.uint8([200, 100, 250]), np.uint8([1, 1]), "same", device="cuda")
    held = [value for entry in caught.traceback[1:] for value in entry.frame.f_locals.values()]
    assert not any(isinstance(value, DeviceArray) for value in held)
