"""A layer on real floats, from shapes and strides to its result."""

import functools
import math
from typing import Any

import numpy as np

from fastconv import plan
from fastconv.core.arrays import SURELY_FITS, all_finite, allocate, contiguous_strides
from fastconv.core.caching import cached, once
from fastconv.core.float_mode import in_standard_mode
from fastconv.core.layer import Layer, LayerRunner, Part, output_shape
from fastconv.cpu.runtime.aligned import bytes_to_line
from fastconv.cpu.runtime.host import CACHE_LINE
from fastconv.nn import nonfinite
from fastconv.nn.arguments import Filters, Options

TOO_LARGE = "split the batch, or the image into overlapping tiles"
MEMO_ENTRIES = 4  # for each step
ALIGNED_BYTES = 16 << 10  # a smaller result gains less from alignment than finding it costs
STEP_SECONDS = 3e-6
PHASE_LOSS = 1.15  # phases that run apart each pass over the input and the result
GAP_SECONDS = 0.5e-9  # to give one output its bias beforehand


def _is_channels_last(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    space = [abs(stride) for size, stride in zip(shape[2:], strides[2:], strict=True) if size > 1]
    return 0 < abs(strides[1]) <= min(space, default=0)


def _result_strides(shape: tuple[int, ...], itemsize: int, channels_last: bool) -> tuple[int, ...]:
    if not channels_last:
        return contiguous_strides(shape, itemsize)
    image, *space, channel = contiguous_strides((shape[0], *shape[2:], shape[1]), itemsize)
    return image, channel, *space


def _filter_strides(filters: Filters, strides: tuple[int, ...]) -> tuple[int, ...]:
    """A weight's strides as (group, output, input, *taps)."""
    split, whole, *taps = strides
    if filters.transposed:
        return split * filters.inputs, whole, split, *taps
    return split * filters.outputs, split, whole, *taps


def _has_gaps(layer: Layer, parts: list[Part]) -> bool:
    """Whether there are outputs that no tap reaches."""
    return sum(part.layer.pixels for part in parts) < layer.pixels


def _choose_parts(layer: Layer, method: str) -> list[tuple[Part, plan.Method]]:
    """A transposed layer runs in one piece, or as a plain layer for each phase."""
    whole = Part(layer, (), ())
    able = [row for row in plan.candidates("layer", method, "cpu") if row.supports(layer)]
    best = min(able, key=lambda row: row.cost(layer)) if layer.transposed and able else None
    budget = best.cost(layer) + STEP_SECONDS if best else math.inf
    parts, chosen = list(layer.parts(trim=method == "auto")), []
    budget -= len(parts) * STEP_SECONDS
    budget -= _has_gaps(layer, parts) * layer.pixels * layer.groups * layer.outputs * GAP_SECONDS
    loss = PHASE_LOSS if len(parts) > 1 else 1
    for part in parts:
        if budget < 0:
            break
        chosen.append((part, plan.choose("layer", method, "cpu", part.layer)))
        budget -= chosen[-1][1].cost(part.layer) * loss if best else 0
    return [(whole, best)] if best and budget < 0 else chosen


def _are_whole(weight: np.ndarray, memo: dict | None) -> bool:
    """One weight nearly always tells, and otherwise the first filter."""
    if not weight.item(0).is_integer():
        return False
    memo, key = {} if memo is None else memo, f"whole {weight.dtype.char}"
    if (whole := memo.get(key)) is None:
        whole = memo[key] = all(np.array_equal(w, np.rint(w)) for w in (weight[0], weight))
    return whole


class _Step:
    """One part of a layer, with its method."""

    def __init__(
        self, part: Part, method: plan.Method, auto: bool, filters: Filters, memo_size: int
    ) -> None:
        self._layer, self._filters, self._memo_size = part.layer, filters, memo_size
        self._runner: LayerRunner = method.prepare(part.layer)
        self._may_yield = auto and not method.supports(part.layer._replace(exact=True))
        self._key = f"{part.taps}{part.layer.dtype}"
        self._outputs, self._taps = part.outputs, part.taps

    @once
    def _exact(self) -> LayerRunner:
        """The quickest method that keeps whole numbers whole."""
        layer = self._layer
        return plan.choose("layer", "auto", "cpu", layer._replace(exact=True)).prepare(layer)

    def run(
        self,
        x: np.ndarray,
        result: np.ndarray,
        weight: np.ndarray,
        bias: np.ndarray,
        workers: int | None,
        memo: dict | None,
    ) -> None:
        target = result[self._outputs] if self._outputs else result
        runner = self._exact if self._may_yield and _are_whole(weight, memo) else self._runner
        runner.run(workers, x, target, *self._operands(runner, weight, bias, workers, memo))

    def _operands(
        self,
        runner: LayerRunner,
        weight: np.ndarray,
        bias: np.ndarray,
        workers: int | None,
        memo: dict | None,
    ) -> Any:
        if runner.pack is None:
            return weight[self._taps] if self._taps else weight, bias
        key = self._key, runner.packing
        if memo and (operands := memo.get(key, memo)) is not memo:
            return operands
        picked = weight[self._taps]
        split = picked.reshape(self._filters.groups, -1, *picked.shape[1:])
        operands = runner.pack(
            workers, split.swapaxes(1, 2) if self._filters.transposed else split, bias
        )
        if memo is not None and in_standard_mode():
            if len(memo) >= self._memo_size:
                memo.clear()
            memo[key] = operands
        return operands


class Route:
    """All that follows from the shapes, the options, and one dtype and layout of the arrays.

    The input has a batch axis, all strides are whole elements, and the bias is contiguous.
    """

    def __init__(
        self,
        filters: Filters,
        method: str,
        shape: tuple[int, ...],
        dtype: np.dtype,
        strides: tuple[int, ...],
        weight_strides: tuple[int, ...],
        reused: bool = False,
        exact: bool = False,
    ) -> None:
        self._filters, self._method, self._dtype = filters, method, dtype
        self._geometry = geometry = filters.geometry(shape)
        channels = filters.groups * filters.outputs
        self._shape = shape[0], channels, *output_shape(geometry, filters.transposed)
        self._size = math.prod(self._shape)
        self._strides = _result_strides(
            self._shape, dtype.itemsize, _is_channels_last(shape, strides)
        )
        if self._size * dtype.itemsize >= SURELY_FITS:
            allocate(self._shape, dtype, TOO_LARGE)  # refuses before any planning
        self._is_small = self._size * dtype.itemsize < ALIGNED_BYTES
        self._zeros = np.zeros(channels, dtype)

        source, result, weights = (
            tuple(stride // dtype.itemsize for stride in in_bytes)
            for in_bytes in (strides, self._strides, _filter_strides(filters, weight_strides))
        )
        sizes = shape[0], filters.groups, filters.inputs, filters.outputs
        settings = filters.transposed, reused, exact
        layer = Layer(geometry, *sizes, dtype, source, result, weights, *settings)
        chosen = _choose_parts(layer, method) if self._size and filters.inputs else []
        memo_size = MEMO_ENTRIES * len(chosen) + 4
        self._steps = [_Step(*pair, method == "auto", filters, memo_size) for pair in chosen]
        self._has_gaps = _has_gaps(layer, [part for part, _ in chosen])

        self._used_taps: tuple = ()
        self._probe: tuple = ()
        if chosen and filters.transposed:
            phases = [phase.axis for along in layer.phases(trim=False) for phase in along]
            if any(len(axis.interior()) < axis.outputs for axis in phases):
                self._probe = 0, ..., *(slice(axis.stride) for axis in geometry)
        elif chosen and chosen[0][0].layer.geometry.taps < geometry.taps:
            self._used_taps = chosen[0][0].taps

    def compute(
        self, x: np.ndarray, weight: np.ndarray, bias: Any, workers: int | None, memo: dict | None
    ) -> np.ndarray:
        if self._is_small:
            result = np.ndarray(self._shape, self._dtype, None, 0, self._strides)
        else:  # vectors that straddle cache lines cost double, here and in the next layer
            memory = allocate((self._size + CACHE_LINE,), self._dtype, TOO_LARGE)
            start = bytes_to_line(memory)
            result = np.ndarray(self._shape, self._dtype, memory, start, self._strides)
        bias = self._zeros if bias is None else bias
        if self._has_gaps:
            result.swapaxes(1, -1)[...] = bias
        for step in self._steps:
            step.run(x, result, weight, bias, workers, memo)
        if self._used_taps:
            self._multiply_padding(result, weight, {} if memo is None else memo)
        # A non-finite weight spoils every output of its phase, so one of each tells.
        if self._probe and not (all_finite(result[self._probe]) or all_finite(weight)):
            return self._without_padding(x, weight, bias, workers)
        return result

    def _multiply_padding(self, result: np.ndarray, weight: np.ndarray, memo: dict) -> None:
        if not memo.get(key := f"finite {self._dtype.char}"):
            spoiled = nonfinite.spoiled_by_padding(weight, self._used_taps)
            if spoiled is None:
                memo[key] = True
            else:
                result[:, spoiled] = np.nan

    def _without_padding(
        self, x: np.ndarray, weight: np.ndarray, bias: np.ndarray, workers: int | None
    ) -> np.ndarray:
        def apply(filters: Filters, method: str, shift: Any, weights: np.ndarray) -> np.ndarray:
            route = find_route(filters, method, x.shape, x.dtype, x.strides, weights.strides)
            return route.compute(x, weights, shift, workers, None)

        one_tap = _one_tap(self._filters)
        return nonfinite.transposed_apart(
            self._geometry,
            weight,
            functools.partial(apply, self._filters, self._method, bias),
            functools.partial(apply, one_tap, "auto", None),
        )


@cached
def _one_tap(filters: Filters) -> Filters:
    shape = *filters.shape[:2], *[1] * filters.ndim
    return Filters(shape, Options(groups=filters.groups, transposed=True))


find_route = cached(Route)
