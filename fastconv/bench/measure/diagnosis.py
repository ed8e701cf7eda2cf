"""Recognises the usual causes of a wrong result."""

from itertools import product

import numpy as np

from ..accuracy import BOUND, Accuracy, Expected, precision

MOST_COMPARED = 256  # wrong outputs, on which each shift is tried
COARSEST_ERROR = 2.0**-6  # of a window's sum: twice the eps of bfloat16


@np.errstate(all="ignore")
def cause(accuracy: Accuracy, flipped: Accuracy | None) -> str:
    """`flipped` is the same result's accuracy if the kernel had been reversed. "" is unknown."""
    if flipped and not flipped.complaint(ours=False):
        return "flipped kernel"
    if not accuracy.evidence:
        return ""
    if where := _misplacement(*accuracy.evidence):
        return where
    if flipped and flipped.evidence and (where := _misplacement(*flipped.evidence)):
        return f"flipped kernel, and {where}"
    result, expected = accuracy.evidence
    eps = float(precision(expected.dtype).eps)
    rough = abs(result - expected.values) - expected.allowance > 10 * eps * expected.sums
    if accuracy.largest * eps < COARSEST_ERROR and rough.sum() > (expected.sums > 0).sum() / 4:
        return "low precision"
    return ""


def _misplacement(result: np.ndarray, expected: Expected) -> str:
    """Whether the wrong outputs all reach the padding, or belong a few places away."""
    tolerance = expected.allowance + BOUND * precision(expected.dtype).eps * expected.largest_sum
    wrong = abs(result - expected.values) > tolerance
    margins = expected.margins or (0,) * result.ndim
    inside = wrong[*(slice(m, n - m) for m, n in zip(margins, result.shape, strict=True))]
    if inside.size and wrong.any() and not inside.any():
        return "border only"
    places = np.argwhere(wrong)[:: wrong.sum() // MOST_COMPARED + 1]
    # By one place, or by half a kernel, as when it is anchored at a corner.
    for shift in product(*(dict.fromkeys([0, 1, -1, m, -m]) for m in margins)):
        landed = places[((places >= shift) & (places - shift < result.shape)).all(axis=1)]
        errors = abs(result[*landed.T] - expected.values[*(landed - shift).T])
        if len(landed) > 4 and np.mean(errors <= tolerance) > 0.9:
            return f"shifted by {list(shift)}"
    return ""
