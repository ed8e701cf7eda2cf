"""Whole runs, with real processes."""

import sys

import pytest

from fastconv import bench
from fastconv.bench.measure import runner
from fastconv.bench.measure.backends import BackendName, supplied
from fastconv.bench.report.summary import by_backend
from fastconv.bench.results import Results

HEADER = """
import os, time, numpy as np, scipy.ndimage
def right(x, k): return scipy.ndimage.correlate(x, k, mode="constant")
def correlate2d(x, k, mode):
    """
BODIES = {
    "chatty": "print('noise'); os.write(1, b'noise'); return right(x, k)",
    "wrong": "y = right(x, k); y[7, 9] += 1; return y",
    "vandal": "y = right(x, k); x += 1; return y",
    "caching": """return kept.setdefault(x.shape, right(x, k))
kept = {}""",
    "tiring": """calls.append(x.shape)
    return right(x, k) if calls.count(x.shape) < 6 else np.empty_like(x)
calls = []""",
    "flipping": "return right(x, np.flip(k))",
    "uploading": """return right(x, k)
def prepare_correlate2d(x, k, mode): return x.copy(), k.copy(), mode""",
    "rough": "return right(x, k) + 1\nTOLERANCE = 1e6\nNOTE = 'roughly'",
    "missing": "import a_library_that_nobody_has",
    "picky": "if len(x) == 16: raise NotImplementedError('too small')\n    return right(x, k)",
    "raising": "raise KeyError('oops')",
    "silent": "right(x, k)",
    "unpacked": "pass\ndef prepare_correlate2d(x, k, mode): return x",
    "dying": "if len(x) == 16: os._exit(3)\n    return right(x, k)",
    "greedy": "return np.ones(1 << 50)",
    "hungry": "np.ones(5_000_000); return right(x, k)",
    "staged": """return [right(x, k), mode]
def prepare_correlate2d(x, k, mode):
    time.sleep(0.05)
    return x, k, "prepared"
waits = []
def synchronize(): waits.append(1)
def to_numpy(y): return y[0] if y[1] == "prepared" and len(waits) > 1 else None""",
}


def write_backends(folder, bodies):
    for name, body in bodies.items():
        (folder / f"{name}.py").write_text(HEADER + body)
    return [folder / f"{name}.py" for name in bodies]


def correlation_suite(folder):
    (folder / "mine.toml").write_text("[[cases]]\nsize = [16, 24]\nkernel = 3")
    return folder / "mine.toml"


@pytest.fixture(scope="module", autouse=True)
def _no_long_races():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "USERS_EXTRA_SECONDS", 0)
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("run")


@pytest.fixture(scope="module")
def rows(folder):
    files, only = write_backends(folder, BODIES), ["auto", "separable", "textbook", *BODIES]
    found = bench.run(correlation_suite(folder), backend=files, only=only, out=folder / "out")
    return by_backend(found)


@pytest.mark.parametrize(
    ("name", "statuses", "detail"),
    [
        ("fastconv", ["ok", "ok"], ""),
        ("fastconv.separable", ["unsupported", "unsupported"], "method='direct' can do this"),
        ("textbook", ["ok", "ok"], ""),
        ("chatty", ["ok", "ok"], ""),
        ("rough", ["ok", "ok"], ""),
        ("staged", ["ok", "ok"], ""),
        ("uploading", ["ok", "ok"], ""),
        ("wrong", ["wrong", "wrong"], "the output at [7, 9] is off by"),
        ("flipping", ["wrong", "wrong"], "flipped kernel: "),
        ("caching", ["wrong", "wrong"], "stale result"),
        ("tiring", ["wrong", "wrong"], ""),
        ("vandal", ["wrong", "wrong"], "input changed: it wrote to its argument x"),
        ("missing", ["missing", "missing"], "a_library_that_nobody_has"),
        ("picky", ["unsupported", "ok"], "too small"),
        ("raising", ["crashed", "crashed"], "KeyError: 'oops' (raising.py, line 5)"),
        ("silent", ["wrong", "wrong"], "returned None"),
        ("unpacked", ["crashed", "crashed"], "returned ndarray, not a tuple"),
        ("dying", ["crashed", "ok"], "exit code 3"),
        ("greedy", ["out of memory", "out of memory"], "Unable to allocate"),
    ],
)
def test_each_backend_gets_its_status_and_the_run_goes_on(rows, name, statuses, detail):
    assert [row.status for row in rows[name]] == statuses
    assert detail in rows[name][0].detail
    for row in rows[name]:
        assert (row.seconds is not None) == (row.ratio is not None) == (row.status == "ok")


