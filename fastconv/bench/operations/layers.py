"""CNN layers with a bias, as `nn.Conv` or as a function, beside PyTorch and ONNX Runtime."""

import math
import re
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import fastconv

from .. import images
from ..accuracy import Accuracy, Check, Expected, precision, widened
from ..case import Case, Key, choice, integer, text, word
from ..operation import Backend, Call, Inputs, Operation, Unsupported, Work
from . import _peers
from ._grid import NUMBERS

_LENGTHS = r"\d+(?:x\d+){0,2}"
_SPELLING = re.compile(
    rf"(?P<size>{_LENGTHS}):(?P<inputs>\d+)-(?P<outputs>\d+):k(?P<kernel>{_LENGTHS})"
    rf"(s(?P<stride>{_LENGTHS}))?(d(?P<dilation>{_LENGTHS}))?(g(?P<groups>\d+))?"
    rf"((?P<transposed>t)(o(?P<extra>{_LENGTHS}))?)?"
)


def _per_axis(spelling: str, ndim: int) -> tuple[int, ...]:
    lengths = tuple(map(int, spelling.split("x")))
    if len(lengths) not in (1, ndim):
        raise ValueError(f"{spelling} has neither one length nor {ndim}")
    return lengths * (ndim // len(lengths))


class LayerShape(NamedTuple):
    """A layer as "56x56:64-128:k3s2" spells it."""

    size: tuple[int, ...]
    inputs: int
    outputs: int
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    transposed: bool
    extra: tuple[int, ...]  # a transposed layer's output padding
    padding: tuple[int, ...]

    @classmethod
    def parse(cls, spelling: str, padding: str = "half") -> "LayerShape":
        if not (match := _SPELLING.fullmatch(spelling)):
            raise ValueError(spelling)
        ndim, names = match["size"].count("x") + 1, ("size", "kernel", "stride", "dilation")
        fields: dict[str, Any] = {name: _per_axis(match[name] or "1", ndim) for name in names}
        fields |= {name: int(match[name] or 1) for name in ("inputs", "outputs", "groups")}
        if min(map(np.min, fields.values())) < 1:
            raise ValueError(spelling)
        if padding == "half":  # for odd kernels; even ones are not padded
            axes = zip(fields["kernel"], fields["dilation"], strict=True)
            fields["padding"] = tuple(k // 2 * dilation * (k % 2) for k, dilation in axes)
        else:
            fields["padding"] = _per_axis(padding.replace("none", "0"), ndim)
        extra = _per_axis(match["extra"] or "0", ndim)
        return cls(transposed=bool(match["transposed"]), extra=extra, **fields)

    @classmethod
    def of(cls, case: Case) -> "LayerShape":
        return cls.parse(case["layer"], case["padding"])

    @property
    def result_size(self) -> tuple[int, ...]:
        taps = zip(self.kernel, self.dilation, self.padding, strict=True)
        reaches = [(k - 1) * dilation - 2 * padding for k, dilation, padding in taps]
        axes = zip(self.size, reaches, self.stride, self.extra, strict=True)
        if self.transposed:
            return tuple((n - 1) * step + reach + 1 + extra for n, reach, step, extra in axes)
        return tuple((n - reach - 1) // step + 1 for n, reach, step, _ in axes)

    @property
    def weight_shape(self) -> tuple[int, ...]:
        whole, split = (self.inputs, self.outputs)[:: 1 if self.transposed else -1]
        return whole, split // self.groups, *self.kernel

    @property
    def function(self) -> str:
        return f"conv{'_transpose' * self.transposed}{len(self.size)}d"

    @property
    def options(self) -> dict[str, Any]:
        axes = {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}
        axes |= {"output_padding": self.extra} if any(self.extra) else {}
        options = {name: each if len(set(each)) > 1 else each[0] for name, each in axes.items()}
        return options | {"groups": self.groups}


def _spelling(value: Any) -> str:
    LayerShape.parse(spelling := word(value).replace("×", "x"))
    return spelling


def _padding(value: Any) -> str:
    if not re.fullmatch(f"half|none|{_LENGTHS}", spelling := word(value).replace("×", "x")):
        raise ValueError(value)
    return spelling


def _scales(case: Case) -> np.ndarray:
    """Images are exact multiples of the first, so one image's sums can check them all."""
    at = np.arange(case["batch"])
    if np.dtype(case["dtype"]).kind in "biu":  # which may have no sign, and little room
        return 1.0 - at % 2
    return (-1.0) ** at * 2.0 ** (at // 2 % 8)


def _in_float64(shape: LayerShape, image: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """One matrix product for each tap, gathered from the image or scattered to the result."""
    groups = shape.groups
    image, weight = widened(image), widened(weight)
    weight = weight.reshape(groups, -1, *weight.shape[1:])
    counts = shape.size if shape.transposed else shape.result_size
    y = np.zeros((shape.outputs, *shape.result_size), image.dtype)
    padded = np.pad(y if shape.transposed else image, [(p, p) for p in (0, *shape.padding)])
    for tap in np.ndindex(weight.shape[3:]):
        starts = np.multiply(tap, shape.dilation)
        spans = zip(starts, counts, shape.stride, strict=True)
        reached = padded[:, *(slice(a, a + n * step, step) for a, n, step in spans)]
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
    scales: np.ndarray
    margins: tuple[int, ...]
    channels_last: bool

    def __call__(self, result: Any) -> Accuracy:
        result = np.asarray(result)
        if result.shape != (shape := (len(self.scales), *self.products.shape)):
            return Accuracy.faulty(f"the result has shape {result.shape}, not {shape}")
        arrays = [self.products, self.magnitudes, self.bias]
        if self.channels_last:
            result = np.moveaxis(result, 1, -1)
            arrays = [np.ascontiguousarray(np.moveaxis(array, 0, -1)) for array in arrays]
        if not result.flags.c_contiguous:
            return Accuracy.faulty("the result does not have the layout of the input")
        (products, magnitudes, bias), found = arrays, None
        margins = (*self.margins, 0) if self.channels_last else (0, *self.margins)
        for number, (image, scale) in enumerate(zip(result, self.scales, strict=True)):
            values, sums = products * scale + bias, magnitudes * abs(scale) + abs(bias)
            check = Expected(values=values, sums=sums, dtype=bias.dtype.name, margins=margins)
            accuracy = check(image).placed(partial(self._position, number))
            found = Accuracy.worst(found or accuracy, accuracy)
        assert found
        return found

    def _position(self, image: int, *at: int) -> tuple[int, ...]:
        return (image, at[-1], *at[:-1]) if self.channels_last else (image, *at)


class CnnLayer(Operation):
    name = "layer"
    title = "CNN layers"
    keys = {  # noqa: RUF012
        "network": text(""),
        "layer": Key(
            expected='a layer such as "56x56:64-128:k3s2", then any of d2, g4, t and o1',
            parse=_spelling,
        ),
        "batch": integer(1),
        "layout": choice("nchw", "nhwc", "strided", "cropped"),
        "dtype": NUMBERS,
        "padding": Key(
            expected='half, none, or zeros as in 1 or "0x3"', parse=_padding, default="half"
        ),
        "call": choice("prepared", "function"),
        "count": integer(1),  # how many times a model has the layer
    }
    axes = ("layer", "batch")
    family = "layer"

    def validate(self, case: Case) -> None:
        shape = LayerShape.of(case)
        if shape.inputs % shape.groups or shape.outputs % shape.groups:
            raise ValueError("the groups must divide both numbers of channels")
        if min(shape.result_size) < 1:
            raise ValueError("the kernel is larger than the image")
        if any(np.greater_equal(shape.extra, np.maximum(shape.stride, shape.dilation))):
            raise ValueError("the output padding must be less than the stride or the dilation")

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
        real, floating = precision(dtype).dtype, np.result_type(dtype, np.float32)
        image = images.normal_in(rng.standard_normal((shape.inputs, *shape.size), real), dtype)
        if case["layout"] == "nhwc":
            image = np.moveaxis(image, 0, -1)
        x = np.ascontiguousarray(np.multiply.outer(_scales(case).astype(dtype), image))
        weight = rng.standard_normal(shape.weight_shape, real).astype(floating, copy=False)
        weight /= math.sqrt(weight.size / shape.outputs)
        bias = rng.standard_normal(shape.outputs, real).astype(floating, copy=False)
        options = shape.options | {"transposed": shape.transposed}
        return {"x": x, "weight": weight, "bias": bias, "options": options}

    def fresh(self, inputs: Inputs) -> Inputs:
        """Each image is rolled alike, so that they stay multiples of the first."""
        x = inputs["x"]
        return {"x": np.roll(x.reshape(len(x), -1), 1, axis=1).reshape(x.shape)}

    def flipped(self, inputs: Inputs) -> Inputs:
        return {"weight": np.flip(inputs["weight"], tuple(range(2, inputs["weight"].ndim)))}

    def check(self, case: Case, inputs: Inputs) -> Check:
        shape = LayerShape.of(case)
        image, weight = _nchw(case, inputs["x"])[0], inputs["weight"]
        return _LayerCheck(
            products=_in_float64(shape, image, weight),
            magnitudes=_in_float64(shape, abs(image), abs(weight)),
            bias=inputs["bias"].reshape(-1, *[1] * len(shape.size)),
            scales=_scales(case),
            margins=shape.padding,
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
    _peers.floats_only(inputs["x"], "its layers take floats of the weights' precision")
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
    nhwc, mkldnn = case["layout"] == "nhwc", torch.ops.mkldnn
    ndim, padding, stride, dilation = x.ndim - 2, shape.padding, shape.stride, shape.dilation
    if shape.transposed:
        settings = padding, shape.extra, stride, dilation, shape.groups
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
        strides=shape.stride,
        pads=shape.padding * 2,
        dilations=shape.dilation,
        group=shape.groups,
        output_padding=shape.extra if shape.transposed else None,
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
