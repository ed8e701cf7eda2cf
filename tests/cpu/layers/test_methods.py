import itertools
import math

import numpy as np
import pytest

from fastconv import nn, reference
from fastconv.core import caching
from fastconv.cpu.layers import im2col, winograd
from fastconv.cpu.layers.direct import channels_first, depthwise, flattened
from fastconv.cpu.layers.direct.flattened.register_tile import TileShape
from fastconv.cpu.layers.winograd.algorithms import FAMILIES
from fastconv.nn import auto
from tests.nn.layers import LAYER_METHODS, assert_layer, channels_last, function_for, random_layer

every_method = pytest.mark.parametrize("method", ["auto", *LAYER_METHODS])
fast_methods = pytest.mark.parametrize("method", ["im2col", "direct", "winograd"])


@pytest.fixture
def patch(monkeypatch):
    """`monkeypatch.setattr`, for what the cached plans depend on."""
    caching.clear()
    yield monkeypatch.setattr
    caching.clear()


@pytest.fixture
def prefer(patch):
    """Makes the direct method take a loop wherever it can, and fails if that loop never ran."""
    runs = []

    def prefer(loop):
        cost, prepare = loop.cost, loop.prepare

        def counted(layer):
            runner = prepare(layer)
            return runner._replace(run=lambda *a: runs.append(runner.run(*a)))

        patch(loop, "cost", lambda layer: 0 if cost(layer) < math.inf else math.inf)
        patch(loop, "prepare", counted)
        return runs

    yield prefer
    assert runs


def normal(seed, *shapes):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def check_random_layers(method, seeds, dtype=np.float32):
    for seed in seeds:
        rng, transposed = np.random.default_rng(seed), seed % 4 == 3
        x, weight, bias, options = random_layer(rng, method, dtype, transposed)
        if seed % 2:
            y = nn.Conv(weight, bias, transposed=transposed, method=method, **options)(x)
        else:
            y = function_for(weight)(x, weight, bias, method=method, **options)
        assert y.dtype == dtype
        own_weights = method not in ("auto", "winograd")
        assert_layer(y, x, weight, bias, transposed, own_weights, **options)


@every_method
def test_random_layers_match_the_definition(method):
    check_random_layers(method, range(100))


@pytest.mark.parametrize("method", LAYER_METHODS)
def test_float64(method):
    check_random_layers(method, range(100, 130), np.float64)


@pytest.mark.edges
@pytest.mark.parametrize("method", ["im2col", "winograd"])
def test_edges(method):
    check_random_layers(method, range(200, 216))


@pytest.mark.parametrize(
    ("loop", "seed"),
    [(depthwise, 400), (channels_first, 500), (flattened, 600)],
    ids=["depthwise", "channels_first", "flattened"],
)
def test_each_direct_loop(loop, seed, prefer):
    runs = prefer(loop)
    check_random_layers("direct", range(seed, seed + 40))
    assert len(runs) >= 10


@pytest.mark.edges
def test_flattened_edges(prefer, patch):
    """Several boxes, blocks and ranges; planes read and written in place; interleaved phases."""
    prefer(flattened)
    patch(flattened.layout, "MOST_ROOM", 150)
    patch(flattened.layout, "SWEEPS", [TileShape(3, 3)])  # one tile, to compile less
    for taps, stride, transposed in (1, 1, False), (3, 1, False), (3, 2, False), (4, 2, True):
        x, weight, bias = normal(taps, (2, 37, 13, 21), (5, 37, taps, taps), 5)
        weight = weight.swapaxes(0, 1) if transposed else weight
        y = function_for(weight, transposed)(x, weight, bias, stride, method="direct")
        assert_layer(y, x, weight, bias, transposed, own_weights=True, stride=stride)


@pytest.mark.parametrize("stride", [2, 3, 4, 7, 9])
def test_interleaved_phases_of_every_length(stride, prefer):
    prefer(flattened)
    for size, extra in itertools.product((16, 17, 33), range(stride)):
        x, weight = normal(size, (2, 3, size), (3, 2, 5))
        options = {"stride": stride, "padding": 1, "output_padding": extra}
        y = nn.conv_transpose1d(x, weight, **options, method="direct")
        assert_layer(y, x, weight, None, True, **options)


