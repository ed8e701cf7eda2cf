"""A fresh process for each of two revisions, timed in turns so that both meet the same noise."""

import math
import os
import random
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, Self

from ..process import Failure, Process
from .revisions import Build
from .worker import Block

RUN_SECONDS = 0.0006  # long beside the clock, short beside the machine's changes of speed
RUNS = 3, 4, 5  # in a block; they vary, so that no periodic cost keeps to the first
LONG_CALL_SECONDS = 0.01  # a block is then one call
MOST_BLOCKS = 20  # for each side, case and pair; longer calls get fewer
FEWEST_BLOCKS = 6
CALLS_FOR_MEAN = 64  # for each side and pair, to meet a cost that every 50th call pays
LONGEST_CALL_FOR_MEAN = 0.05
TIMEOUT = 120  # for one request, compiling included
# An editable install's import hook would give both revisions the checkout's code, so it goes last.
BOOT = """
import sys
from importlib.machinery import BuiltinImporter, FrozenImporter, PathFinder
sys.meta_path.sort(key=lambda hook: hook not in (BuiltinImporter, FrozenImporter, PathFinder))
sys.stdout = sys.stderr
{make_worker}
from fastconv.bench.process import serve
serve(worker)
"""


class Side(Process):
    """One revision's process. `make_worker` is code that defines `worker`."""

    def __init__(
        self, build: Build, folder: Path, make_worker: str, environment: Mapping[str, str]
    ) -> None:
        self.folder = folder  # for files that this revision keeps from pair to pair
        paths = {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, [str(build.site), *sys.path])),
            "PATH": os.pathsep.join([str(build.site / "bin"), *os.get_exec_path()]),
            "NUMBA_CACHE_DIR": str(build.compile_cache),
        }
        super().__init__(BOOT.format(make_worker=make_worker), {**environment, **paths})


@dataclass(frozen=True, kw_only=True)
class Timing:
    """One observation of one case."""

    base_seconds: float
    log_ratio: float  # of HEAD to BASE


@dataclass(frozen=True)
class Race:
    """The blocks of one case in one pair. Those at the same index were neighbours in time."""

    base: Sequence[Block]
    head: Sequence[Block]

    def usual(self) -> Timing:
        """By each block's best run: the first finds cold caches, and any may be interrupted."""
        ratios = (min(head) / min(base) for base, head in zip(self.base, self.head, strict=True))
        return Timing(
            base_seconds=median(map(min, self.base)), log_ratio=median(map(math.log, ratios))
        )

    def mean(self) -> Timing:
        base, head = _mean(self.base), _mean(self.head)
        return Timing(base_seconds=base, log_ratio=math.log(head / base))


class Pair:
    """Each method gives BASE's answer and HEAD's; a side that has none gives its Failure."""

    def __init__(self, sides: Sequence[Side]) -> None:
        self.sides = sides
        self.threads = ThreadPoolExecutor(len(sides))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for side in self.sides:
            side.close()
        self.threads.shutdown()

    def on_both(self, work: Callable[..., Any], *arguments: Any) -> list[Any]:
        """`work(side, *arguments)` at the same time, for what is not timed."""
        return list(self.threads.map(lambda side: _try(work, side, *arguments), self.sides))

    def race(
        self, seconds: float, for_mean: bool, timeout: float, rng: random.Random
    ) -> Race | list[Any]:
        """Time the loaded case, whose calls take about `seconds`."""
        calls = math.ceil(RUN_SECONDS / seconds)
        runs = RUNS if seconds < LONG_CALL_SECONDS else (1,)
        blocks = max(
            FEWEST_BLOCKS,
            MOST_BLOCKS * RUN_SECONDS / (calls * seconds),
            CALLS_FOR_MEAN / (calls * median(runs)) if for_mean else 0,
        )
        orders = [(0, 1), (1, 0)] * math.ceil(blocks / 2)  # going first may help or harm
        rng.shuffle(orders)
        rounds = []
        for order in orders:
            request = "block", calls, rng.choice(runs), rng.getrandbits(32)
            answers = {n: _try(self.sides[n].ask, *request, timeout=timeout) for n in order}
            rounds.append([answers[0], answers[1]])
            if not all(isinstance(answer, list) for answer in rounds[-1]):
                return rounds[-1]
        return Race(*zip(*rounds, strict=True))


def _mean(blocks: Sequence[Block]) -> float:
    """Of every run, less what a block's first run usually loses to the cold start that we cause."""
    first = [block[0] for block in blocks]
    later = [run for block in blocks for run in block[1:]]
    cold = max(0, median(first) - median(later or first))
    return (sum(first) + sum(later) - cold * len(first)) / (len(first) + len(later))


def _try(work: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    try:
        return work(*arguments, **keywords)
    except Failure as failure:
        return failure
