"""fastconv's layers on PyTorch's tensors, with gradients, and `convert` for whole models."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note("fastconv.torch needs PyTorch: pip install torch")
    raise

from fastconv.torch.functions import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from fastconv.torch.graphs import graph_conv
from fastconv.torch.modules import convert

__all__ = [
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convert",
    "graph_conv",
]
