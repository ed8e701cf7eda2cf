"""What this machine is, and what is installed on it."""

import platform
import re
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

import fastconv
from fastconv.core.workers import default_workers
from fastconv.cpu.runtime.host import VECTORS

from ..memory import installed
from ..units import nbytes

LIBRARIES = ["numba", "llvmlite", "numpy", "scipy"]
# By the name that is imported, since OpenCV, CuPy and ONNX Runtime each ship under several.
PEERS = ["cv2", "torch", "onnxruntime", "halide", "torch_geometric", "cupy"]


def describe() -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.+)", cpuinfo.read_text() if cpuinfo.exists() else "")
    return {
        "CPU": models[0] if models else platform.processor() or platform.machine(),
        "Vectors": f"{VECTORS.name}, {VECTORS.registers} registers of {8 * VECTORS.bytes} bits",
        "Threads": str(default_workers()),
        "Memory": nbytes(installed()),
        "System": f"{platform.system()} {platform.machine()}",
    }


def commits() -> dict[str, str]:
    """Those of fastconv, if it runs from a checkout, and of the current folder, if that differs."""
    root = Path(fastconv.__file__).parents[1]
    ours, users = _commit(root) if (root / ".git").exists() else "", _commit(Path.cwd())
    found = {"fastconv's commit": ours or "not a checkout"}
    return found | ({"this folder's commit": users} if users and users != ours else {})


def _commit(folder: Path) -> str:
    if not shutil.which("git"):
        return ""
    command = "git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout.strip()


def versions() -> dict[str, str]:
    """Python's, the libraries' and each peer's, without importing any of them."""
    shipped_as = metadata.packages_distributions()
    found = {"fastconv": fastconv.__version__, "python": platform.python_version()}
    for module in LIBRARIES + PEERS:
        name = shipped_as.get(module, [module])[0]
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            found[name] = "not installed"
    return found
