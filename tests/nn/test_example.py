import runpy

import numpy as np
import pytest

from tests.checks import ROOT


def random_resnet(rng):
    """ResNet-18's names and structure, at an eighth of its width."""
    shapes = {("conv1", "bn1"): (8, 3, 7, 7)}
    for stage, block in np.ndindex(4, 2):
        name, width = f"layer{stage + 1}.{block}", 8 << stage
        inputs = width // 2 if stage and not block else width
        shapes[f"{name}.conv1", f"{name}.bn1"] = width, inputs, 3, 3
        shapes[f"{name}.conv2", f"{name}.bn2"] = width, width, 3, 3
        if inputs != width:
            shapes[f"{name}.downsample.0", f"{name}.downsample.1"] = width, inputs, 1, 1
    weights = {"fc.weight": rng.normal(size=(10, 64)), "fc.bias": rng.normal(size=10)}
    for (conv, norm), shape in shapes.items():
        weights[f"{conv}.weight"] = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        for part in "weight", "bias", "running_mean", "running_var":
            weights[f"{norm}.{part}"] = rng.uniform(0.5, 1, shape[0])
    return {name: array.astype(np.float32) for name, array in weights.items()}


def test_the_resnet_example_matches_pytorch():
    pytest.importorskip("torch")
    example = runpy.run_path(str(ROOT / "examples" / "resnet18.py"))
    weights, x = (
        random_resnet(np.random.default_rng(0)),
        example["load_image"](example["PHOTOGRAPH"]),
    )
    logits, expected = (example[way](weights)(x) for way in ("with_fastconv", "with_pytorch"))
    assert logits.shape == (1, 10)
    np.testing.assert_allclose(logits, expected, atol=1e-4)