@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
def test_many_small_images_run_as_one_more_axis(last, patch):
    """One `Conv` meets both forms, and batches below the largest of their class."""
    every, joined = auto.arrangements, []

    def only_joined(layer):
        forms, number = every(layer), last * len(layer.geometry)
        joined.append(number in forms)
        return {number: forms[number]} if number in forms else forms

    patch(auto, "arrangements", only_joined)
    for seed in range(800 + 24 * last, 824 + 24 * last):
        rng, transposed = np.random.default_rng(seed), seed % 3 == 2
        x, weight, bias, options = random_layer(rng, "auto", transposed=transposed)
        layer = nn.Conv(weight, bias, transposed=transposed, **options)
        for batch in (1, 9, 33) if x[0].size * weight.size < 3e6 else ():
            images = [np.asarray, channels_last][seed % 2](*normal(seed, (batch, *x.shape[1:])))
            assert_layer(layer(images), images, weight, bias, transposed, **options)
    assert sum(joined) >= 10


@pytest.mark.parametrize("channels", [1, 3, 300])
def test_outputs_that_no_tap_reaches_get_the_bias(channels):
    x, weight, bias = normal(0, (2, 2, 7, 9), (2, channels, 1, 1), channels)
    y = nn.conv_transpose2d(channels_last(x), weight, bias, stride=3)
    assert_layer(y, x, weight, bias, True, stride=3)


def check_classes_of_sizes(method, seeds):
    """Smaller arrays than those that a plan was made for, whole and cropped."""
    for seed in seeds:
        rng, transposed = np.random.default_rng(seed), seed % 3 == 2
        x, weight, bias, options = random_layer(rng, method, transposed=transposed)
        layer = nn.Conv(weight, bias, transposed=transposed, method=method, **options)
        more = rng.integers(0, {3: 300, 4: 40, 5: 9}[x.ndim], x.ndim - 2)
        shape = rng.choice([1, 1, 3]), x.shape[1], *(x.shape[2:] + more)
        if math.prod(shape[2:]) * shape[0] * weight.size < 2e6:
            image = [np.asarray, channels_last][seed % 2](*normal(seed, shape))
            for view in image, image[..., : max(x.shape[-1], shape[-1] - 3)]:
                assert_layer(layer(view), view, weight, bias, transposed, **options)


@pytest.mark.parametrize("method", ["auto", "im2col", "winograd"])
def test_methods_serve_classes_of_sizes(method):
    check_classes_of_sizes(method, range(700, 730))


@pytest.mark.parametrize("loop", [depthwise, channels_first, flattened])
def test_direct_loops_serve_classes_of_sizes(loop, prefer):
    prefer(loop)
    check_classes_of_sizes("direct", range(800, 830))


@pytest.mark.parametrize("stride", [1, 50])
def test_a_kernel_of_thousands_of_taps_serves_a_class_of_sizes(stride):
    layer = nn.Conv(weight := normal(1, (2, 1, 1100))[0], stride=stride, method="direct")
    for size in 1100, 1130, 1160, 1200:
        (x,) = normal(size, (3, 1, size))
        assert_layer(layer(x), x, weight, stride=stride)


def test_a_kernel_of_thousands_of_taps():
    x, weight, bias = normal(0, (2, 2, 60, 50), (3, 2, 40, 33), 3)
    assert_layer(nn.conv2d(x, weight, bias, padding=2, method="direct"), x, weight, bias, padding=2)


@pytest.mark.parametrize("unit_axis", [0, 1, 2])
def test_short_rows_beside_an_axis_of_one_sample(unit_axis, prefer):
    prefer(depthwise)
    size, taps = (np.insert(pair, unit_axis, 1) for pair in ((40, 3), (3, 2)))
    x, weight = normal(0, (1, 16, *size), (16, 1, *taps))
    y = nn.conv3d(channels_last(x), weight, groups=16, method="direct")
    assert_layer(y, x, weight, groups=16)


