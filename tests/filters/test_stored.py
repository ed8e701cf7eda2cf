"""zarr arrays, HDF5 datasets and their like, as the input and as `out`."""

import tempfile
import tracemalloc

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import fastconv
from fastconv import ndimage
from fastconv.filters import stored

h5py = pytest.importorskip("h5py")
X, KERNEL = np.random.default_rng(0).random((30, 41)), np.arange(12.0).reshape(3, 4)
CALLS = {
    "signal": lambda x, out=None: fastconv.convolve2d(x, KERNEL, "same", "wrap", out=out),
    "plan": fastconv.Plan(KERNEL, X.shape, X.dtype, mode="same", boundary="mirror"),
    "omit": lambda x, out=None: ndimage.uniform_filter(x, 4, out, nan="omit"),
    "passes": lambda x, out=None: ndimage.gaussian_filter(x, 1, output=out, method="direct"),
    "terms": lambda x, out=None: ndimage.gaussian_laplace(x, 1, out, ("wrap", "nearest")),
    "cross": lambda x, out=None: ndimage.laplace(x, out, "wrap", method="separable"),
}


class Counted:
    """Only the protocol, and a count of the reads and the writes of each chunk."""

    def __init__(self, samples, chunks):
        self.samples, self.chunks = samples, chunks
        self.shape, self.dtype = samples.shape, samples.dtype
        self.reads = np.zeros(-(-np.array(self.shape) // chunks), int)
        self.writes = self.reads.copy()

    def _touched(self, index):
        runs = zip(index, self.chunks, strict=True)
        return tuple(slice(run.start // n, -(-run.stop // n)) for run, n in runs)

    def __getitem__(self, index):
        self.reads[self._touched(index)] += 1
        return self.samples[index].copy()

    def __setitem__(self, index, values):
        self.writes[self._touched(index)] += 1
        self.samples[index] = values


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr(stored, "SLAB_BYTES", 2000)
    monkeypatch.setattr(stored, "RUN_SAMPLES", 16)


@pytest.fixture(params=["zarr", "hdf5", "contiguous hdf5"])
def store(request, tmp_path):
    """`store(name, samples)` makes an array, and `store(name)` opens it again."""

    def in_zarr(name, samples=None):
        if samples is not None:
            zarr.create_array(tmp_path / name, data=samples, chunks=(16, 14))
        return zarr.open_array(tmp_path / name)

    def in_hdf5(name, samples=None):
        if samples is not None:
            file.create_dataset(
                name, data=samples, chunks=(8, 7) if request.param == "hdf5" else None
            )
        return file[name]

    with h5py.File(tmp_path / "arrays.h5", "w") as file:
        yield in_zarr if request.param == "zarr" else in_hdf5


@pytest.mark.parametrize("name", CALLS)
def test_as_the_input_as_out_and_as_both(name, store, monkeypatch):
    call, x, out = CALLS[name], store("x", X), store("out", np.zeros(X.shape, "f4"))
    expected = call(X)
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "TemporaryFile", None)  # these are known to lie apart
        np.testing.assert_allclose(call(x), expected, atol=1e-13)
        np.testing.assert_allclose(call(x, np.empty(X.shape)), expected, atol=1e-13)
        for samples in X, x:
            out[...] = 0
            assert call(samples, out) is out
            np.testing.assert_allclose(out[...], expected, rtol=1e-6)
    call(x, store("x"))
    np.testing.assert_allclose(x[...], expected, atol=1e-13)


def test_an_overflow_leaves_the_input_whole(store):
    pixels = (100 * X).astype(np.uint8)
    pixels[-1, -1] = 255
    with pytest.raises(OverflowError):
        fastconv.correlate(store("x", pixels), np.uint8([[2]]), out=store("x"))
    np.testing.assert_array_equal(store("x")[...], pixels)


@pytest.mark.parametrize("during", ["__getitem__", "__setitem__"])
def test_ctrl_c_leaves_the_input_or_the_result(during, monkeypatch):
    x, access, calls = Counted(X.copy(), (8, 7)), getattr(Counted, during), iter(range(99))

    def interrupted(*arguments):
        if next(calls) == 4:
            raise KeyboardInterrupt
        return access(*arguments)

    monkeypatch.setattr(Counted, during, interrupted)
    with pytest.raises(KeyboardInterrupt):
        CALLS["signal"](x, x)
    np.testing.assert_allclose(x.samples, X if during == "__getitem__" else CALLS["signal"](X))


def test_other_views_of_a_dataset_may_be_it(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "KEPT_BYTES", 0)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        x, layout = file.create_dataset("x", data=X), h5py.VirtualLayout(X.shape, X.dtype)
        layout[...] = h5py.VirtualSource(x)
        file.flush()
        mapped = np.memmap(file.filename, X.dtype, "r", x.id.get_offset(), X.shape)
        for view in file.create_virtual_dataset("view", layout), mapped:
            x[...] = X
            file.flush()
            np.testing.assert_allclose(CALLS["signal"](view, x)[...], CALLS["signal"](X))


@st.composite
def cases(draw):
    def each(values):
        return draw(st.tuples(*[values] * ndim))

    ndim = draw(st.integers(1, 3))
    shape, taps = each(st.integers(1, 600 // ndim**3)), each(st.integers(1, 5))
    options = {
        "mode": draw(st.sampled_from(["same", "full", [(-1, 9)] * ndim])),
        "boundary": each(st.sampled_from(["fill", "wrap", "symm"])),
        "stride": each(st.integers(1, 3)),
    }
    return shape, taps, options, each(st.integers(1, 20)), each(st.integers(1, 20))


@settings(max_examples=60)
@given(cases(), st.sampled_from([0, 3000, 10**6]))
def test_any_geometry_and_chunks_and_each_chunk_is_written_once(case, room):
    (shape, taps, options, chunks, out_chunks), rng = case, np.random.default_rng(0)
    x, kernel = rng.random(shape), rng.random(taps)
    expected = fastconv.correlate(x, kernel, **options)
    out = Counted(np.zeros(expected.shape), out_chunks)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stored, "KEPT_BYTES", room)
        fastconv.correlate(Counted(x, chunks), kernel, out=out, **options)
    np.testing.assert_allclose(out.samples, expected)
    assert (out.writes == 1).all()


def test_memory_follows_the_slabs_and_a_chunk_is_seldom_read_again(monkeypatch):
    monkeypatch.setattr(stored, "SLAB_BYTES", 80_000)
    monkeypatch.setattr(stored, "KEPT_BYTES", 240_000)
    x = Counted(np.ones((1200, 1000)), (100, 100))
    ndimage.gaussian_filter(x, 1, output=x)  # plans
    x.reads[...] = 0
    tracemalloc.start()
    ndimage.gaussian_filter(x, 1, output=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.samples.nbytes / 8
    assert x.reads.mean() < 2.5  # each is in nine slabs


def test_masks_banks_larger_kernels_and_fftconvolve():
    masked = np.ma.masked_less(X, 0.2)
    np.testing.assert_allclose(CALLS["omit"](Counted(masked, (8, 7))), CALLS["omit"](masked))
    with pytest.raises(TypeError, match="masked"):
        CALLS["signal"](Counted(masked, (8, 7)))
    for samples, call in (
        (X, lambda x: fastconv.correlate(x, X[:, :3], axes=1)),
        (KERNEL, lambda x: fastconv.correlate(x, X, "valid")),
        (KERNEL, lambda x: fastconv.correlate(x, X)),
        (X, lambda x: fastconv.fftconvolve(x, KERNEL)),
    ):
        np.testing.assert_allclose(call(zarr.array(samples, chunks=(16, 14))), call(samples))
    out = Counted(np.zeros((28, 38)), (8, 7))
    fastconv.convolve(KERNEL, X, "valid", out=out)
    np.testing.assert_allclose(out.samples, fastconv.convolve(KERNEL, X, "valid"))


def test_an_out_that_cannot_take_the_result_is_refused(tmp_path):
    zarr.create_array(tmp_path / "x", data=X)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = X
    with h5py.File(tmp_path / "x.h5") as file:
        for out in zarr.open_array(tmp_path / "x", mode="r"), file["x"]:
            with pytest.raises(ValueError, match="read-only"):
                CALLS["omit"](X, out)
    with pytest.raises(ValueError, match="shape"):
        CALLS["signal"](X, zarr.zeros((3, 3)))


def test_a_shard_is_written_once(tmp_path, monkeypatch):
    out = zarr.create_array(tmp_path, shape=X.shape, dtype=float, chunks=(4, 7), shards=(20, 21))
    boxes, write = [], zarr.Array.__setitem__
    monkeypatch.setattr(zarr.Array, "__setitem__", lambda *a: boxes.append(a[1]) or write(*a))
    np.testing.assert_allclose(CALLS["signal"](X, out)[...], CALLS["signal"](X))
    assert [(a.start, b.start) for a, b in boxes] == [(0, 0), (0, 21), (20, 0), (20, 21)]
