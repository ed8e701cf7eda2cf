"""The loops as other processors would compile them, and with every access checked."""

import json
import os

import pytest

from fastconv.cpu.runtime.host import VECTORS
from tests.checks import run_python

pytestmark = pytest.mark.skipif("FASTCONV_VECTORS" in os.environ, reason="this is the inner run")

OVERRUN = """
from typing import NamedTuple
import numpy as np
from fastconv.cpu.runtime import Operand, Pointer, routine
from fastconv.cpu.simd import lanes_of, load, store
from fastconv.cpu.runtime.job import Job
class Copy(NamedTuple):
    source: Pointer[np.float32]
    target: Pointer[np.float32]
@routine
def copy_vector(job: Pointer[Copy], index: int) -> int:
    store(job[0].target, load(job[0].source))
    return 0
job = Job(copy_vector.compile(), Copy(Operand(0), Operand(1)), 1, 0)
vector = np.ones(lanes_of("f4"), "f4")
job(1, vector, vector)
print("fits", flush=True)
job(1, vector[:-1], vector)
"""

# The FMAs and the vector spills in each innermost loop of a routine.
INNER_LOOPS = r"""
import json, re, sys
from fastconv.cpu.filters.direct import inner_loops
from fastconv.cpu.products import dense
from fastconv.cpu.runtime.host import Target
loops = []
for routine in (inner_loops.sweep, dense._TILE_LOOPS[0]):
    text = routine.assembly(Target(*sys.argv[1:]), Real="float32")
    for label, body in re.findall(r"(?s)\n(\.LBB\w+):(.*?)(?=\n\.LBB)", text):
        if back := re.search(re.escape(label) + r"\b", body):
            body = body[: back.start()]
            spills = re.findall(r"zmm.*%rsp|%rsp.*zmm|\tq\d+, .*\[sp", body)
            loops.append((len(re.findall(r"vfmadd\w+ps.*zmm|fmla\s+v", body)), len(spills)))
print(json.dumps(loops))
"""

# The same in each straight run of the loops that use a kernel's symmetry.
UNROLLED_LOOPS = r"""
import json, re, sys
import numpy as np
from fastconv.cpu.filters.direct import tall_tiles
from fastconv.cpu.filters.separable import in_registers
from fastconv.cpu.runtime.host import Target
squares = [in_registers._squares(blur, not blur, 1, np.dtype("f4")) for blur in (True, False)]
loops = []
for routine in (tall_tiles._loop(1, 0, tall_tiles.ROWS), *map(in_registers._loop, squares)):
    text = routine.assembly(Target(*sys.argv[1:]), Real="float32", Source="float32")
    for body in re.split(r"\n\.LBB\w+:", text):
        spills = re.findall(r"[yz]mm.*%rsp|%rsp.*[yz]mm|\tq\d+, .*\[sp", body)
        loops.append((len(re.findall(r"vfmadd\w+ps|fmla\s+v", body)), len(spills)))
print(json.dumps(loops))
"""
TARGETS = {
    "avx512": ("x86_64-unknown-linux-gnu", "icelake-server", ""),
    "avx2": ("x86_64-unknown-linux-gnu", "haswell", ""),
    "neon": ("aarch64-unknown-linux-gnu", "neoverse-n1", ""),
}


@pytest.mark.parametrize("vectors", sorted({VECTORS.name, "avx512", "neon"}))
def test_edges_with_bounds_checked(vectors):
    arguments = "-m", "pytest", "-m", "edges", "-q", "-x", "-s", "-p", "no:cacheprovider"
    process = run_python(*arguments, NUMBA_BOUNDSCHECK="1", FASTCONV_VECTORS=vectors)
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]


def test_the_check_sees_a_vector_load_overrun_by_one_element(tmp_path):
    process = run_python("-c", OVERRUN, NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(tmp_path))
    assert process.returncode != 0
    assert process.stdout.startswith("fits\nout of bounds in")


@pytest.mark.parametrize("vectors", ["avx512", "neon"])
def test_the_tile_stays_in_registers(vectors):
    process = run_python("-c", INNER_LOOPS, *TARGETS[vectors], FASTCONV_VECTORS=vectors)
    assert process.returncode == 0, process.stderr
    tiles = [spills for fmas, spills in json.loads(process.stdout) if fmas >= 16]
    assert len(tiles) >= 8
    assert not any(tiles)


@pytest.mark.parametrize("vectors", TARGETS)
def test_the_symmetric_loops_spill_too_little_to_wait_for_it(vectors):
    process = run_python("-c", UNROLLED_LOOPS, *TARGETS[vectors], FASTCONV_VECTORS=vectors)
    assert process.returncode == 0, process.stderr
    runs = [(fmas, spills) for fmas, spills in json.loads(process.stdout) if fmas >= 12]
    assert len(runs) >= 6
    assert all(3 * spills <= fmas for fmas, spills in runs)
