"""xarray's labelled arrays as the input and as `out`."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import fastconv
from fastconv import ndimage

X, KERNEL = np.random.default_rng(0).random((12, 12)), np.arange(6.0).reshape(2, 3)
PLAN = fastconv.Plan(KERNEL, X.shape, X.dtype, mode="same")
CALLS = {
    "signal": lambda x, out=None: fastconv.convolve2d(x, KERNEL, "same", out=out),
    "plan": PLAN,
    "ndimage": lambda x, out=None: ndimage.gaussian_filter(x, 1, output=out, nan="omit"),
}


def labelled(samples):
    return xr.DataArray(samples, {"y": np.arange(12) / 2}, ("y", "x"), attrs={"units": "K"})


@pytest.mark.parametrize("name", [*CALLS, "fft"])
def test_a_data_array_over_dask_stays_lazy(name):
    call, read = CALLS.get(name, lambda x: fastconv.fftconvolve(x, KERNEL)), []
    chunks = da.from_array(X, 5).map_blocks(lambda x: read.append(1) or x, meta=X[:0, :0])
    results = call(labelled(chunks)), call(labelled(chunks).variable)
    assert not read
    for y in results:
        np.testing.assert_allclose(y.compute(), call(X))


@pytest.mark.parametrize("name", CALLS)
def test_a_data_array_takes_the_result_and_keeps_its_labels(name):
    call, lazy = CALLS[name], labelled(X).chunk(5)
    expected = labelled(call(X))
    for x, out in (
        (X, labelled(np.zeros(X.shape, "f4"))),
        (same := labelled(X.copy()), same),
        (lazy, xr.zeros_like(expected)),
        (lazy, xr.zeros_like(lazy, "f4")),
    ):
        before = out.dtype, out.chunks, out.attrs
        assert call(x, out) is out
        assert (out.dtype, out.chunks, out.attrs) == before
        xr.testing.assert_allclose(out, expected)
    np.testing.assert_allclose(call(lazy, np.zeros(X.shape)), expected)


@pytest.mark.parametrize("name", CALLS)
def test_a_data_array_that_would_lose_or_mislabel_the_result_is_refused(name, tmp_path):
    call, x = CALLS[name], labelled(X)
    with pytest.raises(ValueError, match="transpose"):
        call(x, xr.zeros_like(x).T)
    for out in x[1:], x[1:].chunk():
        with pytest.raises((ValueError, RuntimeError), match="shape"):
            call(x, out)
    x.to_netcdf(tmp_path / "x.nc", engine="scipy")
    unloaded = xr.open_dataarray(tmp_path / "x.nc", cache=False)
    with unloaded, pytest.raises(TypeError, match="load"):
        call(x, unloaded)
