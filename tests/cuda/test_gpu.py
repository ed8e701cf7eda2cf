"""The third layer: what only a real GPU can show. `make gpu-tests` runs it."""

import gc
import math
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.signal

import fastconv
from fastconv import reference
from tests.checks import assert_correlation, assert_within_bound, random_array
from tests.cuda import cases
from tests.cuda.cases import arrays

pytestmark = pytest.mark.usefixtures("gpu")
BOUNDARIES = ["fill", "wrap", "nearest", "symm", "mirror"]
DTYPES = ["f4 f4", "f8 f8", "f4 f4", "c8 c8", "c16 f8", "f4 c8", "u1 i4", "i8 i8", "f2 f2", "? ?"]


@pytest.fixture
def cupy():
    module = pytest.importorskip("cupy")
    yield module
    module.get_default_memory_pool().free_all_blocks()


def random_geometry(rng, longest, most_taps):
    """Shapes, and options for every axis. Both limits are by the number of dimensions."""
    ndim = rng.integers(1, len(longest) + 1)
    shape = rng.choice([1, 3, *rng.integers(1, longest[ndim - 1], 6)], ndim)
    taps = rng.integers(1, most_taps[ndim - 1] + 1, ndim)
    stride, dilation = rng.choice([1, 1, 1, 1, 2, 3, 7], (2, ndim))
    extent = (taps - 1) * dilation + 1
    before = rng.integers(-1, extent + 1)
    after = np.maximum(extent - shape - before, rng.integers(-1, extent + 1))
    options = {"mode": np.c_[before, after], "boundary": rng.choice(BOUNDARIES, ndim)}
    options |= {"stride": stride, "dilation": dilation}
    return shape.tolist(), taps.tolist(), {name: v.tolist() for name, v in options.items()}


@pytest.mark.parametrize("seed", range(60))
def test_any_geometry_layout_and_dtype(cupy, seed):
    rng, (source, weights) = np.random.default_rng(seed), DTYPES[seed % len(DTYPES)].split()
    shape, taps, options = random_geometry(rng, (9000, 300, 50, 12), (90, 9, 4, 2))
    x, kernel = random_array(rng, shape, source), random_array(rng, taps, weights)
    layouts = [
        cupy.asarray(x),
        cupy.asfortranarray(cupy.asarray(x)),
        cupy.flip(cupy.asarray(np.flip(x).copy())),
        cupy.asarray(np.pad(x, 1))[(slice(1, -1),) * x.ndim],
    ]
    method = ["direct", "im2col", "direct", "toeplitz", "auto", "direct", "auto"][seed % 7]
    given = layouts[rng.integers(len(layouts))], cupy.asarray(kernel) if seed % 3 else kernel
    result = fastconv.convolve(*given, method=method, fillvalue=1, **options).get()
    assert_correlation(result, x, kernel, definition=reference.convolve, fillvalue=1, **options)


@pytest.mark.parametrize("seed", range(15))
def test_the_builders_on_any_geometry(seed):
    rng, dtype = np.random.default_rng(seed), ["f4", "f8", "c8", "i4", "c16"][seed % 5]
    shape, taps, options = random_geometry(rng, (1200, 36, 9), (9, 4, 3))
    cases.im2col(shape, taps, dtype, order="CF"[seed % 2], fillvalue=2, **options)
    cases.col2im(shape, taps, dtype, dtype != "i4", order="CF"[seed % 2], **options)
    cases.toeplitz(shape, taps, dtype, flip=seed % 2 == 0, **options)


@pytest.mark.parametrize(
    ("shape", "kernel_shape"),
    [
        *(((333, 400 + extra), (3, 3)) for extra in range(4)),
        ((300, 517), (15, 15)),
        ((300, 517), (63, 65)),
        ((40, 3000), (1, 21)),
        ((50_001,), (5,)),
        ((50_001,), (1300,)),
        ((9, 70, 300), (3, 5, 3)),
        ((70, 9, 8), (1, 3, 3)),
        ((100, 200, 3), (5, 5, 1)),
    ],
)
def test_many_tiles_twice_with_the_same_bits(shape, kernel_shape):
    x, kernel = arrays("f4", shape, kernel_shape)
    result, again = (fastconv.correlate(x, kernel, "same", device="cuda") for _ in range(2))
    np.testing.assert_array_equal(result, again)
    exact, sums = (
        scipy.signal.correlate(f(x.astype(float)), f(kernel.astype(float)), "same", "fft")
        for f in (np.array, abs)
    )
    assert_within_bound(result, exact, sums)


@pytest.mark.parametrize("kernel_shape", [(101, 101), (1, 400_000), (700, 700)])
def test_long_windows_of_equal_terms_keep_the_bound(kernel_shape):
    x, kernel = np.full(np.add(kernel_shape, 2), 0.1, "f4"), np.full(kernel_shape, 0.7, "f4")
    exact = np.full((3, 3), math.prod(kernel_shape) * float(x[0, 0]) * float(kernel[0, 0]))
    assert_within_bound(fastconv.correlate(x, kernel, "valid", device="cuda"), exact, exact)


