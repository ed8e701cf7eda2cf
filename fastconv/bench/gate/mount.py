"""Put this copy of `fastconv.bench` on top of whichever fastconv is importable.

Every revision must face the same cases and the same checks, also one from before they were
written. Load this file by its path: importing it by name would find the other fastconv's.
"""

import importlib.util
import sys
from pathlib import Path


def mount() -> None:
    package = Path(__file__).resolve().parents[1] / "__init__.py"
    spec = importlib.util.spec_from_file_location("fastconv.bench", package)
    assert spec is not None
    assert spec.loader is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
