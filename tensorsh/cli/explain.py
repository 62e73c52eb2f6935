"""`tensorsh explain`: run a model beside itself in f64, and name the node at fault."""

from __future__ import annotations

import argparse

from tensorsh.cli import inputs, output
from tensorsh.core import dtypes
from tensorsh.core.errors import TensorshError


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    from tensorsh.language.builtins.support.explaining import explained
    from tensorsh.language.session import Session
    from tensorsh.render.values import layout

    with output.as_misuse():
        if options.keep and not options.dtype:
            raise TensorshError("--keep is for --dtype", "it names the nodes that are not cast")
        context = Session(options.device, arithmetic=options.arithmetic).context
        model = context.apply("model", options.model)
        if options.dtype:
            model = model.retyped(dtypes.named(options.dtype), options.keep)
        tensors = inputs.model_inputs(model, options.inputs, context.runtime)
        with context.switched(threads=options.threads):
            report = explained(context, lambda: model.call(context, (), tensors), options.depth)
    if options.json:
        output.show_json(report.to_dict())
    else:
        output.show(options, lambda display: layout(report, display))
    return 0


def _parser() -> argparse.ArgumentParser:
    description = "Run a model beside itself in f64, and name the node at fault."
    parser = inputs.model_parser("explain", "MODEL", description)
    add = parser.add_argument
    add("model", metavar="MODEL", help="an .onnx or .pt2 file")
    add("--dtype", help="cast the model to this float first")
    add("--keep", action="append", default=[], metavar="PATTERN", help="nodes that are not cast")
    add("--depth", type=int, metavar="N", help="the levels of modules to open")
    add("--arithmetic", default="exact", help="exact, native, or a card such as h100")
    return parser
