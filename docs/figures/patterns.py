"""Draws the figure of docs/idea.md: `python docs/figures/patterns.py`."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import fastconv
from fastconv import graph

SHAPE, KERNEL = (7, 7), np.arange(1.0, 10).reshape(3, 3)
NODES, EDGES = 30, 45


def matrices():
    strided = fastconv.toeplitz(KERNEL, SHAPE, stride=2)
    edges = np.random.default_rng(0).integers(NODES, size=(2, EDGES))
    return {
        "plain: 3×3 on 7×7": fastconv.toeplitz(KERNEL, SHAPE),
        "stride 2": strided,
        "dilation 2": fastconv.toeplitz(KERNEL, SHAPE, dilation=2),
        "transposed, stride 2": strided.T,
        "graph, with loops": graph.normalize(graph.adjacency(edges, NODES, undirected=True)),
    }


def draw():
    figure, axes = plt.subplot_mosaic(
        "ADE;BDE;CDE",
        figsize=(9.6, 4.6),
        width_ratios=[49, 14, 45],
        height_ratios=[25, 9, 9],
        layout="constrained",
    )
    for letter, (title, matrix) in zip("ABCDE", matrices().items(), strict=True):
        colours, limits = ("Greys", (-1, 0.5)) if letter == "E" else ("tab10", (0.5, 10.5))
        axis = axes[letter]
        axis.imshow(np.ma.masked_equal(matrix.toarray(), 0), cmap=colours, clim=limits)
        axis.set_title(title, fontsize=10)
        axis.set(xticks=[], yticks=[])
        axis.set_xlabel(f"{matrix.shape[1]} inputs", fontsize=8)
        axis.set_ylabel(f"{matrix.shape[0]} outputs", fontsize=8)
    figure.savefig(Path(__file__).with_name("patterns.png"), dpi=100)


if __name__ == "__main__":
    draw()
