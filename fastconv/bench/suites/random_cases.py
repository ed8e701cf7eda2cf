"""Draws the cases of `fastconv bench random`: calls that no suite holds, in five families.

Each family's function draws one table, as a suite file would spell it. A table that is impossible
or too much work is drawn again.
"""

import math
from collections.abc import Callable
from random import Random
from typing import Any

from ..case import RANDOM, any_shape
from ..operations import operations
from .tables import Table, expand

MOST_BYTES, MOST_FLOPS = 32e6, 6e8  # of a case; one in twenty may take HUGE times as much
HUGE = 6
FEW_PRODUCTS = 3e6  # beyond this SciPy's direct loops have no chance, and take long
FLOATS = ["float32"] * 2 + ["float64"]
NUMBERS = FLOATS * 3 + ["uint8", "uint8", "int16", "uint16", "int64", "complex64", "complex128"]
LAYOUTS = ["c"] * 5 + ["fortran", "strided", "cropped"]
MODES = ["same", "same", "valid", "full"]
MOST_NODES = {"dense": 3000, "lil": 5000, "dok": 500}


class Dice(Random):
    def pick(self, *options: Any) -> Any:
        return self.choice(options)

    def between(self, least: float, most: float) -> int:
        """A whole number with a uniform logarithm, so that each scale is as likely."""
        return int(math.exp(self.uniform(math.log(least), math.log(most + 1))))

    def size(self, ndim: int, least: float = 16) -> list[int]:
        """Tiny, ordinary or huge, and now and then only a few samples along one axis."""
        samples = self.between(*self.pick((least, 4096), (4096, 3e5), (4096, 3e5), (3e5, 3e6)))
        thin = [self.between(2, 9)] if ndim > 1 and self.random() < 0.25 else []
        shares = [self.uniform(0.6, 1.4) for _ in range(ndim - len(thin))]
        rest = samples / math.prod(thin)
        sides = [max(2, round(rest ** (share / sum(shares)))) for share in shares]
        return self.sample(thin + sides, ndim)


def draw_table(family: str, seed: int, number: int) -> Table:
    """The same arguments give the same table, however many others are drawn."""
    dice = Dice(f"{family} {seed} {number}")
    draw, scale = dice.choice(FAMILIES[family]), HUGE if dice.random() < 0.05 else 1
    while True:
        table = draw(dice) | {"workers": dice.pick(1, 2)}
        (case,) = expand(table, suite=RANDOM + family)
        operation = operations()[case.operation]
        try:
            operation.validate(case)
        except ValueError:
            continue
        work = operation.work(case)
        flops = 0 if family == "large" else work.flops  # an FFT needs far fewer
        if work.read + work.written <= scale * MOST_BYTES and flops <= scale * MOST_FLOPS:
            return table


def _grid(dice: Dice, size: list[int], kernel: list[int]) -> Table:
    """The keys that every operation with a kernel has, and the kernel cut to fit."""
    spell = any_shape().spell
    return {
        "size": spell(size),
        "kernel": spell(list(map(min, size, kernel))),
        "mode": dice.choice(MODES),
        "dtype": dice.choice(NUMBERS),
    }


def _correlation(dice: Dice, size: list[int], kernel: list[int]) -> Table:
    functions = ["correlate", "convolve", "fftconvolve", "oaconvolve"]
    products = math.prod(size) * math.prod(map(min, size, kernel))
    direct = ["ndimage"] * (products < FEW_PRODUCTS) + ["numpy"] * (products < 10 * FEW_PRODUCTS)
    return _grid(dice, size, kernel) | {
        "operation": "signal",
        "function": dice.choice(functions + ["correlate2d", "convolve2d"] * 2),
        "layout": dice.choice(LAYOUTS),
        "backends": ["auto", "opencv", "fftconvolve", "oaconvolve", *direct],
    }


def _signal(dice: Dice) -> Table:
    size = dice.size(ndim := dice.pick(1, 1, 2, 2, 2, 3))
    kernel = [dice.between(2, {1: 2000, 2: 25, 3: 9}[ndim]) for _ in size]
    return _correlation(dice, size, kernel) | {"weights": dice.pick("dense", "dense", "integers")}


