"""`tensorsh diff`: what differs between two files."""

from __future__ import annotations

from tensorsh.cli import FAILED, MISUSED, inputs, output
from tensorsh.diagnosis.checkpoints.changes import Allowance
from tensorsh.diagnosis.checkpoints.difference import difference
from tensorsh.render.reports.differences import ROWS_SHOWN, difference_layout

_DESCRIPTION = """Compare two tensor files or folders. The status is 0 if they are the same or
within the tolerance, 1 if they differ, and 2 if there is no verdict, as when one cannot be read."""


def main(arguments: list[str]) -> int:
    return output.verdict_of(_run, arguments)


def _run(arguments: list[str]) -> int:
    parser = inputs.file_parser("diff", "A B", _DESCRIPTION)
    parser.add_argument("first", metavar="A", help="the original, which errors are relative to")
    parser.add_argument("second", metavar="B", help="what is checked against it")
    parser.add_argument("--all", action="store_true", help=f"list past {ROWS_SHOWN} of a kind")
    parser.add_argument(
        "--order",
        choices=["worst", "file"],
        default="worst",
        help="`file` lists every tensor as the files order them, and draws its error",
    )
    add = parser.add_argument_group("tolerances; with none, the bits must be the same").add_argument
    add("--rtol", type=float, help="a value may be off by ATOL + RTOL * abs(its value in A)")
    add("--atol", type=float, help="see --rtol")
    add("--ulp", type=float, help="or by so many ULP of the coarser dtype")
    add("--rel-l2", type=float, help="the most relative L2 error of a tensor")
    add("--casts", action="store_true", help="pass exact casts in which nothing overflowed")
    options = parser.parse_args(arguments)
    allowance = Allowance(*(getattr(options, name) for name in Allowance._fields))
    with output.as_misuse():
        first, second = inputs.opened(options, options.first, options.second)
        workers, only = inputs.workers(options), options.only or ()
        found = difference(first, second, allowance, workers, options.order, only=only)
    if options.json:
        output.show_json(found)
    else:
        rows = None if options.all else ROWS_SHOWN
        output.show(options, lambda display: difference_layout(found, display, rows))
    return 0 if found.ok else MISUSED if found.undecided else FAILED
