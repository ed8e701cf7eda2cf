"""A first call is as safe as a later one, and leaves nothing of its floating-point mode behind."""

import functools
import os

import numpy as np
import pytest

import fastconv
from fastconv.core import caching
from fastconv.core.first_use import uninterrupted
from fastconv.core.float_mode import float_mode
from tests.project.test_embedding import CALL, SMALL_COMPILE, succeeds

# Runs `action` in the middle of the first import of the module `name`.
DURING_IMPORT = """
import os, signal, sys, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
def during_import(name, action):
    done = []
    def audit(event, arguments):
        if event == "import" and arguments[0] == name and not done:
            done.append(name)
            action()
    sys.addaudithook(audit)
"""
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def test_ctrl_c_is_heard_at_once_and_spoils_nothing(tmp_path):
    script = f"""
heard, waited = threading.Semaphore(0), []
def interrupt():
    signal.raise_signal(signal.SIGINT)
    waited.append(heard.acquire(timeout=60))
def call():
    fastconv.plan.METHODS[0].code
    {SMALL_COMPILE}
import fastconv
# One of ours, and one of Numba's registries.
for module in "fastconv.cpu.filters.register_tiles", "numba.np.arraymath":
    during_import(module, interrupt)
    try:
        call()
    except KeyboardInterrupt:
        heard.release()
call()
assert waited == [True, True]
"""
    assert succeeds(DURING_IMPORT + script, NUMBA_CACHE_DIR=str(tmp_path)) == "True\n"


@needs_fork
def test_a_fork_during_another_threads_first_call():
    script = """
inside = threading.Event()
during_import("fastconv.cpu.filters.register_tiles", lambda: (inside.set(), time.sleep(0.2)))
threading.Thread(target=check).start()
assert inside.wait(60)
if not (child := os.fork()):
    signal.alarm(100)
    check()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""
    succeeds(DURING_IMPORT + CALL + script)


def test_every_import_of_a_call_is_sheltered():
    script = """
import sys, threading, numpy as np, fastconv
def audit(event, arguments):
    if event == "import" and threading.current_thread() is threading.main_thread():
        print(arguments[0])
sys.addaudithook(audit)
x = np.ones((40, 40), "f4")
fastconv.correlate(x.tolist(), x[:3, :3], fillvalue=np.float32(1), nan="omit")
fastconv.correlate(x, x[:9, :9], method="fft")
fastconv.ndimage.gaussian_gradient_magnitude(x, 1)
fastconv.toeplitz(x[:3, :3], x.shape)
fastconv.linear_operator(x[:3, :3], x.shape)
fastconv.graph.conv(x, x, x)
"""
    assert succeeds(script) == ""


LONG_FFT = """
import threading, time, numpy as np, fastconv
def fft(x, taps):
    from fastconv.cpu.filters.fft import rounds
    rounds.PATIENT_SECONDS = 0  # every call counts as long
    return fastconv.correlate(x, np.ones((taps, taps)), "same", "fft", out=x.copy())
"""


def test_a_thread_that_outlives_the_main_one():
    script = """
def late():
    threading.main_thread().join()
    print(fft(np.ones((60, 60)), 9)[30, 30].round())
threading.Thread(target=late).start()
"""
    assert succeeds(LONG_FFT + script) == "81.0\n"


def test_a_long_fft_obeys_set_workers():
    script = """
from fastconv.cpu.runtime.pool import shared_pool
with fastconv.set_workers(1):
    fft(np.ones((1000, 1000)), 9)
print(shared_pool().threads)
"""
    assert succeeds(LONG_FFT + script) == "0\n"


def test_a_daemon_thread_does_not_hold_up_the_exit():
    script = """
x = np.ones((1500, 1500))
x[:, ::20] = 1e300  # no transform can hold this range, and the direct sums would take minutes
fft(x[:60, :60], 9)
threading.Thread(target=fft, args=(x, 700), daemon=True).start()
time.sleep(0.3)
print([thread.daemon for thread in threading.enumerate()])
"""
    assert succeeds(LONG_FFT + script) == "[False, True]\n"


def test_every_thread_computes_in_the_callers_mode(odd_mode):
    x = np.random.default_rng(0).random((1500, 1500), np.float32) * np.float32(1e-38)
    kernel = np.random.default_rng(1).random((5, 5), np.float32)

    def call(workers):
        return fastconv.correlate(x, kernel, "valid", "direct", workers=workers).tobytes()

    standard = call(1)
    with float_mode(odd_mode):
        odd = {call(1), uninterrupted(lambda: call(1)), *(call(4) for _ in range(5))}
    assert len(odd) == 1
    assert standard not in odd
    assert {call(4) for _ in range(5)} == {standard}


def test_nothing_made_in_an_odd_mode_is_kept(odd_mode):
    x = np.random.default_rng(0).random((64, 64), np.float32) * np.float32(1e30)
    faint = np.float32(x[:9, :9] * np.float64(1e-69))

    def fresh_calls():
        caching.clear()
        layer = fastconv.nn.Conv(faint[None, None, :3, :3])
        plans = [fastconv.Plan(faint, x.shape, x.dtype, method=m) for m in ("direct", "fft")]
        return [
            lambda: fastconv.ndimage.gaussian_filter(x, 1.3),
            lambda: layer(x[None, None]),
            *(functools.partial(plan, x) for plan in plans),
        ]

    expected, calls = [call() for call in fresh_calls()], fresh_calls()
    with float_mode(odd_mode):
        for call in calls:
            call()
    np.testing.assert_equal([call() for call in calls], expected)
