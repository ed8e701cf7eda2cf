"""Times the direct method with each block of threads, and prints the table of the fastest.

That table replaces `LARGEST_BLOCKS` in fastconv/cuda/filters/direct.py. A block's time is the mean
of a plain call's, with its weights on the GPU, and a plan's. A block with a wrong result has none.
"""

import argparse
import itertools
import math
import statistics

from bench import first_call, pool_of

from fastconv.bench.measure.schedule import schedule
from fastconv.bench.operations import operations
from fastconv.bench.timer import best_times
from fastconv.core import caching
from fastconv.cuda.filters import direct
from fastconv.cuda.filters.tiling import TILE_BYTES, ThreadBlock

BLOCKS = [
    ThreadBlock(run, lanes, threads // lanes)
    for run, lanes, threads in itertools.product(
        (4, 8, 16, 32), (32, 64, 128, 256), (128, 256, 512)
    )
    if lanes <= threads and 4 * run * threads < TILE_BYTES
]


def verified_call(case, backend, block):
    direct.LARGEST_BLOCKS = {math.inf: block}
    caching.clear()
    operation, (call, result) = operations()[case.operation], first_call(case, backend)
    accuracy = operation.check(case, operation.inputs(case))(result)
    if complaint := accuracy.complaint(True, backend.load(operation).tolerance):
        raise ArithmeticError(complaint)
    return call


def compile_block(case, backend, block):
    verified_call(case, backend, block)


def seconds_of(case, backend, block):
    call = verified_call(case, backend, block)
    return best_times({"call": call.run}, clock=call.clock)["call"]


def fastest_block(case, backends, pool):
    pairs = itertools.product(BLOCKS, backends)
    compiles = {pool.submit(compile_block, case, backend, b): b for b, backend in pairs}
    # A faulty kernel cannot end this process's context, and the pool is idle before any timing.
    faults = {block: done.exception() for done, block in compiles.items() if done.exception()}
    print(f"\n{case.name}: µs for", " and ".join(backend.name for backend in backends))
    means = {}
    for block in BLOCKS:
        if block in faults:
            print(spelled(block), f"failed: {faults[block]!r}")
            continue
        seconds = [seconds_of(case, backend, block) for backend in backends]
        means[block] = statistics.geometric_mean(seconds)
        print(f"{spelled(block):40}", *(f"{1e6 * each:9.1f}" for each in seconds))
    return min(means, key=means.get, default=None), faults


def spelled(block):
    return f"ThreadBlock(run={block.run}, lanes={block.lanes}, rows={block.rows})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", type=int, default=1, metavar="PROCESSES")
    parser.add_argument("--size", default="8192")
    parser.add_argument("--kernel", default="3,15,7,5,11,31")
    given = parser.parse_args()
    values = {"size": given.size, "kernel": given.kernel, "dtype": "float32"}
    planned = schedule(["cuda"], values, only="auto,plan")
    fastest, is_sound = {}, True
    pool = pool_of(given.compile)
    try:
        for case, backends in planned:
            taps = math.prod(case["kernel"])
            if case.operation == "cuda_correlate" and taps not in fastest:
                fastest[taps], faults = fastest_block(case, backends, pool)
                is_sound &= not faults
    finally:  # an interrupted sweep gives the table so far
        rows = sorted((taps, block) for taps, block in fastest.items() if block)
        print("\nLARGEST_BLOCKS = {")
        for taps, block in rows:
            print(f"    {'math.inf' if taps == rows[-1][0] else taps}: {spelled(block)},")
        print("}")
        pool.shutdown(cancel_futures=True)
    return 0 if is_sound else 1


if __name__ == "__main__":
    raise SystemExit(main())
