"""Two well-known networks as plain PyTorch modules. Importing this imports PyTorch."""

import torch
from torch import Tensor, nn


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(self.downsample(x)).relu_()


class ResNet18(nn.Sequential):
    """With the names of timm's and torchvision's, so that it loads their weights."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        for stage, width in enumerate((64, 128, 256, 512), 1):
            blocks = ResidualBlock(max(64, width // 2), width), ResidualBlock(width, width)
            self.add_module(f"layer{stage}", nn.Sequential(*blocks))
        self.pool, self.flatten = nn.AdaptiveAvgPool2d(1), nn.Flatten()
        self.fc = nn.Linear(512, 1000)


def _two_layers(inputs: int, outputs: int) -> nn.Sequential:
    layers = nn.Sequential()
    for channels in inputs, outputs:
        layers.append(nn.Conv2d(channels, outputs, 3, padding=1, bias=False))
        layers.extend([nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)])
    return layers


class UNetLevel(nn.Module):
    """One resolution of a U-Net, with `below` coarser ones inside it."""

    def __init__(self, inputs: int, width: int, below: int) -> None:
        super().__init__()
        self.down, self.up = _two_layers(inputs, width), _two_layers(2 * width, width)
        inner = (
            UNetLevel(width, 2 * width, below - 1) if below > 1 else _two_layers(width, 2 * width)
        )
        self.coarse = nn.Sequential(
            nn.MaxPool2d(2), inner, nn.ConvTranspose2d(2 * width, width, 2, 2)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        return self.up(torch.cat([x, self.coarse(x)], 1))


def small_unet() -> nn.Module:
    """Four resolutions, of 32 to 256 channels, and two classes for each pixel."""
    return nn.Sequential(UNetLevel(3, 32, 3), nn.Conv2d(32, 2, 1))
