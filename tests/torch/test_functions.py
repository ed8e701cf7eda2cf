import itertools
import subprocess
import sys

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.nn import functional
from torch.testing import assert_close

import fastconv.torch as ours
from fastconv.torch import operators, tensors

# The function, the shapes of the input and the weight, and the options.
LAYERS = [
    ("conv1d", (2, 4, 9), (6, 2, 3), {"stride": 2, "padding": 3, "groups": 2}),
    ("conv1d", (3, 9), (2, 3, 4), {"padding": "same"}),
    ("conv2d", (2, 3, 8, 7), (2, 3, 3, 2), {"stride": (3, 2), "dilation": (1, 2), "padding": [1]}),
    ("conv2d", (1, 3, 5, 6), (6, 1, 2, 3), {"padding": "same", "dilation": 3, "groups": 3}),
    ("conv3d", (1, 2, 4, 5, 4), (3, 2, 2, 3, 1), {"stride": 2, "padding": "valid"}),
    ("conv_transpose1d", (2, 2, 5), (2, 3, 3), {"dilation": 3, "output_padding": 2}),
    ("conv_transpose2d", (2, 4, 3, 4), (4, 1, 3, 2), {"stride": 2, "padding": 1, "groups": 2}),
    ("conv_transpose3d", (2, 2, 3, 2), (2, 2, 1, 2, 3), {"stride": 3, "output_padding": (2, 0, 1)}),
]
X, W = torch.randn(2, 3, 6, 6), torch.randn(4, 3, 3, 3)


def leaves(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def channels_last(tensor):
    layout = torch.channels_last if tensor.dim() == 4 else torch.channels_last_3d
    return tensor.to(memory_format=layout) if tensor.dim() > 3 else tensor


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("name", "x", "weight", "options"), LAYERS)
def test_values_and_two_orders_of_gradients(name, x, weight, options, served):
    outputs = weight[1] * options.get("groups", 1) if "transpose" in name else weight[0]
    inputs = leaves(x, weight, outputs)

    def layer(*arguments):
        return getattr(ours, name)(*arguments, **options)

    assert_close(layer(*inputs), getattr(functional, name)(*inputs, **options))
    assert served == [weight]
    assert gradcheck(layer, inputs, fast_mode=True)
    assert gradgradcheck(layer, inputs, fast_mode=True)


@pytest.mark.parametrize("transposed", [False, True])
def test_opcheck(transposed):
    x, weight, bias = leaves((2, 4, 6, 5), (4, 2, 3, 2), 4, dtype=torch.float32)
    x = channels_last(x.detach()).requires_grad_() if transposed else x
    settings = [2, 1], [1, 0], [1, 2], transposed, [int(transposed), 0], 2
    torch.library.opcheck(operators.convolution, (x, weight, bias, *settings))
    y = operators.convolution(x, weight, bias, *settings).detach().requires_grad_()
    torch.library.opcheck(operators.weight_gradient, (y, x, weight.detach(), *settings))


@pytest.mark.parametrize(
    ("name", "x", "weight", "padding"),
    [
        ("conv2d", (3, 70, 19, 22), (17, 70, 3, 3), (1, 4)),
        ("conv_transpose2d", (2, 16, 9, 5), (16, 130, 3, 1), (2, 0)),
        ("conv1d", (2, 16, 301), (33, 16, 3), 0),
        ("conv3d", (2, 16, 3, 6, 7), (16, 16, 2, 3, 3), (2, 1, 0)),
    ],
)
def test_winograds_weight_gradient(name, x, weight, padding, monkeypatch):
    x, weight = torch.randn(x), torch.randn(weight)
    exact = weight.double().requires_grad_()
    y = getattr(functional, name)(x.double(), exact, padding=padding)
    gradient = torch.randn(y.shape)
    (expected,) = torch.autograd.grad(y, exact, gradient.double())
    monkeypatch.setattr(torch.ops.aten, "convolution_backward", None)
    for layout in torch.clone, channels_last:
        leaf = layout(weight).detach().requires_grad_()
        getattr(ours, name)(layout(x), leaf, padding=padding).backward(gradient)
        assert (leaf.grad - expected).abs().max() < 1e-5 * expected.abs().max()


