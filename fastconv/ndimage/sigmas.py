"""Lets all sigmas of one radius share a design, since programs often take a new one each call.

Only the weights differ between them. That is not so past the first derivative, whose design holds
the sum of its weights.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastconv import kernels
from fastconv.ndimage import filters
from fastconv.ndimage.arguments import checked_axes, each

# Where each design keeps its sigma, order, truncate, radius and axes among its options.
_PLACES: dict[Callable, tuple[int, ...]] = {
    filters.gaussian: (0, 1, 3, 4, 5),
    filters.gaussian_line: (0, 2, 4, 5, 1),
    filters.gaussian_derivatives: (1, 0, 3, 4, 5),
}
MOST_SIGMA, MOST_TRUNCATE = 1000, 30  # past these a line may fold, or its ends underflow


def _values(option: Any) -> tuple | list:
    return option if isinstance(option, tuple | list) else (option,)


def shared_options(design: Callable, options: tuple) -> tuple | None:
    """The options with the one sigma that stands for each radius; None if there is no other."""
    if design not in _PLACES:
        return None
    place = _PLACES[design][0]
    sigma, order, truncate, radius, _ = (options[i] for i in _PLACES[design])
    if not (
        radius is None
        and isinstance(truncate, int | float)
        and 1 <= truncate < MOST_TRUNCATE
        and all(type(n) is int and n < 2 for n in _values(order))
        and all(isinstance(s, int | float) and 0 <= s < MOST_SIGMA for s in _values(sigma))
    ):
        return None
    shared = [int(truncate * s + 0.5) / truncate or s for s in _values(sigma)]
    if shared == list(_values(sigma)):
        return None
    standing = tuple(shared) if isinstance(sigma, tuple | list) else shared[0]
    return *options[:place], standing, *options[place + 1 :]


def own_weights(design: Callable, options: tuple, ndim: int, shared: Any) -> Any:
    """In place of the `shared` design's weights; None if a line of those was folded to fit."""
    sigma, order, truncate, _, axes = (options[i] for i in _PLACES[design])
    axes = checked_axes(axes, ndim)
    made: dict[tuple[float, int], np.ndarray] = {}

    def chain(lines: Any, axes: Any, orders: list[int]) -> list[np.ndarray] | None:
        own = list(lines)
        for axis, key in zip(
            axes, zip(each("sigma", sigma, len(axes)), orders, strict=True), strict=True
        ):
            if key[0] > filters.LEAST_SIGMA:
                if key not in made:
                    made[key] = kernels.gaussian_line(*key, int(truncate * key[0] + 0.5))
                own[axis] = made[key]
                if type(lines) is not list or len(own[axis]) != len(lines[axis]):
                    return None
        return own

    if not axes:
        return None
    if design is not filters.gaussian_derivatives:
        return chain(shared, axes, each("order", order, len(axes)))
    terms = [
        chain(lines, range(ndim), [int(other == axis) for other in range(ndim)])
        for axis, lines in zip(axes, shared, strict=True)
    ]
    return terms if all(terms) else None
