import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastconv import nn, reference
from tests.nn.layers import assert_layer, channels_last, function_for, random_layer

RNG = np.random.default_rng(0)
X, W, B = (RNG.standard_normal(s, np.float32) for s in [(2, 6, 9, 10), (4, 6, 3, 3), 4])


def test_output_padding_is_not_appended_zeros():
    y = nn.conv_transpose1d([[[1, 2]]], [[[1, 10, 100]]], stride=2, padding=1, output_padding=1)
    assert y.tolist() == [[[10, 102, 20, 200]]]


@pytest.mark.parametrize(("sample", "weight"), [(1e30, 1e-50), (1e-30, 1e45)])
@pytest.mark.parametrize(("unit", "dtype"), [(1, np.float32), (1j, np.complex64)])
def test_weights_beyond_the_range_of_a_narrow_result(sample, weight, unit, dtype):
    x, w = np.full((1, 2, 3, 3), sample, np.float32), np.full((1, 2, 3, 3), weight * unit)
    layer = nn.Conv(w, dtype=dtype)
    for y in nn.conv2d(x, w, dtype=dtype), layer(x), layer(x):
        assert y.dtype == dtype
        np.testing.assert_allclose(y.item(), 18 * sample * weight * unit, rtol=1e-6)


@pytest.mark.parametrize("method", ["auto", "im2col", "direct", "winograd"])
@pytest.mark.parametrize(("mode", "numpy_mode"), [("zeros", "constant"), ("reflect", "reflect")])
def test_uneven_padding(method, mode, numpy_mode):
    forms = ("causal", [(2, 0), (4, 0)]), ([(0, 5), 1], [(0, 5), (1, 1)]), ([[3, 1]], [(3, 1)] * 2)
    for padding, sides in forms:
        y = nn.conv2d(X, W, B, 1, padding, (1, 2), padding_mode=mode, method=method)
        assert_layer(y, np.pad(X, [(0, 0), (0, 0), *sides], numpy_mode), W, B, dilation=(1, 2))


def test_causal_padding_and_its_adjoint():
    assert nn.conv1d([[1, 2, 3]], [[[100, 10, 1]]], padding="causal").tolist() == [[1, 12, 123]]
    y = nn.conv_transpose1d([[1, 2, 3]], [[[100, 10, 1]]], padding=[(2, 0)])
    assert y.tolist() == [[321, 32, 3]]
    with pytest.raises(ValueError, match=r"write \[\(2, 0\)\]"):
        nn.conv1d([[1, 2, 3]], [[[100, 10, 1]]], padding=(2, 0))


def test_same_padding_with_a_stride():
    y = nn.conv1d([[[1, 2, 3, 4]]], [[[1, 10, 100]]], stride=2, padding="same")
    assert y.tolist() == [[[321, 43]]]


def test_random_layers_match_pytorch():
    torch = pytest.importorskip("torch")
    for seed in range(60):
        rng, transposed = np.random.default_rng(seed), seed % 2 == 1
        x, weight, bias, options = random_layer(rng, "auto", np.float64, transposed)
        options.pop("padding_mode", None)
        if options["padding"] == "same":
            options["padding"], x = "valid", np.pad(x, [(0, 0)] * 2 + [(0, 9)] * (x.ndim - 2))
        function = function_for(weight, transposed)
        tensors = [None if a is None else torch.tensor(a.copy()) for a in (x, weight, bias)]
        expected = getattr(torch.nn.functional, function.__name__)(*tensors, **options)
        np.testing.assert_allclose(function(*tensors, **options), expected, atol=1e-10)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_padding_modes_match_pytorch(mode):
    torch = pytest.importorskip("torch")
    module = torch.nn.Conv2d(6, 4, (4, 3), padding="same", dilation=(1, 2), padding_mode=mode)
    weight, bias = (p.detach() for p in module.parameters())
    y = nn.conv2d(X, weight, bias, padding="same", dilation=(1, 2), padding_mode=mode)
    np.testing.assert_allclose(y, module(torch.tensor(X)).detach(), atol=1e-5)