def test_a_nan_reaches_only_its_own_taps_of_the_gradient():
    x, weight = leaves((1, 16, 8, 8), (16, 16, 3, 3), dtype=torch.float32)
    x.data[0, 5, 0, 0] = torch.nan
    ours.conv2d(x, weight).sum().backward()
    assert weight.grad.isnan().nonzero()[:, 1:].unique(dim=0).tolist() == [[5, 0, 0]]


@pytest.mark.parametrize(("channels", "taps"), [(1, 3), (3, 1), (3, 3)])
def test_the_result_has_pytorchs_memory_format(channels, taps):
    x, weight = torch.randn(2, channels, 6, 5), torch.randn(4, channels, taps, taps)
    for one, other in itertools.product([torch.clone, channels_last], repeat=2):
        for arguments in (one(x), other(weight)), (one(x)[..., ::2], other(weight)):
            assert_close(ours.conv2d(*arguments), functional.conv2d(*arguments), check_stride=True)


def test_tensors_stay_usable():
    x, (weight,) = X.clone(), leaves(W.shape, dtype=torch.float32)
    ours.conv2d(x, weight).relu_().sum().backward()
    assert x.resize_(1000).shape == (1000,)
    y = ours.conv2d(x := X.clone(), weight)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_what_we_cannot_serve_goes_to_pytorch(served):
    def tangent(conv):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(conv(forward_ad.make_dual(X, X), W)).tangent

    for way in [
        lambda conv: conv(X.bfloat16(), W.bfloat16()),
        lambda conv: conv(X * 1j, W * 1j),
        lambda conv: conv(X.to("meta"), W.to("meta")),
        lambda conv: conv(X[:0], W),
        torch.autocast("cpu")(lambda conv: conv(X, W)),
        lambda conv: torch.vmap(torch.func.grad(lambda w, x: conv(x, w).sum()), (None, 0))(W, X),
        tangent,
    ]:
        assert_close(way(ours.conv2d), way(functional.conv2d))
    assert not served


@pytest.mark.parametrize(
    "change",
    [
        {"weight": W.double()},
        {"weight": W[:, :2]},
        {"input": X[0, 0]},
        {"input": X.numpy()},
        {"bias": torch.ones(3)},
        {"stride": 0},
        {"stride": 1.0},
        {"stride": 2, "padding": "same"},
        {"padding": (1, 1, 1)},
        {"padding": "causal"},
        {"dilation": 4},
        {"groups": 0},
    ],
)
def test_errors_are_pytorchs(change):
    arguments = {"input": X, "weight": W} | change
    with pytest.raises((RuntimeError, TypeError)) as expected:
        functional.conv2d(**arguments)
    with pytest.raises(expected.type):
        ours.conv2d(**arguments)


THREADS = """
import os, sys, fastconv
assert "torch" not in sys.modules
import torch, fastconv.torch
from fastconv.cpu.runtime.pool import shared_pool

x, w = torch.randn(2, 32, 40, 40), torch.randn(32, 32, 3, 3)
results = []
for threads in 1, 3, 2:
    torch.set_num_threads(threads)
    results.append(fastconv.torch.conv2d(x, w).numpy().tobytes())
    assert torch.get_num_threads() == threads
assert len(set(results)) == 1 and shared_pool().threads == 0
if not os.fork():
    import signal
    signal.alarm(100)
    os._exit(fastconv.torch.conv2d(x, w).numpy().tobytes() != results[0])
assert os.wait()[1] == 0
loader = torch.utils.data.DataLoader(
    [x], num_workers=1, collate_fn=lambda batch: fastconv.torch.conv2d(batch[0], w), timeout=100
)
assert next(iter(loader)).numpy().tobytes() == results[0]
"""


@pytest.mark.skipif(not tensors._OPENMP or sys.platform != "linux", reason="needs OpenMP and fork")
def test_pytorchs_threads_do_the_work_but_not_after_a_fork():
    subprocess.run([sys.executable, "-c", THREADS], check=True)
