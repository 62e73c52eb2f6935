"""Time contenders side by side, and print what came out as Markdown."""

import os
import platform
import statistics
import sys
import time
from contextlib import suppress
from pathlib import Path

from tensorsh.kernels.cpu.threads import available

# With these, glibc keeps what is freed, so no library pays for fresh pages at each call.
FAIR_ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 34),
    "MALLOC_ARENA_MAX": "1",
}


def on_equal_terms(threads=None, default_allocator=False):
    """Give every library the same cores and allocator. These settings are read as a process
    starts, so the script starts again if it lacks them."""
    if threads:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    tuning = ("MALLOC_", "OMP_", "OPENBLAS_", "MKL_")
    wanted = {name: value for name, value in os.environ.items() if not name.startswith(tuning)}
    wanted |= {} if default_allocator else FAIR_ALLOCATOR
    if wanted != dict(os.environ):
        os.execve(sys.executable, sys.orig_argv, wanted)


def seconds(call, clock=time.perf_counter):
    start = clock()
    result = call()
    elapsed = clock() - start
    del result
    return elapsed


def interleaved(calls, rounds, busy=False):
    """The median seconds of each call. They take turns, so that drift and noise hit all alike.

    A pause lets the last contender's spinning threads go to sleep, and an untimed call wakes the
    next one's, as in a loop of calls. On a `busy` machine, the least CPU time stands in.
    """
    clock, summary = (time.process_time, min) if busy else (time.perf_counter, statistics.median)
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.02)
            call()
            times[name].append(seconds(call, clock))
    return {name: summary(values) for name, values in times.items()}


def milliseconds(value):
    return "" if value is None else f"{value * 1e3:.{1 if value < 0.1 else 0}f}"


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for row in (header, ["---"] + ["--:"] * (len(header) - 1), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def machine():
    name = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next(line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return f"{name}, {available()} cores, Python {platform.python_version()}"
