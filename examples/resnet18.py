"""ResNet-18 on a photograph, with fastconv.nn and NumPy alone, checked and timed against PyTorch.

pip install huggingface_hub safetensors torch
python examples/resnet18.py [IMAGE] [--weights model.safetensors]
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import get_data_path
from PIL import Image, ImageOps

from fastconv import nn

MODEL = "timm/resnet18.a1_in1k"
PHOTOGRAPH = Path(get_data_path(), "sample_data", "grace_hopper.jpg")
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
BLOCKS = [f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)]
TOLERANCE = 1e-3

Weights = dict[str, np.ndarray]


def load_image(path: Path) -> np.ndarray:
    """The middle 224×224 pixels, normalised: a channels-last view of shape (1, 3, 224, 224)."""
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image).convert("RGB")
    pixels = np.asarray(ImageOps.fit(upright, (236, 236)), np.float32)[None, 6:-6, 6:-6]
    return np.moveaxis((pixels / 255 - MEAN) / DEVIATION, -1, 1)


def folded_layers(weights: Weights) -> Iterator[tuple[str, np.ndarray, np.ndarray, int, int]]:
    """(name, weight, bias, stride, padding) of each convolution, with its batch norm folded in."""
    for key, weight in weights.items():
        if weight.ndim == 4:
            name = key.removesuffix(".weight")
            norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
            scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
            bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
            stride = 1 if weight.shape[0] == weight.shape[1] else 2  # wherever the channels grow
            yield name, weight * scale[:, None, None, None], bias, stride, weight.shape[-1] // 2


def features(x: Any, layers: dict[str, Callable], relu: Callable, pool: Callable) -> Any:
    x = relu(pool(layers["conv1"](x)))
    for block in BLOCKS:
        y = layers[f"{block}.conv2"](relu(layers[f"{block}.conv1"](x)))
        y += layers.get(f"{block}.downsample.0", lambda same: same)(x)
        x = relu(y)
    return x.mean((2, 3))


def max_pool(x: np.ndarray) -> np.ndarray:
    """3×3 with stride 2 and padding 1, one even-sized axis after the other."""
    for _ in range(2):
        pooled = np.maximum(x[:, :, 0::2], x[:, :, 1::2])
        np.maximum(pooled[:, :, 1:], x[:, :, 1:-1:2], out=pooled[:, :, 1:])
        x = pooled.swapaxes(2, 3)
    return x


def with_fastconv(weights: Weights) -> Callable[[np.ndarray], np.ndarray]:
    layers: dict = {name: nn.Conv(*settings) for name, *settings in folded_layers(weights)}
    classify = nn.Conv(weights["fc.weight"][:, :, None], weights["fc.bias"])

    def network(x: np.ndarray) -> np.ndarray:
        pooled = features(x, layers, lambda y: np.maximum(y, 0, out=y), max_pool)
        return classify(pooled[:, :, None])[:, :, 0]

    return network


def with_pytorch(weights: Weights) -> Callable[[np.ndarray], np.ndarray]:
    import torch
    from torch.nn import functional

    def layer(weight: np.ndarray, bias: np.ndarray, *options: int) -> Callable:
        tensors = torch.tensor(weight).to(memory_format=torch.channels_last), torch.tensor(bias)
        return lambda x: functional.conv2d(x, *tensors, *options)

    layers = {name: layer(*settings) for name, *settings in folded_layers(weights)}
    last = torch.tensor(weights["fc.weight"]), torch.tensor(weights["fc.bias"])

    @torch.inference_mode()
    def network(x: np.ndarray) -> np.ndarray:
        pooled = features(torch.from_numpy(x), layers, torch.relu_, torch.nn.MaxPool2d(3, 2, 1))
        return functional.linear(pooled, *last).numpy()

    return network


def timed(network: Callable, x: np.ndarray) -> tuple[np.ndarray, float]:
    logits, seconds = network(x), []
    for _ in range(20):
        start = time.perf_counter()
        network(x)
        seconds.append(time.perf_counter() - start)
    return logits, statistics.median(seconds)


def main() -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", nargs="?", type=Path, default=PHOTOGRAPH)
    parser.add_argument("--weights", type=Path, help=f"by default, {MODEL} from Hugging Face")
    arguments = parser.parse_args()
    x = load_image(arguments.image)
    weights = load_file(arguments.weights or hf_hub_download(MODEL, "model.safetensors"))

    logits, seconds = timed(with_fastconv(weights), x)
    print(f"fastconv: {seconds * 1e3:.1f} ms, ImageNet classes {np.argsort(-logits[0])[:5]}")
    expected, seconds = timed(with_pytorch(weights), x)
    print(f"PyTorch:  {seconds * 1e3:.1f} ms, ImageNet classes {np.argsort(-expected[0])[:5]}")
    difference = np.abs(logits - expected).max()
    print(f"The logits differ by at most {difference:.1e}.")
    if not difference <= TOLERANCE:
        raise SystemExit(f"That is more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
