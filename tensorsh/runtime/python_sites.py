"""Where in Python source an op was written, read from the stack."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, pairwise
from types import CodeType, FrameType

from tensorsh.core.errors import Source, Span
from tensorsh.core.tracebacks import is_ours
from tensorsh.ir.interpreter import Frame, Site


def caller_span() -> Span | None:
    """The innermost expression outside tensorsh that is being evaluated."""
    return next(map(_span, _user_frames(None)), None)


def site_within(root: FrameType, outer: Site) -> Site:
    """`outer`, followed by the Python calls that have been made since the frame `root`."""
    stack = [*_user_frames(root)][::-1]
    calls = [Frame(callee.f_code.co_name, _span(caller)) for caller, callee in pairwise(stack)]
    return Site(_span(stack[-1]), (*outer.frames, *calls)) if stack else outer


def _user_frames(root: FrameType | None) -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not root:
        if not is_ours(frame):
            yield frame
        frame = frame.f_back


def _span(frame: FrameType) -> Span:
    return _span_of(frame.f_code, frame.f_code.co_filename, frame.f_lasti)


@lru_cache(maxsize=4096)  # Code objects from different files can be equal.
def _span_of(code: CodeType, file: str, offset: int) -> Span:
    first, last, start, end = next(islice(code.co_positions(), offset // 2, None))
    first = first or code.co_firstlineno
    last = last or first
    linecache.checkcache(file)
    lines = linecache.getlines(file)
    if len(lines) < last:  # As for `python -c` and `exec`.
        lines = ["\n"] * (first - 1) + [f"<line {first} of {code.co_name}>"]
        last, start, end = first, None, None

    def position(line: int, column: int | None) -> int:
        before = lines[line - 1].rstrip().encode()[:column]  # Python counts columns in bytes.
        return sum(map(len, lines[: line - 1])) + len(before.decode(errors="ignore"))

    return Span(_source(file, "".join(lines)), position(first, start or 0), position(last, end))


@lru_cache(maxsize=64)
def _source(file: str, text: str) -> Source:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    cell = shell and shell.compile.format_code_name(file)
    return Source(text, cell[1] if cell else file.removeprefix(os.getcwd() + os.sep))
