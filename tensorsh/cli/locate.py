"""`tensorsh locate`: the first node of a model that is wrong."""

from __future__ import annotations

import argparse
import sys

from tensorsh.cli import FAILED, MISUSED, inputs, output
from tensorsh.core.text import printable

_DESCRIPTION = """Find the first node whose own error rounding does not explain. The status is 0 if
there is none, 1 if there is one, and 2 if there is no verdict, as when nothing matches."""


def main(arguments: list[str]) -> int:
    return output.verdict_of(_run, arguments)


def _run(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    from tensorsh.language.session import Session
    from tensorsh.render.reports.locations import location_layout

    with output.as_misuse():
        session = Session(options.device)
        context = session.context
        context.emit = lambda note: print(note, file=sys.stderr)  # Keep notes out of the JSON.
        want = context.apply("model", options.want)
        tensors = inputs.model_inputs(want, options.inputs, context.runtime)
        ordered = [tensors[port.name] for port in want.inputs]
        with context.switched(threads=options.threads):
            found = context.apply("locate", options.got, want, *ordered)
    if options.json:
        output.show_json(found.to_dict())
    else:
        output.show(options, lambda display: location_layout(found, display, options.all))
    if options.save and found.first:
        print(printable(f"# wrote {', '.join(found.save(options.save))}"), file=sys.stderr)
    return 0 if found.ok else FAILED if found.verdict == "bug" else MISUSED


def _parser() -> argparse.ArgumentParser:
    parser = inputs.model_parser("locate", "GOT WANT", _DESCRIPTION)
    add = parser.add_argument
    add("got", metavar="GOT", help="a model, a dump of activations, or a framework's name")
    add("want", metavar="WANT", help="the original model, an .onnx or .pt2 file")
    add("--save", metavar="FILE.onnx", help="write the first wrong node, with its inputs beside it")
    add("--all", action="store_true", help="list every row")
    return parser
