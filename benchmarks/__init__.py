"""asv runs this checkout's benchmarks against each installed commit."""

import os
import runpy
from pathlib import Path

# Machine code lies beside the commit's wheel, so it serves no other commit and asv prunes it.
if "ASV_ENV_DIR" in os.environ and "ASV_COMMIT" in os.environ:
    os.environ["NUMBA_CACHE_DIR"] = str(
        Path(os.environ["ASV_ENV_DIR"], "asv-build-cache", os.environ["ASV_COMMIT"], "compiled")
    )

runpy.run_path(str(Path(__file__).parents[1] / "fastconv/bench/gate/mount.py"))["mount"]()
