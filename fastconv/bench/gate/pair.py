"""A fresh process for each of two revisions, timed in turns so that both meet the same noise."""

import math
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, Self

from ..process import Failure, Process
from .revisions import Build

RUN_SECONDS = 0.0006  # long beside the clock, short beside the machine's changes of speed
MOST_BLOCKS = 20  # for each side, case and pair; longer calls get fewer
FEWEST_BLOCKS = 6
TIMEOUT = 120  # for one request, compiling included
BOOT = """
import runpy, sys
sys.stdout = sys.stderr
sys.path.insert(0, {site!r})
runpy.run_path({mount!r})["mount"]()
from fastconv.bench.gate.worker import RevisionWorker
from fastconv.bench.process import serve
serve(RevisionWorker())
"""


@dataclass(frozen=True, kw_only=True)
class Timing:
    """One observation of one case."""

    base_seconds: float
    log_ratio: float  # of HEAD to BASE: the median over neighbouring blocks


class Pair:
    """Each method gives BASE's answer and HEAD's; a side that has none gives its Failure."""

    def __init__(self, base: Build, head: Build) -> None:
        self.sides = [_process(base), _process(head)]
        self.threads = ThreadPoolExecutor(len(self.sides))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for side in self.sides:
            side.close()
        self.threads.shutdown()

    def ask_both(self, method: str, *arguments: Any) -> list[Any]:
        """At the same time, for work that is not timed."""
        return list(self.threads.map(lambda side: _ask(side, method, *arguments), self.sides))

    def race(self, seconds: float, rng: random.Random) -> Timing | list[Any]:
        """Time the loaded case, whose calls take about `seconds`."""
        calls = math.ceil(RUN_SECONDS / seconds)
        blocks = max(FEWEST_BLOCKS, MOST_BLOCKS * RUN_SECONDS / (calls * seconds))
        orders = [(0, 1), (1, 0)] * round(blocks / 2)  # going first may help or harm
        rng.shuffle(orders)
        rounds = []
        for order in orders:
            seed = rng.getrandbits(32)
            answers = {side: _ask(self.sides[side], "block", calls, seed) for side in order}
            rounds.append([answers[0], answers[1]])
            if any(isinstance(answer, Failure) for answer in answers.values()):
                return rounds[-1]
        base = median(base for base, _ in rounds)
        return Timing(
            base_seconds=base, log_ratio=median(math.log(head / base) for base, head in rounds)
        )


def _process(build: Build) -> Process:
    boot = BOOT.format(site=str(build.site), mount=str(Path(__file__).with_name("mount.py")))
    return Process(boot, {"NUMBA_CACHE_DIR": str(build.compile_cache)})


def _ask(side: Process, method: str, *arguments: Any) -> Any:
    try:
        return side.ask(method, *arguments, timeout=TIMEOUT)
    except Failure as failure:
        return failure
