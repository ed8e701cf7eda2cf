"""CNN layers with a bias and prepared weights, beside PyTorch and ONNX Runtime."""

import math
import re
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import fastconv

from ..accuracy import Accuracy, Check, Expected
from ..case import Case, Key, choice, integer, text
from ..operation import Backend, Call, Inputs, Operation, Unsupported, Work
from . import _peers
from ._grid import FLOATS

_SPELLING = re.compile(
    r"(?P<size>\d+(x\d+){0,2}):(?P<inputs>\d+)-(?P<outputs>\d+):k(?P<kernel>\d+)"
    r"(s(?P<stride>\d+))?(d(?P<dilation>\d+))?(g(?P<groups>\d+))?(?P<transposed>t)?"
)


class LayerShape(NamedTuple):
    """A layer as "56x56:64-128:k3s2" spells it. Odd kernels are padded by half, even ones not."""

    size: tuple[int, ...]
    inputs: int
    outputs: int
    kernel: int
    stride: int
    dilation: int
    groups: int
    transposed: bool

    @classmethod
    def parse(cls, spelling: str) -> "LayerShape":
        if not (match := _SPELLING.fullmatch(spelling)):
            raise ValueError(spelling)
        size = tuple(map(int, match["size"].split("x")))
        numbers: Any = [int(match[name] or 1) for name in cls._fields[1:-1]]
        if min(*size, *numbers) < 1:
            raise ValueError(spelling)
        return cls._make([size, *numbers, bool(match["transposed"])])

    @property
    def padding(self) -> int:
        return self.kernel // 2 * self.dilation if self.kernel % 2 else 0

    @property
    def result_size(self) -> tuple[int, ...]:
        reach = (self.kernel - 1) * self.dilation - 2 * self.padding
        if self.transposed:
            return tuple((n - 1) * self.stride + reach + 1 for n in self.size)
        return tuple((n - reach - 1) // self.stride + 1 for n in self.size)

    @property
    def weight_shape(self) -> tuple[int, ...]:
        whole, split = (self.inputs, self.outputs)[:: 1 if self.transposed else -1]
        return whole, split // self.groups, *[self.kernel] * len(self.size)

    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("stride", "padding", "dilation", "groups")}


def _spelling(value: Any) -> str:
    LayerShape.parse(str(value))
    return str(value)


