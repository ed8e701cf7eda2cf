"""Time, peak memory and error of every tracked case: one class for each operation.

FASTCONV_ASV_SUITES replaces the default grid with suite names or files, separated by commas.
"""

import os
import re
from itertools import product
from pathlib import Path

from fastconv.bench.gate.tracked import load_tracked
from fastconv.bench.suites import suite_names

from .measures import _Measures


class _Operation(_Measures):
    param_names = ("case", "method")

    def track_error(self, *_):
        """The worst output against SciPy in float64 and exact sums, in eps of its window sum."""
        return self.error

    track_error.unit = "eps"


def _classes():
    names = os.environ.get("FASTCONV_ASV_SUITES", "history,gate").split(",")
    # asv runs us in a temporary directory.
    here = Path(os.environ.get("ASV_CONF_DIR", ""))
    suites = [name if name in suite_names() else here / name for name in map(str.strip, names)]
    groups = {}
    for tracked in load_tracked(suites):
        label = re.sub(r"\b(size|dtype)=", "", tracked.case.label)  # asv's side bar is narrow
        groups.setdefault(tracked.case.operation, {})[label, tracked.method] = tracked
    for name, cases in groups.items():
        params = [list(dict.fromkeys(axis)) for axis in zip(*cases, strict=True)]
        absent = [key for key in product(*params) if key not in cases]
        attributes = {"cases": cases, "params": params, "skip_params": absent}
        yield name, type(name, (_Operation,), attributes)


globals().update(_classes())
