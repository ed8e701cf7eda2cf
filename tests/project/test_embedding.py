"""Rule 7: threads, fork, the compile cache, and leaving the process as it was."""

import contextvars
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import fastconv
from fastconv.core import arrays
from fastconv.core.workers import available_cpus, default_workers
from tests.checks import ROOT, run_python

CALL = """
import numpy as np, fastconv
def check():
    x = np.ones((300, 300), "f4")
    result = fastconv.correlate2d(x, x[:5, :5], "valid", method="direct", workers=2)
    assert (result == 25).all()
"""
# The smallest routine that inlines a helper from another file.
SMALL_COMPILE = "from fastconv.cpu import peak; print(peak.fill_speed(1 << 16, 1) > 0)"


def succeeds(script, **environment):
    process = run_python("-c", script, **environment)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_concurrent_callers_share_the_workers():
    x, kernel = (
        np.random.default_rng(0).random((2, 200, 300), np.float32),
        np.ones((5, 4), np.float32),
    )
    expected = [fastconv.correlate2d(image, kernel, workers=1) for image in x]

    def calls(which):
        return all(
            np.array_equal(fastconv.correlate2d(x[which], kernel, workers=3), expected[which])
            for _ in range(100)
        )

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(calls, [0, 1] * 3))


def test_far_more_threads_than_cores():
    rng = np.random.default_rng(1)
    x, kernel = rng.random((260, 300), np.float32), rng.random((90, 90), np.float32)
    calls = [
        lambda workers: fastconv.correlate(x, kernel[:7, :7], workers=workers),
        lambda workers: fastconv.correlate(x, kernel, method="fft", workers=workers),
        lambda workers: fastconv.ndimage.gaussian_filter(x, 3, workers=workers),
        lambda workers: fastconv.im2col(x, (3, 3), workers=workers),
    ]
    expected = [call(1) for call in calls]

    def agrees(turn):
        which = turn % len(calls)
        return np.array_equal(calls[which](1 + turn % 31), expected[which])

    with ThreadPoolExecutor(24) as threads:
        assert all(threads.map(agrees, range(600)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_workers_of_its_own():
    script = """
import os, threading
from fastconv.cpu.runtime.pool import shared_pool
check()
stop = threading.Event()
busy = threading.Thread(target=lambda: [check() for _ in iter(stop.is_set, True)])
busy.start()
for _ in range(5):
    if not (child := os.fork()):
        inherited = shared_pool().threads
        check()
        os._exit(0 if (inherited, shared_pool().threads) == (0, 1) else 3)
    assert os.waitpid(child, 0)[1] == 0
stop.set()
"""
    succeeds(CALL + script)


def test_a_call_runs_where_no_thread_can_start():
    refuse = """
import threading
try:
    threading.stack_size(1 << 60)
except ValueError:  # Windows allows no such size
    def refuse(*_, **__):
        raise RuntimeError("can't start new thread")
    threading.Thread.start = refuse
check()
check()
"""
    succeeds(CALL + refuse)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's list of threads")
def test_workers_are_no_python_threads():
    # A program that joins all its threads would wait for ever, and so would one under gevent.
    script = """
import os, threading, time
before = len(os.listdir("/proc/self/task"))
check()
for _ in range(1000):  # the thread that loaded the loops may still be on its way out
    if len(os.listdir("/proc/self/task")) > before + 1:
        time.sleep(0.01)
assert len(os.listdir("/proc/self/task")) == before + 1
assert threading.enumerate() == [threading.main_thread()]
"""
    succeeds(CALL + script)


def test_import_loads_no_peer_and_a_call_changes_no_setting():
    script = """
import gc, os, sys, numba, numpy
def settings():
    config = {name: value for name, value in vars(numba.config).items() if name.isupper()}
    return dict(os.environ), numpy.geterr(), gc.isenabled(), config
before = settings()
"""
    after = """
unwanted = {"matplotlib", "typer", "rich", "scipy.signal", "scipy.ndimage", "torch", "cv2", "dask"}
assert not unwanted & set(sys.modules), unwanted & set(sys.modules)
check()
assert settings() == before
"""
    succeeds(script + CALL + after)


def test_set_workers_nests_and_stays_in_its_thread():
    outside = default_workers()
    with fastconv.set_workers(7):
        with fastconv.set_workers(-1):
            assert default_workers() == available_cpus()
        assert default_workers() == 7
        with ThreadPoolExecutor(1) as thread:
            inherited = contextvars.copy_context()  # as on a free-threaded build
            assert thread.submit(default_workers).result() == outside
            assert thread.submit(inherited.run, default_workers).result() == outside
    assert default_workers() == outside


@pytest.mark.parametrize("name", ["NUMBA_NUM_THREADS", "OMP_NUM_THREADS"])
def test_the_environment_caps_the_workers(name):
    script = "from fastconv.core.workers import default_workers; print(default_workers())"
    assert succeeds(script, **{name: "1"}) == "1\n"


def test_the_memory_is_the_machines_or_the_containers(monkeypatch, tmp_path):
    limit, find = tmp_path / "limit", arrays.memory_bytes.__wrapped__
    monkeypatch.setattr(arrays, "CONTAINER_LIMITS", [limit, tmp_path / "absent"])
    monkeypatch.delattr(os, "sysconf", raising=False)  # as on Windows
    for text, expected in ("max\n", psutil.virtual_memory().total), ("123456\n", 123456):
        limit.write_text(text)
        assert find() == expected


def test_the_cache_survives_races_damage_and_edits(tmp_path):
    shutil.copytree(
        ROOT / "fastconv", tmp_path / "fastconv", ignore=shutil.ignore_patterns("__pycache__")
    )
    environment = os.environ | {
        "NUMBA_CACHE_DIR": str(tmp_path / "cache"),
        "PYTHONPATH": str(tmp_path),
    }

    def run(processes=1):
        command = [sys.executable, "-c", SMALL_COMPILE]
        started = [
            subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE)
            for _ in range(processes)
        ]
        assert [process.communicate()[0].strip() for process in started] == [b"True"] * processes
        return {
            path: (path.stat().st_mtime_ns, path.read_bytes())
            for path in (tmp_path / "cache").rglob("*.*")
        }

    first = run(processes=3)
    assert {path.suffix for path in first} == {".code"}
    assert run() == first

    for number, (path, (_, code)) in enumerate(first.items()):
        path.write_bytes([b"", code[:-99], code[:200] + b"\xff" * 64 + code[264:]][number % 3])
    mended = run()
    assert all(len(mended[path][1]) > 0.95 * len(first[path][1]) for path in first)
    assert all(b"\xff" * 64 not in code for _, code in mended.values())

    with (tmp_path / "fastconv/cpu/simd/__init__.py").open("a") as helper:
        helper.write("# edited\n")
    assert all(entry != mended[path] for path, entry in run().items())


def test_nowhere_to_write_the_cache(tmp_path):
    (tmp_path / "file").touch()  # not even root can make a folder in a file
    assert succeeds(SMALL_COMPILE, NUMBA_CACHE_DIR=str(tmp_path / "file" / "cache")) == "True\n"
