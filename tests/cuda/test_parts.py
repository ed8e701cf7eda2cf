"""A run on a GPU keeps to its time, and comes back with whatever it found."""

import contextlib
import runpy
import sys
import time

import psutil
import pytest

from fastconv.bench.measure.schedule import schedule
from tests.checks import ROOT, run_python

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it signals process groups")
PARTS = runpy.run_path(str(ROOT / "scripts/gpu/parts.py"))
Step = PARTS["Step"]
# It ignores Ctrl-C, and so does a child in a group of its own, as a benchmark's worker is.
STUCK = """
import signal, subprocess, sys, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
sleep = [sys.executable, "-c", "import time; time.sleep(600)"]
print("child", subprocess.Popen(sleep, process_group=0).pid)
time.sleep(600)
"""


def run(steps, seconds):
    written = []
    is_ok = PARTS["run_steps"](steps, time.monotonic() + seconds, written.append)
    return is_ok, b"".join(written).decode()


def python(code):
    return [sys.executable, "-c", code]


def test_a_failed_step_does_not_stop_the_next():
    last = Step("last", python("print(6 * 7)"))
    is_ok, log = run([Step("a", python("exit(3)")), Step("b", ["no-such-program"]), last], 600)
    assert not is_ok
    assert all(text in log for text in ("exit code 3", "not started: ", "\n42\n", "s: ok"))
    assert run([last], 600)[0]
    assert "lack of time" in run([last], 0)[1]


def test_a_stuck_step_is_ended_with_its_children_and_keeps_its_lines(monkeypatch):
    monkeypatch.setitem(PARTS["stop"].__globals__, "GRACE_SECONDS", 0.1)
    for seconds in 0.5, 5, 50:  # until it has had the time to start
        is_ok, log = run([Step("stuck", python(STUCK), seconds)], 600)
        if "child" in log:
            break
    assert not is_ok
    assert "cut short" in log
    with contextlib.suppress(psutil.NoSuchProcess):
        child = psutil.Process(int(log.partition("child")[2].split()[0]))
        psutil.wait_procs([child], 0.5)
        assert child.status() == psutil.STATUS_ZOMBIE


def test_without_a_gpu_a_part_fails_and_says_why(tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": "0"}
    assert run_python("scripts/gpu/parts.py", "gpu", tmp_path, **hidden).returncode == 1
    assert (tmp_path / "gpu/log.txt").read_text().startswith("CUDA: none: ")


def test_the_steps_name_tests_and_cases_that_exist():
    for name in {*PARTS["QUICK"], *PARTS["SANITIZED"]}:
        file, test = name.split("::")
        assert f"def {test}(" in (ROOT / file).read_text(encoding="utf-8")
    planned = schedule([ROOT / "scripts/gpu/headline.toml"], {})
    assert {"fastconv", "cupy.ndimage", "torch"} < {backend.name for backend in planned[0][1]}
