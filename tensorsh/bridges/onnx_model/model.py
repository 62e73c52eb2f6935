"""A graph as a whole ONNX model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper

from tensorsh import __version__
from tensorsh.bridges.onnx_model.builder import IR_VERSION, OPSET, element_type
from tensorsh.bridges.onnx_model.writer import Writer
from tensorsh.core.dim import Dim
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.ir.graph import Graph
from tensorsh.kernels.node import Shape

_MOST_BYTES = 2**31 - 2**20  # A protocol buffer holds under 2 GiB.


def build(name: str, writer: Writer, graph: Graph, outputs: Sequence[str]) -> Any:
    constants = [x for x in graph.inputs if x not in writer.nodes]
    if sum(math.prod(x.shape) * x.dtype.itemsize for x in constants) > _MOST_BYTES:
        hint = "take the large ones as parameters"
        raise TensorshError("the constants of this model are past ONNX's limit of 2 GiB", hint)
    values = writer.translate(graph)
    nodes, needed = _needed(writer.graph.nodes, {x.name for x in values})
    made, renamed = {name for node in nodes for name in node.output}, dict[str, str]()
    for label, x in zip(outputs, values, strict=True):
        if x.name in made and x.name not in renamed:
            renamed[x.name] = label
        else:
            nodes.append(helper.make_node("Identity", [x.name], [label]))
    for node in nodes:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
    body = helper.make_graph(
        nodes,
        name,
        [_port(label, x.dtype, x.shape) for label, x in writer.inputs.items()],
        list(map(_port, outputs, [x.dtype for x in values], [x.shape for x in graph.outputs])),
        [x for x in writer.graph.initializers if x.name in needed],
    )
    return helper.make_model(
        body,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="tensorsh",
        producer_version=__version__,
    )


def text_of(model: Any) -> str:
    return str(onnx.printer.to_text(model.graph))


def _needed(nodes: list[Any], needed: set[str]) -> tuple[list[Any], set[str]]:
    """The nodes that these values need, and every name that those read."""
    kept = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(node.input)
    return kept[::-1], needed


def _port(name: str, dtype: DType, shape: Shape) -> Any:
    sizes = [x.name if isinstance(x, Dim) else x for x in shape]
    return helper.make_tensor_value_info(name, element_type(dtype), sizes)
