"""Jobs on a Dask cluster. A job carries a path and offsets, so only its result travels."""

from __future__ import annotations

import logging
import pickle
import time
from collections.abc import Sequence
from typing import Any

from tensorsh import __version__
from tensorsh.core.errors import TensorshError
from tensorsh.core.extras import extra
from tensorsh.core.progress import Advance
from tensorsh.diagnosis.checkpoints.jobs import Job, Result

CONNECT_SECONDS = 10.0
WORKERLESS_SECONDS = 60.0  # Long enough for a cluster that scales on demand, or restarts a worker.

_POLL_SECONDS = 0.02
_NEEDS = "every machine needs this version of tensorsh, and the files at the same paths"


def run_on_cluster(jobs: Sequence[Job[Result]], address: str, advance: Advance) -> list[Result]:
    distributed = extra("distributed", "cluster", "--cluster")
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # Faults are raised too.
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise TensorshError(
            f"cannot reach a Dask scheduler at {address}: {error}",
            "an address looks like tcp://HOST:8786",
        ) from None
    with client:
        try:
            return _gather(distributed, client, jobs, advance)
        except TensorshError as error:
            raise TensorshError(f"on the cluster: {error.cause}", error.hint or _NEEDS) from None
        except Exception as error:  # Whatever went wrong on another machine is raised here.
            raise TensorshError(
                f"the cluster at {address} failed: {error!r:.300}", _NEEDS
            ) from None


def _gather(
    distributed: Any, client: Any, jobs: Sequence[Job[Result]], advance: Advance
) -> list[Result]:
    """If a worker is lost, the scheduler gives its jobs to the others."""
    pickled = [pickle.dumps(job.run) for job in jobs]  # Or Dask would search them for its own.
    futures = client.map(_run, pickled, version=__version__, pure=False)
    numbers = {future.key: number for number, future in enumerate(futures)}
    finishing = distributed.as_completed(futures, loop=client.loop, with_results=True)
    results: dict[int, Result] = {}
    staffed = time.monotonic()
    while len(results) < len(jobs):
        for future, result in finishing.next_batch(block=False):
            finished = future.status == "finished"
            results[numbers[future.key]] = result if finished else future.result()
            advance(jobs[numbers[future.key]].size)
        time.sleep(_POLL_SECONDS)
        waited = time.monotonic() - staffed
        if waited > min(1, WORKERLESS_SECONDS) and client.nthreads():
            staffed = time.monotonic()
        elif waited > WORKERLESS_SECONDS:
            cause = f"there has been no worker for {WORKERLESS_SECONDS:g} seconds"
            raise TensorshError(cause, "start one with `dask worker ADDRESS`")
    return [results[number] for number in range(len(jobs))]


def _run(pickled: bytes, version: str) -> Any:
    if version != __version__:
        raise TensorshError(f"a worker has tensorsh {__version__}, not {version}")
    return pickle.loads(pickled)(lambda count: None)
