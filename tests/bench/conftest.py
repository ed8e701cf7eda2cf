import pytest

from fastconv.bench.results import Results, Row


@pytest.fixture
def make_results():
    """Results from {size: {backend: seconds, or a status}}."""

    def row(size, backend, outcome, kernel):
        params = {"size": f"{size}x{size}", "kernel": f"{kernel}x{kernel}", "dtype": "float32"}
        label = " ".join(f"{key}={value}" for key, value in params.items())
        row = Row(
            suite="default",
            operation="correlate2d",
            title="2-D correlation",
            case=label,
            params=params,
            workers=2,
            flops=2.0 * (size * kernel) ** 2,
            bytes_read=4 * size**2,
            bytes_written=4 * size**2,
            backend=backend,
            ours=backend.startswith("fastconv"),
        )
        if isinstance(outcome, str):
            row.status, row.detail = outcome, f"because of {backend}"
        else:
            vars(row).update(seconds=outcome, samples=[outcome], error=1.5, peak_bytes=10**6)
            vars(row).update(low_seconds=0.97 * outcome, high_seconds=1.03 * outcome)
            vars(row).update(peak_flops=2e11, bandwidth=5e10, first_seconds=0.5, fresh=True)
        return row

    def make(outcomes, kernels=(3,)):
        rows = [
            row(size, backend, outcome, kernel)
            for kernel in kernels
            for size, backends in outcomes.items()
            for backend, outcome in backends.items()
        ]
        return Results(
            created="2027-01-01",
            input="built-in",
            machine={"CPU": "Abacus"},
            versions={"numpy": "2"},
            complete=True,
            rows=rows,
        )

    return make
