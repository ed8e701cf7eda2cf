"""The first steps of a process for asv benchmarks. Load this file by its path.

They come before fastconv and asv_runner load NumPy and Numba, whose environment variables a suite's
`__init__.py` may set.
"""

import os
import random
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def start(root: str) -> list[bytes]:
    """Import the benchmarks' package. Keep the result for as long as the process lives."""
    # The same imports would put each object at the same place in its page in every process, and
    # one revision's places may be the luckier. Random holes in the heap turn that into noise.
    clutter = [bytes(int(2 ** random.uniform(0, 12))) for _ in range(2000)][::2]
    parent, name = os.path.split(root)
    replies = os.dup(1)
    os.dup2(2, 1)  # what the import prints must not pass for a reply
    if (spec := PathFinder.find_spec(name, [parent])) and spec.loader:
        sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except Exception:
            del sys.modules[name]  # the next import reports it
    os.dup2(replies, 1)
    os.close(replies)
    return clutter
