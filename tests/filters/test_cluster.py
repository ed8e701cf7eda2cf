"""A real `dask.distributed` cluster of local processes."""

import os

import numpy as np
import psutil
import pytest

import fastconv
from fastconv import ndimage

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


def test_a_worker_killed_in_mid_run_costs_nothing_but_time(tmp_path):
    x = np.random.default_rng(0).random((60, 80))
    plan = fastconv.Plan(np.outer([1.0, 2, 4], [1, 5]), x.shape, x.dtype, boundary="mirror")
    expected = ndimage.gaussian_gradient_magnitude(plan(x), 2, mode="wrap")
    death = tmp_path / "death"

    def die_once(chunk, block_id=None):
        if block_id == (2, 2) and not death.exists():
            death.write_text(str(os.getpid()))
            psutil.Process().kill()
        return chunk

    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with distributed.Client(n_workers=2, threads_per_worker=1, **options) as client:
        filtered = plan(da.from_array(x, (15, 20))).map_blocks(die_once, meta=x[:0, :0])
        result = ndimage.gaussian_gradient_magnitude(filtered, 2, mode="wrap").compute()
        assert int(death.read_text()) not in client.run(os.getpid).values()
        np.testing.assert_allclose(result, expected, rtol=1e-10)
        np.testing.assert_array_equal(client.submit(plan, x).result(), plan(x))
