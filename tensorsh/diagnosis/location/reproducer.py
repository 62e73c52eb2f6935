"""The wrong subgraph as a small ONNX model, with its inputs and the result that `got` gave."""

from __future__ import annotations

import os
from collections.abc import Mapping

from tensorsh.bridges.onnx_file import extracted, file_of
from tensorsh.core.errors import TensorshError
from tensorsh.core.extras import extra
from tensorsh.diagnosis.location.recording import Recording
from tensorsh.files import saving
from tensorsh.files.collection import Collection
from tensorsh.files.given import Held
from tensorsh.files.source import expanded, os_errors
from tensorsh.ir.graph import Graph
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import Value


def save_reproducer(
    want: Recording, subgraph: Graph, inputs: Mapping[Value, Tensor], got: Tensor, path: str
) -> list[str]:
    """An ONNX file gives its own nodes. Any other subgraph is exported."""
    stem, suffix = os.path.splitext(path := expanded(path))
    if suffix.lower() != ".onnx":
        raise TensorshError(f"cannot write {path}: the node is saved as a model, ending in .onnx")
    extra("onnx", "onnx", "saving a node")
    (value,), file = subgraph.outputs, file_of(want.function)
    if file and os.path.exists(path) and os.path.samefile(file, path):
        raise TensorshError(f"cannot write {path}: it is the model that the node comes from")
    tensors = {x: want.typed(x, y) for x, y in inputs.items()}
    name = want.points[value].name or "output"
    if file:
        inside = {x.value for x in want.inside(subgraph)}
        others = (y for x, y in want.points.items() if x not in inside)
        known = {x.name: tensors.get(x.value, want.tensors[x.value]) for x in others}
        model, feeds = extracted(file, name, want.tensors[value], known | want.inputs, want.given)
    else:
        from tensorsh.bridges.onnx_model.model import build
        from tensorsh.bridges.onnx_model.writer import Writer
        from tensorsh.runtime.tracing import Tracer

        tracer, writer = Tracer(want.runtime), Writer(want.context, literal=False)
        ports = {x: tensors.get(x, want.tensors[x]) for x in subgraph.inputs}
        feeds = {f"input{at}": x for at, x in enumerate(ports.values())}
        placeholders = {x: tracer.placeholder(x.dtype, x.shape) for x in ports}
        for port, placeholder in zip(feeds, placeholders.values(), strict=True):
            writer.add_input(port, placeholder)
        model = build("node", writer, tracer.graph(subgraph.run(tracer, placeholders)), [name])
    with os_errors("write", path), saving.replacing(path) as stream:
        stream.write(model.SerializeToString())
    beside = {f"{stem}.inputs.safetensors": feeds, f"{stem}.got.safetensors": {name: got}}
    for target, named in beside.items():
        saving.save(target, Collection(target, [Held(*x) for x in named.items()]))
    return [path, *beside]
