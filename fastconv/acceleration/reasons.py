"""Why a call is left to SciPy, and the dtypes that can be served."""

from typing import Any

import numpy as np

Arguments = dict[str, Any]  # of a call, by name

NOT_AN_ARRAY = "an array of another library"
DTYPE = "a dtype that SciPy refuses or treats in its own way"
TOO_SMALL = "too small to gain"
TRUNCATES = "SciPy truncates an integer result"
WRAPS = "SciPy wraps an integer result"
LARGE_KERNEL = "the kernel is larger than the input"
ODD_WEIGHTS = "weights that are tiny, NaN or Inf"
OVERLAP = "the output overlaps the input"
OPTION = "an option that SciPy refuses or treats in its own way"

FLOATS = frozenset(map(np.dtype, "fdFD"))
INTEGERS = frozenset(map(np.dtype, "bBhHiIlLqQ"))
NUMBERS = FLOATS | INTEGERS | {np.dtype(bool)}
REALS = float, int, np.floating, np.integer
