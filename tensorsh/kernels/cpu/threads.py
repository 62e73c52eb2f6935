"""Spread numbered tasks over the cores."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from concurrent.futures import Executor

MOST = 1024


def available() -> int:
    """How many CPUs the process may use, by its affinity and its container's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, _quota())


@cache
def _quota() -> int:
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as file:
        quota, period = file.read().split()
        return math.ceil(int(quota) / int(period))
    return MOST


def share(work: Callable[[Iterator[int]], None], tasks: int, threads: int | None) -> None:
    """Call `work` on each thread, all drawing on one supply of task numbers.

    The caller is one of the threads, so it handles Ctrl-C between two tasks.
    """
    supply = iter(range(tasks))
    if tasks == 1:
        return work(supply)
    helpers = (threads or available()) - 1
    running = [
        _pool(os.getpid(), helpers).submit(work, supply) for _ in range(min(helpers, tasks - 1))
    ]
    try:
        work(supply)
    finally:
        for _ in supply:  # After a failure, this leaves the others nothing more to take.
            pass
        for helper in running:
            if not helper.cancel():
                helper.result()


@lru_cache(maxsize=2)
def _pool(process: int, size: int) -> Executor:
    """Threads do not survive a fork, so each process has a pool of its own."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(size, "tensorsh")
