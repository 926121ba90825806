"""The time and the peak memory of a call, or of a whole process. It needs Linux."""

import re
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Cost:
    time_s: float
    memory_MB: float
    cpu_s: float = float("nan")

    def each_of(self, items: int) -> "Cost":
        return replace(self, time_s=self.time_s / items)

    def __str__(self) -> str:
        time = f"{self.time_s:.2f} s" if round(self.time_s, 3) >= 1 else f"{1e3 * self.time_s:.3g} ms"
        return f"{time}, {self.memory_MB:.0f} MB"


def cost(work: Callable[[], object], repeats: int = 1) -> Cost:
    """Return the median time of `work`, and by how much it raised this process's memory."""

    def memory_MB(field: str) -> float:
        return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before_MB, times_s = memory_MB("VmRSS"), []
    for _ in range(repeats):
        began_s = time.perf_counter()
        work()
        times_s.append(time.perf_counter() - began_s)
    return Cost(float(np.median(times_s)), memory_MB("VmHWM") - before_MB)


# A child's peak memory starts at its parent's, so a small process in between does the measuring.
_MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, used.ru_maxrss / 1024, used.ru_utime + used.ru_stime)
"""


def process(*words: Any) -> Cost:
    """Return the time of a whole Python process, and the peak memory of it or its largest worker."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, words)]
    with TemporaryDirectory() as scratch:  # `autostm check` leaves a file where it runs
        return Cost(*map(float, subprocess.check_output(command, cwd=scratch).split()))


def autostm(*words: Any) -> Cost:
    return process("-m", "bluesky_autostm.cli", *words)
