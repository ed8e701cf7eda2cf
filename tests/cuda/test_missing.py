"""Without a GPU, asking for one gives a line that says what is missing."""

import pytest

from tests.checks import run_python

ASK = """
import numpy as np, fastconv
try:
    {call}
except RuntimeError as error:
    print(error)
"""
HIDE_EXTRA = "import sys; sys.modules['numba_cuda'] = None"
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": "0"}


@pytest.mark.parametrize(
    "call",
    [
        "fastconv.correlate2d(np.ones((3, 3)), np.ones((2, 2)), device='cuda')",
        "fastconv.Plan(np.ones(2), 5, float, device='cuda')",
    ],
)
def test_names_the_driver_or_the_device(call):
    pytest.importorskip("numba_cuda")
    (line,) = run_python("-c", ASK.format(call=call), **NO_GPU).stdout.splitlines()
    assert "no NVIDIA driver" in line or "sees no GPU" in line


def test_names_the_extra():
    code = HIDE_EXTRA + ASK.format(call="fastconv.convolve([1], [1], device='cuda')")
    (line,) = run_python("-c", code, **NO_GPU).stdout.splitlines()
    assert "pip install '.[cuda]'" in line


def test_the_cpu_loads_nothing_of_cuda():
    code = """
import sys, fastconv
fastconv.convolve([1.0], [1.0], device="cpu")
print([name for name in sys.modules if name.startswith(("fastconv.cuda", "numba.cuda", "cuda."))])
"""
    assert run_python("-c", code).stdout.strip() == "[]"
