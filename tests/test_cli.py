import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import fastconv
from fastconv.bench.results import Results
from fastconv.bench.suites import load_suite
from fastconv.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `fastconv` in an empty directory; gives its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fastconv.bench.measure.runner.USERS_EXTRA_SECONDS", 0)
    Path("mine.toml").write_text("[[cases]]\nsize = [16, 24]\nkernel = 3")

    def run(line):
        monkeypatch.setattr(sys, "argv", ["fastconv", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("bench nonsense", "neither a file nor a built-in suite"),
        ("bench --size 0", "--size: expected a positive whole number"),
        ("bench --size 3000000", "too large"),
        ("bench --size 1,024", "got '024'"),
        ("bench layers --input x.npy", "--input applies to no case"),
        ("bench --kernel 3x", "--kernel: expected"),
        ("bench --dtype float8", "--dtype: expected one of float32, float64"),
        ("bench --workers many", "--workers: expected"),
        ("bench --workers 99999", "workers: expected at most"),
        ("bench random --cases 0", "--cases: expected 1 to"),
        ("bench --timeout 0", "--timeout: expected"),
        ("bench --only opencw", "--only: expected one of fastconv, fastconv.direct"),
        ("bench --input nothing.png", "cannot read nothing.png"),
        ("bench --backend nothing.py", "expected an existing .py file"),
        ("bench --out mine.toml", "--out: cannot write in mine.toml"),
        ("report mine.toml", "cannot read mine.toml as JSON"),
    ],
)
def test_a_mistake_gets_one_line_and_exit_code_2(command, line, cause):
    np.save("x.npy", np.ones((8, 8)))
    code, output, errors = command(line)
    assert (code, output, errors.count("\n")) == (2, "", 1)
    assert cause in errors
    assert sorted(os.listdir()) == ["mine.toml", "x.npy"]


def test_bench_then_report(command):
    code, output, _ = command("bench mine.toml --size 16 --only direct,scipy.ndimage")
    assert code == 0
    assert "fastconv.direct" in output.splitlines()[-1]
    assert command("report reports/latest --out again")[0] == 0
    assert Path("again/index.html").read_bytes() == Path("reports/latest/index.html").read_bytes()


def test_the_random_suite_follows_its_seed(command):
    code, output, _ = command("bench random.matrices --seed 5 --cases 2 --only numpy --workers 1")
    drawn = load_suite("random.matrices", {"workers": [1]}, seed=5, count=2)
    assert (code, "random.matrices" in output) == (0, True)
    assert {row.case for row in Results.load(Path("reports/latest")).rows} == {
        c.label for c in drawn
    }


def test_a_wrong_result_of_ours_is_exit_code_1(command, tmp_path, monkeypatch):
    Path("sitecustomize.py").write_text(
        "import fastconv\nfastconv.correlate2d = lambda x, *_, **__: x"
    )
    monkeypatch.syspath_prepend(tmp_path)
    code, _, errors = command("bench mine.toml --only auto")
    assert code == 1
    assert "fastconv, correlate2d size=16x16 kernel=3x3 dtype=float32: wrong" in errors


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from scipy.signal import correlate2d", 0),
        ("from scipy.signal import convolve2d as correlate2d", 1),
        ("def misspelled(x, kernel, mode): pass", 1),
    ],
)
def test_strict_checks_the_added_backend_on_any_output(command, monkeypatch, source, expected):
    Path("卷积.py").write_text(source)
    Path("mine.toml").write_text(
        '[[cases]]\noperation = ["correlate2d", "im2col"]\nsize = 8\nkernel = 3'
    )
    monkeypatch.setattr("fastconv.bench.report.page.MOST_FIGURES", 0)
    monkeypatch.setattr("fastconv.bench.measure.runner.CaseRunner._add_limits", lambda *_: None)
    monkeypatch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert command("bench mine.toml --backend 卷积.py --only 卷积 --strict")[0] == expected
    output.seek(0)
    assert "2-D correlation: " in output.read()


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_keeps_what_was_measured_and_leaves_no_process(command):
    Path("slow.py").write_text("""
import os, pathlib, time, scipy.ndimage
def correlate2d(x, kernel, mode):
    if len(x) == 24:
        pathlib.Path("pid").write_text(str(os.getpid()))
        pathlib.Path("stuck").touch()
        time.sleep(1000)
    return scipy.ndimage.correlate(x, kernel, mode="constant")
""")
    line = "-m fastconv bench mine.toml --backend slow.py --only slow --timeout 100"
    environment = os.environ | {"PYTHONPATH": str(Path(fastconv.__file__).parents[1])}
    with subprocess.Popen([sys.executable, *line.split()], env=environment) as process:
        while process.poll() is None and not Path("stuck").exists():
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    results = Results.load(Path("reports/latest"))
    assert (results.complete, [row.status for row in results.rows]) == (False, ["ok"])
    assert "interrupted" in Path("reports/latest/index.html").read_text(encoding="utf-8")
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


def test_info_names_the_vectors_and_the_peers(command):
    code, output, _ = command("info")
    assert code == 0
    assert {"Vectors", "Threads", "numba", "torch"} <= {
        line.split()[0] for line in output.splitlines()
    }


def test_the_version_and_the_suites_are_shown(command):
    assert command("--version")[:2] == (0, f"fastconv {fastconv.__version__}\n")
    assert "large    Dense kernels" in command("bench -h")[1]
