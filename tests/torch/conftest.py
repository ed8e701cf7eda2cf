import importlib.util

import pytest

collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["test_*.py"]


@pytest.fixture(autouse=True)
def _seeded_with_gradients():
    """The bench's peers turn gradients off for their whole process."""
    import torch

    torch.manual_seed(0)
    with torch.enable_grad():
        yield


@pytest.fixture
def served(monkeypatch):
    """The weight's shape in each layer that fastconv has computed."""
    from fastconv import nn

    shapes, apply_layer = [], nn.apply_layer

    def record(ndim, x, weight, *others):
        shapes.append(weight.shape)
        return apply_layer(ndim, x, weight, *others)

    monkeypatch.setattr(nn, "apply_layer", record)
    return shapes
