"""The steps that compute a class of layers: for "auto", those of the least estimated time."""

from typing import Any

import numpy as np

from fastconv import plan
from fastconv.core.caching import cached, once
from fastconv.core.float_mode import in_standard_mode
from fastconv.core.layer import Layer, LayerPart, LayerRunner
from fastconv.core.layer_sizes import may_join_images
from fastconv.cpu import tuning

MEMO_ENTRIES = 4  # the packed forms that a `Conv` keeps, for each step


@cached
def _quickest(layer: Layer, method: str) -> plan.Method:
    return plan.choose("layer", method, "cpu", layer)


@cached
def _prepared(layer: Layer, method: plan.Method) -> LayerRunner:
    return method.prepare(layer)


def has_gaps(layer: Layer, parts: list[LayerPart]) -> bool:
    """Whether there are outputs that no tap reaches."""
    return sum(part.layer.pixels for part in parts) < layer.pixels


def _cost(layer: Layer, method: str, parts: list[LayerPart]) -> float:
    running = sum(_quickest(part.layer, method).cost(part.layer) for part in parts)
    filled = has_gaps(layer, parts) * layer.pixels * layer.groups * layer.outputs
    return running + len(parts) * tuning.LAYER_STEP_SECONDS + filled * tuning.LAYER_GAP_SECONDS


def choose_parts(layer: Layer, method: str) -> list[LayerPart]:
    """A layer runs as a plain one for each phase. A transposed one may also run in one piece."""
    phases = list(layer.parts(trim=method == "auto"))
    methods = plan.candidates("layer", method, "cpu")
    if not (layer.transposed and any(row.supports(layer) for row in methods)):
        return phases
    return min([LayerPart(layer, (), ())], phases, key=lambda parts: _cost(layer, method, parts))


def arrangements(layer: Layer) -> dict[int | None, Layer]:
    """The layer itself, and any forms of it on one image, by the axis that the batch has become."""
    numbers = (0, len(layer.geometry)) if may_join_images(layer.batch, layer.geometry) else ()
    return {None: layer} | {number: layer.with_images_at(number) for number in numbers}


def choose_arrangement(layer: Layer, method: str) -> tuple[int | None, Layer, list[LayerPart]]:
    """One of its `arrangements`, with its parts."""
    forms = arrangements(layer) if method == "auto" else {None: layer}
    ways = [(number, form, choose_parts(form, method)) for number, form in forms.items()]
    return min(ways, key=lambda way: _cost(way[1], method, way[2])) if ways[1:] else ways[0]


def _are_whole(weight: np.ndarray, memo: dict | None) -> bool:
    """One weight nearly always tells, and otherwise the first filter."""
    if not weight.item(0).is_integer():
        return False
    memo, key = {} if memo is None else memo, f"whole {weight.dtype.char}"
    if (whole := memo.get(key)) is None:
        whole = memo[key] = all(np.array_equal(w, np.rint(w)) for w in (weight[0], weight))
    return whole


class LayerStep:
    """One of `count` parts of a layer, with its method."""

    def __init__(self, part: LayerPart, method: str, count: int, transposed: bool) -> None:
        self._layer, self._outputs, self._taps = part
        chosen = _quickest(part.layer, method)
        self._runner = _prepared(part.layer, chosen)
        self._may_round = method == "auto" and not chosen.supports(part.layer._replace(exact=True))
        self._key, self._memo_size = (
            f"{part.taps}{part.layer.geometry.kernel_shape}{part.layer.dtype.char}",
            MEMO_ENTRIES * (count + 1),
        )
        self._transposed = transposed

    @once
    def _exact(self) -> LayerRunner:
        """The quickest method that keeps whole numbers whole."""
        layer = self._layer._replace(exact=True)
        return _prepared(layer, _quickest(layer, "auto"))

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
        runner = self._exact if self._may_round and _are_whole(weight, memo) else self._runner
        if runner.pack is None:
            operands: Any = weight[self._taps] if self._taps else weight, bias
        elif not (memo and (operands := memo.get((self._key, runner.packing)))):
            picked = weight[self._taps]
            split = picked.reshape(self._layer.groups, -1, *picked.shape[1:])
            operands = runner.pack(
                workers, split.swapaxes(1, 2) if self._transposed else split, bias
            )
            if memo is not None and in_standard_mode():
                if len(memo) >= self._memo_size:
                    memo.clear()
                memo[self._key, runner.packing] = operands
        runner.run(workers, x, target, *operands)
