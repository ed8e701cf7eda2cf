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
