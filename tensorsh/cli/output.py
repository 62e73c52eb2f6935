"""How the subcommands print their results, and turn failures into exit statuses."""

from __future__ import annotations

import argparse
import json
import math
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tensorsh.cli import MISUSED, UsageError, report, say
from tensorsh.core import dtypes
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Report
from tensorsh.files.request import Request
from tensorsh.render.layout import Display, Layout
from tensorsh.render.terminal import display_for, fitted, paint

_PIPE_WIDTH = 1000  # So that each tensor keeps to one line, for grep.


def show(options: argparse.Namespace, layout: Callable[[Display], Layout]) -> None:
    display = display_for(sys.stdout, Display(width=_PIPE_WIDTH), options.color)
    say("\n".join(paint(fitted(layout(display), display.width), display)))


def show_json(value: Any) -> None:
    say(json.dumps(_plain(value), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    """JSON has no NaN, inf or complex number, so those are strings, which Python reads."""
    if isinstance(value, Report | dict):
        fields = value.fields() if isinstance(value, Report) else value
        return {name: _plain(field) for name, field in fields.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    unwritable = isinstance(value, float) and not math.isfinite(value)
    return str(value) if unwritable or isinstance(value, dtypes.DType | complex) else value


def verdict_of(run: Callable[[list[str]], int], arguments: list[str]) -> int:
    """Run a comparison. Status 1 means a difference, so any failure gives status 2."""
    try:
        return run(arguments)
    except Exception as error:
        if sys.flags.dev_mode and not isinstance(error, TensorshError):
            raise
        with suppress(OSError):
            report(error)
        return MISUSED


@contextmanager
def as_misuse() -> Iterator[None]:
    """Status 1 means that the files differ, so it cannot also mean that one is unreadable."""
    try:
        yield
    except TensorshError as error:
        raise UsageError(error.cause, error.hint and _with_flags(error.hint)) from None
    except MemoryError:
        raise UsageError("out of memory", "try `--threads 1`") from None


def _with_flags(hint: str) -> str:
    """A hint that names options of `load`, rewritten as command-line flags."""

    def flag(found: re.Match[str]) -> str:
        value = re.sub(r'[()" ]', "", found[2])
        return f"--{found[1]} {value}".strip()

    options = "|".join(Request._fields)
    return re.sub(rf'\b({options})=(\([^)]*\)|"[^"]*"|\w*),?', flag, hint)
