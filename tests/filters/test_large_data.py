"""Files larger than memory, arrays past 2³¹ samples, and stopping a long call."""

import signal
import threading
import time
import tracemalloc

import numpy as np
import pytest

import fastconv
from fastconv import ndimage
from fastconv.core import slabs
from tests.checks import CPU_METHODS

KERNEL = np.outer([1, 2, 1], [1, 3, 4]).astype(np.float32)


def same(x, out, kernel=KERNEL, **options):
    return fastconv.correlate(x, kernel, "same", out=out, **options)


def masked(x, out):
    return same(
        np.ma.array(x, mask=np.broadcast_to(np.arange(1500) == 9, x.shape)), out, nan="omit"
    )


FILTERS = {method: lambda x, out, m=method: same(x, out, method=m) for method in CPU_METHODS} | {
    "omit": masked,
    "passes": lambda x, out: ndimage.sobel(x, output=out, mode="constant", cval=0.5),
    "magnitude": lambda x, out: ndimage.gaussian_gradient_magnitude(x, 1, out, "wrap"),
}


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def small_slabs(monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_SAMPLES", 1 << 15)


@pytest.mark.parametrize("name", FILTERS)
def test_a_file_streams_into_a_file(name, tmp_path, small_slabs):
    x = np.memmap(tmp_path / "in", ">i2", "w+", shape=(1500, 1500))
    x[:] = np.random.default_rng(0).integers(0, 1000, x.shape)
    out = np.memmap(tmp_path / "out", np.float32, "w+", shape=x.shape)
    expected = FILTERS[name](x.astype(np.float32), None)
    FILTERS[name](x, out)  # compiles
    out[:] = 0
    assert peak_bytes(lambda: FILTERS[name](x, out)) < x.size  # less than even a mask of it
    np.testing.assert_allclose(out, expected, rtol=1e-4, atol=1e-3)


def test_a_complex_fill_does_not_copy_the_input(small_slabs):
    x, out = np.ones((1000, 1000), np.float32), np.empty((1000, 1000), np.complex64)
    same(x, out, fillvalue=1j)
    assert peak_bytes(lambda: same(x, out, fillvalue=1j)) < x.size
    assert (out[0, 0], out[500, 500], out[-1, -1]) == (21 + 11j, 32, 12 + 20j)


def test_integers_beyond_64_bits_go_slab_by_slab(monkeypatch):
    monkeypatch.setattr(fastconv.filters.correlation, "LIMB_SAMPLES", 1000)
    x = 2**62 + np.arange(40_000) ** 2
    y = fastconv.correlate(x, [-3, 3], "valid")
    assert y.tolist() == (3 * np.diff(x)).tolist()
    assert peak_bytes(lambda: fastconv.correlate(x, [-3, 3], "valid", out=y)) < 2 * x.nbytes


@pytest.mark.parametrize("name", ["direct", "passes"])
def test_the_output_may_be_another_map_of_the_input_file(name, tmp_path, small_slabs):
    values = np.random.default_rng(0).random((600, 600), np.float32)
    np.save(tmp_path / "x.npy", values)
    x, out = (np.load(tmp_path / "x.npy", mmap_mode=mode) for mode in ("r", "r+"))
    FILTERS[name](x[1:], out[:-1])
    np.testing.assert_allclose(out[:-1], FILTERS[name](values[1:], None), atol=1e-5)


def test_another_part_of_the_same_file_streams(tmp_path):
    np.ones((2, 1000, 1000), np.float32).tofile(tmp_path / "both")
    x = np.memmap(tmp_path / "both", np.float32, "r", shape=(1000, 1000))
    out = np.memmap(tmp_path / "both", np.float32, "r+", x.nbytes, x.shape)
    same(x, out)
    assert peak_bytes(lambda: same(x, out)) < x.size
    assert out[5, 5] == 32


def test_offsets_past_2_to_the_31():
    x = np.zeros((2, 2**30 + 8), np.uint8)  # untouched pages take no memory
    x[-1, -1] = 5
    y = fastconv.correlate(x, np.uint8([[1, 2]]), "valid")
    assert (y.shape, y[-1, -1], np.count_nonzero(y)) == ((2, 2**30 + 7), 10, 1)


@pytest.mark.parametrize("nan", ["propagate", "omit"])
@pytest.mark.parametrize("method", CPU_METHODS)
def test_ctrl_c_ends_a_long_call(method, nan, request):
    """Uninterrupted, the call would write 10¹² outputs, and so would never return."""
    x = np.broadcast_to(np.ones(10**6, np.float32), (10**6, 10**6))
    row = np.zeros(10**6, np.float32)
    out = np.lib.stride_tricks.as_strided(row, x.shape, (0, 4))
    same(x[:9, :99], None, method=method)

    def interrupt_once_it_runs():
        while not row.any():
            time.sleep(0.01)
        signal.raise_signal(signal.SIGINT)

    # A shell's background jobs start with the signal ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    threading.Thread(target=interrupt_once_it_runs, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        same(x, out, method=method, nan=nan)
    assert same(x[:9, :99], None, method=method)[4, 50] == pytest.approx(32)