def test_the_ratio_is_to_the_best_right_peer(rows):
    first = [found[0] for found in rows.values()]
    best = min(row.time for row in first if not row.ours)
    assert rows["fastconv"][0].ratio == best / rows["fastconv"][0].seconds


def test_a_row_holds_what_was_measured_beside_the_time(rows):
    assert rows["staged"][1].prepare_seconds >= 0.05
    assert [row.fresh for row in rows["staged"]] == [True, False]
    assert (rows["rough"][0].note, rows["rough"][0].error > 1000) == ("roughly", True)
    assert rows["fastconv"][0].flops == 2 * 16 * 16 * 9
    assert rows["fastconv"][0].share > 0
    assert rows["fastconv"][0].checked_by_scipy
    assert rows["fastconv"][0].load >= 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a call's peak")
def test_peak_memory_counts_what_the_call_freed(rows):
    assert rows["hungry"][1].peak_bytes == pytest.approx(40e6, rel=0.1)
    assert rows["chatty"][1].peak_bytes < 4e6


def test_the_files_hold_the_rows(rows, folder):
    stored = Results.load(folder / "out")
    assert stored.complete
    assert [row for row in stored.rows if row.backend == "picky"] == rows["picky"]
    assert {".html", ".csv", ".png"} < {path.suffix for path in (folder / "out").iterdir()}


def test_the_parts_of_a_matrix_form_add_up_to_its_time(tmp_path, monkeypatch):
    (suite := tmp_path / "s.toml").write_text(
        '[[cases]]\noperation = "matrix_product"\nsize = 24\nkernel = 3'
    )
    monkeypatch.setattr(runner.CaseRunner, "_add_limits", lambda *_: None)
    (row,) = bench.run(suite, only="im2col")
    assert min(row.parts["build"], row.parts["product"]) > 0
    assert sum(row.parts.values()) == pytest.approx(row.seconds)


def test_only_a_close_race_is_sampled_further(make_results):
    rows = make_results({8: dict.fromkeys("abcd", 1.0)}).rows
    for row, time in zip(rows, [1, 1.1, 2, 2.1], strict=True):
        row.samples = [time * (0.9 + 0.025 * step) for step in range(9)]
    entries = [(row, None) for row in rows]
    assert [row.backend for row, _ in runner._undecided(entries)] == ["a", "b"]
    rows[0].samples, rows[1].samples = [1.0] * 9, [1.01] * 9  # a tie that no sampling would break
    assert runner._undecided(entries) == []


def test_a_backend_that_hangs_is_waited_for_once(tmp_path):
    files = write_backends(tmp_path, {"asleep": "time.sleep(1000)"})
    first, second = bench.run(correlation_suite(tmp_path), backend=files, only="asleep", timeout=2)
    assert first.status == second.status == "too slow"
    assert second.detail.startswith("not tried")


def test_an_installed_package_can_add_a_backend(tmp_path, monkeypatch):
    write_backends(tmp_path, {"plugged_in": "return right(x, k)"})
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[fastconv.backends]\nplugin = plugged_in\n")
    monkeypatch.syspath_prepend(tmp_path)
    (row,) = bench.run(correlation_suite(tmp_path), size=16, only="plugin", workers=1)
    assert (row.backend, row.status, row.workers) == ("plugin", "ok", 1)


def test_a_file_cannot_take_another_backends_name(tmp_path):
    (backend,) = supplied(write_backends(tmp_path, {"fastconv": "pass"}))
    assert backend == BackendName("fastconv′", ours=False, source=tmp_path / "fastconv.py")


def test_a_users_backend_gets_the_cases_layout_and_its_keywords(tmp_path):
    (tmp_path / "s.toml").write_text(
        '[[cases]]\noperation = "ndimage"\nfunction = "sobel"\n'
        'size = 9\naxis = 0\nlayout = "strided"'
    )
    (tmp_path / "mine.py").write_text("""
from scipy.ndimage import sobel
def ndimage(function, x, arguments, *, axis):
    assert x.strides[1] == 8
    return sobel(x, axis)
""")
    (row,) = bench.run(tmp_path / "s.toml", backend=tmp_path / "mine.py", only="mine")
    assert (row.status, row.detail) == ("ok", "")
