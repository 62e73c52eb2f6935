"""What the subcommands that look at files share."""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from tensorsh.cli import MISUSED, UsageError, report, say
from tensorsh.core import dtypes
from tensorsh.core.errors import TensorshError, printable
from tensorsh.core.shown import Report
from tensorsh.files.collection import Collection
from tensorsh.files.opening import open_pair, open_path
from tensorsh.files.reading import FORMATS
from tensorsh.files.request import Request
from tensorsh.render.layout import Display, Layout
from tensorsh.render.terminal import display_for, fitted, paint

if TYPE_CHECKING:
    from tensorsh.bridges.models.model import Model
    from tensorsh.diagnosis.checkpoints.workers import Workers
    from tensorsh.runtime.runtime import Runtime

_PIPE_WIDTH = 1000  # So that each tensor keeps to one line, for grep.


def parser_for(command: str, operands: str, description: str) -> argparse.ArgumentParser:
    usage = f"%(prog)s [options] {operands}"
    parser = argparse.ArgumentParser(f"tensorsh {command}", usage, description, allow_abbrev=False)
    add = parser.add_argument
    add("--only", action="append", metavar="GLOB", help="just these tensors; may be repeated")
    add("--json", action="store_true", help="write JSON")
    add("--cluster", metavar="ADDRESS", help="do the work on this Dask scheduler's workers")
    add("--threads", type=int, metavar="N", help="CPU threads")
    add("--color", default="auto", choices=["auto", "always", "never"])
    add = parser.add_argument_group("for files that do not describe themselves").add_argument
    add("--format", choices=FORMATS, metavar="NAME", help=" ".join(FORMATS))
    add("--dtype", action="append", help="of raw bytes or text; twice, of A and of B")
    add("--shape", type=shape, help="of raw bytes or text, as in 2,3,-1")
    add("--offset", type=int, metavar="BYTES", help="where raw bytes start")
    add("--skip", type=int, metavar="LINES", help="lines of text to pass over")
    add("--columns", type=_columns, help="of text, by name or from 0, as in loss,2")
    add("--delimiter", metavar="CHARACTER", help="of text")
    add("--decimal", choices=["point", "comma"], help="the decimal mark of text")
    add("--empty", choices=["nan", "skip"], help="what a row of empty cells is")
    return parser


def shape(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.strip("()[]").replace("x", " ").replace(",", " ").split()))


def _columns(text: str) -> tuple[int | str, ...]:
    return tuple(int(x) if x.removeprefix("-").isdecimal() else x for x in text.split(","))


def verdict_of(run: Callable[[list[str]], int], arguments: list[str]) -> int:
    """The status of a comparison. 1 says that there is a difference, so no failure ends with it."""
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
    """A hint that names options of `load`, as the command line spells them."""

    def flag(found: re.Match[str]) -> str:
        value = re.sub(r'[()" ]', "", found[2])
        return f"--{found[1]} {value}".strip()

    options = "|".join(Request._fields)
    return re.sub(rf'\b({options})=(\([^)]*\)|"[^"]*"|\w*),?', flag, hint)


def opened(options: argparse.Namespace, *paths: str) -> list[Collection]:
    request = Request(*(getattr(options, name) for name in Request._fields))
    names = options.dtype or [None]
    if len(names) > len(paths):
        raise TensorshError("--dtype is given more often than there are files")
    requests = [
        request._replace(dtype=dtypes.named(name) if name else None)
        for name in names * (len(paths) // len(names))
    ]
    collections = (
        open_pair(paths, requests) if len(paths) > 1 else [open_path(paths[0], requests[0])]
    )
    for note in (note for collection in collections for note in collection.notes):
        print(f"# {printable(note)}", file=sys.stderr)
    return collections


def model_inputs(model: Model, paths: Sequence[str], runtime: Runtime) -> dict[str, Any]:
    """A file of one nameless tensor serves the input that it is named after, or the only one."""
    names, found = [port.name for port in model.inputs], {}
    for path in paths:
        name, _, rest = path.partition("=")
        is_named = bool(rest) and not os.path.exists(path)
        collection = open_path(rest if is_named else path)
        entries = collection.entries
        if is_named and len(entries) != 1:
            raise TensorshError(f"{rest} has {len(entries)} tensors, but `{name}` takes one")
        if is_named or len(entries) == len(names) == 1:
            found[name if is_named else names[0]] = next(iter(collection)).take(runtime)
        else:
            found |= {x: entries[x].take(runtime) for x in names if x in entries}
    if missing := [port for port in model.inputs if port.name not in found]:
        listed = "".join(f"\n  {port}" for port in missing)
        lack = f", which {' and '.join(paths)} do{'es' * (len(paths) == 1)} not have" * bool(paths)
        raise TensorshError(
            f"`{model.name}` needs these inputs{lack}:{listed}",
            "give `--inputs FILE` for an .npz or .safetensors file with tensors of these names, "
            "or `--inputs NAME=FILE` for each",
        )
    return found


def workers(options: argparse.Namespace) -> Workers:
    from tensorsh.diagnosis.checkpoints.workers import Workers
    from tensorsh.kernels.cpu.threads import MOST

    if options.threads is not None and not 1 <= options.threads <= MOST:
        raise UsageError(f"the number of threads must be from 1 to {MOST}")
    return Workers(options.threads, options.cluster)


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
