"""Without a GPU, asking for one gives a line that says what is missing."""

import pytest

from fastconv import cuda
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


def test_names_a_driver_that_is_too_old(monkeypatch):
    pytest.importorskip("numba_cuda")
    driver = pytest.importorskip("cuda.bindings.driver")
    monkeypatch.setattr(cuda, "SIMULATED", False)
    monkeypatch.setattr(driver, "cuInit", lambda _: (driver.CUresult.CUDA_SUCCESS,))
    for version, cause in (11080, "the NVIDIA driver is for CUDA 11 "), (driver.CUDA_VERSION, ""):
        monkeypatch.setattr(driver, "cuDriverGetVersion", lambda v=version: (0, v))
        assert cuda.missing.__wrapped__().partition("and")[0] == cause


@pytest.mark.parametrize(
    ("module", "error"), [("numba.cuda", "AttributeError"), ("cuda.bindings", "ImportError")]
)
def test_info_names_an_extra_that_cannot_be_imported(module, error):
    pytest.importorskip("numba_cuda")
    code = f"""
import sys, fastconv.cli
class Broken:
    def find_spec(name, *_):
        if name == {module!r}:
            raise {error}("made for another version\\nand so on")
sys.meta_path.insert(0, Broken)
fastconv.cli.main()
"""
    done = run_python("-c", code, "info", **NO_GPU)
    assert done.returncode == 0, done.stderr
    assert f"cannot be imported ({error}: made for another version): install" in done.stdout
