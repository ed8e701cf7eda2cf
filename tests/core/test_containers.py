"""A mask counts in any container, and `out` may be another map of the input's file."""

import mmap
import os
from multiprocessing.shared_memory import SharedMemory

import dask.array as da
import numpy as np
import pytest

import fastconv
from fastconv import graph, kernels, matrices, ndimage, nn
from fastconv.core import mapped
from fastconv.core.results import writes_in_place

SAMPLES, MASK = np.array([1.0, 1000, 3]), np.array([False, True, False])
MASKED, MEAN = np.ma.array(SAMPLES, mask=MASK), np.ones(3) / 3


class Image:
    """As astropy's CCDData, or a netCDF variable, whose `mask` is only a switch."""

    mask = True

    def __array__(self, dtype=None, copy=None):
        return MASKED


class Masked(np.ndarray):
    """As astropy's: an array with a mask, but none of `np.ma`'s."""

    @classmethod
    def of(cls, samples, mask):
        array = np.array(samples).view(cls)
        array.mask = np.array(mask)
        return array


class Nullable:
    """As a pandas Series of a nullable dtype."""

    dtype = "Float64"

    def __array__(self, dtype=None, copy=None):
        return MASKED.filled(np.nan)

    def isna(self):
        return MASK


class Labelled:
    """As xarray's DataArray, with a coordinate named "mask"."""

    dims = to_masked_array = ()

    def __init__(self, data):
        self.data = data

    def __getattr__(self, name):
        return {"mask": MASK}[name] if name == "mask" else object.__getattribute__(self, name)


CHUNKS = da.from_array(MASKED, 2, asarray=False)
CONTAINERS = {
    "np.ma": MASKED,
    "image": Image(),
    "subclass": Masked.of(SAMPLES, MASK),
    "nullable": Nullable(),
    "list": list(MASKED),
    "list of subclasses": list(map(Masked.of, SAMPLES, MASK)),
    "dask": CHUNKS,
    "labelled dask": Labelled(CHUNKS),
}
OPERATOR = matrices.linear_operator(np.ones(1), 3)
REFUSERS = [
    lambda v: fastconv.correlate(v, MEAN),
    lambda v: fastconv.correlate2d([v, v], [MEAN]),
    lambda v: fastconv.fftconvolve(SAMPLES, v),
    lambda v: fastconv.Plan(v, 3, float),
    lambda v: ndimage.uniform_filter(v),
    lambda v: ndimage.correlate(SAMPLES, v),
    lambda v: matrices.im2col(v, 2),
    lambda v: matrices.toeplitz(v, 4),
    lambda v: OPERATOR @ v,
    lambda v: OPERATOR.__rmatmul__(v),
    lambda v: kernels.compose(MEAN, v),
    lambda v: nn.conv1d([SAMPLES], np.ones((3, 1, 1)), v),
    lambda v: graph.adjacency([[0, 1, 2], [1, 2, 0]], 3, v),
]


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_mask_is_honoured_or_refused(name):
    value = CONTAINERS[name]
    plan = fastconv.Plan(MEAN, 3, float, mode="valid", nan="omit")
    for mean in plan(value), fastconv.correlate([value], [MEAN], "valid", nan="omit"):
        np.testing.assert_allclose(np.asarray(mean), 2)
    for call in REFUSERS:
        with pytest.raises(TypeError, match="has masked samples"):
            np.asarray(call(value))
    with pytest.raises(TypeError, match="has masked samples") as refusal:
        np.asarray(fastconv.correlate(SAMPLES, value, nan="omit"))
    assert "omit" not in str(refusal.value)


def test_a_coordinate_named_mask_is_no_mask():
    np.testing.assert_array_equal(fastconv.correlate(Labelled(SAMPLES), [1]), SAMPLES)


def test_a_fill_value_and_an_output_cannot_be_masked():
    for fill in Masked.of(5.0, True), [Masked.of([5.0], [True])], MASKED[1:2], CHUNKS[1]:
        with pytest.raises(ValueError, match="must be a number"):
            fastconv.correlate(SAMPLES, MEAN, fillvalue=fill)
        with pytest.raises(ValueError, match="must be a number"):
            ndimage.sobel(SAMPLES, mode="constant", cval=fill)
    with pytest.raises(TypeError, match="without a mask"):
        ndimage.sobel(SAMPLES, output=Masked.of(SAMPLES, MASK))


def test_a_refusal_does_not_advise_the_axes_that_were_passed():
    for correlate in fastconv.correlate, ndimage.correlate:
        with pytest.raises((ValueError, RuntimeError), match=r"with axes=\(0, 1\)$"):
            correlate(np.ones((4, 4, 3)), MEAN, axes=(0, 1))


X = np.random.default_rng(0).random((64, 64))


def by_mmap(path):
    with open(path, "r+b") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0)).reshape(X.shape)


def by_memmap(path):
    return np.memmap(path, float, "r+", shape=X.shape)


@pytest.mark.parametrize("lists_maps", [True, False])
@pytest.mark.parametrize("open_out", [by_mmap, by_memmap])
def test_out_may_map_the_file_of_the_input(open_out, lists_maps, tmp_path, monkeypatch):
    if not lists_maps:  # as on any system but Linux
        monkeypatch.setattr(mapped, "MAPS", tmp_path / "absent")
    X.tofile(tmp_path / "a")
    os.link(tmp_path / "a", tmp_path / "link")
    x, out = by_memmap(tmp_path / "a"), open_out(tmp_path / "link")
    for call in (
        lambda x, out: ndimage.gaussian_filter(x, 2, output=out),
        lambda x, out: ndimage.gaussian_laplace(x, 1, out),
        lambda x, out: fastconv.correlate(x, X[:5, :5], "same", out=out),
        lambda x, out: matrices.im2col(x.T, (1, 64), out=out),
    ):
        x[...] = X
        np.testing.assert_array_equal(call(x, out), call(X, None))


def test_other_files_and_other_parts_of_one_need_no_copy(tmp_path):
    X.tofile(tmp_path / "a"), X.tofile(tmp_path / "b")
    x, same, other = (by_memmap(tmp_path / name) for name in "aab")
    if (tmp_path / "a").samefile(tmp_path / "b"):
        pytest.skip("this system, such as Wine, does not tell mapped files apart")
    tail = np.memmap(tmp_path / "a", float, offset=X[:40].nbytes)
    assert writes_in_place(other, other.shape, x)
    assert writes_in_place(same[32:], same[32:].shape, x[:32])
    assert not writes_in_place(same[31:], same[31:].shape, x[:32])
    assert writes_in_place(tail, tail.shape, x[:40])
    assert not writes_in_place(tail, tail.shape, x[:41])


def test_out_may_attach_the_shared_memory_of_the_input():
    memory = SharedMemory(create=True, size=X.nbytes)
    again = SharedMemory(memory.name)
    memory.unlink()
    x, out = (np.ndarray(X.shape, float, each.buf) for each in (memory, again))
    x[...] = X
    ndimage.gaussian_filter(x, 2, output=out)
    np.testing.assert_array_equal(out, ndimage.gaussian_filter(X, 2))
