import pytest

from fastconv.bench.results import Results, Row


@pytest.fixture
def make_results():
    """Results from {size: {backend: seconds, or a status}}."""

    def row(size, backend, outcome, kernel):
        params = {"size": f"{size}x{size}", "kernel": f"{kernel}x{kernel}", "dtype": "float32"}
        label = " ".join(f"{key}={value}" for key, value in params.items())
        work = 2.0 * (size * kernel) ** 2, 4 * size**2, 4 * size**2
        ours = backend.startswith("fastconv")
        row = Row(
            "default", "correlate2d", "2-D correlation", label, params, 2, *work, backend, ours
        )
        if isinstance(outcome, str):
            row.status, row.detail = outcome, f"because of {backend}"
        else:
            vars(row).update(seconds=outcome, samples=[outcome], error=1.5, peak_bytes=10**6)
            vars(row).update(peak_flops=2e11, bandwidth=5e10, first_seconds=0.5, fresh=True)
        return row

    def make(outcomes, kernels=(3,)):
        rows = [
            row(size, backend, outcome, kernel)
            for kernel in kernels
            for size, backends in outcomes.items()
            for backend, outcome in backends.items()
        ]
        return Results("2027-01-01", "built-in", {"CPU": "Abacus"}, {"numpy": "2"}, True, rows)

    return make
