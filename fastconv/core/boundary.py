"""What lies beyond the ends of an axis."""

FILL, WRAP, NEAREST, SYMM, MIRROR = range(5)
BOUNDARIES = {
    "fill": FILL,
    "wrap": WRAP,
    "nearest": NEAREST,
    "symm": SYMM,
    "mirror": MIRROR,
    "pad": FILL,
    "circular": WRAP,
    "symmetric": SYMM,
}


def boundary_code(name: object) -> int:
    if isinstance(name, str) and name in BOUNDARIES:
        return BOUNDARIES[name]
    if name == "reflect":
        raise ValueError(
            "boundary 'reflect' is ambiguous: use 'symm' (b a|a b) for what scipy.ndimage means "
            "by it, or 'mirror' (c b|a b) for what NumPy and PyTorch mean"
        )
    raise ValueError(
        "Acceptable boundary flags are 'fill', 'circular' (or 'wrap'), 'symmetric' (or 'symm'), "
        f"'nearest' and 'mirror'; boundary is {name!r}"
    )


def source_index(position: int, size: int, boundary: int) -> int:
    """The sample that stands at `position` of the extended axis, or -1 for the fill value.

    Plain integer arithmetic, so that every device compiles this one definition.
    """
    if position >= 0 and position < size:
        return position
    if boundary == FILL:
        return -1
    if boundary == NEAREST or size == 1:
        return 0 if position < 0 else size - 1
    if boundary == WRAP:
        return position % size
    repeats_edge = 1 if boundary == SYMM else 0
    period = 2 * (size - 1 + repeats_edge)
    position %= period
    return position if position < size else period - position - repeats_edge
