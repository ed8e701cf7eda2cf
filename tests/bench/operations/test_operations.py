"""Every peer does the same work as fastconv: both pass the same check, in every mode."""

import numpy as np
import pytest

from fastconv.bench.operation import Unsupported, laid_out
from fastconv.bench.operations import operations
from fastconv.bench.suites import load_suite

MODES = 'mode = ["same", "valid", "full"]'
PIXELS = 'channels = [1, 3]\ndtype = ["float32", "uint8"]'
GRAPHS = 'graph = ["grid", "uniform", "power-law"]\nnodes = 70'
WINDOWS = (
    'size = "9x12"\nkernel = "3x3"\nmode = "same"\nboundary = ["fill", "symm"]\nstride = [1, 2]'
)
TABLES = {
    "stream": 'stream = ["cutouts", "blurred-cutouts", "signals", "sigmas", "sequences"]\n'
    'items = 2\n[[cases]]\noperation = "stream"\nstream = "photographs"\nitems = 1\n'
    'dtype = "uint8"',
    "signal": f'function = ["convolve", "correlate2d"]\nsize = "19x30"\nkernel = "4x5"\n{MODES}',
    "ndimage": 'function = ["sobel", "convolve"]\nsize = "19x30"\nboundary = ["reflect", "mirror"]',
    "col2im": f'{WINDOWS}\nlayout = ["c", "cropped"]',
    "operator": f'{WINDOWS}\nform = ["forward", "adjoint", "blocks"]',
    "upfirdn": "size = 90\nup = 3\ndown = 2\nchannels = [1, 2]\n"
    'order = ["time-first", "time-last"]\ndtype = ["float32", "complex128"]',
    "graph_gcn": f"{GRAPHS}\nfeatures = 8\nhops = 2",
    "graph_adjacency": f'{GRAPHS}\nedges = ["directed", "undirected"]',
    "graph_conv": f"{GRAPHS}\nfeatures = 8\noutputs = [8, 16]",
    "graph_normalize": GRAPHS,
    "graph_attention": f'{GRAPHS}\nfeatures = 64\nformat = ["csr", "bsr"]',
    "correlate2d": f'size = "19x30"\nkernel = [3, "4x6", "1x5"]\n{MODES}\n'
    'boundary = ["fill", "symm"]\n[[cases]]\nsize = "40x45"\nkernel = "2x3"\nmode = "full"',
    "im2col": f'size = "9x12"\nkernel = [3, "2x5"]\n{MODES}',
    "toeplitz": f'size = "9x12"\nkernel = [3, "2x5", 1]\n{MODES}',
    "matrix_product": f'size = "9x12"\nkernel = "2x5"\n{MODES}',
    "correlate_signal": f"size = 700\nkernel = [4, 9]\n{MODES}",
    "correlate_volume": f'size = "6x7x8"\nkernel = "3x2x5"\n{MODES}',
    "correlate_image": f'size = 20\nkernel = "3x4"\n{PIXELS}\n{MODES}',
    "separable": 'filter = ["gaussian", "box", "sobel"]\nsize = 40\nkernel = [3, 7]\n' + PIXELS,
    "layer": 'layer = ["9x7:6-4:k3s2g2", "5x4:4-6:k2s2t", "9:2-3:k3d2", "3x4x5:2-2:k3s2t"]\n'
    'batch = 3\nlayout = ["nchw", "nhwc"]\n[[cases]]\noperation = "layer"\npadding = "2x0"\n'
    'layer = ["9x8:2-3:k4x2s1x2d1x2", "5x4:2-3:k3x2s2to1x0"]',
}
DECLINED = {("correlate_volume", "opencv"), ("signal", "numpy"), ("operator", "numpy")}
# The textbook loops start OpenMP, which a later fork would not survive; test_session runs them.
BACKENDS = [
    pytest.param(name, backend, id=f"{name}-{backend.name}")
    for name in TABLES
    for backend in [operations()[name].ours(), *operations()[name].peers()]
    if backend.name != "textbook" and (name, backend.name) not in DECLINED
]


def cases(tmp_path, name):
    (path := tmp_path / "s.toml").write_text(f'[[cases]]\noperation = "{name}"\n{TABLES[name]}')
    return load_suite(path)