def _scales(batch: int) -> np.ndarray:
    """Images are exact multiples of the first, so one image's sums can check them all."""
    return (-1.0) ** np.arange(batch) * 2.0 ** (np.arange(batch) // 2 % 8)


def _in_float64(shape: LayerShape, image: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """One matrix product for each tap, gathered from the image or scattered to the result."""
    ndim, groups, pad = len(shape.size), shape.groups, shape.padding
    image, weight = image.astype(np.float64), weight.astype(np.float64)
    weight = weight.reshape(groups, -1, *weight.shape[1:])
    counts = shape.size if shape.transposed else shape.result_size
    y = np.zeros((shape.outputs, *shape.result_size))
    padded = np.pad(y if shape.transposed else image, [(0, 0)] + [(pad, pad)] * ndim)
    for tap in np.ndindex(weight.shape[3:]):
        starts = np.multiply(tap, shape.dilation)
        spans = zip(starts, counts, strict=True)
        reached = padded[:, *(slice(a, a + n * shape.stride, shape.stride) for a, n in spans)]
        matrix = np.ascontiguousarray(weight[..., *tap])
        if shape.transposed:
            sums = matrix.swapaxes(1, 2) @ image.reshape(groups, -1, math.prod(counts))
            reached += sums.reshape(reached.shape)
        else:
            y += (matrix @ reached.reshape(groups, -1, math.prod(counts))).reshape(y.shape)
    return padded[:, *(slice(pad, pad + n) for n in y.shape[1:])] if shape.transposed else y


@dataclass(frozen=True, kw_only=True)
class _LayerCheck:
    products: np.ndarray  # of the first image, without the bias
    magnitudes: np.ndarray
    bias: np.ndarray
    batch: int
    channels_last: bool

    def __call__(self, result: Any) -> Accuracy:
        result = np.asarray(result)
        if result.shape != (shape := (self.batch, *self.products.shape)):
            return Accuracy.faulty(f"the result has shape {result.shape}, not {shape}")
        arrays = [self.products, self.magnitudes, self.bias]
        if self.channels_last:
            result = np.moveaxis(result, 1, -1)
            arrays = [np.ascontiguousarray(np.moveaxis(array, 0, -1)) for array in arrays]
        if not result.flags.c_contiguous:
            return Accuracy.faulty("the result does not have the layout of the input")
        (products, magnitudes, bias), found = arrays, []
        for image, scale in zip(result, _scales(self.batch), strict=True):
            values, sums = products * scale + bias, magnitudes * abs(scale) + abs(bias)
            found.append(Expected(values=values, sums=sums, dtype=self.bias.dtype.name)(image))
        worst = max(found, key=lambda accuracy: accuracy.own)
        return Accuracy(
            own=worst.own, largest=max(accuracy.largest for accuracy in found), fault=worst.fault
        )


class CnnLayer(Operation):
    name = "layer"
    title = "CNN layers"
    keys = {  # noqa: RUF012
        "network": text(""),
        "layer": Key(
            expected='a layer such as "56x56:64-128:k3s2", then any of d2, g4 and t',
            parse=_spelling,
        ),
        "batch": integer(1),
        "layout": choice("nchw", "nhwc"),
        "dtype": FLOATS,
    }
    axes = ("layer", "batch")
    family = "layer"

    def validate(self, case: Case) -> None:
        shape = LayerShape.parse(case["layer"])
        if shape.inputs % shape.groups or shape.outputs % shape.groups:
            raise ValueError("the groups must divide both numbers of channels")
        if min(shape.result_size) < 1:
            raise ValueError("the kernel is larger than the image")

    def work(self, case: Case) -> Work:
        shape, batch = LayerShape.parse(case["layer"]), case["batch"]
        size, weights = np.dtype(case["dtype"]).itemsize, math.prod(shape.weight_shape)
        pixels, results = math.prod(shape.size), math.prod(shape.result_size)
        flops = 2.0 * weights * batch * (pixels if shape.transposed else results)
        read = weights + batch * shape.inputs * pixels
        return Work(flops=flops, read=size * read, written=size * batch * shape.outputs * results)

    def footprint(self, case: Case) -> int:
        work = self.work(case)
        return 4 * (work.read + work.written)

    def inputs(self, case: Case) -> Inputs:
        shape, dtype, rng = LayerShape.parse(case["layer"]), case["dtype"], np.random.default_rng(0)
        image = rng.standard_normal((shape.inputs, *shape.size), dtype)
        if case["layout"] == "nhwc":
            image = np.moveaxis(image, 0, -1)
        x = np.ascontiguousarray(np.multiply.outer(_scales(case["batch"]).astype(dtype), image))
        weight = rng.standard_normal(shape.weight_shape, dtype)
        weight /= math.sqrt(weight.size / shape.outputs)
        bias = rng.standard_normal(shape.outputs, dtype)
        options = shape.options | {"transposed": shape.transposed}
        return {"x": x, "weight": weight, "bias": bias, "options": options}

    def check(self, case: Case, inputs: Inputs) -> Check:
        shape = LayerShape.parse(case["layer"])
        image, weight = _nchw(case, inputs["x"])[0], inputs["weight"]
        return _LayerCheck(
            products=_in_float64(shape, image, weight),
            magnitudes=_in_float64(shape, abs(image), abs(weight)),
            bias=inputs["bias"].reshape(-1, *[1] * len(shape.size)),
            batch=case["batch"],
            channels_last=case["layout"] == "nhwc",
        )

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        x, weight, bias, options = inputs.values()
        layer = fastconv.nn.Conv(weight, bias, **options, method=method, workers=case.workers)
        return Call(partial(layer, _nchw(case, x)))

    def peers(self) -> list[Backend]:
        return [
            Backend(
                "torch.eager",
                _torch_eager,
                note="torch.nn.functional, weights in the input's layout.",
            ),
            Backend(
                "torch.packed", _torch_packed, note="oneDNN with weights reordered beforehand."
            ),
            Backend(
                "onnxruntime", _onnxruntime, note="One node, with every graph optimisation on."
            ),
        ]


def _nchw(case: Case, array: np.ndarray) -> np.ndarray:
    return np.moveaxis(array, -1, 1) if case["layout"] == "nhwc" else array


def _tensors(case: Case, inputs: Inputs) -> tuple[Any, ...]:
    """PyTorch, then the input, weight and bias in its own aligned memory."""
    torch = _peers.torch(case.workers)
    x, weight, bias = (torch.from_numpy(inputs[name]).clone() for name in ("x", "weight", "bias"))
    if case["layout"] == "nhwc":
        x, weight = x.movedim(-1, 1), weight.movedim(1, -1).contiguous().movedim(-1, 1)
    return torch, x, weight, bias


def _torch_eager(case: Case, inputs: Inputs) -> Call:
    shape, (torch, *tensors) = LayerShape.parse(case["layer"]), _tensors(case, inputs)
    name = f"conv{'_transpose' * shape.transposed}{len(shape.size)}d"
    convolve = partial(getattr(torch.nn.functional, name), *tensors, **shape.options)
    if case["layout"] == "nhwc" and len(shape.size) == 1:  # which PyTorch has no format for
        return Call(lambda: convolve().movedim(1, -1).contiguous().movedim(-1, 1))
    return Call(convolve)


def _torch_packed(case: Case, inputs: Inputs) -> Call:
    shape, (torch, *tensors) = LayerShape.parse(case["layer"]), _tensors(case, inputs)
    if (
        not torch.backends.mkldnn.is_available()
        or case["dtype"] != "float32"
        or len(shape.size) == 1
    ):
        raise Unsupported("it packs only float32 weights in 2-D and 3-D, for oneDNN")
    return packed_torch_call(
        torch, tensors, shape.options, shape.transposed, case["layout"] == "nhwc"
    )


def _per_axis(options: dict[str, Any], ndim: int) -> list[list[int]]:
    return [
        np.broadcast_to(options[name], ndim).tolist() for name in ("padding", "stride", "dilation")
    ]


def packed_torch_call(
    torch: Any, tensors: list, options: dict[str, Any], transposed: bool, nhwc: bool
) -> Call:
    """What `torch.compile` emits for channels last, and `optimize_for_inference` otherwise."""
    x, weight, bias = tensors
    ndim, mkldnn = x.ndim - 2, torch.ops.mkldnn
    padding, stride, dilation = _per_axis(options, ndim)
    if transposed:
        settings = padding, [0] * ndim, stride, dilation, options["groups"]
        packed = mkldnn._reorder_convolution_transpose_weight(weight, *settings, x.shape)
        run = partial(
            mkldnn._convolution_transpose_pointwise, x, packed, bias, *settings, "none", [], ""
        )
        return Call(run if nhwc else lambda: run().contiguous())
    steps = padding, stride, dilation, options["groups"]
    if nhwc:
        packed = mkldnn._reorder_convolution_weight(weight, *steps, x.shape)
        return Call(partial(mkldnn._convolution_pointwise, x, packed, bias, *steps, "none", [], ""))
    packed = getattr(torch._C._nn, f"mkldnn_reorder_conv{ndim}d_weight")(weight.to_mkldnn(), *steps)
    return Call(lambda: torch.mkldnn_convolution(x.to_mkldnn(), packed, bias, *steps).to_dense())


def _onnxruntime(case: Case, inputs: Inputs) -> Call:
    if case["dtype"] != "float32":
        raise Unsupported("its CPU layers are float32 only")
    shape, nhwc = LayerShape.parse(case["layer"]), case["layout"] == "nhwc"
    run = onnx_call(inputs, shape.options, shape.transposed, nhwc, case.workers)
    return Call(run, collect=lambda results: _nchw(case, results[0]))


def onnx_call(
    inputs: Inputs, options: dict[str, Any], transposed: bool, nhwc: bool, workers: int | None
) -> partial:
    """With `nhwc`, the channels are the last axis of `inputs["x"]` and of the result."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    ndim = inputs["x"].ndim - 2
    padding, stride, dilation = _per_axis(options, ndim)
    layer = partial(
        helper.make_node,
        "ConvTranspose" if transposed else "Conv",
        strides=stride,
        pads=padding * 2,
        dilations=dilation,
        group=options["groups"],
    )
    nodes = [layer(["x", "weight", "bias"], ["y"])]
    if nhwc:  # the optimiser folds these into its own reordering
        nodes = [
            helper.make_node("Transpose", ["x"], ["a"], perm=[0, ndim + 1, *range(1, ndim + 1)]),
            layer(["a", "weight", "bias"], ["b"]),
            helper.make_node("Transpose", ["b"], ["y"], perm=[0, *range(2, ndim + 2), 1]),
        ]
    graph = helper.make_graph(
        nodes,
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, inputs["x"].shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(inputs[name], name) for name in ("weight", "bias")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = workers or 0
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), settings, ["CPUExecutionProvider"]
    )
    return partial(session.run, ["y"], {"x": inputs["x"]})


OPERATIONS = [CnnLayer()]
