"""`tensorsh explain`: run a model beside itself in f64, and name the node at fault."""

from __future__ import annotations

import argparse
from typing import Any

from tensorsh.cli import looking
from tensorsh.core import dtypes
from tensorsh.core.errors import TensorshError


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    from tensorsh.language.builtins.explaining import explained
    from tensorsh.language.session import Session
    from tensorsh.render.values import layout

    with looking.as_misuse():
        if options.keep and not options.dtype:
            raise TensorshError("--keep is for --dtype", "it names the nodes that are not cast")
        context = Session(options.device, arithmetic=options.arithmetic).context
        model = context.apply("model", options.model)
        if options.dtype:
            model = model.retyped(dtypes.named(options.dtype), options.keep)
        inputs = looking.model_inputs(model, options.inputs, context.runtime)
        with context.switched(threads=options.threads):
            report = explained(context, lambda: model.call(context, (), inputs), options.depth)
    if options.json:
        looking.show_json(report.to_dict())
    else:
        looking.show(options, lambda display: layout(report, display))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tensorsh explain",
        "%(prog)s [options] MODEL --inputs FILE",
        "Run a model beside itself in f64, and name the node at fault.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    many: dict[str, Any] = {"action": "append", "default": []}
    add("model", metavar="MODEL", help="an .onnx or .pt2 file")
    add("--inputs", **many, metavar="FILE", help="its inputs by name, or one as NAME=FILE")
    add("--dtype", help="cast the model to this float first")
    add("--keep", **many, metavar="PATTERN", help="nodes that --dtype leaves as they are")
    add("--depth", type=int, metavar="N", help="the levels of modules to open")
    add("--device", default="cpu", help="cpu, gpu or gpu:N")
    add("--arithmetic", default="exact", help="exact, native, or a card such as h100")
    add("--threads", type=int, metavar="N", help="CPU threads")
    add("--json", action="store_true", help="write JSON")
    add("--color", default="auto", choices=["auto", "always", "never"])
    return parser
