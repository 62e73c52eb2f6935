"""`tensorsh` without a subcommand: a script, `-c`, piped input, or the shell."""

from __future__ import annotations

import getopt
import re
import sys
from typing import TYPE_CHECKING

from tensorsh import __version__
from tensorsh.cli import FAILED, UsageError, report
from tensorsh.core import limits
from tensorsh.core.errors import TensorshError
from tensorsh.core.phrases import did_you_mean
from tensorsh.core.source import Source
from tensorsh.language.syntax.scripts import decode_script, read_script
from tensorsh.render.terminal import show

if TYPE_CHECKING:
    from tensorsh.language.session import Session

USAGE = """\
usage: tensorsh [OPTION...]                    the shell; piped input runs as a script
       tensorsh [OPTION...] FILE.tsh [ARG...]  run a script, whose arguments are `args`
       tensorsh [OPTION...] -c SOURCE [ARG...] run this text
       tensorsh ls FILE                        list the tensors in a file
       tensorsh diff A B                       compare two files of tensors
       tensorsh explain MODEL --inputs FILE    find where a model loses its accuracy
       tensorsh locate GOT WANT --inputs FILE  find the first node of a model that is wrong
       tensorsh test PATH...                   run .tsh files on every device, in both modes

options:
  -i              stay in the shell afterwards
  --device D      cpu (default), gpu or gpu:N
  --mode M        pynative (default, also called eager) or graph
  --arithmetic A  exact (default), native, a card such as h100, or 'arithmetic(...)'
  --threads N     CPU threads for a kernel; by default, all that the process may use
  --color WHEN    auto (default), always or never
  --version       print the version
  -h, --help      print this; a subcommand has its own"""

_LONG_OPTIONS = ["device=", "mode=", "arithmetic=", "threads=", "color=", "version", "help"]


def main(arguments: list[str]) -> int:
    options, rest = _parse(arguments)
    script = None if options.keys() & {"h", "help", "version"} else _script(options, rest)
    # An option after a script belongs to the script, unless that could not notice it.
    if script and not re.search(r"\bargs\b|:run\b", script.text):
        late, rest = _parse(rest)
        options |= late
    if options.keys() & {"h", "help", "version"}:
        print(f"tensorsh {__version__}" if "version" in options else USAGE)
        return 0
    color = options.get("color", "auto")
    if color not in ("auto", "always", "never"):
        raise UsageError(f"--color takes auto, always or never, not `{color}`")
    stays = script is None or "i" in options
    session = _session(color)
    if stays:
        from tensorsh.shell import run_startup_file

        run_startup_file(session, color)
    _configure(session, options, rest if script else None)
    try:
        if script:
            session.run(script.text, script.name)
    except TensorshError as error:
        report(error, color, session.display)
        if not stays:
            return FAILED
    except KeyboardInterrupt:
        if not stays:
            raise
    if not stays:
        return 0
    from tensorsh.shell import run_shell

    return run_shell(session, color)


def _parse(arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    """The options by name, and what follows them. Unlike argparse, this takes `-c -1/x`."""
    try:
        options, rest = getopt.getopt(arguments, "c:hi", _LONG_OPTIONS)
    except getopt.GetoptError as error:
        known = [f"--{name.rstrip('=')}" for name in _LONG_OPTIONS]
        misspelt = "not recognized" in error.msg and did_you_mean(f"--{error.opt}", known)
        raise UsageError(error.msg, misspelt or "`tensorsh --help` shows the usage") from None
    return {name.lstrip("-"): value for name, value in options}, rest


def _script(options: dict[str, str], rest: list[str]) -> Source | None:
    """What to run, unless there is only the shell. A script's path is taken out of `rest`."""
    if "c" in options:
        return Source(options["c"], "<command>")
    if not rest and ("i" in options or sys.stdin.isatty()):
        return None
    path = rest.pop(0) if rest else "-"
    try:
        if path == "-":
            piped = sys.stdin.buffer.read(limits.SCRIPT_BYTES + 1)
            return Source(decode_script(piped, "the input"), "<stdin>")
        return Source(read_script(path), path)
    except OSError as error:
        hint = None if path.endswith(".tsh") else "`tensorsh --help` shows the usage"
        raise UsageError(f"cannot read {path}: {error.strerror}", hint) from None
    except TensorshError as error:
        raise UsageError(error.cause, error.hint) from None


def _session(color: str) -> Session:
    from tensorsh.language.session import Session

    session = Session()
    session.output = lambda value: show(value, session.display, color)
    session.history = []
    return session


def _configure(session: Session, options: dict[str, str], arguments: list[str] | None) -> None:
    """Apply the command line, as statements where it matters to the script that `:save` writes."""
    try:
        for name in ("device", "mode", "threads"):
            if name in options:
                if not re.fullmatch(r"[^\s#]+", options[name]):
                    raise TensorshError(f"--{name} takes one word")
                session.eval(f":{name} {options[name]}")
        if "arithmetic" in options:
            session.arithmetic = options["arithmetic"]
            session.eval(f":arithmetic {session.arithmetic}")
    except TensorshError as error:
        raise UsageError(error.cause, error.hint) from None
    if arguments:
        session.eval(f"args = {tuple(arguments)!r}")
    elif arguments is not None:
        session["args"] = ()
