"""An ONNX file as a model. The data of its initializers stays in the file until it is needed."""

from __future__ import annotations

from typing import Any

import onnx
from google.protobuf.message import DecodeError

from tensorsh.bridges.models.model import Model, Port
from tensorsh.bridges.onnx_import.converter import dtype_for
from tensorsh.bridges.onnx_import.graphs import Importer, Scope, opsets_of
from tensorsh.core.errors import TensorshError
from tensorsh.files.entry import Entry
from tensorsh.files.formats.onnx import Reader
from tensorsh.files.formats.protobuf import Span
from tensorsh.files.request import stem
from tensorsh.files.source import Source

# The numbers of fields, from onnx.proto.
_GRAPH, _INITIALIZER = 7, 5
_MODEL_LISTS = {8: "opset_import", 25: "functions"}
_GRAPH_LISTS = {1: "node", 11: "input", 12: "output", 15: "sparse_initializer"}


def read_model(source: Source) -> Model:
    reader = Reader(source)
    model, initializers = _skeleton(reader)
    importer = Importer(reader, model.functions)
    scope = Scope(importer, opsets_of(model))
    for entry in initializers:
        scope.add_constant(entry.name, entry, is_weight=True)
    inputs = [x for x in model.graph.input if x.name not in scope.names]
    try:
        body = scope.body(model.graph, inputs)
    except (TypeError, ValueError) as error:  # Protobuf gives bytes for a name that is not UTF-8.
        raise source.damaged("a name or an attribute in its graph is not valid") from error
    ports = [[_port(importer, x) for x in side] for side in (inputs, model.graph.output)]
    if importer.refusals:
        listed = [f"{what} x{n}" if n > 1 else what for what, n in importer.refusals.items()]
        raise TensorshError(
            f"{source.path} has what tensorsh cannot run: {', '.join(listed)}",
            "`load` still reads its weights",
        )
    origin = f"ONNX opset {scope.opsets['']}" if "" in scope.opsets else "ONNX"
    return Model(stem(source.path), ports[0], ports[1], body.nodes, importer.weights, origin)


def _skeleton(reader: Reader) -> tuple[Any, list[Entry]]:
    """The model's message without its initializers, and where those lie."""
    source, model, entries = reader.source, onnx.ModelProto(), []

    def parse(message: Any, span: Span, lists: dict[int, str]) -> None:
        for number, value in reader.wire.fields(span):
            if not isinstance(value, Span):
                continue
            if number in lists:
                data = source.read(value.start, value.size, "its graph")
                getattr(message, lists[number]).add().ParseFromString(data)
            elif message is model and number == _GRAPH:
                parse(model.graph, value, _GRAPH_LISTS)
            elif message is not model and number == _INITIALIZER:
                entries.append(reader.tensor(value, ""))

    try:
        parse(model, Span(0, source.size), _MODEL_LISTS)
    except DecodeError as error:
        raise source.truncated(f"its graph cannot be decoded ({error!s:.60})") from None
    if not model.graph.output:
        hint = "`load` reads a file that has only tensors"
        raise TensorshError(f"{source.path} holds no graph with outputs", hint)
    return model, entries


def _port(importer: Importer, value: Any) -> Port:
    own = value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type
    kind, stated = own.WhichOneof("value"), own.tensor_type
    dtype = None
    try:
        dtype = dtype_for(stated.elem_type) if stated.elem_type else None
    except TensorshError as error:
        importer.refusals[error.cause.removeprefix("tensorsh has no ")] += 1
    if kind not in (None, "tensor_type"):
        importer.refusals[f"`{value.name}` of {kind.replace('_', ' ')}"] += 1
    sizes = [
        x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param or "?"
        for x in stated.shape.dim
    ]
    return Port(value.name, dtype, tuple(sizes) if stated.HasField("shape") else None)
