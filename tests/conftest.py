import ctypes
import sysconfig

import pytest
from hypothesis import HealthCheck, settings

from fastconv.core import slabs
from fastconv.core.float_mode import current_mode

# Seeded, and without deadlines: an example's first call may compile.
settings.register_profile(
    "fastconv",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("fastconv")


@pytest.fixture
def thin_slabs(monkeypatch):
    """Filters of several steps cut even a test's small arrays into many slabs."""
    monkeypatch.setattr(slabs, "SLAB_SAMPLES", 24)
    monkeypatch.setattr(slabs, "LEAST_SLAB", 3)
    monkeypatch.setattr(slabs, "LEAST_HALOS", 0)


# The word of fenv_t that holds the mode, and its bits for flushing and for rounding down.
MODE_BITS = {
    "linux-x86_64": (7, 0x8040, 0x2000),
    "linux-aarch64": (0, 1 << 24, 2 << 22),
    "win-amd64": (0, 0x400, 0x40000100),
}


@pytest.fixture(params=[1, 2], ids=["flush to zero", "round down"])
def odd_mode(request):
    if sysconfig.get_platform() not in MODE_BITS:
        pytest.skip("needs a known fenv_t")
    bits, mode = MODE_BITS[sysconfig.get_platform()], current_mode()
    ctypes.cast(mode, ctypes.POINTER(ctypes.c_uint32))[bits[0]] |= bits[request.param]
    return mode
