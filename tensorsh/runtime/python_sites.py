"""Where in Python source an op was written, read from the stack."""

from __future__ import annotations

import ast
import linecache
import os
import sys
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, zip_longest
from types import CodeType, FrameType

from tensorsh.core.source import Source, Span
from tensorsh.core.tracebacks import is_ours
from tensorsh.ir.interpreter import Frame, Site


def caller_span() -> Span | None:
    """The innermost expression outside tensorsh that is being evaluated."""
    return next(map(_span, _user_frames(None)), None)


def site_within(root: FrameType, outer: Site) -> Site:
    """`outer`, followed by the Python calls and loops that have begun since the frame `root`."""
    stack, frames = [*_user_frames(root)][::-1], list(outer.frames)
    for frame, callee in zip_longest(stack, stack[1:]):
        frames += _loops(frame)
        frames += [Frame(callee.f_code.co_name, _span(frame))] if callee else []
    return Site(_span(stack[-1]), tuple(frames)) if stack else outer


def _loops(frame: FrameType) -> Iterator[Frame]:
    """Python has no iteration count, so loop variables that are numbers or strings stand for it."""
    for target, names in _loops_around(frame.f_code, _span(frame)):
        values = frame.f_locals
        if plain := [(k, values[k]) for k in names if type(values.get(k)) in (int, float, str)]:
            yield Frame(target, None, 0, tuple(plain))


@lru_cache(maxsize=4096)
def _loops_around(code: CodeType, span: Span) -> list[tuple[str, list[str]]]:
    """The target and the variables of each `for` in a function whose body holds a span."""
    line = span.line
    return [
        (ast.unparse(loop.target), [x.id for x in ast.walk(loop.target) if type(x) is ast.Name])
        for loop in _every_loop(span.source)
        if loop.lineno > code.co_firstlineno
        and loop.body[0].lineno <= line <= (loop.end_lineno or 0)
    ]


@lru_cache(maxsize=64)
def _every_loop(source: Source) -> list[ast.For]:
    """Outer loops come before the loops inside them."""
    try:
        return [node for node in ast.walk(ast.parse(source.text)) if isinstance(node, ast.For)]
    except SyntaxError:  # A notebook's cell, or a function whose source is lost.
        return []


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
