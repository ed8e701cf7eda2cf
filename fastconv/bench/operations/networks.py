"""Whole PyTorch models after `fastconv.torch.convert`, beside the same models as they were."""

import importlib.util
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..accuracy import Accuracy, Check, Expected, SeveralChecks
from ..case import Case, choice, dtypes, integer
from ..operation import Backend, Call, Inputs, Operation, Work
from . import _peers

# The class, the side of its images, its weights, and its multiplications for one image.
NETWORKS = {
    "resnet18": ("ResNet18", 224, 11_689_512, 1_814_073_344),
    "unet": ("small_unet", 128, 1_927_042, 2_305_294_336),
}
# Rounding moves a few samples across a ReLU's corner, and each changes the gradients before it.
GRADIENT_ERROR = 0.05


def _step(case: Case, x: np.ndarray, converted: bool = False) -> Call:
    """The model's outputs, and after a training step each parameter's gradient too."""
    torch, trains = _peers.torch(case.workers), case["step"] == "training"
    from .. import networks

    layout = torch.channels_last if case["layout"] == "nhwc" else torch.contiguous_format
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = getattr(networks, NETWORKS[case["network"]][0])().train(trains)
    images = torch.from_numpy(x).clone(memory_format=layout)
    model.to(images.dtype, memory_format=layout)
    if converted:
        import fastconv.torch

        fastconv.torch.convert(model)
    # At a rate of 0 a step takes as long, and leaves the weights that the check knows.
    optimizer = torch.optim.SGD(model.parameters(), lr=0, fused=True) if trains else None

    @torch.enable_grad()
    def train() -> list:
        assert optimizer
        optimizer.zero_grad()
        scores = model(images)
        labels = torch.arange(scores[:, 0].numel()).view_as(scores[:, 0]) % scores.shape[1]
        torch.nn.functional.cross_entropy(scores, labels).backward()
        optimizer.step()
        return [scores.detach(), *(parameter.grad for parameter in model.parameters())]

    run = train if trains else torch.inference_mode()(lambda: [model(images)])
    return Call(run, collect=lambda tensors: [tensor.numpy() for tensor in tensors])


def _check_gradient(right: np.ndarray, result: np.ndarray) -> Accuracy:
    error = np.linalg.norm(result - right) / np.linalg.norm(right)
    if error <= GRADIENT_ERROR:
        return Accuracy(own=0, largest=0)
    return Accuracy.faulty(f"a gradient is off by {error:.1%} of its length")


def _nothing_to_check(_: Any) -> Accuracy:
    return Accuracy.faulty("the check needs PyTorch")


class Network(Operation):
    name = "network"
    title = "Whole PyTorch models"
    keys = {  # noqa: RUF012
        "network": replace(choice(*NETWORKS), default=None),  # so that every label names them
        "step": replace(choice("inference", "training"), default=None),
        "batch": integer(1),
        "layout": choice("nchw", "nhwc"),
        "dtype": dtypes("float32", "float64"),
    }
    axes = "batch", "network"

    def work(self, case: Case) -> Work:
        """A training step takes each product three times."""
        _, side, weights, products = NETWORKS[case["network"]]
        trains, size = case["step"] == "training", np.dtype(case["dtype"]).itemsize
        return Work(
            flops=2.0 * products * case["batch"] * (3 if trains else 1),
            read=size * (weights + case["batch"] * 3 * side**2),
            written=size * weights * trains,
        )

    def footprint(self, case: Case) -> int:
        return (200 << 20) + case["batch"] * (100 << 20)

    def inputs(self, case: Case) -> Inputs:
        side, rng = NETWORKS[case["network"]][1], np.random.default_rng(0)
        return {"x": rng.standard_normal((case["batch"], 3, side, side), case["dtype"])}

    def check(self, case: Case, inputs: Inputs) -> Check:
        """PyTorch in float64. The outputs' error is measured against the largest of them."""
        if not importlib.util.find_spec("torch"):  # and then no backend runs
            return _nothing_to_check
        call = _step(case, inputs["x"].astype(np.float64))
        scores, *gradients = call.collect(call.run())
        sums = np.full(scores.shape, np.abs(scores).max())
        outputs = Expected(values=scores, sums=sums, dtype=case["dtype"])
        checks = [partial(_check_gradient, right.astype(np.float32)) for right in gradients]
        return SeveralChecks(dict(enumerate([outputs, *checks])))

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        return _step(case, inputs["x"], converted=True)

    def peers(self) -> list[Backend]:
        note = "The same model and memory format, in inference mode or with the same optimiser."
        return [Backend("torch.eager", lambda case, inputs: _step(case, inputs["x"]), note=note)]


OPERATIONS = [Network()]
