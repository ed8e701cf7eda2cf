"""im2col and col2im against their definitions, and under the result rules."""

import numpy as np
import pytest

import fastconv
from fastconv import col2im, im2col, reference
from fastconv.cpu.matrices import nest
from tests.checks import assert_within_bound, random_array, run_python
from tests.matrices.problems import LAYOUTS, laid_out, problems

edges = pytest.mark.edges


@pytest.mark.parametrize(
    "dtype", [pytest.param("f4", marks=edges), "f8", "u1", "?", "f2", "c16", ">c8", ">i4"]
)
def test_im2col_of_any_geometry_and_layout(dtype):
    for rng, shape, taps, options in problems(1, 200 if dtype == "f4" else 50, 1500):
        x = laid_out(rng, random_array(rng, shape, dtype))
        options |= {
            "order": str(rng.choice(["C", "F"])),
            "fillvalue": 1 + 2j if "c" in dtype else 1,
        }
        expected = reference.im2col(x, taps, **options)
        columns = im2col(x, taps, **options)
        assert columns.dtype == np.dtype(dtype).newbyteorder("=")
        assert np.array_equal(columns, expected), (shape, taps, options)
        out = laid_out(rng, np.zeros_like(columns))
        assert im2col(x, taps, out=out, workers=1, **options) is out
        assert np.array_equal(out, expected), (shape, taps, options)


@pytest.mark.parametrize("dtype", [pytest.param("f4", marks=edges), "c16", "i8"])
def test_col2im_of_any_geometry_and_layout(dtype):
    for rng, shape, taps, options in problems(2, 200 if dtype == "f4" else 50, 1500):
        options["order"] = str(rng.choice(["C", "F"]))
        matrix_shape = reference.im2col(np.zeros(shape), taps, **options).shape
        columns = laid_out(rng, random_array(rng, matrix_shape, dtype))
        options["average"] = bool(rng.integers(2))
        image = col2im(columns, shape, taps, **options)
        assert image.dtype == dtype
        sums = reference.col2im(np.abs(columns), shape, taps, **options)
        assert_within_bound(image, reference.col2im(columns, shape, taps, **options), sums)
        out = laid_out(rng, np.ones_like(image))
        assert col2im(columns, shape, taps, out=out, workers=1, **options) is out
        assert np.array_equal(out, image)


@pytest.mark.parametrize("dtype", [pytest.param("f4", marks=edges), "c16", "u1", ">i4"])
def test_col2im_of_windows_that_do_not_overlap(dtype):
    for rng, shape, taps, options in problems(4, 80, 1500):
        extents = (np.array(taps) - 1) * options["dilation"] + 1
        stride = (extents + rng.choice([0, 0, 2], len(taps))).tolist()
        options |= {"stride": stride, "boundary": "fill", "order": str(rng.choice(["C", "F"]))}
        matrix_shape = reference.im2col(np.zeros(shape), taps, **options).shape
        columns = laid_out(rng, random_array(rng, matrix_shape, dtype))
        expected, given = reference.col2im(columns, shape, taps, **options), columns.copy()
        assert np.array_equal(col2im(columns, shape, taps, **options), expected)
        out = laid_out(rng, np.ones(shape, dtype))
        assert np.array_equal(col2im(columns, shape, taps, out=out, **options), expected)
        assert np.array_equal(columns, given)


@edges
@pytest.mark.parametrize("width", [2, 3, 4, 5, 8, 9, 16, 17, 41])
def test_im2col_writes_nothing_outside_out_from_any_thread(width):
    x = np.random.default_rng(3).random((40, 2500), np.float32)
    expected = reference.im2col(x, (2, width))
    room = np.full((len(expected) + 16, 2 * width), -1, np.float32)
    im2col(x, (2, width), out=room[8:-8], workers=3)
    assert np.array_equal(room[8:-8], expected)
    assert (room[:8] == -1).all()
    assert (room[-8:] == -1).all()


