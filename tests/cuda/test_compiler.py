"""The second layer: each case's kernel compiles without a driver, and ptxas finds it lean."""

import gc
import importlib
import re
import weakref
from functools import partial

import numpy as np
import pytest

import fastconv
from fastconv import cuda
from fastconv.core.geometry import make_geometry
from fastconv.cuda.runtime.launch import Inline
from tests.cuda.cases import CASES

HOPPER, TURING = (9, 0), (7, 5)
PARAMETER = r"(?m)^\s*\.param (?:\.align (\d+) )?\.[bsuf](\d+) [^\[\n]*(?:\[(\d+)\])?"


class Launched(Exception):
    pass


@pytest.fixture
def compiled(monkeypatch, no_spills):
    """Gives the launch and the PTX for the first launch of a call."""
    pytest.importorskip("numba_cuda")
    if cuda.SIMULATED:
        pytest.skip("the simulator has no compiler")
    from fastconv.cuda.runtime import compiler, driver, simulator

    class Interrupting(simulator.SimulatedQueue):
        def launch(self, launch, *operands):
            raise Launched(launch)

    monkeypatch.setattr(cuda, "missing", lambda: "")
    monkeypatch.setattr(driver, "most_memory", lambda: 0)
    for module in "fastconv.cuda.runtime.results", "fastconv.matrices.on_gpu":
        monkeypatch.setattr(importlib.import_module(module), "find_queue", Interrupting)

    def compile_first(call, capability=HOPPER):
        with pytest.raises(Launched) as caught:
            call()
        (launch,) = caught.value.args
        code = compiler.lower(launch.kernel, launch.job, capability)
        return launch, compiler.link(code, capability, "ptx")[0].decode()

    yield compile_first
    importlib.import_module("fastconv.filters.calls").load_gpu.cache_clear()


def assert_parameters_match(launch, ptx):
    """Each operand lands where the kernel declares it, and the buffer is as long as they all."""
    declared, end = [], 0
    for alignment, bits, count in re.findall(PARAMETER, ptx):
        start = end + -end % int(alignment or int(bits) // 8)
        end = start + int(bits) // 8 * int(count or 1)
        declared.append((start, end))
    head, marks, expected = launch.kernel.changing_parameters(), [], bytearray(end)
    for number, kind in enumerate([*launch.kernel.operands, "the first block"]):
        start, stop = declared[number]
        expected[start:stop] = mark = bytes([number + 1]) * (stop - start)
        marks.append(mark if isinstance(kind, Inline) else int.from_bytes(mark))
    assert head.pack(*marks) + bytes(len(launch.fixed_parameters())) == expected


@pytest.mark.parametrize("name", CASES)
def test_kernel_is_lean_and_takes_the_packed_parameters(compiled, name):
    launch, ptx = compiled(CASES[name])
    assert_parameters_match(launch, ptx)
    dtypes = [getattr(operand, "dtype", operand) for operand in launch.kernel.operands]
    assert (".f64" in ptx) == (np.dtype(np.float64) in dtypes)
    if name.startswith("direct"):
        assert "cp.async.cg" in ptx  # 16 bytes a thread


@pytest.mark.parametrize("on_gpu", [False, True])
def test_the_search_for_flat_windows_is_lean_and_only_where_needed(compiled, on_gpu):
    from fastconv.cuda.runtime.results import find_queue
    from fastconv.filters.on_gpu import CudaCorrelation

    x, box = np.zeros((256, 256), "f4"), np.ones((15, 15), "f4")
    geometry = make_geometry(x.shape, box.shape, mode="same")
    correlate = partial(CudaCorrelation(geometry, x.dtype, box.dtype), x)
    mean = find_queue().upload(box / 225) if on_gpu else box / 225
    launch, ptx = compiled(partial(correlate, mean))
    assert_parameters_match(launch, ptx)
    assert ".f64" not in ptx
    assert "setp.eq.f32" in ptx
    if not on_gpu:
        assert "setp.eq.f32" not in compiled(partial(correlate, box))[1]


def test_older_gpus_get_plain_copies(compiled):
    _, ptx = compiled(CASES["direct 3x3, inner tiles"], TURING)
    assert "cp.async" not in ptx
    assert "st.shared" in ptx


def test_an_inline_operand_after_a_pointer_is_aligned(compiled, monkeypatch):
    from fastconv.cuda.runtime.arrays import Queue

    def weights_on_the_gpu(queue, array, dtype, most_bytes=0):
        return constant(queue, array, dtype, most_bytes)

    constant = Queue.constant
    monkeypatch.setattr(Queue, "constant", weights_on_the_gpu)
    launch, ptx = compiled(partial(fastconv.toeplitz, [1.0, 2.0], 5, device="cuda"))
    assert [isinstance(kind, Inline) for kind in launch.kernel.operands[:2]] == [False, True]
    assert_parameters_match(launch, ptx)


def test_col2im_of_a_complex_volume_is_lean(compiled):
    columns, boundary = np.ones((4**3, 8), "c8"), ["fill", "wrap", "fill"]
    options = {"mode": "same", "boundary": boundary, "device": "cuda"}
    assert_parameters_match(*compiled(partial(fastconv.col2im, columns, (4, 4, 4), 2, **options)))


def test_a_compile_does_not_keep_its_callers_arrays(compiled, request):
    from fastconv.cuda.runtime import compiler

    def call(x):
        compiler.lower(launch.kernel, launch.job, HOPPER)
        return weakref.ref(x)

    launch, _ = compiled(partial(fastconv.im2col, np.ones(3), 2, device="cuda"))
    request.addfinalizer(gc.enable)
    gc.disable()
    alive = call(np.ones(1))
    assert alive() is None
