"""What this machine is, and what is installed on it."""

import platform
import re
from importlib import metadata
from pathlib import Path

from fastconv import __version__
from fastconv.core.workers import default_workers
from fastconv.cpu.runtime.host import VECTORS

from ..memory import installed
from ..units import nbytes

LIBRARIES = ["numba", "llvmlite", "numpy", "scipy"]
# By the name that is imported, since OpenCV, CuPy and ONNX Runtime each ship under several.
PEERS = ["cv2", "torch", "onnxruntime", "torch_geometric", "cupy"]


def describe() -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.+)", cpuinfo.read_text() if cpuinfo.exists() else "")
    memory = installed()
    return {
        "CPU": models[0] if models else platform.processor() or platform.machine(),
        "Vectors": f"{VECTORS.name}, {VECTORS.registers} registers of {8 * VECTORS.bytes} bits",
        "Threads": str(default_workers()),
        "Memory": nbytes(memory) if memory else "unknown",
        "System": f"{platform.system()} {platform.machine()}",
    }


def versions() -> dict[str, str]:
    """Python's, the libraries' and each peer's, without importing any of them."""
    shipped_as = metadata.packages_distributions()
    found = {"fastconv": __version__, "python": platform.python_version()}
    for module in LIBRARIES + PEERS:
        name = shipped_as.get(module, [module])[0]
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            found[name] = "not installed"
    return found
