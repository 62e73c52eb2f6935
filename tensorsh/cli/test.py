"""`tensorsh test`: scripts on every device and in both modes, as a grid."""

from __future__ import annotations

import argparse
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from time import perf_counter

from tensorsh.cli import FAILED, INTERRUPTED, UsageError, say, unexpected
from tensorsh.core.errors import TensorshError
from tensorsh.core.text import printable, text_width
from tensorsh.language.syntax.scripts import read_script
from tensorsh.render.layout import Display, Line, Piece, Style, comment
from tensorsh.render.terminal import display_for, error_text, paint
from tensorsh.testing import Outcome, Target, run_test, targets

_MARKS = {
    "passed": Piece("ok", "good"),
    "failed": Piece("FAIL", "bad"),
    "skipped": Piece("skip", "comment"),
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tensorsh test",
        description="Run scripts on every device and in both modes. One passes if it ends well.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="a script, or a folder to search for *.tsh")
    add("--device", action="append", default=[], help="only this device, which must be there")
    add(
        "--mode",
        action="append",
        default=[],
        choices=["pynative", "eager", "graph"],
        help="only this mode",
    )
    add("--color", default="auto", choices=["auto", "always", "never"])
    return parser


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    try:
        paths = _scripts(options.paths)
        columns = targets(options.device, options.mode)
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    except TensorshError as error:
        raise UsageError(error.cause, error.hint) from None
    grid = _Grid(paths, columns, display_for(sys.stdout, Display(), options.color))
    try:
        grid.run()
    except KeyboardInterrupt:
        grid.conclude(interrupted=True)
        return INTERRUPTED
    grid.conclude()
    return FAILED if grid.counts["failed"] else 0


def _scripts(paths: Sequence[str]) -> list[str]:
    """The files that were named, and those under the folders, each once."""
    found: dict[str, str] = {}
    for path in paths:
        if os.path.isdir(path):
            scripts = sorted(_under(path))
            if not scripts:
                raise TensorshError(f"there is no .tsh file under {path}")
        else:
            read_script(path)  # A misspelt name should not wait for the tests before it.
            scripts = [path]
        for script in scripts:
            found.setdefault(os.path.realpath(script), script)
    return list(found.values())


def _under(folder: str) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from _under(entry.path)
            elif entry.name.lower().endswith(".tsh"):
                yield entry.path.removeprefix(f".{os.sep}")


class _Grid:
    """A row for each script, printed as soon as it is known; then the reports of the failures."""

    def __init__(self, paths: list[str], columns: list[Target], display: Display) -> None:
        self.paths, self.columns, self.display = paths, columns, display
        self.titles = [f"{target.device} {target.mode}" for target in columns]
        self.widths = [max(text_width(printable(path)) for path in paths), *map(len, self.titles)]
        self.counts: Counter[str] = Counter()
        # Runs of a script that fail alike share one report: (path, error, output) -> titles.
        self.failures: dict[tuple[str, str, str], list[str]] = defaultdict(list)
        self.started = perf_counter()

    def run(self) -> None:
        self._row([Piece(""), *(Piece(title, "heading") for title in self.titles)])
        for path in self.paths:
            results = [
                self._result(path, *column)
                for column in zip(self.columns, self.titles, strict=True)
            ]
            self._row([Piece(path), *(_MARKS[result] for result in results)])

    def conclude(self, interrupted: bool = False) -> None:
        for (path, error, output), titles in self.failures.items():
            self._print(
                Line(), Line(_MARKS["failed"], " ", Piece(path, "name"), f" on {', '.join(titles)}")
            )
            if output:
                say(output)
            say(error)
        absences = {target.device: target.absent for target in self.columns if target.absent}
        totals = ", ".join(f"{self.counts[kind]} {kind}" for kind in _MARKS if self.counts[kind])
        style: Style = "bad" if self.failures or interrupted else "good"
        self._print(
            Line(),
            *(comment(f"{device} is skipped: {why}") for device, why in absences.items()),
            Line(
                Piece(totals or "nothing finished", style),
                f" in {perf_counter() - self.started:.1f} s",
                ", then interrupted" * interrupted,
            ),
        )

    def _result(self, path: str, target: Target, title: str) -> str:
        result = "skipped"
        if not target.absent:
            error, output = _guarded(path, target)
            if error:
                self.failures[path, error_text(error, self.display), output].append(title)
            result = "failed" if error else "passed"
        self.counts[result] += 1
        return result

    def _row(self, cells: list[Piece]) -> None:
        padded = (
            Line(cell, " " * (width - Line(cell).width + 2))
            for cell, width in zip(cells, self.widths, strict=True)
        )
        self._print(Line(*padded))

    def _print(self, *lines: Line) -> None:
        for line in lines:
            say(" ".join(paint(line, self.display)))


def _guarded(path: str, target: Target) -> Outcome:
    """A fault of tensorsh itself, or of a driver, fails one run and lets the others go on."""
    try:
        return run_test(path, target)
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        return Outcome(TensorshError(unexpected(error).removeprefix("error: ")), "")
