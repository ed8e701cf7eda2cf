"""Numbers and shapes as people read them."""

import math
import re

TIME_UNITS = "ns", "µs", "ms", "s"


def _scaled(value: float, units: tuple[str, ...]) -> str:
    step = 0
    while value >= 999.5 and step < len(units) - 1:
        value, step = value / 1000, step + 1
    return f"{figure(value)} {units[step]}"


def figure(value: float) -> str:
    """Three significant digits, and no exponent for large values."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def seconds(value: float) -> str:
    return _scaled(value * 1e9, TIME_UNITS)


def interval(time: float, low: float, high: float) -> str:
    """Its ends in the unit of `seconds(time)`."""
    unit = seconds(time).split()[1]
    scale = 1e9 / 1000 ** TIME_UNITS.index(unit)
    return f"{figure(low * scale)}–{figure(high * scale)} {unit}"


def nbytes(value: float) -> str:
    return _scaled(value, ("B", "kB", "MB", "GB", "TB", "PB", "EB"))


def times(ratio: float) -> str:
    return f"{ratio:.2f}×" if 0.1 <= ratio < 9.995 else f"{figure(float(f'{ratio:.2g}'))}×"


def percent(share: float) -> str:
    if share > 1:  # a method with fewer multiplications than the definition has another limit
        return ">100%"
    return f"{share:.0%}" if share >= 0.0995 else f"{share:.1%}"


def error(eps: float) -> str:
    return f"{eps:.1f}" if eps < 9.95 else f"{eps:.0f}" if eps < 1e5 else f"{eps:.0e}"


def magnitude(value: str) -> float:
    """A number, or the product of a shape's lengths; 0 for any other text."""
    numeric = re.fullmatch(r"\d+(\.\d+)?(x\d+)*", value)
    return math.prod(map(float, value.split("x"))) if numeric else 0


def pretty(value: str) -> str:
    if value.isdecimal() and len(value) > 4:
        return f"{int(value):,}"
    return value.replace("x", "×") if magnitude(value) else value


def phrase(key: str, value: str) -> str:
    """A key and its value, as a case's label has them."""
    if noun := {"workers": "thread", "channels": "channel"}.get(key):
        return f"{value} {noun}{'s' * (value != '1')}"
    plain = key == "size" or not magnitude(value)
    return pretty(value) if plain else f"{key} {pretty(value)}"
