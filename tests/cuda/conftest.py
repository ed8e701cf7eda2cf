import importlib
from typing import Any, NamedTuple

import numpy as np
import pytest

from fastconv import cuda


class Library(NamedTuple):
    upload: Any
    download: Any


@pytest.fixture
def device():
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
