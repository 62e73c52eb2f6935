"""Suggestions for a command's `--options`, read from its usage."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tensorsh.core.tensor_cores import CARDS
from tensorsh.language.completion.strings import paths
from tensorsh.language.completion.suggestion import Suggestion, starting_with

_IN_USAGE = re.compile(r"\[(--[a-z]+) ?([^\]]*)\]")
_TYPED = re.compile(r"(?<=\s)(--[a-z]*)(?:(?:=|\s+)((?:[^\s,]+,\s*)*)(\S*))?\Z")


def suggest(text: str, start: int, usage: str) -> Iterator[Suggestion] | None:
    """None, unless the argument that begins at `start` ends in an option or in its value."""
    options, typed = dict(_IN_USAGE.findall(usage)), _TYPED.search(text, start)
    if not (options and typed):
        return None
    if typed[3] is None:
        return starting_with(text, typed.start(), "choice", options)
    takes = options.get(typed[1])
    if takes == "NAMES":
        return starting_with(text, typed.start(3), "choice", _targets())
    if takes == "NAME=PATH":
        from tensorsh.bridges.targets import FRAMEWORKS

        if "=" in typed[3]:
            return paths(text, text.index("=", typed.start(3)) + 1)
        return starting_with(text, typed.start(3), "choice", {f"{x}=": "" for x in FRAMEWORKS})
    return iter(()) if takes else None


def _targets() -> dict[str, str]:
    from tensorsh.bridges.targets import FRAMEWORKS, TENSORSH, adapter_of

    modes = {TENSORSH: ["pynative", "graph"], **{x: adapter_of(x).MODES for x in FRAMEWORKS}}
    names = (f"{name}.{mode}".rstrip(".") for name in modes for mode in ("", *modes[name]))
    return dict.fromkeys((*names, *CARDS), "")
