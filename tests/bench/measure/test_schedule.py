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


def test_a_suite_that_names_a_users_backend_needs_it_unless_only_overrides(tmp_path):
    (suite := tmp_path / "s.toml").write_text(
        '[[cases]]\nsize = 8\nkernel = 3\nbackends = ["mine"]'
    )
    with pytest.raises(BenchError, match="got 'mine'; --backend adds your own"):
        schedule([suite], {})
    ((_, (backend,)),) = schedule([suite], {}, only="auto")
    assert backend.name == "fastconv"