@pytest.mark.edges
@pytest.mark.parametrize("arrange", [np.asarray, channels_last])
@pytest.mark.parametrize(
    ("taps", "stride"), [(2, 1), (3, 1), (3, 2), (4, 1), (5, 1), (5, 2), (7, 1), (7, 2)]
)
def test_depthwise_edges(arrange, taps, stride, prefer):
    prefer(depthwise if arrange is channels_last else channels_first)
    for padding, shape in (taps // 2, (31, 53)), (0, (15, 39)), (taps + 1, (5, 34)):
        x, weight, bias = normal(taps, (2, 19, *shape), (19, 1, taps, taps), 19)
        options = {"stride": stride, "padding": padding, "groups": 19}
        y = nn.conv2d(arrange(x), weight, bias, **options, method="direct")
        assert_layer(y, x, weight, bias, own_weights=True, **options)


@fast_methods
def test_boxes_of_any_size(method, patch):
    patch(flattened.layout, "LEAST_ROOM", 20)
    for loop in im2col, depthwise, channels_first, flattened.layout:
        patch(loop, "BOX_BYTES", 6000)
    for loop in im2col, winograd.tiles:
        patch(loop, "WORKSPACE_BYTES", 6000)
    patch(flattened.layout, "STAGE_BYTES", 6000)
    check_random_layers(method, range(300, 340))
    check_classes_of_sizes(method, range(340, 355))


@pytest.mark.parametrize(
    "algorithm", [a for family in FAMILIES.values() for a in family], ids=lambda a: str(a[:3])
)
def test_each_winograd_algorithm_is_a_correlation(algorithm):
    d, g = np.random.default_rng(0).standard_normal((2, algorithm.points))
    g = g[: algorithm.taps]
    y = algorithm.sums(*np.multiply(algorithm.samples(*d), algorithm.weights(*g)))
    np.testing.assert_allclose(y, np.correlate(d, g)[:: algorithm.stride], atol=1e-14)


@fast_methods
@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 1), (1, 16), (1, 80)])
def test_wide_layers_give_the_same_bits_for_any_workers_and_meet_the_bound(method, stride, groups):
    x, weight, bias = normal(0, (2, 80, 19, 23), (160, 80 // groups, 3, 3), 160)
    options = {"stride": stride, "padding": 1, "groups": groups}
    for image in x, channels_last(x):
        y, *others = (
            nn.Conv(weight, bias, **options, method=method, workers=n)(image) for n in (1, 2, 5)
        )
        assert all(np.array_equal(y, other) for other in others)
    assert_layer(y, x, weight, bias, **options)


@every_method
@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("groups", [1, 4, 16])
def test_nan_and_inf_reach_only_their_windows(method, poison, groups):
    x, weight = normal(1, (2, 16, 13, 14), (16, 16 // groups, 3, 3))
    weight[:, :, 0, 0] = 0
    layer = nn.Conv(weight, padding=1, groups=groups, method=method)
    spoiled = x.copy()
    spoiled[1, 5, 6, 7] = poison
    y = layer(spoiled)
    assert (~np.isfinite(y)).sum() == 9 * 16 // groups
    assert_layer(y, spoiled, weight, padding=1, groups=groups)
    assert_layer(layer(x), x, weight, padding=1, groups=groups)


@every_method
def test_a_nan_weight_spoils_only_its_own_channel(method):
    x, weight = normal(2, (1, 16, 9, 9), (16, 16, 3, 3))
    weight[3, 2, 0, 0] = np.nan
    assert_layer(nn.conv2d(x, weight, padding=1, method=method), x, weight, padding=1)


@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize("stride", [1, 2])
def test_winograd_survives_a_huge_edge_sample_that_only_zero_weights_meet(padding, stride):
    x, weight = normal(3, (1, 16, 18, 18), (16, 16, 3, 3))
    for corner, taps in ((0, slice(0, 2)), (16 + padding, slice(1, 3))):
        image, filters = x.copy(), weight.copy()
        image[0, 4, corner, corner], filters[:, 4, taps, taps] = 1e20, 0
        options = {"padding": padding, "stride": stride}
        assert_layer(
            nn.Conv(filters, method="winograd", **options)(image), image, filters, **options
        )


def test_winograd_does_not_overflow_where_the_definition_does_not():
    x, weight = np.full((1, 8, 12, 12), 2e38, np.float32), np.full((8, 8, 3, 3), 1e-3, np.float32)
    x[..., ::2] *= -1
    assert_layer(nn.Conv(weight, method="winograd")(x), x, weight)


@pytest.mark.parametrize("tap", [(0, 0), (1, 1), (0, 2), (2, 1)])
@pytest.mark.parametrize("channels", [384, 5000])
def test_winograd_keeps_the_bound_on_equal_terms_of_an_impulse(tap, channels):
    """The worst case: rounding errors all of one sign, and one term in each window's sum."""
    x = np.zeros((16, channels, 12, 12), np.float32)
    for image, (i, j) in zip(x, np.ndindex(4, 4), strict=True):
        image[:, 4 + i, 4 + j] = 0.1 + i / 7 + j / 3
    weight = np.zeros((1, channels, 3, 3), np.float32)
    weight[0, :, *tap] = 0.3
    y = nn.Conv(weight, padding=2, method="winograd")(x)
    first = nn.conv2d(x[:, :1], weight[:, :1], padding=2, method="im2col").astype(float) * channels
    assert (abs(y - first).max((1, 2, 3)) <= 1000 * 2.0**-23 * first.max((1, 2, 3))).all()


@pytest.mark.parametrize(
    ("taps", "stride"), [(2, 1), (3, 1), (4, 1), (5, 1), (3, 2), (4, 2), (5, 2)]
)
def test_each_winograd_family_keeps_the_bound_on_equal_terms(taps, stride, patch):
    """With the largest tile, whose errors are the worst, and an impulse at each place in it."""
    largest = FAMILIES[taps, stride][-1]
    patch(winograd.choose, "FAMILIES", {(taps, stride): [largest]})
    span, rng = largest.outputs * stride, np.random.default_rng(0)
    x = np.zeros((span, 384, 2 * taps + span, 2 * taps + span), np.float32)
    x[range(span), :, range(taps, taps + span), range(taps, taps + span)] = 1
    for tap in list(range(taps)) * 4:
        image, weight = (
            x * np.float32(rng.uniform(1, 2)),
            np.zeros((1, 384, taps, taps), np.float32),
        )
        weight[..., tap, tap] = rng.uniform(1, 2)
        options = {"stride": stride, "padding": 2 * taps - 2}
        exact = 384 * reference.conv(image[:, :1], weight[:, :1], **options)
        error = abs(nn.Conv(weight, method="winograd", **options)(image) - exact)
        assert error.max() <= 600 * 2.0**-23 * exact.max()


@every_method
def test_long_channel_sums_keep_the_bound(method):
    x, weight = np.full((1, 40_000, 4, 4), 0.1, np.float32), np.ones((2, 40_000, 3, 3), np.float32)
    exact = 360_000 * float(np.float32(0.1))
    np.testing.assert_allclose(nn.conv2d(x, weight, method=method), exact, rtol=1000 * 2.0**-23)


def test_winograd_names_a_method_for_what_it_cannot_do():
    with pytest.raises(ValueError, match=r"'winograd' needs .* five taps.*'im2col' can do this"):
        nn.conv2d(np.ones((1, 1, 9, 9)), np.ones((1, 1, 7, 7)), method="winograd")


def test_toeplitz_refuses_a_matrix_too_large_for_memory():
    x = np.broadcast_to(np.float32(0), (1, 4096, 512, 512))
    with pytest.raises(MemoryError, match=r"sparse matrix needs .* TB.*method='auto'"):
        nn.conv2d(x, np.zeros((16, 4096, 3, 3), np.float32), method="toeplitz")
