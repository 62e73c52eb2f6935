"""The interactive shell: read an input, run it, and go on whatever happened."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import TYPE_CHECKING

from tensorsh import __version__
from tensorsh.core.errors import TensorshError
from tensorsh.language.syntax.scripts import read_script
from tensorsh.render.terminal import report
from tensorsh.shell.blocks import is_unfinished
from tensorsh.shell.folders import startup_path, warn
from tensorsh.shell.habits import meant

if TYPE_CHECKING:
    from tensorsh.language.session import Session


def run_shell(session: Session, color: str = "auto") -> int:
    """Run inputs until the user leaves, and give the exit status."""
    if session.history is None:
        session.history = []
    read: Callable[[float | None], str] = _read_plainly
    if sys.stdin.isatty():
        print(
            f"tensorsh {__version__}. Type `help` to begin, and `exit` to leave.", file=sys.stderr
        )
        if os.environ.get("TERM") != "dumb":
            from tensorsh.shell.editor import Editor

            read = Editor(session, color).read
    seconds = None
    while True:
        try:
            text = meant(session.variables.values, read(seconds))
            if text.strip():
                start = perf_counter()
                _run(session, text, "<input>", color)
                seconds = perf_counter() - start
        except KeyboardInterrupt:
            continue
        except TensorshError as error:
            report(error, session.display, color)
        except EOFError:
            return 0


def run_startup_file(session: Session, color: str = "auto") -> None:
    """Run the user's start-up file, if there is one. Its faults do not keep the shell shut."""
    path = startup_path()
    try:
        _run(session, read_script(path), path, color)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        warn(f"cannot read {path}: {error.strerror}")
    except TensorshError as error:
        warn(error.cause)


def _run(session: Session, text: str, name: str, color: str) -> None:
    try:
        session.run(text, name)
        session.runtime.device.synchronize()  # Or a GPU's time would be that of the launch alone.
    except KeyboardInterrupt:
        print("\rinterrupted; the statement changed no variable", file=sys.stderr)
    except BrokenPipeError:
        raise
    except Exception as error:
        if sys.flags.dev_mode and not isinstance(error, TensorshError):
            raise
        report(error, session.display, color)


def _read_plainly(seconds: float | None) -> str:
    """One input, where there is no terminal to edit it on."""
    prompts = ("tsh> ", "...> ") if sys.stdin.isatty() else ("", "")
    try:
        text = input(prompts[0])
        with suppress(EOFError):
            while is_unfinished(text):
                text += "\n" + input(prompts[1])
    except KeyboardInterrupt:
        print(file=sys.stderr)
        raise
    return text
