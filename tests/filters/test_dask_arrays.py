import pickle
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastconv
from fastconv.cpu.runtime.job import Job
from tests.checks import run_python

da = pytest.importorskip("dask.array")
chunked = pytest.importorskip("fastconv.filters.dask_arrays")
PLANS = hasattr(da.ones(1), "expr")
BOUNDARIES = ["fill", "wrap", "nearest", "symm", "mirror"]


def assert_same(lazy, expected):
    """Every chunk has the shape and dtype that the array declares, and the values are right."""
    assert isinstance(lazy, da.Array)
    da.utils.assert_eq(lazy, expected, equal_nan=True, rtol=1e-10, atol=1e-10)


def test_chunks_thinner_than_the_kernel():
    x = da.from_array(np.array([1.0, 2, 3, 4, 5]), chunks=1)
    y = fastconv.correlate(x, np.ones(5), "same", boundary="symm")
    assert y.chunks == x.chunks
    assert_same(y, np.array([9.0, 11, 15, 19, 21]))


@st.composite
def cases(draw):
    def each(values):
        return draw(st.lists(values, min_size=ndim, max_size=ndim))

    ndim = draw(st.integers(1, 2))
    chunks = each(
        st.lists(st.sampled_from([0, 1, 2, 5, 20]), min_size=1, max_size=4).filter(sum).map(tuple)
    )
    taps, dilation = each(st.integers(1, 6)), each(st.integers(1, 2))
    padding = each(st.tuples(st.integers(-1, 12), st.integers(11, 20)))
    options = {
        "mode": draw(st.sampled_from(["same", "full", padding, [p[::-1] for p in padding]])),
        "boundary": each(st.sampled_from(BOUNDARIES)),
        "fillvalue": draw(st.sampled_from([0, 3])),
        "stride": each(st.integers(1, 3)),
        "dilation": dilation,
        "nan": draw(st.sampled_from(["propagate", "omit"])),
    }
    return tuple(chunks), taps, options


@settings(max_examples=30 if PLANS else 200)
@given(cases(), st.sampled_from([fastconv.correlate, fastconv.convolve]), st.booleans())
def test_any_geometry_and_chunking_equals_the_result_in_memory(case, function, by_seams):
    chunks, taps, options = case
    rng = np.random.default_rng(0)
    x, kernel = rng.random(tuple(map(sum, chunks))), rng.random(taps)
    x[rng.random(x.shape) < 0.05] = np.nan
    lazy = function(da.from_array(x, chunks), kernel, **options)
    with mock.patch.object(chunked, "COPIED_SAMPLES", 0 if by_seams else 10**6):
        assert_same(lazy, function(x, kernel, **options))


@pytest.mark.parametrize("function", [fastconv.correlate2d, fastconv.convolve2d])
@pytest.mark.parametrize("mode", ["same", "valid", "full"])
def test_the_2d_forms(function, mode):
    x, kernel = np.arange(99.0).reshape(9, 11) ** 2, np.arange(8.0).reshape(2, 4)
    lazy = function(da.from_array(x, (4, 3)), kernel, mode, "wrap")
    assert_same(lazy, function(x, kernel, mode, "wrap"))


@pytest.mark.parametrize("mode", ["same", "valid", "full"])
@pytest.mark.parametrize("lazy", ["first", "second", "both"])
@pytest.mark.parametrize("sizes", [(20, 4), (4, 20)])
@pytest.mark.parametrize("gap", [0, 1])
def test_either_array_may_be_lazy_or_the_larger(mode, lazy, sizes, gap):
    arrays = [np.arange(size) + 1j for size in sizes]
    arrays[gap][1] = np.nan
    first = arrays[0] if lazy == "second" else da.from_array(arrays[0], 3)
    second = arrays[1] if lazy == "first" else da.from_array(arrays[1], 3)
    assert_same(fastconv.correlate(first, second, mode), fastconv.correlate(*arrays, mode))


@pytest.mark.parametrize(
    ("shape", "kernel_shape", "axes"),
    [
        ((5, 8), (5, 3), 1),
        ((1, 8), (5, 3), 1),
        ((4, 5, 6), (2, 3), (2, 0)),
        ((0, 4), (3, 3), None),
        ((), (), None),
    ],
)
def test_banks_batches_and_arrays_without_axes_or_samples(shape, kernel_shape, axes, monkeypatch):
    monkeypatch.setattr(chunked, "COPIED_SAMPLES", 0)
    rng = np.random.default_rng(0)
    x, kernel = rng.random(shape), rng.random(kernel_shape)
    lazy = fastconv.convolve(da.from_array(x, 2), kernel, "same", axes=axes)
    assert_same(lazy, fastconv.convolve(x, kernel, "same", axes=axes))


def test_only_the_chunks_under_the_wanted_outputs_are_read():
    read = []

    def note(block, block_id=None):
        read.append(block_id[0])
        return block

    x = da.ones(100, chunks=10).map_blocks(note, meta=np.empty(0))
    y = fastconv.correlate(x, np.ones(3), "same", boundary="wrap")
    assert not read
    assert y[:10].compute().tolist() == [3] * 10
    assert sorted(read) == [0, 1, 9]