@edges
@pytest.mark.parametrize(
    ("shape", "taps", "options"),
    [
        ((9, 40, 3), (2, 5, 3), {"mode": [(1, 1), (2, 3), (0, 0)], "stride": (1, 2, 1)}),
        ((9, 4, 3), (2, 4, 3), {"mode": [(1, 1), (0, 0), (0, 0)], "boundary": "wrap"}),
        ((3, 2500), (2, 5), {"mode": "same", "dilation": (1, 6), "stride": (1, 4)}),
        ((3, 2500), (2, 20), {"mode": "full", "dilation": (1, 2), "boundary": "symm"}),
        ((20, 1500), (4, 300), {"mode": "same", "stride": (3, 7)}),
    ],
    ids=["channels last", "whole rows", "phases", "long phases", "long runs"],
)
def test_windows_of_several_segments_or_joined_axes(shape, taps, options):
    x = random_array(np.random.default_rng(3), shape, "f4")
    columns = im2col(x, taps, **options)
    assert np.array_equal(columns, reference.im2col(x, taps, **options))
    for average in False, True:
        exact, sums = (
            reference.col2im(c, shape, taps, average, **options) for c in (columns, abs(columns))
        )
        assert_within_bound(col2im(columns, shape, taps, average=average, **options), exact, sums)


@pytest.mark.parametrize("mode", ["valid", "same"])
@pytest.mark.parametrize("layout", LAYOUTS[:2], ids=["C", "F"])
def test_shapes_of_one_class_share_their_jobs(mode, layout, monkeypatch):
    rng, kernel = np.random.default_rng(0), np.float32([[1, 2, 4], [8, 16, 32]])
    options = {"mode": mode, "boundary": "symm", "stride": (1, 2)}
    for shape in (19, 38), (32, 64), (25, 51), (18, 35):
        x = layout(rng.integers(0, 9, shape).astype("f4"))
        columns = im2col(x, kernel.shape, **options)
        image = col2im(layout(columns), shape, kernel.shape, **options)
        matrix = fastconv.toeplitz(kernel, shape, **options)
        assert np.array_equal(columns, reference.im2col(x, kernel.shape, **options))
        assert np.array_equal(image, reference.col2im(columns, shape, kernel.shape, **options))
        assert np.array_equal(matrix.toarray(), reference.toeplitz(kernel, shape, **options))
        monkeypatch.setattr(nest, "Job", None)


def test_im2col_times_the_kernel_is_the_correlation():
    x, kernel = np.arange(20.0).reshape(4, 5), np.array([[1.0, 10], [100, 1000]])
    expected = fastconv.correlate(x, kernel, "same").ravel()
    assert np.array_equal(im2col(x, 2, mode="same") @ kernel.ravel(), expected)
    assert np.array_equal(im2col(x, [2, 2], mode="same", order="F") @ kernel.ravel("F"), expected)


def test_col2im_adds_overlaps_or_averages_them():
    columns = im2col([1, 2, 3, 4], 2)
    assert col2im(columns, 4, 2).tolist() == [1, 4, 6, 4]
    assert col2im(columns, 4, 2, average=True).tolist() == [1, 2, 3, 4]
    assert col2im([[5.0], [7.0]], 4, 1, stride=2, average=True).tolist() == [5, 0, 7, 0]
    assert col2im([[True, True], [True, False]], 3, 2).tolist() == [True, True, False]


def test_integer_sums_never_wrap():
    columns = im2col(np.array([200, 201, 202], np.uint8), 2)
    with pytest.raises(OverflowError, match=r"dtype=.*clip=True"):
        col2im(columns, 3, 2)
    assert col2im(columns, 3, 2, clip=True).tolist() == [200, 255, 202]
    assert col2im(columns, 3, 2, dtype=np.int64).tolist() == [200, 402, 202]
    assert col2im(columns, 3, 2, average=True).tolist() == [200, 201, 202]


def test_64_bit_integers_stay_exact():
    big = 2**63 - 1
    x = [2**53 + 1, big, -big, 3]
    assert col2im(im2col(x, 3, mode="full"), 4, 3, mode="full", average=True).tolist() == x
    cancelling = [[0, 0, big], [0, big, 0], [-big, 0, 2**53 + 1]]
    assert col2im(cancelling, 5, 3).tolist() == [0, 0, big, 0, 2**53 + 1]
    assert col2im([[0, 2**53], [1, 0]], 3, 2).tolist() == [0, 2**53 + 1, 0]  # only the sum rounds
    halves = [[0, 2**60], [2**60 + 1, 2**60 + 1], [2**60 + 2, 0]]
    assert col2im(halves, 4, 2, average=True).tolist() == [0, 2**60, 2**60 + 2, 0]
    with pytest.raises(OverflowError):
        col2im([[0, big], [1, 0]], 3, 2)


def test_long_sums_keep_their_precision():
    tolerance = {"rel": 100 * np.finfo(float).eps, "abs": 0}
    tenths = np.broadcast_to(0.1, (301**2, 301**2))
    assert col2im(tenths, (1, 1), 301, mode="full") == pytest.approx(0.1 * 301**2, **tolerance)
    folded = col2im(tenths[:701, :700], 2, 700, mode="full", boundary="nearest")
    assert folded.sum() == pytest.approx(0.1 * 701 * 700, **tolerance)


def test_non_finite_entries_reach_only_their_sample():
    columns = np.ones((3, 300))
    columns[0, 0], columns[1, 150] = np.nan, np.inf
    image = col2im(columns, 302, 300)
    assert np.flatnonzero(~np.isfinite(image)).tolist() == [0, 151]


def test_out_may_overlap_the_input():
    memory = np.arange(8.0)
    im2col(memory[3:], 2, out=memory.reshape(4, 2))
    assert memory.tolist() == [3, 4, 4, 5, 5, 6, 6, 7]
    col2im(memory.reshape(4, 2), 5, 2, out=memory[2:7])
    assert memory[2:7].tolist() == [3, 8, 10, 12, 7]

    memory = np.full(4, 200, np.uint8)
    with pytest.raises(OverflowError):
        col2im(memory.reshape(2, 2), 3, 2, out=memory[:3])
    assert memory.tolist() == [200] * 4


def test_out_may_map_the_same_file_as_the_input(tmp_path):
    def mapped(start, *shape):
        return np.memmap(tmp_path / "data", float, "r+", 8 * start, shape)

    np.arange(6000.0).tofile(tmp_path / "data")
    expected = im2col(np.arange(3001.0), 2)
    assert np.array_equal(im2col(mapped(0, 3001), 2, out=mapped(0, 3000, 2)), expected)
    image = col2im(mapped(0, 3000, 2), 3001, 2, out=mapped(2999, 3001))
    assert np.array_equal(image, col2im(expected, 3001, 2))


def test_another_dtype_is_rounded_and_checked():
    x = np.array([0.6, 300.0, 254.5])
    assert im2col(x, 1, stride=2, dtype=np.uint8).tolist() == [[1], [254]]
    assert im2col(x, 2, dtype=np.uint8, clip=True).tolist() == [[1, 255], [255, 254]]
    with pytest.raises(OverflowError):
        im2col(x, 2, out=np.empty((2, 2), np.uint8))
    swapped = im2col(np.float32([1, 2]), 2, mode="same", fillvalue=7, out=np.empty((2, 2), ">f4"))
    assert swapped.tolist() == [[7, 1], [1, 2]]
    assert im2col([1, 2], 2, mode="same", fillvalue=0.5, dtype=float)[0].tolist() == [0.5, 1]
    assert col2im([[1.0, 2.0]], 2, 2, dtype=complex).tolist() == [1, 2]


def test_empty_and_scalar_inputs():
    assert im2col(np.zeros((0, 4)), 3, mode="same").shape == (0, 9)
    assert im2col(np.zeros(0), 2, mode="full", fillvalue=3).tolist() == [[3, 3]]
    assert col2im(np.zeros((0, 9)), (0, 4), 3, mode="same").shape == (0, 4)
    assert col2im(np.zeros((0, 3)), 2, 3, mode=[(0, 0)]).tolist() == [0, 0]
    assert im2col(5.0, ()).tolist() == [[5]]
    assert col2im([[5.0]], (), ()) == 5