def test_transposed_layers_are_adjoints():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        v, weight, _, options = random_layer(rng, "auto", np.float64, transposed=True)
        back = function_for(weight, True)(v, weight, **options)
        del options["output_padding"]
        u = rng.standard_normal(back.shape)
        forward = function_for(weight)(u, weight, **options)[tuple(map(slice, v.shape))]
        assert np.vdot(forward, v) == pytest.approx(np.vdot(u, back), abs=1e-8)


def test_a_transposed_layer_does_no_work_on_inserted_zeros():
    y = nn.conv_transpose1d([[[1.0, 1.0]]], [[[1.0, np.inf]]], stride=3)
    assert y.tolist() == [[[1, np.inf, 0, 1, np.inf]]]


@pytest.mark.parametrize("function", [nn.conv2d, nn.conv_transpose2d])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.complex64, np.int64])
def test_the_result_has_the_layout_of_the_input(function, dtype):
    x, weight = X.astype(dtype), np.ones((6, 6, 2, 2), dtype)
    assert function(x, weight, stride=2).flags.c_contiguous
    assert np.moveaxis(function(channels_last(x), weight, stride=2), 1, -1).flags.c_contiguous


def test_an_input_without_a_batch():
    np.testing.assert_allclose(nn.conv2d(X[1], W, B), nn.conv2d(X, W, B)[1], atol=1e-5)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda a: a.astype(">f4"),
        lambda a: np.flip(np.flip(a).copy()),
        lambda a: np.broadcast_to(a[:1], a.shape),
        lambda a: np.rec.fromarrays([np.zeros(a.shape, np.uint8), a])["f1"],
    ],
)
def test_any_ordinary_array(convert):
    x, weight, bias = map(convert, (X, W, B))
    y = nn.conv2d(x, weight, bias, padding=1)
    assert y.dtype == np.float32
    assert_layer(y, x, weight, bias, padding=1)


@pytest.mark.parametrize(
    "dtypes",
    [
        ("f2", "f2", "f2"),
        ("u1", "f4", "f4"),
        ("f4", "f8", "f4"),
        ("f4", "f4", "f8"),
        ("c8", "c8", "c8"),
        ("c8", "f4", "f4"),
        ("f4", "c16", "f4"),
        ("f4", "f4", "c8"),
    ],
)
def test_mixed_dtypes(dtypes):
    x, weight, bias = (
        (abs(a) * 3 + (1j * a if dtype[0] == "c" else 0)).astype(dtype)
        for a, dtype in zip((X, W, B), dtypes, strict=True)
    )
    y = nn.conv2d(x, weight, bias)
    assert y.dtype == np.result_type(*dtypes)
    assert_layer(y, x, weight, bias)


@pytest.mark.parametrize("scale", [5, 2**15, 2**28])
def test_integers_are_exact(scale):
    x, weight, bias = (RNG.integers(-scale, scale, a.shape) for a in (X, W, B))
    assert nn.Conv(weight, bias)(x).tolist() == reference.conv(x, weight, bias).tolist()


def test_integers_never_wrap():
    x, weight = np.array([[[200, 100, 20]]], np.uint8), np.ones((1, 1, 2), np.uint8)
    with pytest.raises(OverflowError, match=r"dtype=.*clip=True"):
        nn.conv1d(x, weight)
    assert nn.conv1d(x, weight, dtype=np.int32).tolist() == [[[300, 120]]]
    assert nn.conv1d(x, weight, clip=True).tolist() == [[[255, 120]]]
    assert nn.conv1d(x, weight / 3.01, dtype=np.uint8).tolist() == [[[100, 40]]]
    assert nn.conv1d(x, weight * 1e30, dtype=np.int32, clip=True).tolist() == [[[2**31 - 1] * 2]]
    assert nn.conv1d(x > 150, weight > 0).tolist() == [[[True, False]]]


def test_empty_batches_and_channels():
    assert nn.conv2d(X[:0], W, B).shape == (0, 4, 7, 8)
    assert nn.conv2d(X, W[:0], B[:0]).shape == (2, 0, 7, 8)
    assert (nn.conv2d(X[:, :0], W[:, :0], B) == B[:, None, None]).all()


