import copy
import io
import pickle
import runpy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, parametrize
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from fastconv.bench.operations import operations
from fastconv.bench.suites.tables import expand
from fastconv.torch import convert, modules
from tests.checks import ROOT

X = torch.randn(2, 4, 9, 8)


@pytest.fixture
def every_layer(monkeypatch, served):
    """As `served`, with small layers converted too."""
    for name in "FLOAT64_PRODUCTS", "INFERENCE_PRODUCTS", "TRAINING_PRODUCTS":
        monkeypatch.setattr(modules, name, 0)
    return served


class Standardized(nn.Conv2d):
    def forward(self, x, gain=1.0):
        return gain * functional.conv2d(x, weight=self.weight - self.weight.mean(), padding="same")


def network():
    layers = nn.Conv2d(4, 16, 3), nn.BatchNorm2d(16), nn.Tanh(), nn.ConvTranspose2d(16, 16, 3)
    return nn.Sequential(*layers, Standardized(16, 2, 3, bias=False))


def with_twin(model):
    return model, convert(copy.deepcopy(model))


def test_parameters_state_and_hooks_are_kept(every_layer):
    model, seen = network(), []
    model[0].register_forward_hook(lambda *arguments: seen.append(arguments[0]))
    parameters, state, y = list(model.parameters()), list(model.state_dict()), model(X)
    assert convert(convert(model)) is model
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert list(model.state_dict()) == state
    assert_close(model(X), y)
    assert (len(every_layer), seen) == (3, [model[0]] * 2)
    assert isinstance(model[4], Standardized)
    assert repr(model).count("on fastconv") == 3
    assert not model[4](torch.ones(1, 16, 4, 4), gain=0).any()
    assert model[3](torch.ones(1, 16, 4, 4), output_size=(6, 6)).shape == (1, 16, 6, 6)
    with pytest.raises(TypeError, match="not OrderedDict"):
        convert(model.state_dict())


def test_copies_are_converted_and_independent(every_layer):
    model = convert(network()[:4].eval())
    size, file = len(pickle.dumps(model)), io.BytesIO()
    with torch.no_grad():
        y = model(X)
        assert len(pickle.dumps(model)) < size + 100
        torch.save(model, file)
        twins = copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)
        model[0].weight.zero_()
        assert all(torch.equal(twin(X), y) for twin in twins)
    assert len(every_layer) == 6


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_training_takes_the_same_steps(layout, every_layer):
    models = with_twin(network().to(memory_format=layout))
    for model in models:
        optimizer = torch.optim.SGD(model.parameters(), 0.01, fused=True)
        for _ in range(3):
            optimizer.zero_grad()
            (model(X) - 1).square().mean().backward()
            optimizer.step()
    assert every_layer
    assert_close(*(model.state_dict() for model in models))
    assert_close(*(model(X) for model in models), check_stride=True)


def fused_step(layer):
    layer.weight.grad = torch.ones_like(layer.weight)
    torch.optim.Adam([layer.weight], 0.1, fused=True).step()


def swap_two_weights(layer):
    flat = layer.weight.detach().numpy().ravel()
    flat[[2, 4]] = flat[[4, 2]]


@pytest.mark.parametrize(
    "change",
    [
        fused_step,
        swap_two_weights,
        lambda layer: layer.weight.data.neg_(),
        lambda layer: layer.weight.data.view(-1)[-1].add_(1),
        lambda layer: layer.bias.data.add_(1),
        lambda layer: setattr(layer.weight, "data", layer.weight.data.transpose(2, 3)),
        lambda layer: setattr(layer, "dilation", (2, 1)),
    ],
)
@torch.no_grad()
def test_weights_are_never_stale(change, every_layer):
    layer, x = convert(nn.Conv2d(33, 63, 3)), torch.randn(1, 33, 40, 40)
    assert torch.equal(layer(x), layer(x))
    change(layer)
    expected = functional.conv2d(x, layer.weight, layer.bias, dilation=layer.dilation)
    assert_close(layer(x), expected, atol=1e-4, rtol=0)
    assert len(every_layer) == 3


@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
def test_gradients_through_padding_modes(mode, every_layer):
    plain, layer = with_twin(nn.Conv2d(4, 2, 3, 2, 2, (1, 2), 2, padding_mode=mode).double())
    x = X.double().requires_grad_()
    assert_close(layer(x), plain(x))
    assert every_layer
    assert torch.autograd.gradcheck(
        lambda x, *_: layer(x), (x, *layer.parameters()), fast_mode=True
    )


def test_parametrizations_before_and_after_and_lazy_modules(every_layer):
    plain, before = with_twin(parametrizations.weight_norm(nn.Conv2d(4, 4, 3)))
    assert_close(before(X), y := plain(X))
    assert len(every_layer) == 1
    assert_close(parametrize.remove_parametrizations(before, "weight")(X), y)
    assert_close(parametrizations.weight_norm(before)(X), y)
    assert_close(plain(X), y)
    lazy = convert(nn.LazyConv2d(4, 3))
    assert_close(lazy(X), lazy(X))
    assert len(every_layer) == 5


def test_flops_are_counted_as_before(every_layer):
    totals = []
    for model in with_twin(network()):
        with FlopCounterMode(display=False) as counter:
            model(X).sum().backward()
        totals.append(counter.get_total_flops())
    assert totals[0] == totals[1] > 0


def test_small_and_pointwise_layers_stay_with_pytorch(served):
    x = torch.randn(1, 64, 56, 56)
    for layer in nn.Conv2d(64, 1, 2), nn.Conv2d(64, 512, 1), nn.Conv2d(64, 64, 3):
        convert(layer)(x)
    assert served == [(64, 64, 3, 3)]


def test_compile_keeps_our_operators_in_one_graph(every_layer):
    plain, model = with_twin(network())
    torch.compiler.reset()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for each in plain, compiled:
        each(X).square().mean().backward()
    assert len(every_layer) == 5
    assert_close(*([p.grad for p in each.parameters()] for each in (plain, model)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_exported_programs_hold_only_pytorchs_operators(every_layer):
    plain, model = with_twin(network()[:4].eval())
    for program in (
        torch.export.export(model, (X,)).module(),
        torch.jit.trace(model, X, check_trace=False),
        torch.jit.script(model),
    ):
        assert_close(program(X), plain(X))
    assert not every_layer
    assert_close(torch.fx.symbolic_trace(model)(X), plain(X))


def test_the_resnet_example(served):
    example = runpy.run_path(str(ROOT / "examples" / "resnet18.py"))
    x = example["load_image"](example["PHOTOGRAPH"])
    assert example["compare"](example["ResNet18"](), x, repeats=1) < 1e-5
    assert len(served) == 2 * 17


def test_the_bench_checks_a_training_step():
    operation = operations()["network"]
    case = next(expand({"operation": "network", "network": "unet", "step": "training"}, suite=""))
    inputs = {"x": operation.inputs(case)["x"][..., :64, :64].copy()}
    call, check = operation.call(case, inputs, "auto"), operation.check(case, inputs)
    results = call.collect(call.run())
    assert not check(results).complaint()
    results[4] = results[4][..., ::-1]
    assert check(results).complaint()
