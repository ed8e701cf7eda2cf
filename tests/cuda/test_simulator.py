"""The first layer: the kernels that ship, under Numba's simulator."""

import pytest

from fastconv import cuda
from tests.checks import run_python

FILES = "tests/cuda/test_cases.py", "tests/cuda/test_rules.py"


def test_the_cases_pass_in_the_simulator():
    pytest.importorskip("numba_cuda")
    if cuda.SIMULATED:
        pytest.skip("they are running in it already")
    # Numba reads the variable once, so this takes a process of its own.
    arguments = "-m", "pytest", "-q", "-p", "no:cacheprovider", *FILES
    done = run_python(*arguments, NUMBA_ENABLE_CUDASIM="1")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout
