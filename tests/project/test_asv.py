"""benchmarks/, run by asv's own runner on an "installed commit" that has no benchmark code."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

import fastconv

runner = pytest.importorskip("asv.runner")

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
COMMIT = """
import os
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

if "SPOIL_SCIPY" in os.environ:
    import scipy.signal
    real = scipy.signal.correlate2d
    scipy.signal.correlate2d = lambda *arguments: 2 * real(*arguments)

def correlate2d(x, kernel, mode, method, workers):
    assert "0123abcd" in os.environ["NUMBA_CACHE_DIR"]
    if method == "later":
        raise ValueError({refusal!r})
    if method == "keyword":
        return (lambda: x)(later=True)
    if method == "failing":
        return x.no_such_attribute
    y = np.einsum("ijab,ab->ij", sliding_window_view(x, kernel.shape), kernel)
    return y * np.float32(1.01) if method == "wrong" else y
"""
METHODS = ["right", "wrong", "failing", "later", "keyword"]
SUITE = f"""
[[cases]]
operation = ["correlate2d", "im2col"]
size = 16
kernel = 3
mode = "valid"
backends = {METHODS}
"""


@pytest.fixture
def asv(tmp_path):
    with pytest.raises(ValueError, match="later") as refusal:
        fastconv.correlate2d([[1.0]], [[1.0]], method="later")
    (tmp_path / "fastconv").mkdir()
    (tmp_path / "fastconv/__init__.py").write_text(COMMIT.format(refusal=str(refusal.value)))
    (tmp_path / "suite.toml").write_text(SUITE)

    def run(command, *arguments, **variables):
        """The command's result, or its output if it fails."""
        result = tmp_path / "result.json"
        variables |= dict.fromkeys(["ASV_PYTHONPATH", "ASV_ENV_DIR", "ASV_CONF_DIR"], str(tmp_path))
        done = subprocess.run(
            [sys.executable, runner.BENCHMARK_RUN_SCRIPT, command, BENCHMARKS, *arguments, result],
            env=os.environ | variables | {"ASV_COMMIT": "0123abcd"},
            capture_output=True,
            text=True,
        )
        return done.stderr if done.returncode else json.loads(result.read_text())

    return run


@pytest.fixture
def measure(asv):
    def run(benchmark, method, **variables):
        name = f"operations.{benchmark}-{METHODS.index(method)}"
        return asv("run", name, "{}", "None", FASTCONV_ASV_SUITES="suite.toml", **variables)

    return run


def test_the_default_grid_needs_nothing_of_the_installed_commit(asv):
    found = {benchmark["name"]: benchmark for benchmark in asv("discover")}
    for operation in "correlate2d", "im2col", "toeplitz", "stream", "hard_data", "session":
        for kind in "time_call", "track_peak_memory", "track_error":
            assert f"operations.{operation}.{kind}" in found
    assert "'direct'" in found["startup.FirstCall.timeraw_compiling"]["params"][0]
    assert all(benchmark["version"] == "1" for benchmark in found.values())
    # Stored results are found by these names and values.
    stored = found["operations.correlate2d.time_call"]
    assert stored["param_names"] == ["case", "method"]
    assert "'64x64 kernel=3x3 float32'" in stored["params"][0]
    for grid in "Correlate2d", "Im2col", "Toeplitz":
        scaling = found[f"scaling.{grid}.time_call"]
        assert scaling["param_names"][:4] == ["size", "kernel", "dtype", "threads"]
        assert all(value.isdigit() for axis in (0, 1, 3) for value in scaling["params"][axis])


def test_a_right_result_gets_a_time_and_an_error(measure):
    assert min(measure("correlate2d.time_call", "right")["samples"]) > 0
    assert 0 < measure("correlate2d.track_error", "right") < 10


def test_a_wrong_result_or_an_error_fails(measure):
    assert "is wrong: the output at" in measure("correlate2d.time_call", "wrong")
    assert "no_such_attribute" in measure("correlate2d.time_call", "failing")


def test_a_quick_case_is_checked_against_scipys_correlate2d(measure):
    assert "is wrong" in measure("correlate2d.time_call", "right", SPOIL_SCIPY="1")


def test_what_the_commit_lacks_is_skipped(measure):
    assert math.isnan(measure("correlate2d.time_call", "later"))
    assert math.isnan(measure("correlate2d.time_call", "keyword"))
    assert math.isnan(measure("im2col.time_call", "right"))
