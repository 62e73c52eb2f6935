"""Room on Python's stack for the deepest calls that the language allows.

The recursion limit belongs to the whole process, and Python aborts if it drops below the depth of
any thread. So it is restored only when the last running statement ends.
"""

from __future__ import annotations

import sys
import threading
from weakref import WeakSet

_FRAMES = 20_000

_lock = threading.Lock()
_running = WeakSet[object]()
_usual = sys.getrecursionlimit()


def deepen(statement: object) -> None:
    global _usual
    with _lock:
        limit = sys.getrecursionlimit()
        if limit != _FRAMES:
            _usual = limit
        _running.add(statement)
        sys.setrecursionlimit(max(limit, _FRAMES))


def release(statement: object) -> None:
    with _lock:
        _running.discard(statement)
        if not _running:
            sys.setrecursionlimit(_usual)
