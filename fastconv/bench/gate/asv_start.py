"""The first steps of a process for asv benchmarks. Load this file by its path.

They come before `import fastconv`, which loads NumPy and Numba: a suite's `__init__.py` may set
their environment variables.
"""

import contextlib
import importlib
import os
import random

from asv_runner.discovery import update_sys_path


def start(root: str) -> list[bytes]:
    """Import the benchmarks' package. Keep the result for as long as the process lives."""
    # The same imports would put each object at the same place in its page in every process, and
    # one revision's places may be the luckier. Random holes in the heap turn that into noise.
    clutter = [bytes(int(2 ** random.uniform(0, 12))) for _ in range(2000)][::2]
    update_sys_path(root)
    replies = os.dup(1)
    os.dup2(2, 1)  # what the import prints must not pass for a reply
    with contextlib.suppress(Exception):  # the next import reports it
        importlib.import_module(os.path.basename(root))
    os.dup2(replies, 1)
    os.close(replies)
    return clutter