def test_work_joins_cupys_current_stream(cupy):
    ones, slow = np.ones((3, 3), "f4"), cupy.ones((4096, 4096), "f4")
    cupy.cuda.Device().synchronize()
    for value in range(1, 4):  # the first turn compiles
        with cupy.cuda.Stream(non_blocking=True):
            x = (slow @ slow @ slow)[:99, :99] * 0 + value
            assert (fastconv.correlate(x, ones, "valid") == 9 * value).all()


def test_work_joins_pytorchs_current_stream():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    ones, slow = np.ones((3, 3), "f4"), torch.ones(4096, 4096, device="cuda")
    torch.cuda.synchronize()  # its streams do not wait for the default one
    for value in range(1, 4):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = (slow @ slow @ slow)[:99, :99].nan_to_num() * 0 + value
            assert (fastconv.correlate(x, ones, "valid") == 9 * value).all()
    with pytest.raises(TypeError, match="detach"):
        fastconv.correlate(slow.requires_grad_(), ones)


class Foreign:
    """An array of a library that fastconv knows only by the CUDA array interface."""

    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


def test_a_result_has_numbas_stream_and_no_other_librarys():
    from numba import cuda

    stream, ones = cuda.stream(), np.ones(2, "f4")
    x = cuda.to_device(np.float32([1, 2, 3]), stream)
    own, foreign = (fastconv.correlate(given, ones, "valid") for given in (x, Foreign(x)))
    assert (own.stream, foreign.stream) == (stream, 0)
    stream.synchronize()
    assert own.copy_to_host().tolist() == foreign.copy_to_host().tolist() == [3, 5]


@pytest.mark.parametrize("kind", ["default", "own", "per thread", "external", "foreign"])
def test_a_numba_result_is_freed_on_its_stream_if_that_is_sure_to_last(monkeypatch, kind):
    from numba import cuda

    from fastconv.cuda.runtime.driver import LEGACY_STREAM, driver

    def record(name):
        def recorded(*arguments):
            calls.append((name, *arguments[1:], alive() is not None))
            return function(*arguments)

        function = getattr(driver, name)
        monkeypatch.setattr(driver, name, recorded)

    stream, calls = cuda.stream(), []
    handle, alive = int(stream), weakref.ref(stream)
    others = {"own": stream, "per thread": cuda.per_thread_default_stream()}
    others["external"] = cuda.external_stream(handle)
    x = cuda.to_device(np.float32([1, 2, 3]), others.get(kind, 0))
    result = fastconv.correlate(Foreign(x) if kind == "foreign" else x, np.ones(2, "f4"), "valid")
    cuda.synchronize()
    assert result.copy_to_host().tolist() == [3, 5]
    gc.collect()
    record("cuCtxSynchronize")
    record("cuMemFreeAsync")
    cycle = [result, stream]
    cycle.append(cycle)
    kept = None if kind == "own" else stream
    del x, result, stream, others, cycle
    gc.collect()
    if kind in ("per thread", "external"):
        assert calls == [("cuCtxSynchronize", True)]
    else:
        assert calls == [("cuMemFreeAsync", LEGACY_STREAM if kept else handle, True)]


def test_threads_share_a_plan(cupy):
    plan = fastconv.Plan(np.ones((25, 25), "f4"), (99, 99), "f4", mode="valid")

    def is_right(value):
        with cupy.cuda.Stream(non_blocking=True):
            return bool((plan(cupy.full((99, 99), value, "f4")) == 625 * value).all())

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(200)))


def test_cupy_wraps_the_toeplitz_matrix(cupy):
    from cupyx.scipy.sparse import csr_matrix

    x, kernel = arrays("f4", (70, 300), (3, 5))
    built = fastconv.toeplitz(cupy.asarray(kernel), x.shape, mode="same")
    matrix = csr_matrix(built[:3], shape=built.shape)
    assert matrix.data.data.ptr == built.data.data.ptr
    product = (matrix @ cupy.asarray(x).ravel()).get().reshape(x.shape)
    assert_correlation(product, x, kernel, "same")


def test_a_result_too_large_is_refused(library):
    with pytest.raises(MemoryError, match="needs 4 TB"):
        fastconv.correlate(library.upload(np.ones(1, "f4")), np.ones(1, "f4"), (0, 10**12))


def test_offsets_past_32_bits(cupy):
    if cupy.cuda.Device().mem_info[0] < 40e9:
        pytest.skip("needs 40 GB on the GPU")
    x = cupy.zeros((2, 2**31 + 8), np.uint8)
    x[-1, -1] = 5
    result = fastconv.correlate(x, np.uint8([[1, 2]]), "valid")
    assert (int(result[-1, -1]), int(result.sum())) == (10, 10)
    columns = fastconv.im2col(x, (1, 2))
    assert (columns[-1].tolist(), int(columns.sum())) == ([0, 5], 5)
    del x, result, columns
    cupy.get_default_memory_pool().free_all_blocks()

    kernel = cupy.arange(9, dtype="f4").reshape(3, 3)
    data, indices, indptr, _ = fastconv.toeplitz(kernel, (16384, 16384))
    assert int(indptr[-1]) == data.size == 9 * 16382**2
    assert bool((data[-9:] == kernel.ravel()).all())
    assert int(indices[-1]) == 16384**2 - 1
