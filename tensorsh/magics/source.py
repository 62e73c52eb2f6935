"""Find the position of tensorsh code in a notebook's cells."""

from __future__ import annotations

import linecache
import re
import sys
import traceback
from typing import TYPE_CHECKING, NamedTuple

from tensorsh.magics.options import leading_options

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_CELL_MAGIC = re.compile(r"(?:\s*%%.*\n)*?\s*%%tensor(?=\s)(.*)(\n?)")  # Also under `%%time`.
_LINE_MAGIC = re.compile(r"\s*(?:%\w+\s+)?(?:[^#\"'%]*=)?\s*%tensor\s")
_LAST_OPTION = re.compile(r"--(device|mode)[=\s]+\S*$|%tensor\s+--\w*$")


class Cursor(NamedTuple):
    """A cursor inside one of the magics."""

    before: str  # The magic's code up to the cursor, or its line if `in_options`.
    after: str = ""
    in_options: bool = False


def cursor_in(cell: str, position: int) -> Cursor | None:
    """None if the cursor is in Python code."""
    before, after = cell[:position], cell[position:]
    line = before.rpartition("\n")[2]
    if magic := _CELL_MAGIC.match(before):
        return Cursor(before[magic.end() :], after) if magic[2] else Cursor(line, in_options=True)
    if not (magic := _LINE_MAGIC.match(line)):
        return None
    if _LAST_OPTION.search(line):
        return Cursor(line, in_options=True)
    code = line[magic.end() :]
    code = code[len(code.rstrip()) - len(leading_options(code).rest) :].lstrip()
    return Cursor(code, after.partition("\n")[0])


class Location(NamedTuple):
    cell: str
    line: int

    def padded(self, code: str) -> str:
        """Code that starts on this line, so that its spans count lines as the cell does."""
        return "\n" * (self.line - 1) + code


def running_magic(shell: InteractiveShell, arguments: str) -> Location:
    """Where the magic that is now running with these arguments was written."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        if label := shell.compile.format_code_name(file):
            return Location(label[1], _typed_line(shell, file, line, arguments))
    return Location("<input>", 1)


def _typed_line(shell: InteractiveShell, file: str, line: int, arguments: str) -> int:
    """Python counts lines after IPython has dropped leading blank ones and joined continued ones.

    A magic inside another, such as `%%time`, has the line of the outer one.
    """
    compiled, history = "".join(linecache.getlines(file)).rstrip("\n"), shell.history_manager
    assert history is not None
    cells = zip(reversed(history.input_hist_parsed), reversed(history.input_hist_raw), strict=False)
    typed = next((raw for parsed, raw in cells if parsed == compiled), "")
    blank = typed[: len(typed) - len(typed.lstrip())].count("\n")
    for number, text in enumerate(typed.split("\n"), 1):
        _, magic, rest = text.partition("%tensor")
        if number >= line + blank and magic and arguments.strip().startswith(rest.strip(" \t\\")):
            return number
    return line
