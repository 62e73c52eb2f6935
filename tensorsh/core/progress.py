"""A progress bar on a terminal or in a notebook, for work that turns out to be long."""

from __future__ import annotations

import io
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from tensorsh.core.text import printable

Advance = Callable[[int], None]

QUIET_SECONDS = 0.5


@contextmanager
def progress(total: int | None, unit: str, label: str) -> Iterator[Advance]:
    """Give `advance(n)`, which any thread may call. The unit "B" is shown as bytes.

    Short work shows nothing and imports nothing, and a finished bar is wiped.
    """
    stream = _UpdatedLine() if _in_notebook() else sys.stderr
    if not (isinstance(stream, _UpdatedLine) or stream.isatty()):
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
                bar = _bar(done, total, unit, label, stream)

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


def _in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class _UpdatedLine(io.StringIO):
    """One output of a notebook, which each line written replaces."""

    encoding = "utf-8"
    _handle: Any = None

    def write(self, text: str) -> int:
        line = text.strip()
        data = {"text/plain": line} if line else {}
        if self._handle:
            self._handle.update(data, raw=True)
        elif line:
            self._handle = sys.modules["IPython"].display.display(data, raw=True, display_id=True)
        return len(text)
