"""How the figures look. A backend has one colour and one marker, in every figure of every run."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

WIDTH = 4.9  # inches: two side by side on a desktop, and still legible alone on a phone
INK, MUTED, FAINT = "#1b1f24", "#59636e", "#e4e7eb"
SETTINGS: Any = {
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
    "axes.titlesize": 8.5,
    "axes.labelcolor": MUTED,
    "axes.labelsize": 8.5,
    "axes.edgecolor": "#aab1b9",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "savefig.dpi": 200,
}
# The ticks in each decade of a logarithmic axis, by the least ratio of its ends.
TICKS = {2000: (1,), 60: (1, 3), 5: (1, 2, 5), 1: (1, 1.5, 2, 3, 5, 7)}

# From the Okabe-Ito and Paul Tol palettes, made for colour-blind readers: cool hues are ours.
# No palette keeps a dozen series apart, so markers differ too, and series are named in place.
LOOKS = {
    "fastconv": ("#0072B2", "o"),
    "fastconv.direct": ("#56B4E9", "s"),
    "fastconv.im2col": ("#332288", "^"),
    "fastconv.toeplitz": ("#44AA99", "v"),
    "fastconv.blocks": ("#882255", "P"),
    "fastconv.fft": ("#225555", "D"),
    "fastconv.separable": ("#6699CC", "P"),
    "fastconv.winograd": ("#222255", "X"),
    "opencv": ("#D55E00", "o"),
    "torch": ("#CC79A7", "s"),
    "torch.packed": ("#AA4499", "^"),
    "cupy": ("#117733", "X"),
    "scipy": ("#E69F00", "^"),
    "scipy.ndimage": ("#997700", "v"),
    "scipy.fftconvolve": ("#DDCC77", "D"),
    "scipy.oaconvolve": ("#663333", "P"),
    "numpy": ("#999933", "X"),
    "onnxruntime": ("#117733", "D"),
    "halide": ("#000000", "*"),
    "textbook": ("#888888", "h"),
}
SPARE_COLOURS = "#882255", "#000000", "#CC6677", "#EE3377"
SPARE_MARKERS = "*", "p", "<", ">", "d"


def colour(backend: str) -> str:
    known = LOOKS.get(backend) or LOOKS.get(backend.partition(".")[0])
    return known[0] if known else SPARE_COLOURS[_hash(backend) % len(SPARE_COLOURS)]


def marker(backend: str) -> str:
    return LOOKS[backend][1] if backend in LOOKS else SPARE_MARKERS[_hash(backend) // 7 % 5]


def ink_on(background: str) -> str:
    return "white" if np.dot(to_rgb(background), (0.3, 0.59, 0.11)) < 0.5 else INK


def short(name: str, limit: int = 26) -> str:
    return name if len(name) <= limit else name[: limit - 1] + "…"


def canvas(title: str, subtitle: str, height: float) -> tuple[Figure, Axes]:
    """One pair of axes, under a heading that lets the picture stand alone."""
    figure = Figure(figsize=(WIDTH, height + 0.5), layout="constrained")
    heading = 0.46 / (height + 0.5)
    figure.set_layout_engine("constrained", rect=(0, 0, 1, 1 - heading))
    figure.text(0.012, 1 - 0.42 * heading, short(title, 54), weight="bold", size=10)
    figure.text(0.012, 1 - 0.84 * heading, short(subtitle, 78), color=MUTED, size=8.5)
    return figure, figure.add_subplot()


def log_ticks(axis: Axis, show: Callable[[float], str]) -> None:
    low, high = sorted(axis.get_view_interval())
    steps = next(steps for span, steps in TICKS.items() if high / low >= span)
    axis.set_major_locator(LogLocator(subs=steps, numticks=12))
    axis.set_major_formatter(FuncFormatter(lambda value, _: show(value)))
    axis.set_minor_locator(NullLocator())
    axis.grid(True)


def legend(figure: Figure, columns: int = 3) -> None:
    figure.legend(loc="outside lower center", ncols=columns, handletextpad=0.1, columnspacing=1)


def _hash(name: str) -> int:
    return zlib.crc32(name.encode())
