from types import SimpleNamespace

import pytest

from fastconv.bench.measure import load


@pytest.mark.parametrize(
    ("taken", "workers", "busy"), [(0.2, 4, False), (1, 4, True), (1, 1, False), (3, 1, True)]
)
def test_others_make_it_busy_when_they_take_cpus_that_the_case_needs(
    monkeypatch, taken, workers, busy
):
    """Four CPUs, of which our own processes take one."""
    now = [0]
    ours = SimpleNamespace(
        cpu_affinity=lambda: range(4), children=lambda **_: [], cpu_times=lambda: (now[0], 0, 0, 0)
    )
    monkeypatch.setattr(load, "perf_counter", lambda: now[0])
    monkeypatch.setattr("psutil.Process", lambda: ours)
    monkeypatch.setattr(
        "psutil.cpu_times", lambda **_: [SimpleNamespace(user=now[0] * (1 + taken) / 4)] * 4
    )
    meter = load.LoadMeter()
    now[0] = 100
    assert meter.read(workers) == (taken, busy)
