"""ResNet-18 on a photograph after `fastconv.torch.convert`, checked and timed against PyTorch.

pip install huggingface_hub safetensors torch
python examples/resnet18.py [IMAGE] [--weights model.safetensors]
"""

import argparse
import statistics
import timeit
from pathlib import Path

import numpy as np
import torch
from matplotlib import get_data_path
from PIL import Image, ImageOps

from fastconv.bench.networks import ResNet18  # plain PyTorch, with the layers and names of timm's
from fastconv.torch import convert

MODEL = "timm/resnet18.a1_in1k"
PHOTOGRAPH = Path(get_data_path(), "sample_data", "grace_hopper.jpg")
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
TOLERANCE = 1e-3


def load_image(path: Path) -> torch.Tensor:
    """The middle 224×224 pixels, normalised: channels last, of shape (1, 3, 224, 224)."""
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image).convert("RGB")
    pixels = np.asarray(ImageOps.fit(upright, (236, 236)), np.float32)[None, 6:-6, 6:-6]
    return torch.from_numpy((pixels / 255 - MEAN) / DEVIATION).movedim(-1, 1)


@torch.inference_mode()
def classify(name: str, model: torch.nn.Module, x: torch.Tensor, repeats: int) -> torch.Tensor:
    logits = model(x)[0]
    seconds = statistics.median(timeit.repeat(lambda: model(x), number=1, repeat=repeats))
    print(f"{name:9} {seconds * 1e3:.1f} ms, ImageNet classes {logits.topk(5).indices.tolist()}")
    return logits


def compare(model: torch.nn.Module, x: torch.Tensor, repeats: int = 20) -> float:
    model.eval().to(memory_format=torch.channels_last)
    expected = classify("PyTorch:", model, x, repeats)
    return float((classify("fastconv:", convert(model), x, repeats) - expected).abs().max())


def main() -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", nargs="?", type=Path, default=PHOTOGRAPH)
    parser.add_argument("--weights", type=Path, help=f"by default, {MODEL} from Hugging Face")
    arguments = parser.parse_args()
    x, model = load_image(arguments.image), ResNet18()
    model.load_state_dict(
        load_file(arguments.weights or hf_hub_download(MODEL, "model.safetensors"))
    )
    difference = compare(model, x)
    print(f"The logits differ by at most {difference:.1e}.")
    if not difference <= TOLERANCE:
        raise SystemExit(f"That is more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
