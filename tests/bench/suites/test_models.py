import numpy as np
import pytest

from fastconv.bench.case import BenchError
from fastconv.bench.operations.layers import LayerShape
from fastconv.bench.suites import load_suite

onnx = pytest.importorskip("onnx")


def save(path, layers, shape=("batch", 4, 12, 10)):
    """A chain of layers, each as its kind, its weight's shape and its attributes."""
    helper, nodes, weights = onnx.helper, [], []
    for at, (kind, weight, attributes) in enumerate(layers):
        weights.append(onnx.numpy_helper.from_array(np.ones(weight, np.float32), f"w{at}"))
        nodes.append(helper.make_node(kind, [f"x{at}", f"w{at}"], [f"x{at + 1}"], **attributes))
    first = helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, shape)
    last = helper.make_tensor_value_info(f"x{len(layers)}", onnx.TensorProto.FLOAT, None)
    model = helper.make_model(helper.make_graph(nodes, "net", [first], [last], weights))
    onnx.save(model, path)
    return onnx.shape_inference.infer_shapes(model).graph.output[0].type.tensor_type.shape.dim


@pytest.mark.parametrize(
    ("kind", "weight", "attributes", "spelled"),
    [
        ("Conv", (6, 2, 1, 7), {"pads": [0, 3, 0, 3], "group": 2}, "12x10:4-6:k1x7g2 half"),
        ("Conv", (6, 4, 3, 3), {"strides": [2, 1], "dilations": [1, 2]}, "12x10:4-6:k3s2x1d1x2 0"),
        ("Conv", (6, 4, 3, 3), {"strides": [2, 2], "pads": [0, 0, 1, 1]}, "13x11:4-6:k3s2 0"),
        ("Conv", (6, 4, 4, 3), {"auto_pad": "SAME_UPPER"}, "13x10:4-6:k4x3 1"),
        ("ConvTranspose", (4, 3, 4, 4), {"strides": [2, 2], "pads": [1] * 4}, "12x10:4-3:k4s2t 1"),
        (
            "ConvTranspose",
            (4, 3, 3, 3),
            {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]},
            "12x10:4-3:k3s2to1 half",
        ),
    ],
)
def test_a_layer_has_the_models_shapes(tmp_path, kind, weight, attributes, spelled):
    result = save(path := tmp_path / "net.onnx", [(kind, weight, attributes)])
    (case,) = load_suite(path)
    assert f"{case['layer']} {case['padding']}" == spelled
    assert LayerShape.of(case).result_size == tuple(axis.dim_value for axis in result[2:])


def test_repeats_are_counted_and_open_lengths_asked_for(tmp_path):
    layers = [("Conv", (4, 4, 1, 1), {})] * 3 + [("ConvInteger", (4, 4, 1, 1), {})]
    save(path := tmp_path / "net.onnx", layers, (2, 4, "height", "width"))
    with pytest.raises(BenchError, match="give them with --size"):
        load_suite(path)
    (case,) = load_suite(path, {"size": ["5x6"]})
    assert (case["layer"], case["batch"], case["count"]) == ("5x6:4-4:k1", 2, 3)
    assert case.remark == "net.onnx: 3 convolutions, 1 distinct. Left out: 1 ConvInteger."


@pytest.mark.parametrize(
    ("content", "message"), [(b"text", "cannot read"), (b"", "no convolution")]
)
def test_a_file_that_is_no_model_is_named(tmp_path, content, message):
    (path := tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(BenchError, match=message):
        load_suite(path)
