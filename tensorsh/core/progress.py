"""A progress bar on a terminal, for work that turns out to be long."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tensorsh.core.errors import printable

Advance = Callable[[int], None]

QUIET_SECONDS = 0.5


@contextmanager
def progress(total: int, unit: str, label: str) -> Iterator[Advance]:
    """Give `advance(n)`, which any thread may call. The unit "B" is shown as bytes.

    Short work shows nothing and imports nothing, and a finished bar is wiped.
    """
    if not sys.stderr.isatty():
        yield lambda count: None
        return
    bar: Any = None
    done, due, lock = 0, time.monotonic() + QUIET_SECONDS, threading.Lock()

    def advance(count: int) -> None:
        nonlocal bar, done
        with lock:
            done += count
            if bar is not None:
                bar.update(count)
            elif done < total and time.monotonic() >= due:
                bar = _bar(done, total, unit, label)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()


def _bar(done: int, total: int, unit: str, label: str) -> Any:
    from tqdm import tqdm

    return tqdm(
        desc=printable(label),
        initial=done,
        total=total,
        unit=unit if unit == "B" else f" {unit}",
        unit_scale=True,
        unit_divisor=1024 if unit == "B" else 1000,
        dynamic_ncols=True,
        leave=False,
    )