@pytest.mark.parametrize(("name", "backend"), BACKENDS)
def test_backend_is_right(tmp_path, name, backend):
    modules = {"opencv": "cv2", "torch": "torch", "pyg": "torch_geometric", "halide": "halide"}
    modules["onnxruntime"] = "onnxruntime"
    pytest.importorskip(modules.get(backend.name.split(".")[0], "scipy"))
    complaints = {}
    for case in cases(tmp_path, name):
        inputs = operations()[name].inputs(case)
        try:
            call = backend.prepare(case, laid_out(case, inputs))
        except Unsupported:
            continue
        result = call.collect(call.run())
        accuracy = operations()[name].check(case, inputs)(result)
        tolerance = call.tolerance or backend.tolerance
        complaints[case.name] = accuracy.complaint(backend.method is not None, tolerance)
    assert set(complaints.values()) == {""}, complaints


@pytest.mark.parametrize("name", TABLES)
def test_fresh_contents_have_another_result(tmp_path, name):
    operation, case = operations()[name], cases(tmp_path, name)[0]
    inputs = operation.inputs(case)
    fresh = inputs | operation.fresh(inputs)
    call = operation.call(case, fresh, "auto")
    result = call.collect(call.run())
    assert not operation.check(case, fresh)(result).complaint()
    assert operation.check(case, inputs)(result).complaint(ours=False)


@pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning:scipy")
def test_scipy_passes_the_ndimage_suite_on_a_raster_with_no_data(tmp_path):
    raster = np.random.default_rng(0).uniform(0, 900, (40, 40)).astype(np.float32)
    raster[5:15, 5:15] = -3.4e38
    np.save(tmp_path / "x.npy", raster)
    operation = operations()["ndimage"]
    for case in load_suite("ndimage", image=tmp_path / "x.npy"):
        call = operation.scipy(case, inputs := operation.inputs(case))
        accuracy = operation.check(case, inputs)(call.run())
        assert not accuracy.complaint(False, call.tolerance or 1000), case.name


def test_a_quick_case_is_checked_against_scipys_correlate2d(tmp_path, monkeypatch):
    monkeypatch.setattr("scipy.signal.correlate2d", lambda *_: 1 / 0)
    for name in "correlate2d", "matrix_product":
        operation, case = operations()[name], cases(tmp_path, name)[0]
        with pytest.raises(ZeroDivisionError):
            operation.check(case, operation.inputs(case))
    large = load_suite("large")[0]
    assert not operations()["correlate2d"].is_checked_by_scipy(large)


@pytest.mark.parametrize(
    "name", ["signal", "ndimage", "col2im", "operator", "graph_gcn", "upfirdn"]
)
def test_one_wrong_output_fails_the_check(tmp_path, name):
    operation, case = operations()[name], cases(tmp_path, name)[-1]
    inputs = operation.inputs(case)
    call = operation.call(case, inputs, "auto")
    result = call.collect(call.run())
    result.flat[result.size // 3] += 0.01 * abs(result).max()
    assert operation.check(case, inputs)(result).complaint()


@pytest.mark.parametrize("name", ["im2col", "toeplitz"])
def test_a_builder_is_held_to_every_entry_and_its_bytes_are_known(tmp_path, name):
    operation = operations()[name]
    for case in cases(tmp_path, name):
        inputs = operation.inputs(case)
        matrix = operation.numpy(case, inputs).run()
        arrays = [matrix] if name == "im2col" else [matrix.data, matrix.indices, matrix.indptr]
        assert sum(array.nbytes for array in arrays) == operation.work(case).written
        arrays[0].flat[arrays[0].size // 3] += np.float32(0.01)
        assert operation.check(case, inputs)(matrix).complaint(ours=False)


def test_a_matrix_that_cannot_fit_says_what_it_would_need(tmp_path, monkeypatch):
    monkeypatch.setattr("fastconv.bench.memory.installed", lambda: 3000)
    operation, case = operations()["matrix_product"], cases(tmp_path, "matrix_product")[0]
    with pytest.raises(MemoryError, match=r"its matrix would need 4\.32 kB"):
        operation.im2col(case, operation.inputs(case))
