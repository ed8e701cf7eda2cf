"""No waiting: the everyday list, portable code, and the notice of a long compile."""

import io
import os
import shutil
import subprocess
import sys
import time

import numba
import pytest

from fastconv import cli
from fastconv.core import first_use
from fastconv.cpu.runtime.host import FAMILIES, FAMILY, RUNS_PORTABLE_CODE, TARGET
from tests.checks import ROOT, run_python
from tests.project.test_embedding import succeeds

# Other sizes, kernels and data than the list has.
FIRST_SESSION = """
import numpy as np, fastconv
from fastconv import ndimage
from fastconv.cpu.runtime.routines import loaded_variants
from fastconv.precompile.everyday import GROUPS
for calls in GROUPS:
    calls()
listed = set(loaded_variants())
rng, (i, j) = np.random.default_rng(7), np.ogrid[:512, :640]
scene = (130 + 170 * np.sin(i / 50) * np.cos(j / 70) + rng.normal(size=(512, 640))).clip(0, 255)
for dtype in "f4", "f8", "u1", "u2":
    real = np.result_type(dtype, "f4")
    for x in scene, scene > 99, scene[::8, ::8], 99 * rng.random((99, 99)), np.dstack([scene] * 3):
        x = x.astype(dtype)
        ndimage.gaussian_filter(x, 1.5, axes=(0, 1))
        ndimage.uniform_filter(x, 7, axes=(0, 1))
        ndimage.sobel(x, 1, real)
        for size in 5, 45:
            fastconv.convolve(x, rng.random((size, size)).astype(real), "same", axes=(0, 1))
        fastconv.convolve(x.ravel(), np.hanning(21))
        fastconv.im2col(x, (5, 5, 1)[: x.ndim], stride=3)
print([variant.key for variant in loaded_variants() if variant not in listed])
"""
TINY = """
import ctypes, numba, os
numba.__version__ = os.environ.get("OTHER_NUMBA", numba.__version__)
from fastconv.cpu.runtime import compiler, routine, routines
@routine
def twice(number: int) -> int:
    return 2 * number
"""
MAKE = TINY + "twice.compile(); routines.save_portable_code()"
USE = (
    TINY
    + """
compiler.object_code = lambda *_: (print("compiles", flush=True), os._exit(0))
print(ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(twice.compile())(21))
"""
)


def test_a_first_session_needs_nothing_beyond_the_everyday_list():
    assert succeeds(FIRST_SESSION) == "[]\n"


def test_the_command_refuses_to_compile_for_nothing(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "file"))
    with pytest.raises(OSError, match="set NUMBA_CACHE_DIR"):
        cli.compile_ahead()


def test_the_command_shares_out_the_groups_and_makes_code_for_each_family(tmp_path):
    (script := tmp_path / "script.py").write_text(
        TINY
        + """
from fastconv import cli, precompile
def group():
    twice.compile()
precompile.GROUPS = (group,)
if __name__ == "__main__":
    cli.main()
"""
    )
    done = run_python(script, "compile", "--portable", NUMBA_CACHE_DIR=str(tmp_path))
    assert done.returncode == 0, done.stderr
    folder = done.stdout.strip().removeprefix("Machine code: ")
    assert sum(name.endswith(".portable") for name in os.listdir(folder)) == len(FAMILIES)


@pytest.mark.skipif(not RUNS_PORTABLE_CODE, reason="no code ships for this processor")
def test_shipped_code_serves_any_numba_but_only_its_sources_and_processors(tmp_path):
    package = tmp_path / "fastconv"
    shutil.copytree(ROOT / "fastconv", package, ignore=shutil.ignore_patterns("__pycache__"))

    def run(script, **environment):
        settings = {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": "", **environment}
        command = [sys.executable, "-B", "-c", script]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | settings, text=True)

    files = set(package.rglob("*"))
    run(MAKE)
    assert set(package.rglob("*")) == files, "pip would leave them, and the package would import"
    (tmp_path / ".fastconv_cache").rename(package / "machine_code")

    assert run(USE, OTHER_NUMBA="0.1") == "42\n"
    assert run(USE, FASTCONV_VECTORS="sse2") == "compiles\n"
    if FAMILY.needs:
        assert (
            run(USE, NUMBA_CPU_FEATURES=TARGET.features.replace("+bmi2", "-bmi2")) == "compiles\n"
        )
    with (package / "cpu/simd/__init__.py").open("a") as helper:
        helper.write("# edited\n")
    assert run(USE) == "compiles\n"


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(("stream", "lines"), [(Terminal, 1), (Notebook, 1), (io.StringIO, 0)])
def test_only_a_long_wait_is_announced_and_only_to_a_person(monkeypatch, stream, lines):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(first_use, "SILENT_SECONDS", 1000)
    monkeypatch.setattr(first_use, "_wait", first_use._Wait())
    with first_use.announced():
        pass
    assert sys.stderr.getvalue() == ""

    first_use._wait.seconds += 1000  # as if that compile had taken so long
    for _ in range(2):
        with first_use.announced():
            for _ in range(6000 if lines else 5):
                if not sys.stderr.getvalue():
                    time.sleep(0.01)
    assert sys.stderr.getvalue() == lines * (first_use.NOTICE + "\n")
