import pytest
from hypothesis import HealthCheck, settings

from fastconv.core import slabs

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