def _large(dice: Dice) -> Table:
    """Kernels long enough for an FFT, on data that makes its errors matter."""
    size, channels = dice.size(ndim := dice.pick(1, 1, 2, 2, 3), least=200), 1
    least = {1: 64, 2: 11, 3: 5}[ndim]
    kernel = [dice.between(least, max(least, max(size) // 2))] * ndim
    match dice.pick("one", "one", "one", "equal", "batch", "channels"):
        case "equal":
            kernel = size
        case "batch":
            size, kernel = [dice.between(2, 100), *size], [1, *kernel]
        case "channels":
            channels = dice.between(2, 32)
    if math.prod(size) * channels > 1.5e6 or math.prod(map(min, size, kernel)) > 4e5:
        return _large(dice)
    return _correlation(dice, size, kernel) | {
        "channels": channels,
        "data": dice.pick(*["photo"] * 3, "noise", "noise", "black", "nan", "spikes", "stars"),
        "weights": dice.pick("dense", "gaussian", "decay", "integers"),
    }


def _ndimage(dice: Dice) -> Table:
    function = dice.pick(
        *["gaussian_filter", "uniform_filter"] * 3,
        *["correlate", "convolve", "sobel", "laplace", "prewitt"],
        *["correlate1d", "convolve1d", "gaussian_filter1d", "uniform_filter1d"],
        *["gaussian_laplace", "gaussian_gradient_magnitude"],
    )
    size = dice.size(ndim := dice.pick(1, 2, 2, 2, 2, 3))
    most = 200 if function.endswith("1d") else {1: 200, 2: 100, 3: 25}[ndim]
    if function in ("correlate", "convolve"):
        most = 22 - 6 * ndim
    taps = 3 if function in ("sobel", "laplace", "prewitt") else dice.between(3, most)
    batch_axis = dice.pick(*["none"] * 4, "first", "last")
    return {
        "operation": "ndimage",
        "function": function,
        "size": any_shape().spell(size + [3] * (batch_axis == "last")),
        "taps": taps | function.startswith("gaussian"),  # whose taps are odd
        "axis": dice.randrange(ndim) if function.endswith(("1d", "sobel", "prewitt")) else -1,
        "batch_axis": batch_axis,
        "boundary": dice.pick(*["reflect"] * 4, "constant", "nearest", "mirror", "wrap"),
        "dtype": dice.choice(NUMBERS),
        "layout": dice.choice(LAYOUTS),
        "backends": ["auto", "scipy", "opencv"],
    }


def _windows(dice: Dice) -> Table:
    size = dice.size(ndim := dice.pick(1, 1, 2, 2, 2, 2, 3))
    kernel = [dice.between(1, {1: 1500, 2: 20, 3: 7}[ndim]) for _ in size]
    if not 1 < math.prod(kernel) < 1e7 / math.prod(size):  # peers and checks store every entry
        return _windows(dice)
    return _grid(dice, size, dice.pick(kernel, [min(kernel)] * ndim)) | {
        "boundary": dice.pick(*["fill"] * 6, "wrap", "nearest", "symm", "mirror"),
        "stride": dice.pick(*[1] * 6, 2, 2, 3, "kernel"),
        "dilation": dice.pick(*[1] * 8, 2, 3),
    }


def _columns(dice: Dice) -> Table:
    operation = dice.pick("im2col", "col2im")
    return _windows(dice) | {"operation": operation, "layout": dice.choice(LAYOUTS)}


def _toeplitz(dice: Dice) -> Table:
    format = dice.pick("csr", "csr", "csr", "csr", "dense", "blocks")
    return _windows(dice) | {
        "operation": "toeplitz",
        "format": format,
        "backends": ["auto", "numpy"],
    }


def _operator(dice: Dice) -> Table:
    return _windows(dice) | {
        "operation": "operator",
        "form": dice.pick(*["forward", "adjoint"] * 3, "blocks"),
        "channels": dice.pick(1, 1, dice.between(2, 100)),
        "layout": dice.choice(LAYOUTS),
        "backends": ["auto", "csr", "numpy", "oaconvolve", "torch"],
    }


def _channels(dice: Dice) -> tuple[int, int, int]:
    """Inputs, outputs and groups: of a dense, depthwise, grouped, first, last or tiny layer."""
    width = dice.between(8, 1024)
    width, few = dice.pick(width, *[width // 8 * 8] * 3), dice.randint(1, 3)
    groups = dice.pick(2, 3, 4, 8, 16, 32)
    return dice.pick(
        *[(width, max(8, int(width * dice.pick(0.25, 0.5, 1, 1, 2, 4))), 1)] * 6,
        *[(width, width * dice.pick(1, 1, 1, 1, 2), width)] * 2,
        (groups * dice.between(2, 32), groups * dice.between(2, 32), groups),
        (few, width, 1),
        (width, few, 1),
        (dice.between(1, 16), dice.between(1, 16), 1),
    )


def _layer(dice: Dice) -> Table:
    ndim, (inputs, outputs, groups) = dice.pick(1, 1, 2, 2, 2, 2, 2, 3), _channels(dice)
    side = dice.between(3, {1: 100_000, 2: 600, 3: 80}[ndim])
    size = [dice.pick(side, int(side * dice.uniform(0.7, 1.5))) for _ in range(ndim)]
    taps = [dice.pick(1, 1, 2, 3, 3, 3, 3, 4, 5, 7, dice.between(1, 32 // ndim**2))] * ndim
    for lengths, shortest in (size, dice.pick(1, 2, 3, 5)), (taps, 1):
        if ndim > 1 and dice.random() < 0.1:
            lengths[dice.randrange(ndim)] = shortest
    transposed = dice.random() < 0.28
    stride = dice.pick(1, 2, 2, 2, 3, 4) if transposed else dice.pick(*[1] * 10, 2, 2, 2, 2, 3, 4)
    dilation, call = dice.pick(*[1] * 16, 2, 2, 4, 8), dice.pick("prepared", "function")
    shapes = f"{'x'.join(map(str, size))}:{inputs}-{outputs}:k{'x'.join(map(str, taps))}"
    return {
        "operation": "layer",
        "layer": f"{shapes}s{stride}d{dilation}g{groups}{'t' * transposed}",
        "padding": dice.pick("half", "half", "half", "none"),
        "batch": dice.pick(1, 1, 1, 1, 2, 4, 8, 32, 128),
        "layout": dice.pick(*["nchw"] * 6, *["nhwc"] * 4 * (inputs > 1), "strided", "cropped"),
        "dtype": dice.pick(*["float32"] * 4, "float64"),
        "call": call,
        "backends": ["auto", "torch", "onnxruntime"] if call == "prepared" else ["auto", "eager"],
    }


def _graph(dice: Dice) -> Table:
    format = dice.pick(*["csr"] * 10, *["csc", "coo", "dense"] * 3, "bsr", "dia", "lil", "dok")
    return {
        "graph": "band"
        if format == "dia"
        else dice.pick("band", "grid", "uniform", "power-law", "hubs"),
        "nodes": dice.between(20, MOST_NODES.get(format, 1e6)),
        "degree": dice.between(2, 60),
        "format": format,
        "indices": dice.pick("int32", "int32", "int64"),
        "dtype": dice.choice(FLOATS),
    }


def _graph_structure(dice: Dice) -> Table:
    if dice.random() < 0.5:
        return _graph(dice) | {"operation": "graph_normalize"}
    edges = dice.pick("directed", "undirected")
    return _graph(dice) | {"operation": "graph_adjacency", "format": "csr", "edges": edges}


def _features(dice: Dice) -> Table:
    return _graph(dice) | {
        "features": dice.between(1, 500),
        "entries": dice.pick(*["same"] * 5, "float64", "int64", "bool"),
        "dtype": dice.pick(*FLOATS * 4, "float16", "int16", "complex64"),
        "layout": dice.choice(LAYOUTS),
    }


def _graph_conv(dice: Dice) -> Table:
    table: Table = _features(dice) | {"operation": "graph_conv", "outputs": dice.between(1, 500)}
    rows = dice.pick(0, 0, 0, 0, dice.between(1, table["nodes"]))
    return table | {"rows": rows, "backends": ["auto", "scipy", "torch"]}


def _graph_layer(dice: Dice) -> Table:
    if dice.random() < 0.5:
        sizes = {"outputs": dice.between(1, 500), "hops": dice.pick(1, 1, 2, 3)}
        return _features(dice) | {"operation": "graph_gcn"} | sizes
    heads = dice.pick(1, 1, 2, 4, 8)
    sizes = {"heads": heads, "features": heads * dice.between(1, 256 // heads)}
    table: Table = _features(dice) | {"operation": "graph_attention"} | sizes
    fits = table["nodes"] * table["degree"] * table["features"] < 2e7  # its peer stores as many
    return table if fits else _graph_layer(dice)


# A function that is listed twice is drawn twice as often.
FAMILIES: dict[str, list[Callable[[Dice], Table]]] = {
    "filters": [*[_signal] * 3, *[_ndimage] * 5],
    "large": [_large],
    "matrices": [_columns] * 4 + [_toeplitz, _operator] * 3,
    "layers": [_layer],
    "graphs": [_graph_conv] * 3 + [_graph_structure, _graph_layer],
}
