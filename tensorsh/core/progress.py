"""A progress bar on a terminal or in a notebook, for work that turns out to be long."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TextIO

from tensorsh.core.errors import printable

Advance = Callable[[int], None]

QUIET_SECONDS = 0.5

_new_stream: ContextVar[Callable[[], TextIO] | None] = ContextVar("new_stream", default=None)


@contextmanager
def drawn_on(new_stream: Callable[[], TextIO]) -> Iterator[None]:
    """For a while, give each bar a stream of its own in place of the terminal."""
    token = _new_stream.set(new_stream)
    try:
        yield
    finally:
        _new_stream.reset(token)


@contextmanager
def progress(total: int | None, unit: str, label: str) -> Iterator[Advance]:
    """Give `advance(n)`, which any thread may call. The unit "B" is shown as bytes.

    Short work shows nothing and imports nothing, and a finished bar is wiped.
    """
    new_stream = _new_stream.get()
    if not (new_stream or sys.stderr.isatty()):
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
            elif done != total and time.monotonic() >= due:
                bar = _bar(done, total, unit, label, new_stream() if new_stream else sys.stderr)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()


def _bar(done: int, total: int | None, unit: str, label: str, stream: TextIO) -> Any:
    from tqdm import tqdm

    return tqdm(
        desc=printable(label),
        initial=done,
        total=total,
        unit=unit if unit == "B" else f" {unit}",
        unit_scale=True,
        unit_divisor=1024 if unit == "B" else 1000,
        file=stream,
        dynamic_ncols=stream.isatty(),
        position=None if stream.isatty() else 0,
        leave=False,
    )
