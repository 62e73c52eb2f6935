"""The `tensorsh` command: its subcommands, and what every way of ending looks like."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from tensorsh.core.errors import TensorshError
from tensorsh.render import terminal
from tensorsh.render.layout import Display
from tensorsh.render.terminal import unexpected as unexpected

FAILED, MISUSED, INTERRUPTED = 1, 2, 130

# The module of each, in this package. It has `main(arguments)`, which gives the exit status.
SUBCOMMANDS = ("ls", "diff", "test", "explain", "locate")


class UsageError(TensorshError):
    """Wrong usage, or a file named on the command line that cannot be read."""


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    module = arguments.pop(0) if arguments and arguments[0] in SUBCOMMANDS else "run"
    _prepare_streams()
    try:
        status: int = import_module(f"tensorsh.cli.{module}").main(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # The reader has what it wanted.
        _drop_output()
        return 0
    except Exception as error:
        if sys.flags.dev_mode and not isinstance(error, TensorshError):
            raise
        report(error)
        return MISUSED if isinstance(error, UsageError) else FAILED
    return status


def report(error: Exception, color: str = "auto", display: Display | None = None) -> None:
    try:
        sys.stdout.flush()
    except OSError:
        _drop_output()
    with suppress(BrokenPipeError):  # The exit status must still tell of the failure.
        terminal.report(error, display or Display(), color)


def say(text: str) -> None:
    """Print, and go on if the reader has left: the exit status must still give the verdict."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        _drop_output()


def _prepare_streams() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # The parent process closed it.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Scripts are UTF-8, whatever the locale.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _drop_output() -> None:
    """Give up what cannot be written, or Python would complain again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
