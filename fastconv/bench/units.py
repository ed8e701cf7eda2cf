"""Numbers as people read them."""


def _scaled(value: float, units: tuple[str, ...]) -> str:
    step = 0
    while value >= 999.5 and step < len(units) - 1:
        value, step = value / 1000, step + 1
    return f"{figure(value)} {units[step]}"


def figure(value: float) -> str:
    """Three significant digits, and no exponent for large values."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def seconds(value: float) -> str:
    return _scaled(value * 1e9, ("ns", "µs", "ms", "s"))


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
