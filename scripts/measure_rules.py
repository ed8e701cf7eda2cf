"""What the result rules cost: the time of a call over that with `accuracy="peak"`."""

from functools import partial

import numpy as np

import fastconv
from fastconv import kernels
from fastconv.bench import images
from fastconv.bench.timer import best_times

SHAPE = 1024, 1024


def main():
    rng = np.random.default_rng(0)
    photograph = images.picture(None, SHAPE, "float32")
    pictures = {
        "Noise": rng.random(SHAPE, np.float32),
        "Photograph": photograph,
        "Half saturated": np.minimum(photograph, np.median(photograph)),
    }
    blur = rng.random((7, 7))
    weights = {
        "7×7, random": rng.normal(size=(7, 7)),
        "7×7, adding up to 1": blur / blur.sum(),
        "3×3 Sobel": np.outer([1, 2, 1], [-1, 0, 1]),
        "Gaussian, σ = 2": kernels.gaussian(2),
    }
    print(f"| Kernel | {' | '.join(pictures)} |")
    for name, kernel in weights.items():
        ratios = []
        for x in pictures.values():
            call = partial(fastconv.correlate, x, kernel.astype(x.dtype), "same")
            times = best_times({a: partial(call, accuracy=a) for a in ("window", "peak")})
            ratios.append(f"{times['window'] / times['peak']:.2f}")
        print(f"| {name} | {' | '.join(ratios)} |")


if __name__ == "__main__":
    main()
