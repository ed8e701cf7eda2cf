import numpy as np
import pytest

from fastconv.bench.case import BenchError
from fastconv.bench.measure.schedule import schedule


def test_python_takes_what_the_command_does_and_numpys_dtypes():
    values = {"size": "16, 9x20", "kernel": 3, "dtype": [np.float32, np.dtype("f8")]}
    planned = schedule(["large"], values, only="auto,opencv")
    assert {(case["size"], case["dtype"]) for case, _ in planned} == {
        (size, dtype) for size in [(16, 16), (9, 20)] for dtype in ["float32", "float64"]
    }
    assert {backend.name for _, chosen in planned for backend in chosen} == {
        "fastconv",
        "opencv",
    }


def test_letter_case_does_not_count(tmp_path):
    (suite := tmp_path / "s.toml").write_text(
        '[[Cases]]\nSize = "8X9"\nkernel = 3\nmode = "Valid"\nbackends = ["OpenCV", "Mine"]'
    )
    (tmp_path / "MINE.py").touch()
    ((case, chosen),) = schedule([suite], {"dtype": "Float64"}, backend=tmp_path / "MINE.py")
    assert case.label == "size=8x9 kernel=3x3 dtype=float64 mode=valid"
    assert [backend.name for backend in chosen] == ["opencv", "MINE"]


def test_the_default_suite_sweeps_the_threads_and_repeats_no_case(monkeypatch):
    monkeypatch.setattr("fastconv.bench.measure.schedule.default_workers", lambda: 16)
    planned = schedule([], {"size": 64, "kernel": 3})
    assert [c.workers for c, _ in planned if c.operation == "matrix_product"] == [16, 1, 4]


def test_a_suite_that_names_a_users_backend_needs_it_unless_only_overrides(tmp_path):
    (suite := tmp_path / "s.toml").write_text(
        '[[cases]]\nsize = 8\nkernel = 3\nbackends = ["mine"]'
    )
    with pytest.raises(BenchError, match="got 'mine'; --backend adds your own"):
        schedule([suite], {})
    ((_, (backend,)),) = schedule([suite], {}, only="auto")
    assert backend.name == "fastconv"
