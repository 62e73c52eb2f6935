"""Tracebacks that show the user's code and not ours."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import wraps
from types import CodeType, FrameType, TracebackType
from typing import ParamSpec, TypeVar

from tensorsh.core.errors import TensorshError

P = ParamSpec("P")
R = TypeVar("R")

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_CALLERS: set[CodeType] = set()


def is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_PACKAGE)


def calls_back(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that calls the user's Python code."""
    _CALLERS.add(function.__code__)
    return function


def trim(error: BaseException) -> None:
    """Drop our frames, except those that lead to an internal error."""
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    unexpected, kept = not isinstance(error, TensorshError | KeyboardInterrupt), None
    for entry in reversed(entries):
        unexpected &= entry.tb_frame.f_code not in _CALLERS
        if unexpected or not is_ours(entry.tb_frame) or sys.flags.dev_mode:
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = kept


def entry_point(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that Python code calls: its errors leave with a trimmed traceback."""

    @wraps(function)
    def trimming(*arguments: P.args, **keywords: P.kwargs) -> R:
        try:
            return function(*arguments, **keywords)
        except BaseException as error:
            trim(error)
            raise

    return trimming
