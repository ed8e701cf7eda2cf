"""Draws the figures of docs/kernels.md: `python docs/figures/kernels.py`."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.cbook import get_sample_data
from PIL import Image

import fastconv
from fastconv import kernels

PHOTO = plt.imread(get_sample_data("grace_hopper.jpg")).mean(axis=2)[60:360, 110:410]
ACROSS = kernels.derivative(1, ndim=2)
FIGURES = {
    "smoothing": {
        "the photograph": kernels.box((1, 1)),
        "box((3, 3), normalize=False)": kernels.box((3, 3), normalize=False),
        "box((13, 13))": kernels.box((13, 13)),
        "gaussian(4)": kernels.gaussian(4),
    },
    "derivatives": {
        "derivative(1, ndim=2)": ACROSS,
        "derivative(1, axis=0, ndim=2)": kernels.derivative(1, axis=0, ndim=2),
        "derivative(2, ndim=2)": kernels.derivative(2, ndim=2),
        "derivative(1, 6, ndim=2)": kernels.derivative(1, 6, ndim=2),
    },
    "laplacians": {
        "laplacian()": kernels.laplacian(),
        "laplacian(8)": kernels.laplacian(8),
        "compose(gaussian(3), laplacian())": kernels.compose(
            kernels.gaussian(3), kernels.laplacian()
        ),
        "gaussian(3, order=(0, 1))": kernels.gaussian(3, order=(0, 1)),
    },
}


def draw(name, panels):
    figure, axes = plt.subplots(1, len(panels), figsize=(9.6, 2.7), dpi=90, layout="constrained")
    for axis, (title, kernel) in zip(axes, panels.items(), strict=True):
        y = fastconv.correlate(PHOTO, kernel, "same", boundary="symm")
        reach = np.percentile(abs(y), 99)
        limits = (-reach, reach) if kernel.min() < 0 else (0, 255 * kernel.sum())
        axis.imshow(y, cmap="gray", vmin=limits[0], vmax=limits[1])
        axis.set_title(title, fontsize=8, family="monospace")
        axis.set_axis_off()
    figure.canvas.draw()
    grey = Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("L")
    grey.quantize(32).save(Path(__file__).with_name(f"kernels-{name}.png"), optimize=True)


if __name__ == "__main__":
    plt.switch_backend("agg")
    for name, panels in FIGURES.items():
        draw(name, panels)
