"""One part of a run on a GPU: `python scripts/gpu/parts.py PART FOLDER [BENCH OPTIONS]`.

Time on a GPU is short. So a step that fails does not stop the next, one that overruns is
interrupted and keeps what it has, and every line goes at once to FOLDER/PART/log.txt.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

import psutil

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
QUICK_SECONDS, LONG_SECONDS = 165, 460  # which leaves GRACE_SECONDS within 3 and 8 minutes
GRACE_SECONDS = 10  # for an interrupted step to say what it found
MOST_PROCESSES = 12  # each holds a context on the GPU

CASES, GPU, RULES = (f"tests/cuda/test_{name}.py" for name in ("cases", "gpu", "rules"))
MANY_TILES = f"{GPU}::test_many_tiles_twice_with_the_same_bits"
QUICK = f"{CASES}::test_case", f"{CASES}::test_the_result_is_of_the_inputs_library", MANY_TILES
SANITIZED = f"{CASES}::test_case", MANY_TILES, f"{GPU}::test_the_builders_on_any_geometry"
# Python checks every call's status, and NVIDIA's bindings may make calls that fail harmlessly.
SANITIZER = "compute-sanitizer --target-processes all --error-exitcode 1 --report-api-errors no"


class Step(NamedTuple):
    name: str
    command: list
    seconds: float = float("inf")  # the most; the part's own limit holds too


def parts(folder, processes, options):
    """Each part's seconds and steps."""
    pytest = [sys.executable, "-m", "pytest", "-v", "-rfEs", "--tb=short", "-n", processes]

    def bench(suite, seconds):
        script = [sys.executable, HERE / "bench.py", suite, *options]
        compiling = Step("compiling", [*script, "--compile", processes], seconds)
        return compiling, Step("timings", [*script, "--out", folder])

    def sanitized(tool, *seconds):
        return Step(tool, [*SANITIZER.split(), "--tool", tool, *pytest, *SANITIZED], *seconds)

    check = Step("check", [*pytest, *QUICK], 50)
    sweep = Step("sweep", [sys.executable, HERE / "tiles.py", "--compile", processes, *options])
    return {
        "gpu": (QUICK_SECONDS, [check, *bench(HERE / "headline.toml", 40)]),
        "gpu-tests": (LONG_SECONDS, [Step("tests", [*pytest, CASES, GPU, RULES])]),
        "gpu-sanitizers": (LONG_SECONDS, [sanitized("memcheck", 200), sanitized("racecheck")]),
        "gpu-bench": (LONG_SECONDS, bench("cuda", 90)),
        "gpu-tiles": (LONG_SECONDS, [sweep]),
    }


def stop(process):
    """Ctrl-C, and then an end to it and all that it started."""
    family = []
    with contextlib.suppress(psutil.Error, ProcessLookupError, subprocess.TimeoutExpired):
        family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
        os.killpg(process.pid, signal.SIGINT)
        process.wait(GRACE_SECONDS)
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.kill()


def run_step(command, seconds, write):
    """How it ended."""
    if seconds <= 0:
        return "not started, for lack of time"
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    try:
        process = subprocess.Popen(
            [*map(str, command)],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        return f"not started: {error}"

    def relay():
        while text := process.stdout.read1():
            write(text)

    relaying = threading.Thread(target=relay, daemon=True)
    relaying.start()
    try:
        return f"failed with exit code {code}" if (code := process.wait(seconds)) else "ok"
    except subprocess.TimeoutExpired:
        return "cut short"
    finally:
        if process.returncode is None:
            stop(process)
        relaying.join(1)


def run_steps(steps, deadline, write):
    """Whether all went well. `deadline` is on the monotonic clock."""
    endings, summary = [], ""
    for name, command, seconds in steps:
        start = time.monotonic()
        write(f"\n== {name}\n".encode())
        endings.append(run_step(command, min(seconds, deadline - start), write))
        summary += f"== {name}, {time.monotonic() - start:.0f} s: {endings[-1]}\n"
    write(f"\n{summary}".encode())
    return set(endings) == {"ok"}


def main(part, out, *options):
    start, folder = time.monotonic(), Path(out, part).resolve()
    sys.path.insert(0, str(ROOT))
    from fastconv import cuda
    from fastconv.core.workers import available_cpus

    seconds, steps = parts(folder, min(available_cpus(), MOST_PROCESSES), options)[part]
    for cause in signal.SIGINT, signal.SIGTERM:  # a background job's steps would ignore Ctrl-C
        signal.signal(cause, signal.default_int_handler)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log.txt").open("wb") as log:

        def write(text):
            for stream in log, sys.stdout.buffer:
                stream.write(text)
                stream.flush()

        write(f"CUDA: {cuda.describe()}\n".encode())
        return 0 if not cuda.missing() and run_steps(steps, start + seconds, write) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
