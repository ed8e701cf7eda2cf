"""How much of the machine other programs took while a case was timed."""

import contextlib
from time import perf_counter

import psutil

TICKS_SECONDS = 0.03  # the system counts in ticks, so a few of them prove nothing
QUIET_CPUS = 0.4  # what a desktop's own chores take


def load_average() -> str:
    """Over the last minute. Windows keeps none: there psutil would start one now, or fail to."""
    return "unknown" if psutil.WINDOWS else f"{psutil.getloadavg()[0]:.2f}"


class LoadMeter:
    """Measures from its creation on, over the CPUs that this process may use."""

    def __init__(self) -> None:
        self.process = psutil.Process()
        has_affinity = hasattr(self.process, "cpu_affinity")  # macOS has none
        self.cpus = self.process.cpu_affinity() if has_affinity else range(psutil.cpu_count())
        self.start, self.taken = perf_counter(), self._others_seconds()

    def read(self, workers: int) -> tuple[float, bool]:
        """The CPUs that others took, and whether that disturbs a call on `workers` threads."""
        taken = self._others_seconds() - self.taken - TICKS_SECONDS
        load = max(0.0, taken / (perf_counter() - self.start))
        return round(load, 2), load > QUIET_CPUS + max(0, len(self.cpus) - workers) / 2

    def _others_seconds(self) -> float:
        times = psutil.cpu_times(percpu=True)
        kinds = "user", "nice", "system", "steal"
        usable = [times[cpu] for cpu in self.cpus if cpu < len(times)]  # a container may list fewer
        seconds = sum(getattr(cpu, kind, 0) for cpu in usable for kind in kinds)
        for process in [self.process, *self.process.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):  # it has just ended
                seconds -= sum(process.cpu_times()[:4])  # its own, and its ended children's
        return seconds
