"""Random layers, and the bound that every method must meet on them."""

import numpy as np

from fastconv import nn, reference
from fastconv.plan import METHODS
from tests.checks import assert_within_bound

LAYER_METHODS = [row.name for row in METHODS if row.operation == "layer"]


def channels_last(x):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)


def function_for(weight, transposed=False):
    return getattr(nn, f"conv{'_transpose' * transposed}{np.ndim(weight) - 2}d")


def assert_layer(y, x, weight, bias=None, transposed=False, own_weights=False, **options):
    """Within the bound of its own window, and non-finite where it must be.

    Without `own_weights`, each weight counts as the largest of its filter, as Winograd needs.
    """
    definition = reference.conv_transpose if transposed else reference.conv
    arrays = [a for a in (x, weight, bias) if a is not None]
    sizes = [np.abs(a.astype(np.clongdouble)) for a in arrays]
    if not own_weights:
        split = sizes[1].reshape(options.get("groups", 1), -1, *weight.shape[1:])
        within = 1 if transposed else 2, *range(3, split.ndim)
        largest = split.max(within, keepdims=True, where=np.isfinite(split), initial=0)
        sizes[1] = np.broadcast_to(largest, split.shape).reshape(weight.shape)
    assert_within_bound(y, definition(*arrays, **options), definition(*sizes, **options))


def random_layer(rng, method, dtype=np.float32, transposed=False):
    """(x, weight, bias, options), in one of several layouts, for a method that can serve it."""
    ndim = int(rng.choice([1, 2, 2, 3]))
    groups = int(rng.choice([1, 1, 1, 2, 3, 8, 19]))
    widths = [1, 1, 2, 4, 8] if groups > 3 else [1, 3, 8, 16, 21, 72 // ndim]
    inputs, outputs = (int(rng.choice(widths)) for _ in range(2))
    taps, stride, dilation = (rng.integers(1, stop, ndim) for stop in (5, 4, 4))
    dilation = np.where(rng.random(ndim) < 0.6, 1, dilation)
    if method == "winograd":
        stride[-2:] = rng.integers(1, 2 if transposed else 3, ndim)[-2:]
        taps[-2:] = np.maximum(rng.choice([2, 3, 3, 4, 5], ndim), stride + 1)[-2:]
    padding = rng.integers(0, 4, ndim)
    least = (
        1 + 2 * padding if transposed else np.maximum(1, (taps - 1) * dilation + 1 - 2 * padding)
    )
    size = least + rng.integers(0, {1: 70, 2: 14, 3: 4}[ndim] // (1 + transposed), ndim)
    x = rng.standard_normal((rng.integers(1, 4), groups * inputs, *size)).astype(dtype)
    x = [x, channels_last(x), np.flip(np.repeat(x, 2, -1))[..., ::2]][rng.choice([0, 0, 1, 1, 2])]

    options = {"stride": stride, "padding": padding, "dilation": dilation}
    if transposed:
        options["output_padding"] = rng.integers(0, np.maximum(stride, dilation))
    options = {name: tuple(values.tolist()) for name, values in options.items()}
    if not transposed:
        options["padding_mode"] = str(
            rng.choice(["zeros"] * 3 + ["reflect", "replicate", "circular"])
        )
        options["padding"] = "same" if rng.random() < 0.2 else options["padding"]
    shape = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    weight = rng.standard_normal((*shape, *taps)).astype(dtype)
    weight = [np.asarray, channels_last, np.asfortranarray, np.flip][rng.integers(4)](weight)
    bias = rng.standard_normal(groups * outputs).astype(dtype) if rng.random() < 0.7 else None
    return x, weight, bias, options | {"groups": groups}
