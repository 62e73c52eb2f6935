"""The options on a magic's line."""

from __future__ import annotations

import re
from typing import NamedTuple

from tensorsh.core.errors import TensorshError
from tensorsh.core.phrases import did_you_mean
from tensorsh.core.source import Source, Span

USAGE = "%%tensor [-o NAME,...] [--device DEVICE] [--mode MODE] [--arithmetic NAME]"
FLAGS = ("-o", "--device", "--mode", "--arithmetic")

# Before code, `-o` would be ambiguous with a negation, so only these are allowed.
_SETTING = re.compile(
    r"""\s*--(device|mode|arithmetic)(?:=|\s+)(["']?)(\w+\((?:[^()]|\([^()]*\))*\)|[^\s"']+)\2"""
)
_OUTPUTS = re.compile(r"\s*-o[=\s]*((?:\w+[\s,]*)+)")


class Options(NamedTuple):
    device: str | None
    mode: str | None
    arithmetic: str | None
    outputs: list[str]
    rest: str


def leading_options(line: str, with_outputs: bool = False) -> Options:
    settings: dict[str, str] = {}
    outputs: list[str] = []
    while True:
        if match := _SETTING.match(line):
            settings[match[1]] = match[3]
        elif with_outputs and (match := _OUTPUTS.match(line)):
            outputs += re.findall(r"\w+", match[1])
        else:
            device, mode, arithmetic = map(settings.get, ("device", "mode", "arithmetic"))
            return Options(device, mode, arithmetic, outputs, line.strip())
        line = line[match.end() :]


def cell_options(line: str, cell_name: str, line_number: int) -> Options:
    """The options after `%%tensor`, which only a comment may follow."""
    options = leading_options(line, with_outputs=True)
    if not options.rest or options.rest.startswith("#"):
        return options
    word = options.rest.split()[0].partition("=")[0] or "="
    source = Source("\n" * (line_number - 1) + f"%%tensor {line.strip()}", cell_name)
    start = len(source.text) - len(options.rest)
    span = Span(source, start, start + len(word))
    if word in FLAGS:
        raise TensorshError(f"`{word}` needs a value", f"it is {USAGE}", span)
    if word.startswith("-"):
        hint = did_you_mean(word, FLAGS) or f"it is {USAGE}"
        raise TensorshError(f"unknown option `{word}`", hint, span)
    hint = "start the code on the next line, or use `%tensor` for one line"
    raise TensorshError("the line of `%%tensor` takes only options", hint, span)