def test_the_kernel_is_taken_at_the_call():
    x, kernel = da.ones(6, chunks=2), np.ones(2)
    first = fastconv.correlate(x, kernel, "valid")
    kernel *= 2
    second = fastconv.correlate(x, kernel, "valid")
    assert (first + second).compute().tolist() == [6] * 5
    assert second.name == fastconv.correlate(x, kernel, "valid").name


@pytest.mark.parametrize(("workers", "used"), [(None, 1), (2, 2)])
def test_a_task_has_one_thread_unless_told(monkeypatch, workers, used):
    seen, run = set(), Job.__call__
    monkeypatch.setattr(Job, "__call__", lambda job, n, *a: seen.add(n) or run(job, n, *a))
    fastconv.correlate(da.ones(9, chunks=3), np.ones(2), workers=workers).compute()
    assert seen == {used}


def test_masked_chunks_are_omitted_or_refused():
    x = np.ma.masked_equal([1.0, 9, 3, 4, 9, 6], 9)
    lazy = da.from_array(x, 2, asarray=False)
    expected = fastconv.correlate(x, [1, 1], nan="omit")
    assert_same(fastconv.correlate(lazy, [1, 1], nan="omit"), expected)
    with pytest.raises(TypeError, match="masked"):
        fastconv.correlate(lazy, [1, 1]).compute()


def test_a_pickled_plan_takes_a_dask_array():
    x = np.arange(30.0).reshape(5, 6)
    plan = fastconv.Plan([[1.0, 2], [3, 5]], x.shape, x.dtype, stride=2, boundary="mirror")
    assert_same(pickle.loads(pickle.dumps(plan))(da.from_array(x, 2)), plan(x))


def test_bad_input_is_refused_when_the_graph_is_built():
    x = da.ones(6, chunks=2)
    with pytest.raises(TypeError, match=r"\.store"):
        fastconv.correlate(x, [1.0], out=np.empty(6))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        fastconv.correlate(x.map_blocks(abs, chunks=((np.nan,) * 3,)), [1.0])
    with pytest.raises(ValueError, match="zero"):
        fastconv.correlate(x, [1, -1], nan="omit")


def test_a_chunk_of_another_shape_than_declared_is_refused():
    x = da.ones(8, chunks=4).map_blocks(lambda block: block[:2], dtype=float)
    with pytest.raises(ValueError, match="promise"):
        fastconv.correlate(x, [1.0, 1.0]).compute()


@pytest.mark.parametrize("kernel", [[[1.0, 2], [3, 5]], [[2.0]]])
def test_fftconvolve_keeps_its_input_lazy(kernel):
    x = np.arange(30.0).reshape(5, 6)
    lazy = fastconv.fftconvolve(da.from_array(x, 2), kernel, "same")
    assert_same(lazy, fastconv.fftconvolve(x, kernel, "same"))


def test_a_graph_pickles_after_the_same_call_has_run_in_memory():
    x, kernel = np.random.default_rng(0).random((30, 40)), np.eye(3)
    for call in (
        lambda a: fastconv.correlate2d(a, kernel),
        lambda a: fastconv.correlate(a, kernel, nan="omit"),
        lambda a: fastconv.ndimage.correlate(a, kernel),
        lambda a: fastconv.ndimage.gaussian_gradient_magnitude(a, 1),
    ):
        expected = call(x)
        lazy = call(da.from_array(x, chunks=(30, 20)))
        for _ in range(2):  # and after its own chunks have
            np.testing.assert_allclose(pickle.loads(pickle.dumps(lazy)).compute(), expected)
            lazy.compute()


@pytest.mark.parametrize("mode", ["reflect", ("wrap", "constant", "mirror", "nearest")])
@pytest.mark.parametrize(("axes", "method"), [(None, "auto"), ((0, 3), "separable")])
def test_the_terms_of_a_laplacian_may_pass_64_bits(mode, axes, method):
    i, *_, j = np.indices((5, 3, 2, 6))
    x = 3 * 2**60 * ((-1) ** i + (-1) ** j) + i * j * j  # each term alone overflows
    mode = mode if axes is None or isinstance(mode, str) else mode[:2]
    options = {"mode": mode, "axes": axes, "method": method, "clip": True}
    y = fastconv.ndimage.laplace(da.from_array(x, (2, 2, 2, 4)), **options).compute()
    assert y.tolist() == fastconv.ndimage.laplace(x, **options).tolist()
    assert y[2, 1, 0, 3] == 4


def test_filters_in_a_row_and_a_lazy_kernel_that_is_computed():
    def filters(x, kernel):
        y = fastconv.ndimage.gaussian_laplace((x + 1)[1:], 1, mode=("wrap", "mirror"))
        return fastconv.correlate(fastconv.ndimage.correlate(y, kernel * 2), kernel[0], axes=1)

    x, kernel = np.arange(90.0).reshape(9, 10) ** 2, np.arange(6.0).reshape(2, 3)
    assert_same(
        filters(da.from_array(x, 4).rechunk(3), da.from_array(kernel, 1)), filters(x, kernel)
    )


@pytest.mark.skipif(PLANS, reason="this is that run")
@pytest.mark.skipif(not hasattr(da, "array_expr_enabled"), reason="this Dask cannot plan queries")
def test_all_this_with_query_planning():
    """Dask reads that setting only once."""
    run = run_python("-m", "pytest", "-xq", __file__, DASK_ARRAY__QUERY_PLANNING="True")
    assert run.returncode == 0, run.stdout
    assert " 1 skipped" in run.stdout
