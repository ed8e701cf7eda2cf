"""The second layer: each case's kernel compiles without a driver, and ptxas finds it lean."""

import importlib
import re

import numpy as np
import pytest

from fastconv import cuda
from tests.cuda.cases import CASES

HOPPER, TURING = (9, 0), (7, 5)


class Launched(Exception):
    pass


@pytest.fixture
def compiled(monkeypatch):
    """Gives the kernel, the PTX and the report of ptxas for the first launch of a call."""
    pytest.importorskip("numba_cuda")
    if cuda.SIMULATED:
        pytest.skip("the simulator has no compiler")
    from fastconv.cuda import compiler, driver, simulator

    class Interrupting(simulator.SimulatedQueue):
        def launch(self, launch, *operands):
            raise Launched(launch)

    monkeypatch.setattr(cuda, "missing", lambda: "")
    monkeypatch.setattr(driver, "most_memory", lambda: 0)
    for module in "fastconv.cuda.results", "fastconv.matrices.on_gpu":
        monkeypatch.setattr(importlib.import_module(module), "find_queue", Interrupting)

    def compile_first(call, capability=HOPPER):
        with pytest.raises(Launched) as caught:
            call()
        (launch,) = caught.value.args
        code = compiler.lower(launch.kernel, launch.job, capability)
        ptx = compiler.link(code, capability, "ptx")[0].decode()
        return launch.kernel, ptx, compiler.link(code, capability)[1]

    yield compile_first
    importlib.import_module("fastconv.filtering").load_gpu.cache_clear()


@pytest.mark.parametrize("name", CASES)
def test_kernel_is_lean(compiled, name):
    kernel, ptx, report = compiled(CASES[name])
    wasted = re.findall(r"(\d+) bytes (?:stack frame|spill)", report)
    assert set(wasted) == {"0"}
    dtypes = [getattr(operand, "dtype", operand) for operand in kernel.operands]
    assert (".f64" in ptx) == (np.dtype(np.float64) in dtypes)
    if name.startswith("direct"):
        assert "cp.async.cg" in ptx  # 16 bytes a thread


def test_older_gpus_get_plain_copies(compiled):
    _, ptx, _ = compiled(CASES["direct 3x3, inner tiles"], TURING)
    assert "cp.async" not in ptx
    assert "st.shared" in ptx