def test_offsets_past_2_to_the_31():
    x = np.zeros((2, 2**30 + 8), np.uint8)  # its pages are never touched
    x[-1, -1] = 5
    assert im2col(x, (1, 2), stride=(1, 2**30 + 6)).tolist() == [[0, 0]] * 3 + [[0, 5]]
    columns = x[:, :: 2**30 + 7]
    assert col2im(columns, 3, 2).tolist() == [0, 0, 5]


def test_a_matrix_too_large_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"4\d\d TB.*method='im2col'"):
        im2col(np.broadcast_to(np.float32(0), (10**5, 10**5)), 101, mode="same")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"kernel_shape": (2, 2, 2)}, ValueError, "kernel_shape must be one value"),
        ({"kernel_shape": np.ones((3, 3))}, TypeError, "pass the array's .shape"),
        ({"clip": (0, 9)}, TypeError, "clip must be True or False"),
        ({"kernel_shape": 0}, ValueError, "kernel_shape must be at least 1"),
        ({"kernel_shape": 2.5}, TypeError, "kernel_shape must be an integer"),
        ({"kernel_shape": 4}, ValueError, "must fit inside"),
        ({"order": "K"}, ValueError, "order must be"),
        ({"boundary": "reflect"}, ValueError, "ambiguous"),
        ({"fillvalue": 0.5}, ValueError, "cannot hold 0.5"),
        ({"out": np.empty((4, 5), int)}, ValueError, "out has shape"),
        ({"workers": 0}, ValueError, "workers"),
        ({"device": "tpu"}, ValueError, "device"),
        ({"x": np.ones((3, 3), object)}, TypeError, "x has dtype object"),
        ({"x": np.ma.masked_equal(np.eye(3), 1)}, TypeError, "masked"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        im2col(**{"x": np.ones((3, 3), int), "kernel_shape": 2} | options)


def test_col2im_names_the_shape_that_it_expects():
    with pytest.raises(ValueError, match=r"shape \(4, 9\).*gives \(9, 4\)"):
        col2im(np.ones((4, 9)), (4, 4), 2)


def test_a_large_matrix_starts_on_a_huge_page():
    x = np.arange(2**20, dtype=np.float32)
    columns = im2col(x, 9)
    assert columns.ctypes.data % 2**21 == 0
    assert np.array_equal(columns, np.lib.stride_tricks.sliding_window_view(x, 9))


@pytest.mark.parametrize("function", ["im2col", "col2im"])
def test_ctrl_c_stops_a_long_call(function):
    # Zero strides make hours of work out of a few bytes.
    script = f"""
import _thread, signal, threading, numpy as np, fastconv
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
def run(size, taps):
    x = np.broadcast_to(np.float32(1), (size, size))
    shape = (size - taps + 1) ** 2, taps**2
    columns = np.lib.stride_tricks.as_strided(np.ones(1, "f4"), shape, (0, 0))
    if "{function}" == "im2col":
        fastconv.im2col(x, taps, out=columns)
    else:
        fastconv.col2im(columns, x.shape, taps)
run(8, 3)
threading.Timer(0.1, _thread.interrupt_main).start()
run(10000, 500)
"""
    assert "KeyboardInterrupt" in run_python("-c", script).stderr


@pytest.mark.parametrize("dtype", ["f2", ">f4", "c8"])
def test_a_round_trip_keeps_the_dtype(dtype):
    x = random_array(np.random.default_rng(8), (5, 7), dtype)
    columns = im2col(x, 3, dtype=dtype)
    image = col2im(columns, x.shape, 3, average=True)
    assert (columns.dtype, image.dtype) == (dtype, np.dtype(dtype).newbyteorder("="))
    assert np.array_equal(image, x)
