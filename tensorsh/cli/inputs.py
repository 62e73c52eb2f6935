"""The options that the subcommands share, and the files and model inputs that those name."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensorsh.cli import UsageError
from tensorsh.core import dtypes
from tensorsh.core.errors import TensorshError
from tensorsh.core.text import printable
from tensorsh.files.collection import Collection
from tensorsh.files.opening import open_pair, open_path
from tensorsh.files.reading import FORMATS
from tensorsh.files.request import Request

if TYPE_CHECKING:
    from tensorsh.bridges.models.model import Model
    from tensorsh.diagnosis.checkpoints.workers import Workers
    from tensorsh.runtime.runtime import Runtime


def file_parser(command: str, operands: str, description: str) -> argparse.ArgumentParser:
    parser = _parser(command, operands, description)
    add = parser.add_argument
    add("--only", action="append", metavar="GLOB", help="just these tensors; may be repeated")
    add("--cluster", metavar="ADDRESS", help="do the work on this Dask scheduler's workers")
    add = parser.add_argument_group("for files that do not describe themselves").add_argument
    add("--format", choices=FORMATS, metavar="NAME", help=" ".join(FORMATS))
    add("--dtype", action="append", help="of raw bytes or text; twice, of A and of B")
    add("--shape", type=shape, help="of raw bytes or text, as in 2,3,-1")
    add("--offset", type=int, metavar="BYTES", help="where raw bytes start")
    add("--skip", type=int, metavar="LINES", help="lines of text to skip")
    add("--columns", type=_columns, help="of text, by name or from 0, as in loss,2")
    add("--delimiter", metavar="CHARACTER", help="of text")
    add("--decimal", choices=["point", "comma"], help="the decimal mark of text")
    add("--empty", choices=["nan", "skip"], help="what a row of empty cells is")
    return parser


def model_parser(command: str, operands: str, description: str) -> argparse.ArgumentParser:
    parser = _parser(command, f"{operands} --inputs FILE", description)
    inputs = "the model's inputs by name, or one as NAME=FILE"
    parser.add_argument("--inputs", action="append", default=[], metavar="FILE", help=inputs)
    parser.add_argument("--device", default="cpu", help="where tensorsh runs it: cpu, gpu or gpu:N")
    return parser


def _parser(command: str, operands: str, description: str) -> argparse.ArgumentParser:
    usage = f"%(prog)s [options] {operands}"
    parser = argparse.ArgumentParser(f"tensorsh {command}", usage, description, allow_abbrev=False)
    parser.add_argument("--json", action="store_true", help="write JSON")
    parser.add_argument("--threads", type=int, metavar="N", help="CPU threads")
    parser.add_argument("--color", default="auto", choices=["auto", "always", "never"])
    return parser


def shape(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.strip("()[]").replace("x", " ").replace(",", " ").split()))


def _columns(text: str) -> tuple[int | str, ...]:
    return tuple(int(x) if x.removeprefix("-").isdecimal() else x for x in text.split(","))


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
    """A file with one tensor can be given as NAME=FILE, or bare if the model has only one input."""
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
