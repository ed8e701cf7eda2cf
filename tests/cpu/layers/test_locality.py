"""An output depends on its own window and filter alone, on data that noise never reaches."""

import numpy as np
import pytest

from fastconv import nn, reference
from fastconv.core import caching
from fastconv.cpu.layers import winograd
from fastconv.cpu.layers.winograd.choose import WinogradDesign
from tests.nn.layers import LAYER_METHODS, assert_layer, channels_last, function_for, random_layer


def plateaus(rng, x):
    for axis in range(2, x.ndim):
        x.swapaxes(0, axis)[rng.integers(x.shape[axis]) :] *= 10.0 ** rng.integers(-6, 7)


def black_region(rng, x):
    x[..., : rng.integers(x.shape[-1] + 1)] = 0


def hot_pixel(rng, x):
    x[:, :, *rng.integers(x.shape[2:])] = 10.0 ** rng.integers(2, 25)


def hot_sample(rng, x):
    x[*rng.integers(x.shape)] = 1e9


def mask(rng, x):
    x[...] = rng.random(x.shape[2:]) < 0.1


def uneven_channels(rng, x):
    x *= 10.0 ** rng.integers(-8, 9, x.shape[:2] + (1,) * (x.ndim - 2))
    x *= rng.random(x.shape) < 0.3


def check_uneven_layers(method, seeds, dtype):
    kinds = plateaus, black_region, hot_pixel, hot_sample, mask, uneven_channels
    for seed in seeds:
        rng, transposed = np.random.default_rng(seed), seed % 5 == 4
        x, weight, bias, options = random_layer(rng, method, dtype, transposed)
        kinds[seed % len(kinds)](rng, x)
        weight *= 10.0 ** rng.integers(-6, 7, weight.shape[:2] + (1,) * (weight.ndim - 2))
        if rng.random() < 0.5:
            y = nn.Conv(weight, bias, transposed=transposed, method=method, **options)(x)
        else:
            y = function_for(weight, transposed)(x, weight, bias, method=method, **options)
        own_weights = method not in ("auto", "winograd")
        assert_layer(y, x, weight, bias, transposed, own_weights, **options)


@pytest.mark.parametrize("method", ["auto", *LAYER_METHODS])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_uneven_data_keeps_each_window_s_bound(method, dtype):
    check_uneven_layers(method, range(60 if method == "winograd" else 12), dtype)


@pytest.mark.edges
def test_repair_edges():
    check_uneven_layers("winograd", range(100, 118), np.float32)


@pytest.mark.parametrize("arrange", [np.asarray, channels_last])
@pytest.mark.parametrize("background", [0, 1])
def test_a_hot_pixel_changes_only_its_windows_for_any_workers(arrange, background):
    rng = np.random.default_rng(0)
    x = arrange(rng.random((1, 80, 28, 28), np.float32) * background)
    weight = rng.random((160, 80, 3, 3), np.float32)
    clean = nn.conv2d(x, weight, padding=1, method="im2col")
    x[0, :, 21, 21] = 1e8
    y, other = (nn.conv2d(x, weight, padding=1, method="winograd", workers=n) for n in (1, 3))
    assert np.array_equal(y, other)
    assert (~np.isclose(y, clean, rtol=1e-4, atol=0)).sum() == 9 * 160


@pytest.mark.parametrize(("taps", "stride"), [(2, 1), (3, 1), (4, 1), (5, 1), (3, 2), (5, 2)])
def test_equal_channels_keep_the_bound_at_every_contrast(taps, stride):
    """Rounding errors all of one sign, beside pixels that are only just too bright."""
    rng = np.random.default_rng(0)
    contrasts = np.geomspace(2, 1e4, 16)[:, None, None, None]
    x = np.where(rng.random((16, 1, 24, 24)) < 0.04, contrasts, 1).astype(np.float32)
    weight = (rng.choice([-1, 1], (16, 1, taps, taps)) * rng.uniform(1, 2, (16, 1, 1, 1))).astype(
        "f"
    )
    y = nn.Conv(weight.repeat(192, 1), stride=stride, method="winograd")(x.repeat(192, 1))
    assert_layer(y / 192, x, weight, stride=stride)


@pytest.mark.parametrize(("samples", "weights"), [(1e-43, 1e20), (1e12, 1e-43), (1e30, 1e-20)])
def test_winograd_keeps_the_bound_at_the_ends_of_the_range(samples, weights):
    rng = np.random.default_rng(0)
    x = (rng.random((1, 16, 24, 24)) * samples).astype(np.float32)
    weight = (rng.random((16, 16, 3, 3)) * weights).astype(np.float32)
    assert_layer(nn.Conv(weight, method="winograd")(x), x, weight)


def test_auto_is_exact_whenever_the_weights_are_whole():
    rng = np.random.default_rng(0)
    x = channels_last(rng.integers(0, 256, (4, 64, 24, 24)).astype(np.float32))
    weight = rng.integers(-3, 4, (64, 64, 3, 3)).astype(np.float32)
    exact = reference.conv(x[:1], weight)
    assert np.array_equal(nn.Conv(weight)(x)[:1], exact)
    for change in 0.5, -0.5:  # in place, and not in the first filter
        weight[-1, -1, -1, -1] += change
        y = nn.conv2d(x, weight)
        assert np.array_equal(y, nn.conv2d(x, weight, method="winograd")) == (change > 0)
    assert np.array_equal(y[:1], exact)


@pytest.mark.edges
@pytest.mark.parametrize(("groups", "inputs", "outputs"), [(1, 75, 150), (2, 40, 21), (6, 3, 16)])
def test_winograd_by_blocks_keeps_the_bound(groups, inputs, outputs, monkeypatch, request):
    """Ragged blocks and panels, with repairs for a hot pixel and for a faint filter."""
    designs = []

    def blockwise(layer):
        designs.append(WinogradDesign(layer, winograd.fitting_pairs(layer)[-1], True))
        return designs[-1]

    caching.clear()
    request.addfinalizer(caching.clear)
    monkeypatch.setattr(winograd, "best_design", blockwise)
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, groups * inputs, 9, 7), np.float32) * 1e12
    weight = rng.standard_normal((groups * outputs, inputs, 3, 3), np.float32)
    bias = rng.standard_normal(len(weight), np.float32) * 1e12
    x[1, :, 4, 4], bias[-2], weight[-2] = 1e20, 0, weight[-2] * 1e-43
    for arrange in np.asarray, channels_last:
        arrays, options = (arrange(x), arrange(weight), bias), {"padding": 1, "groups": groups}
        y, other = (nn.conv2d(*arrays, **options, method="winograd", workers=n) for n in (1, 3))
        assert np.array_equal(y, other)
        assert_layer(y, *arrays, **options)
    assert designs
