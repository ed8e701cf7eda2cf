"""A transposed layer with weights that are NaN or Inf, which may not meet its phases' padding."""

from collections.abc import Callable

import numpy as np

from fastconv.core.geometry import Geometry


def transposed_apart(
    geometry: Geometry,
    weight: np.ndarray,
    whole_layer: Callable[[np.ndarray], np.ndarray],
    one_tap: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """The layer of the finite weights, plus what the others send through each tap."""
    finite = np.isfinite(weight)
    result = whole_layer(np.where(finite, weight, 0))
    for tap in np.argwhere(~finite.all(axis=(0, 1))).tolist():
        picked: tuple = ..., *(slice(t, t + 1) for t in tap)
        sent = one_tap(np.where(finite[picked], 0, weight[picked]))
        sources: list = [...]
        targets: list = [...]
        for axis, t, length in zip(geometry, tap, result.shape[2:], strict=True):
            first = max(0, -(axis.position(0, t) // axis.stride))
            stop = max(first, min(axis.size, -((axis.position(0, t) - length) // axis.stride)))
            sources.append(slice(first, stop))
            targets.append(slice(axis.position(first, t), axis.position(stop, t), axis.stride))
        with np.errstate(all="ignore"):
            result[tuple(targets)] += sent[tuple(sources)]
    return result
