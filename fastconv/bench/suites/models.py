"""Makes a suite of the convolutions of an ONNX model. Only their shapes are read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..case import BenchError, spell
from .tables import Table

TIMED = "Conv", "ConvTranspose"
BACKENDS = ["auto", "torch", "onnxruntime"]


def read_model(path: Path, size: Sequence[int] = ()) -> tuple[list[Table], str]:
    """A table for each distinct layer, and a remark. `size` fills the input's open lengths."""
    try:
        import onnx
        import onnx.inliner
        from google.protobuf.message import DecodeError
    except ImportError:
        raise BenchError(f"reading {path} needs onnx: pip install onnx") from None
    try:
        model = onnx.inliner.inline_local_functions(onnx.load(path, load_external_data=False))
        _close_inputs(path, model.graph, size)
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    except (OSError, DecodeError, onnx.shape_inference.InferenceError) as error:
        raise BenchError(f"cannot read {path} as an ONNX model: {error}") from error
    types = {v.name: v.type.tensor_type for v in [*graph.input, *graph.value_info, *graph.output]}
    shapes = {name: [axis.dim_value for axis in kind.shape.dim] for name, kind in types.items()}
    shapes |= {weight.name: list(weight.dims) for weight in graph.initializer}

    layers: Counter[tuple] = Counter()
    left_out = Counter(f"{kind} in a branch or loop" for kind in _nested(graph.node))
    for node in graph.node:
        if node.op_type in TIMED:
            x, weight = (shapes.get(name) or [0] for name in node.input[:2])
            if min(x + weight) < 1 or node.input[0] not in types:
                left_out[f"{node.op_type} of unknown shape"] += 1
                continue
            settings = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            dtype = onnx.helper.tensor_dtype_to_np_dtype(types[node.input[0]].elem_type).name
            result = shapes.get(node.output[0], []) if node.op_type == "ConvTranspose" else None
            layers[(*_layer(x, weight, settings, result), x[0], dtype)] += 1
        elif "Conv" in node.op_type:
            left_out[node.op_type] += 1
    omitted = ", ".join(f"{count} {kind}" for kind, count in left_out.items())
    omitted = f" Left out: {omitted}." if omitted else ""
    if not layers:
        raise BenchError(f"{path} has no convolution that can be timed.{omitted}")
    common = {"operation": "layer", "network": path.stem, "backends": BACKENDS}
    tables = [
        common | dict(zip(["layer", "padding", "batch", "dtype"], keys, strict=True), count=count)
        for keys, count in layers.items()
    ]
    return tables, f"{path.name}: {layers.total()} convolutions, {len(layers)} distinct.{omitted}"


def _close_inputs(path: Path, graph: Any, size: Sequence[int]) -> None:
    """An open batch becomes 1, and the other open lengths those of `size`."""
    used = False
    for value in graph.input:
        axes = value.type.tensor_type.shape.dim
        if axes and axes[0].dim_value < 1:
            axes[0].dim_value = 1
        if open_axes := [axis for axis in axes if axis.dim_value < 1]:
            lengths = [size[0]] * len(open_axes) if len(set(size)) == 1 else size
            if len(lengths) != len(open_axes):
                raise BenchError(
                    f"{path}: its input {value.name!r} leaves {len(open_axes)} of its lengths "
                    "open; give them with --size, as in 224 or 480x640"
                )
            for axis, length in zip(open_axes, lengths, strict=True):
                axis.dim_value, used = length, True
    if size and not used:
        raise BenchError(f"--size: {path} fixes the size of its input")


def _nested(nodes: Any, depth: int = 0) -> Iterator[str]:
    for node in nodes:
        if depth and "Conv" in node.op_type:
            yield node.op_type
        for attribute in node.attribute:
            yield from _nested(attribute.g.node, depth + 1)


def _layer(
    x: list[int], weight: list[int], settings: dict[str, Any], result: list[int] | None
) -> tuple[str, str]:
    """The keys `layer` and `padding`. Only a transposed layer is given the shape of its `result`.

    Backends pad both ends of an axis alike, so what one end has more becomes part of the input.
    """
    size, taps, ones = np.array(x[2:]), np.array(weight[2:]), [1] * len(x[2:])
    stride, dilation = (np.array(settings.get(name, ones)) for name in ("strides", "dilations"))
    groups, extent = settings.get("group", 1), (taps - 1) * dilation + 1
    ends = np.reshape(settings.get("pads", [0] * 2 * len(size)), (2, -1))
    total, extra = ends.sum(axis=0), 0 * size
    if result is None:
        if settings.get("auto_pad", b"").startswith(b"SAME"):
            total = np.maximum(0, (size - 1) // stride * stride + extent - size)
        padding, size, outputs = total // 2, size + total % 2, weight[0]
    else:
        total = total - settings.get("output_padding", 0)
        if result and min(result) > 0:  # which also follows auto_pad and output_shape
            total = (size - 1) * stride + extent - result[2:]
        padding, outputs = np.maximum(0, (total + (stride > 1)) // 2), weight[1] * groups
        extra = np.maximum(0, 2 * padding - total)

    def part(letter: str, lengths: Any, default: int | None = 1) -> str:
        values = set(lengths)
        return (
            ""
            if values == {default}
            else letter + spell([*(lengths if len(values) > 1 else values)])
        )

    steps = part("k", taps, None) + part("s", stride) + part("d", dilation) + part("g", [groups])
    steps += "" if result is None else "t" + part("o", extra, 0)
    is_half = (padding == taps // 2 * dilation * (taps % 2)).all()
    return f"{spell([*size])}:{x[1]}-{outputs}:{steps}", "half" if is_half else part(
        "", padding, None
    )
