"""CNN layers in any number of dimensions, on (batch, channels, *space) with PyTorch's arguments."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastconv.reference.grid import _each, extend, widen

_BOUNDARIES = {"zeros": "fill", "reflect": "mirror", "replicate": "nearest", "circular": "wrap"}


def _mix_channels(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    """X·W at every position: x is (batch, groups·inputs, *space), w (groups, outputs, inputs)."""
    groups, outputs, inputs = w.shape
    with np.errstate(invalid="ignore"):
        y = w @ x.reshape(len(x), groups, inputs, np.prod(x.shape[2:]))
    return y.reshape(len(x), groups * outputs, *x.shape[2:])


def _reached(tap: tuple[int, ...], counts: Any, strides: list, dilations: list) -> tuple:
    steps = zip(tap, counts, strides, dilations, strict=True)
    return (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in steps))


def conv(
    x: ArrayLike,
    weight: ArrayLike,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
) -> np.ndarray:
    """Y[n, k, i] = bias[k] + Σ X[n, c, i·stride + t·dilation]·W[k, c, t], over the padded X."""
    x, weight, bias = widen(x, weight, 0 if bias is None else bias)
    taps, counts = weight.shape[2:], []
    strides, paddings, dilations = (_each(v, len(taps)) for v in (stride, padding, dilation))
    for axis, (k, s, p, d) in enumerate(zip(taps, strides, paddings, dilations, strict=True), 2):
        size, extent = x.shape[axis], (k - 1) * d + 1
        if p == "same":
            total = max(0, (-(-size // s) - 1) * s + extent - size)
        else:
            total = 0 if p == "valid" else 2 * p
        x = extend(x, axis, total // 2, total - total // 2, _BOUNDARIES[padding_mode], 0)
        counts.append((size + total - extent) // s + 1)
    y = bias.reshape(-1, *[1] * len(taps))
    weight = weight.reshape(groups, len(weight) // groups, *weight.shape[1:])
    for tap in np.ndindex(taps):
        with np.errstate(invalid="ignore"):
            y = y + _mix_channels(x[_reached(tap, counts, strides, dilations)], weight[..., *tap])
    return y


def conv_transpose(
    x: ArrayLike,
    weight: ArrayLike,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> np.ndarray:
    """Each X[n, c, i]·W[c, k, t] is added to Y[n, k, i·stride + t·dilation − padding]."""
    x, weight, bias = widen(x, weight, 0 if bias is None else bias)
    taps, counts = weight.shape[2:], x.shape[2:]
    strides, paddings, extras, dilations = (
        _each(v, len(taps)) for v in (stride, padding, output_padding, dilation)
    )
    axes = zip(counts, strides, taps, dilations, extras, strict=True)
    lengths = [(n - 1) * s + (k - 1) * d + 1 + extra for n, s, k, d, extra in axes]
    y = np.zeros((len(x), groups * weight.shape[1], *lengths), x.dtype)
    y += bias.reshape(-1, *[1] * len(taps))
    weight = weight.reshape(groups, len(weight) // groups, *weight.shape[1:]).swapaxes(1, 2)
    for tap in np.ndindex(taps):
        with np.errstate(invalid="ignore"):
            y[_reached(tap, counts, strides, dilations)] += _mix_channels(x, weight[..., *tap])
    return y[:, :, *(slice(p, n - p) for p, n in zip(paddings, lengths, strict=True))]
