"""A layer on real floats, from shapes and strides to its result."""

import math
from typing import Any

import numpy as np

from fastconv import plan
from fastconv.core.arrays import SURELY_FITS, allocate, contiguous_strides
from fastconv.core.layer import Filters, Layer, LayerRunner, Phase
from fastconv.cpu.aligned import bytes_to_line
from fastconv.cpu.host import CACHE_LINE

TOO_LARGE = "split the batch, or the image into overlapping tiles"
MEMO_ENTRIES = 4  # for each phase


def _is_channels_last(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    space = [abs(stride) for size, stride in zip(shape[2:], strides[2:], strict=True) if size > 1]
    return 0 < abs(strides[1]) <= min(space, default=0)


def _aligned(shape: tuple[int, ...], dtype: np.dtype, size: int, strides: tuple) -> np.ndarray:
    """Vectors that straddle cache lines cost double, here and in the next layer."""
    memory = allocate((size + CACHE_LINE // dtype.itemsize,), dtype, TOO_LARGE)
    return np.ndarray(shape, dtype, memory, bytes_to_line(memory), strides)


def _result_strides(shape: tuple[int, ...], itemsize: int, channels_last: bool) -> tuple[int, ...]:
    if not channels_last:
        return contiguous_strides(shape, itemsize)
    image, *space, channel = contiguous_strides((shape[0], *shape[2:], shape[1]), itemsize)
    return image, channel, *space


class _Step:
    """One phase of a layer, with its method."""

    def __init__(self, phase: Phase, layer: Layer, method: str) -> None:
        self.phase, self.layer = phase, layer
        self.taps = tuple((taps.start, taps.step) for taps in phase.taps)  # as a key
        self.runner: LayerRunner = plan.choose("layer", method, "cpu", layer).prepare(layer)
        self._plain: LayerRunner | None = None

    def plain(self) -> LayerRunner:
        """The quickest method that follows the definition, for what another one cannot trust."""
        if self._plain is None:
            method = plan.choose("layer", "auto", "cpu", self.layer._replace(exact=True))
            self._plain = method.prepare(self.layer)
        return self._plain


class Route:
    """All that follows from the shapes, the options, and one dtype and layout of the input.

    The input has a batch axis, and its strides are whole elements.
    """

    def __init__(
        self,
        filters: Filters,
        method: str,
        shape: tuple[int, ...],
        dtype: np.dtype,
        strides: tuple[int, ...],
        reused: bool,
        exact: bool = False,
    ) -> None:
        lengths, phases = filters.phases(shape)
        self._filters, self._dtype = filters, dtype
        self._shape = shape[0], filters.groups * filters.outputs, *lengths
        self._size = math.prod(self._shape)
        self._strides = _result_strides(
            self._shape, dtype.itemsize, _is_channels_last(shape, strides)
        )
        if self._size * dtype.itemsize >= SURELY_FITS:
            allocate(self._shape, dtype, TOO_LARGE)  # refuses before any planning
        phases = phases if self._size and filters.inputs else []
        self._has_gaps = sum(phase.geometry.outputs for phase in phases) < math.prod(lengths)

        image, channel, *space = (stride // dtype.itemsize for stride in self._strides)
        if filters.transposed:
            steps = zip(space, filters.strides, lengths, strict=True)
            space = [stride * min(step, length) for stride, step, length in steps]
        source = tuple(stride // dtype.itemsize for stride in strides)
        sizes = shape[0], filters.groups, filters.inputs, filters.outputs
        settings = *sizes, dtype, source, (image, channel, *space), reused, exact
        self._steps = [_Step(phase, Layer(phase.geometry, *settings), method) for phase in phases]

    def __call__(
        self, x: np.ndarray, weight: np.ndarray, bias: Any, workers: int | None, memo: dict | None
    ) -> np.ndarray:
        """A caller whose weights never change keeps their packed forms in `memo`."""
        result = _aligned(self._shape, self._dtype, self._size, self._strides)
        if self._has_gaps:  # outputs that no tap reaches
            np.moveaxis(result, 1, -1)[...] = 0 if bias is None else bias
        for step in self._steps:
            target = result[:, :, *step.phase.outputs] if step.phase.outputs else result
            operands = self._packed(step, step.runner, weight, bias, workers, memo)
            if operands is None or step.runner.run(workers, x, target, *operands):
                operands = self._packed(step, step.plain(), weight, bias, workers, memo)
                step.plain().run(workers, x, target, *operands)
        return result

    def _packed(
        self,
        step: _Step,
        runner: LayerRunner,
        weight: np.ndarray,
        bias: Any,
        workers: int | None,
        memo: dict | None,
    ) -> Any:
        key = step.taps, self._dtype, runner.packing
        if memo and (operands := memo.get(key, memo)) is not memo:
            return operands
        filters = self._filters
        if filters.transposed:
            picked = weight[:, :, *step.phase.taps]
            weight = picked.reshape(filters.groups, -1, *picked.shape[1:]).swapaxes(1, 2)
        channels = self._shape[1]
        weight = np.require(weight, self._dtype, ["C", "A"]).reshape(channels, -1)
        bias = (
            np.zeros(channels, self._dtype)
            if bias is None
            else np.require(bias, self._dtype, ["C", "A"])
        )
        operands = runner.pack(workers, weight, bias)
        if memo is not None:
            if len(memo) >= MEMO_ENTRIES * len(self._steps):
                memo.clear()
            memo[key] = operands
        return operands
