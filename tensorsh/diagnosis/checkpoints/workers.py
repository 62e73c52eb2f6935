"""Run jobs on this machine's cores or on a cluster."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from tensorsh.core.progress import Advance, progress
from tensorsh.diagnosis.checkpoints.jobs import Job, Result
from tensorsh.kernels.cpu import threads as cpu_threads

_MOST_THREADS = 8  # Each holds a few pieces, so this bounds memory. More would wait for the disk.


class Workers(NamedTuple):
    threads: int | None = None
    cluster: str | None = None  # The address of a Dask scheduler.

    def run(self, jobs: Sequence[Job[Result]], label: str) -> list[Result]:
        """The results, in order. Large jobs start first, so that none is left to finish alone."""
        order = sorted(range(len(jobs)), key=lambda number: -jobs[number].size)
        ordered = [jobs[number] for number in order]
        with progress(sum(job.size for job in jobs), "values", label) as advance:
            if self.cluster is None:
                threads = self.threads or min(cpu_threads.available(), _MOST_THREADS)
                results = _run_here(ordered, threads, advance)
            else:
                from tensorsh.diagnosis.checkpoints.cluster import run_on_cluster

                results = run_on_cluster(ordered, self.cluster, advance)
        return [result for _, result in sorted(zip(order, results, strict=True))]


class _Stopped(Exception):
    """Another thread has failed or been interrupted."""


def _run_here(jobs: Sequence[Job[Result]], threads: int, advance: Advance) -> list[Result]:
    results: dict[int, Result] = {}
    failed = False

    def run(job: Job[Result]) -> Result:
        left = job.size  # A job may go through its values again, which must not count twice.

        def tell(count: int) -> None:
            nonlocal left
            if failed:
                raise _Stopped
            advance(min(count, left))
            left -= min(count, left)

        result = job.run(tell)
        tell(left)
        return result

    def work(numbers: Iterator[int]) -> None:
        nonlocal failed
        try:
            with suppress(_Stopped):
                results.update((number, run(jobs[number])) for number in numbers)
        except BaseException:
            failed = True
            raise

    try:
        cpu_threads.share(work, len(jobs), threads)
    finally:
        failed = True  # Ctrl-C may come while this thread only waits for the others.
    return [results[number] for number in range(len(jobs))]
