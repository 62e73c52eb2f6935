"""Suggestions inside a string: the names in a checkpoint, a parameter's choices, and paths."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Literal, get_args, get_origin

from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Container
from tensorsh.language.completion.place import OpenCall, Place, parameter_name
from tensorsh.language.completion.suggestion import Suggestion, starting_with
from tensorsh.language.syntax.literals import string_value
from tensorsh.render.digits import size_in_bytes
from tensorsh.runtime.functions import Builtin

_CHECKPOINTS = (".safetensors", ".json", ".npz", ".pt", ".pth", ".ckpt", ".bin", ".gguf", ".onnx")


def suggest(place: Place) -> Iterator[Suggestion]:
    text, start = place.text, place.start
    if place.previous == "[" and (keys := _names_before_bracket(place)):
        return _keys(place, keys)
    call = place.call()
    if call and call.current is not None:
        name = parameter_name(call.parameters[call.current])
        if choices := _choices(call, name):
            return starting_with(text, start, "choice", dict.fromkeys(choices, ""))
        if "path" in name:
            return paths(text, start)
    return paths(text, start) if "/" in text[start:] else iter(())


def paths(text: str, start: int) -> Iterator[Suggestion]:
    """The entries of the folder typed after `start`. Only the last part of the path is replaced."""
    folder, typed = os.path.split(text[start:])
    details = {}
    with suppress(OSError, ValueError), os.scandir(os.path.expanduser(folder) or ".") as entries:
        for entry in entries:
            if entry.name.startswith(typed) and (typed or not entry.name.startswith(".")):
                with suppress(OSError):
                    size = "" if entry.is_dir() else size_in_bytes(entry.stat().st_size)
                    details[entry.name + "/" * entry.is_dir()] = size
    return starting_with(text, len(text) - len(typed), "path", details)


def _names_before_bracket(place: Place) -> Mapping[str, str]:
    """The tensor names of the checkpoint in `m[` or `load("f")[`."""
    owner = place.value_ending_at(len(place.tokens) - 2)
    if isinstance(owner, Container):
        return owner.names()
    name, opener, literal, closer = (place.token(len(place.tokens) - n) for n in (5, 4, 3, 2))
    if (name.text, opener.text, literal.kind, closer.text) == ("load", "(", "string", ")"):
        with suppress(TensorshError, OSError, ValueError):
            path = os.path.abspath(os.path.expanduser(string_value(literal.text)))
            # These have a header. A text file would have to be read whole.
            if path.endswith(_CHECKPOINTS) or os.path.isdir(path):
                return _names_in(path, os.stat(path).st_mtime_ns)
    return {}


@lru_cache(maxsize=1)  # Each key asks again.
def _names_in(path: str, modified: int) -> Mapping[str, str]:
    from tensorsh.files.opening import open_path

    collection = open_path(path)
    return {} if collection.bare else collection.names()


def _keys(place: Place, keys: Mapping[str, str]) -> Iterator[Suggestion]:
    """Names that start with what is typed or, failing that, hold it: they differ at their ends."""
    typed, quote = place.text[place.start :], place.text[place.start - 1]
    for key in [k for k in keys if k.startswith(typed)] or [k for k in keys if typed in k]:
        yield Suggestion(_escaped(key, quote), place.start, "key", keys[key])


def _escaped(text: str, quote: str) -> str:
    """Text from a file, as the inside of a string that cannot end early."""
    plain = (c if c.isprintable() and c != "\\" else ascii(c)[1:-1] for c in text)
    return "".join(plain).replace(quote, f"\\{quote}")


def _choices(call: OpenCall, name: str) -> list[str]:
    known = call.function.parameters.named if isinstance(call.function, Builtin) else {}
    kinds = known[name].kinds if name in known else ()
    return [word for kind in kinds if get_origin(kind) is Literal for word in get_args(kind)]
