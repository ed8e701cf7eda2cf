"""CNN layers with a bias, as `nn.Conv` or as a function, beside PyTorch and ONNX Runtime."""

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
    r"(?P<size>\d+(x\d+){0,2}):(?P<inputs>\d+)-(?P<outputs>\d+):k(?P<kernel>\d+(x\d+){0,2})"
    r"(s(?P<stride>\d+))?(d(?P<dilation>\d+))?(g(?P<groups>\d+))?(?P<transposed>t)?"
)


class LayerShape(NamedTuple):
    """A layer as "56x56:64-128:k3s2" spells it."""

    size: tuple[int, ...]
    inputs: int
    outputs: int
    kernel: tuple[int, ...]
    stride: int
    dilation: int
    groups: int
    transposed: bool
    padded: bool = True  # odd kernels by half; even ones never are

    @classmethod
    def parse(cls, spelling: str) -> "LayerShape":
        if not (match := _SPELLING.fullmatch(spelling)):
            raise ValueError(spelling)
        size, kernel = (tuple(map(int, match[name].split("x"))) for name in ("size", "kernel"))
        names = "inputs", "outputs", "stride", "dilation", "groups"
        numbers: dict[str, Any] = {name: int(match[name] or 1) for name in names}
        if min(*size, *kernel, *numbers.values()) < 1 or len(kernel) not in (1, len(size)):
            raise ValueError(spelling)
        kernel *= len(size) // len(kernel)
        return cls(size=size, kernel=kernel, transposed=bool(match["transposed"]), **numbers)

    @classmethod
    def of(cls, case: Case) -> "LayerShape":
        return cls.parse(case["layer"])._replace(padded=case["padding"] == "half")

    @property
    def padding(self) -> tuple[int, ...]:
        return tuple(k // 2 * self.dilation if k % 2 and self.padded else 0 for k in self.kernel)

    @property
    def result_size(self) -> tuple[int, ...]:
        reaches = [
            (k - 1) * self.dilation - 2 * p for k, p in zip(self.kernel, self.padding, strict=True)
        ]
        axes = zip(self.size, reaches, strict=True)
        if self.transposed:
            return tuple((n - 1) * self.stride + reach + 1 for n, reach in axes)
        return tuple((n - reach - 1) // self.stride + 1 for n, reach in axes)

    @property
    def weight_shape(self) -> tuple[int, ...]:
        whole, split = (self.inputs, self.outputs)[:: 1 if self.transposed else -1]
        return whole, split // self.groups, *self.kernel

    @property
    def function(self) -> str:
        return f"conv{'_transpose' * self.transposed}{len(self.size)}d"

    @property
    def options(self) -> dict[str, Any]:
        padding = self.padding[0] if len(set(self.padding)) == 1 else self.padding
        return {
            "stride": self.stride,
            "padding": padding,
            "dilation": self.dilation,
            "groups": self.groups,
        }


def _spelling(value: Any) -> str:
    LayerShape.parse(str(value))
    return str(value)


def _scales(batch: int) -> np.ndarray:
    """Images are exact multiples of the first, so one image's sums can check them all."""
    return (-1.0) ** np.arange(batch) * 2.0 ** (np.arange(batch) // 2 % 8)


def _in_float64(shape: LayerShape, image: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """One matrix product for each tap, gathered from the image or scattered to the result."""
    groups = shape.groups
    image, weight = image.astype(np.float64), weight.astype(np.float64)
    weight = weight.reshape(groups, -1, *weight.shape[1:])
    counts = shape.size if shape.transposed else shape.result_size
    y = np.zeros((shape.outputs, *shape.result_size))
    padded = np.pad(y if shape.transposed else image, [(p, p) for p in (0, *shape.padding)])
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
    inside = map(slice, shape.padding, np.add(shape.padding, shape.result_size))
    return padded[:, *inside] if shape.transposed else y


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
        "layout": choice("nchw", "nhwc", "strided", "cropped"),
        "dtype": FLOATS,
        "padding": choice("half", "none"),
        "call": choice("prepared", "function"),
    }
    axes = ("layer", "batch")
    family = "layer"

    def validate(self, case: Case) -> None:
        shape = LayerShape.of(case)
        if shape.inputs % shape.groups or shape.outputs % shape.groups:
            raise ValueError("the groups must divide both numbers of channels")
        if min(shape.result_size) < 1:
            raise ValueError("the kernel is larger than the image")

    def work(self, case: Case) -> Work:
        shape, batch = LayerShape.of(case), case["batch"]
        size, weights = np.dtype(case["dtype"]).itemsize, math.prod(shape.weight_shape)
        pixels, results = math.prod(shape.size), math.prod(shape.result_size)
        flops = 2.0 * weights * batch * (pixels if shape.transposed else results)
        read = weights + batch * shape.inputs * pixels
        return Work(flops=flops, read=size * read, written=size * batch * shape.outputs * results)

    def footprint(self, case: Case) -> int:
        work = self.work(case)
        return 4 * (work.read + work.written)

    def inputs(self, case: Case) -> Inputs:
        shape, dtype, rng = LayerShape.of(case), case["dtype"], np.random.default_rng(0)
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
        shape = LayerShape.of(case)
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
        if case["call"] == "function":
            shape, arrays = LayerShape.of(case), (_nchw(case, x), weight, bias)
            function = partial(getattr(fastconv.nn, shape.function), **shape.options)
            return Call(partial(function, *arrays, method=method, workers=case.workers))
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
    if not inputs["x"].flags.c_contiguous:  # which the copy would be
        x = torch.from_numpy(inputs["x"])
    if case["layout"] == "nhwc":
        x, weight = x.movedim(-1, 1), weight.movedim(1, -1).contiguous().movedim(-1, 1)
    return torch, x, weight, bias


def _torch_eager(case: Case, inputs: Inputs) -> Call:
    shape, (torch, *tensors) = LayerShape.of(case), _tensors(case, inputs)
    convolve = partial(getattr(torch.nn.functional, shape.function), *tensors, **shape.options)
    if case["layout"] == "nhwc" and len(shape.size) != 2:  # where PyTorch may not keep the layout
        return Call(lambda: convolve().movedim(1, -1).contiguous().movedim(-1, 1))
    return Call(convolve)


def _torch_packed(case: Case, inputs: Inputs) -> Call:
    """What `torch.compile` emits for channels last, and `optimize_for_inference` otherwise."""
    shape, (torch, x, weight, bias) = LayerShape.of(case), _tensors(case, inputs)
    if (
        not torch.backends.mkldnn.is_available()
        or case["dtype"] != "float32"
        or len(shape.size) == 1
    ):
        raise Unsupported("it packs only float32 weights in 2-D and 3-D, for oneDNN")
    ndim, nhwc, mkldnn = x.ndim - 2, case["layout"] == "nhwc", torch.ops.mkldnn
    padding, stride, dilation = shape.padding, [shape.stride] * ndim, [shape.dilation] * ndim
    if shape.transposed:
        settings = padding, [0] * ndim, stride, dilation, shape.groups
        packed = mkldnn._reorder_convolution_transpose_weight(weight, *settings, x.shape)
        run = partial(
            mkldnn._convolution_transpose_pointwise, x, packed, bias, *settings, "none", [], ""
        )
        return Call(run if nhwc else lambda: run().contiguous())
    steps = padding, stride, dilation, shape.groups
    if nhwc:
        packed = mkldnn._reorder_convolution_weight(weight, *steps, x.shape)
        return Call(partial(mkldnn._convolution_pointwise, x, packed, bias, *steps, "none", [], ""))
    packed = getattr(torch._C._nn, f"mkldnn_reorder_conv{ndim}d_weight")(weight.to_mkldnn(), *steps)
    return Call(lambda: torch.mkldnn_convolution(x.to_mkldnn(), packed, bias, *steps).to_dense())


def _onnxruntime(case: Case, inputs: Inputs) -> Call:
    if case["dtype"] != "float32":
        raise Unsupported("its CPU layers are float32 only")
    shape, nhwc = LayerShape.of(case), case["layout"] == "nhwc"
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    ndim = len(shape.size)
    layer = partial(
        helper.make_node,
        "ConvTranspose" if shape.transposed else "Conv",
        strides=[shape.stride] * ndim,
        pads=shape.padding * 2,
        dilations=[shape.dilation] * ndim,
        group=shape.groups,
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
    settings.intra_op_num_threads = case.workers or 0
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), settings, ["CPUExecutionProvider"]
    )
    run = partial(session.run, ["y"], {"x": inputs["x"]})
    return Call(run, collect=lambda results: _nchw(case, results[0]))


OPERATIONS = [CnnLayer()]
