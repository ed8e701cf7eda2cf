"""`accelerate()` reaches every caller, and undoing it leaves SciPy as it was."""

import inspect
import multiprocessing
import pickle
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
from scipy.ndimage import uniform_filter1d  # taken before any patch

import fastconv
from tests.checks import run_python

# SciPy's running mean carries a NaN to the end of its row, and ours does not.
IS_ACCELERATED = """bool(__import__("numpy").isfinite(__import__("scipy.ndimage").ndimage
    .uniform_filter1d(__import__("numpy").r_[float("nan"), 1:10**5], 3)[-1]))"""


def is_accelerated(mean=uniform_filter1d):
    return bool(np.isfinite(mean(np.r_[np.nan, 1 : 10**5], 3)[-1]))


def test_earlier_references_and_other_threads_are_reached():
    with ThreadPoolExecutor(1) as thread:
        assert not thread.submit(is_accelerated).result()
        with fastconv.accelerate():
            assert is_accelerated()
            assert thread.submit(is_accelerated).result()
        assert not is_accelerated()


def test_handles_nest_and_end_in_any_order():
    first, second = fastconv.accelerate(), fastconv.accelerate(report=True)
    first.undo()
    first.undo()
    assert is_accelerated()
    second.undo()
    assert not is_accelerated()


def test_every_namesake_is_patched_and_restored_with_no_other_trace():
    functions = [getattr(scipy.ndimage, name) for name in fastconv.ndimage.__all__]
    functions += [getattr(scipy.signal, n) for n in fastconv.__all__ if hasattr(scipy.signal, n)]

    def traces():
        return [
            (inspect.signature(f), f.__doc__, inspect.getsource(f), set(f.__globals__))
            for f in functions
        ]

    codes, before = [f.__code__ for f in functions], traces()
    with pytest.raises(KeyError), fastconv.accelerate():  # noqa: PT012
        assert all(f.__code__ is not code for f, code in zip(functions, codes, strict=True))
        assert traces() == before
        assert pickle.loads(pickle.dumps(functions)) == functions
        raise KeyError
    assert all(f.__code__ is code for f, code in zip(functions, codes, strict=True))


def test_a_warning_still_names_the_callers_line():
    with fastconv.accelerate(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        scipy.ndimage.correlate1d(np.ones(10**5, complex), [1, 2], output=float)
    assert [warning.filename for warning in caught] == [__file__]


def test_an_error_from_a_signals_handler_is_not_swallowed(monkeypatch):
    def interrupted(*_):
        raise RuntimeError("the program's own")

    monkeypatch.setattr(fastconv.ndimage, "run", interrupted)
    with fastconv.accelerate(), pytest.raises(RuntimeError, match="program's own"):
        is_accelerated()


def test_mocks_work_before_and_after():
    pixels = np.full((5, 5), 7, np.uint8)
    with (
        mock.patch("scipy.ndimage._filters.laplace"),
        mock.patch("scipy.ndimage._filters._gaussian_kernel1d", return_value=np.zeros(3)),
    ):
        handle = fastconv.accelerate()
    with handle:
        assert scipy.ndimage.gaussian_filter(pixels, 2).min() > 0
        with mock.patch("scipy.ndimage._filters.correlate1d") as spy:
            scipy.ndimage.gaussian_filter(pixels, 2)
        assert spy.call_count == 2


def test_large_results_own_their_memory():
    x = np.ones((512, 512))
    with fastconv.accelerate():
        assert scipy.ndimage.uniform_filter(x).flags.owndata
        assert scipy.signal.convolve2d(x, x[:3, :3], "same").flags.owndata


def test_spawned_workers_follow_their_parent():
    def ask():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(eval, IS_ACCELERATED).result()

    with fastconv.accelerate():
        assert ask()
    assert not ask()


def test_importing_patches_nothing():
    process = run_python("-c", f"import fastconv; print({IS_ACCELERATED})")
    assert process.stdout == "False\n", process.stderr


def test_the_report_counts_each_call_once_with_its_reason():
    x = np.ones((300, 300))
    with fastconv.accelerate(report=True) as handle:
        for _ in range(2):
            scipy.ndimage.gaussian_filter(x, 1)
        scipy.ndimage.gaussian_filter(x.astype(np.uint8), 1)
    served, left = (" ".join(part.split()) for part in handle.report().split("Left to SciPy"))
    assert "scipy.ndimage.gaussian_filter 2 calls" in served
    assert left.startswith("1 call ")
    assert "SciPy truncates an integer result" in left
    with pytest.raises(ValueError, match="report=True"), fastconv.accelerate() as handle:
        handle.report()