def test_huge_steps():
    y = nn.conv2d(X, W, stride=2**40, dilation=(2**30, 1), padding=(2**30, 0))
    assert_layer(y, X[:, :, :1, :3], W[:, :, 1:2])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"input": X[:, :5]}, ValueError, r"\(2, 5, 9, 10\).*\(4, 6, 3, 3\).*6 channels"),
        ({"input": X[0, 0]}, ValueError, r"\(9, 10\).*\(4, 6, 3, 3\).*4 dimensions"),
        ({"input": X[:, :, :2]}, ValueError, r"\(2, 6, 2, 10\).*\(4, 6, 3, 3\).*padded input"),
        ({"input": X[:, :, :0]}, ValueError, "may be empty"),
        ({"input": X.astype(object)}, TypeError, "input has dtype object"),
        ({"input": np.ma.masked_less(X, 0)}, TypeError, "masked"),
        ({"weight": W[0]}, ValueError, r"\(6, 3, 3\).*2 of taps"),
        ({"weight": W[..., :0]}, ValueError, "a tap or more"),
        ({"bias": B[:3]}, ValueError, r"\(3,\).*\(4, 6, 3, 3\).*\(4,\)"),
        ({"groups": 2}, ValueError, r"\(2, 6, 9, 10\).*\(4, 6, 3, 3\).*12 channels"),
        ({"groups": 3}, ValueError, r"\(4, 6, 3, 3\).*groups=3.*\(2, 6, 9, 10\)"),
        ({"stride": 0}, ValueError, "stride must be at least 1"),
        ({"stride": 1.0}, TypeError, "stride must be an integer"),
        ({"dilation": (1, 1, 1)}, ValueError, "dilation must be one value"),
        ({"padding": -1}, ValueError, "padding must be at least 0"),
        ({"padding": [(1, -1), 0]}, ValueError, "padding must be at least 0"),
        ({"padding": [(1, 2, 3), 0]}, ValueError, r"a number or \(before, after\)"),
        ({"padding": "full"}, ValueError, "'valid', 'same'"),
        ({"padding_mode": "wrap"}, ValueError, "'circular'"),
        ({"method": "fft"}, ValueError, "'winograd'"),
        ({"clip": (0, 9)}, TypeError, "clip must be True or False"),
        ({"workers": 0}, ValueError, "workers"),
        ({"padding": 10**7}, MemoryError, r"\(2, 4, 20000007, 20000008\).*split the batch"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        nn.conv2d(**{"input": X, "weight": W} | change)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"output_padding": 1}, "smaller than either stride"), ({"padding": 6}, "crops the whole")],
)
def test_bad_transposed_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        nn.conv_transpose2d(X[:, :4], W, **options)


def test_a_function_sees_changed_weights_and_a_layer_does_not():
    weight, bias = W.copy(), B.copy()
    layer, before = nn.Conv(weight, bias), nn.conv2d(X, weight, bias)
    weight *= 2
    bias *= 2
    assert np.array_equal(nn.conv2d(X, weight, bias), 2 * before)
    assert_layer(layer(X), X, W, B)


def test_a_layer_serves_threads_and_many_sizes_and_pickles():
    layer = nn.Conv(W, B, padding=1)
    images = [X[:, :, :size] for size in range(1, 9)] * 4
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(layer, images))
    for y, x in zip(results, images, strict=True):
        assert_layer(y, x, W, B, padding=1)
    assert np.array_equal(pickle.loads(pickle.dumps(layer))(X), layer(X))


@pytest.mark.parametrize("method", ["im2col", "winograd"])
@pytest.mark.parametrize("arrange", [np.asarray, channels_last])
def test_the_workspace_does_not_grow_with_the_batch(method, arrange):
    x, layer = (
        arrange(np.ones((64, 32, 64, 64), np.float32)),
        nn.Conv(np.ones((32, 32, 3, 3), np.float32), padding=1, method=method),
    )
    layer(x[:1])
    tracemalloc.start()
    y = layer(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak - y.nbytes < 4e6
