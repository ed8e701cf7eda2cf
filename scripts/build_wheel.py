"""Builds dist/*.whl with portable machine code inside. Needs fastconv's dependencies and `wheel`.

The code is compiled from the wheel's own unpacked files, and never enters the checkout, so no
other build can pick it up.
"""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The code links to nothing but C's oldest functions, so these are just what Numba's wheels need.
PLATFORM_TAGS = {
    ("Linux", "x86_64"): "manylinux2014_x86_64",
    ("Linux", "aarch64"): "manylinux2014_aarch64",
    ("Darwin", "x86_64"): "macosx_10_14_x86_64",
    ("Darwin", "arm64"): "macosx_11_0_arm64",
    ("Windows", "AMD64"): "win_amd64",
}


def run(*arguments: object, **options) -> None:
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, **options)


def build(scratch: Path, tag: str) -> Path:
    run("pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", scratch / "plain", ROOT)
    run("wheel", "unpack", "--dest", scratch / "files", *(scratch / "plain").iterdir())
    (files,) = (scratch / "files").iterdir()

    settings = {"NUMBA_CACHE_DIR": str(scratch / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    environment = os.environ | settings | {"PYTHONPATH": str(files)}
    run("fastconv", "compile", "--portable", cwd=files, env=environment)
    (shipped := files / "fastconv" / "machine_code").mkdir()
    for entry in (scratch / "cache").rglob("*.portable"):
        shutil.copy(entry, shipped)

    run("wheel", "pack", "--dest-dir", scratch, files)
    run("wheel", "tags", "--remove", "--platform-tag", tag, *scratch.glob("*.whl"))
    (wheel,) = scratch.glob("*.whl")
    (ROOT / "dist").mkdir(exist_ok=True)
    return Path(shutil.copy(wheel, ROOT / "dist"))


if __name__ == "__main__":
    system = platform.system(), platform.machine()
    if system not in PLATFORM_TAGS:
        sys.exit(f"no machine code ships for {' on '.join(system)}: use `pip wheel .`")
    with tempfile.TemporaryDirectory() as folder:
        print(build(Path(folder), PLATFORM_TAGS[system]))
