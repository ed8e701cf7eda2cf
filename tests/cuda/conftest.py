import importlib
import re
from typing import Any, NamedTuple

import numpy as np
import pytest

from fastconv import cuda


class Library(NamedTuple):
    upload: Any
    download: Any


@pytest.fixture
def no_spills(monkeypatch):
    """Every kernel that the test compiles must keep its values in registers."""
    spilled = []

    def checked_lower(kernel, job, capability):
        code = lower(kernel, job, capability)
        report = compiler.link(code, capability)[1]
        if set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) != {"0"}:
            spilled.append(f"{kernel}\n{report}")
        return code

    if not cuda.SIMULATED:
        pytest.importorskip("numba_cuda")
        compiler = importlib.import_module("fastconv.cuda.runtime.compiler")
        lower = compiler.lower
        monkeypatch.setattr(compiler, "lower", checked_lower)
    yield
    assert not spilled, "\n".join(spilled)


@pytest.fixture
def device(no_spills):
    """A GPU, or the simulator where NUMBA_ENABLE_CUDASIM=1."""
    if cause := cuda.missing():
        pytest.skip(cause)


@pytest.fixture
def gpu(device):
    if cuda.SIMULATED:
        pytest.skip("needs a real GPU")


@pytest.fixture(params=["numba"] if cuda.SIMULATED else ["numba", "cupy", "torch"])
def library(request, device):
    """How each library moves arrays."""
    if request.param == "numba":
        return Library(importlib.import_module("numba.cuda").to_device, lambda a: a.copy_to_host())
    module = pytest.importorskip(request.param)
    if request.param == "cupy":
        return Library(module.asarray, module.asnumpy)
    if not module.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return Library(lambda a: module.from_numpy(np.array(a)).cuda(), lambda a: a.cpu().numpy())
