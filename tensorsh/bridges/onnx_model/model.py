"""A recipe as a whole ONNX model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import onnx
from onnx import helper

from tensorsh import __version__
from tensorsh.bridges.assumptions import Sizes, assumed
from tensorsh.bridges.onnx_model import casts, elementwise, indexing, reductions, shapes
from tensorsh.bridges.onnx_model.builder import IR_VERSION, OPSET, Builder, Value, element_type
from tensorsh.bridges.recipe import Missing, Recipe, Size, Step, leaves
from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import f64, i64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.tensor import Tensor

OPS: dict[str, Any] = casts.OPS | elementwise.OPS | reductions.OPS | shapes.OPS | indexing.OPS

# Where a dynamic size may stand: as an operand, a size or a place, but not as an option.
_TAKE_SIZES = {
    *("a", "b", "x", "y", "min", "max", "fill_value", "tensors"),
    *("shape", "key", "start", "stop", "step", "k", "N", "M", "reps"),
}
_MOST_BYTES = 2**31 - 2**20  # A protocol buffer holds under 2 GiB.


def build(
    name: str,
    recipe: Recipe,
    inputs: Mapping[str, tuple[Tensor, Sequence[int | str | None]]],
    outputs: Sequence[str],
    sizes: Sizes | None = None,
) -> Any:
    """A model with these inputs and their stated sizes. The recipe's other inputs are constants.

    Without the `sizes` of a traced function, each op is ONNX's own as it is, for `:across`.
    """
    graph = Builder(sizes is None, sizes or {}, _evaluate)
    graph.values.update({x: Value(graph, label, x.dtype) for label, (x, _) in inputs.items()})
    if sum(x.nbytes for x in recipe.inputs if x not in graph.values) > _MOST_BYTES:
        hint = "take the large ones as parameters"
        raise TensorshError("the constants of this model are past ONNX's limit of 2 GiB", hint)
    for step in recipe.steps:
        try:
            graph.values.update(zip(step.results, _emit(graph, step), strict=True))
        except TensorshError as error:
            raise step.blamed(error) from None
        for result in assumed(step, sizes) if sizes else ():
            graph.values[result] = shapes.pinned(graph.values[result], graph.sizes(result))
    results = []
    for label, tensor in zip(outputs, recipe.outputs, strict=True):
        value = graph.value(tensor)
        graph.nodes.append(helper.make_node("Identity", [value.name], [label]))
        shape = [size if isinstance(size, int) else None for size in graph.sizes(tensor)]
        results.append(helper.make_tensor_value_info(label, element_type(value.dtype), shape))
    ports = [
        helper.make_tensor_value_info(label, element_type(x.dtype), stated)
        for label, (x, stated) in inputs.items()
    ]
    _name_outputs_at_source(graph.nodes, len(results))
    return helper.make_model(
        helper.make_graph(graph.nodes, name, ports, results, graph.initializers),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="tensorsh",
        producer_version=__version__,
    )


def text_of(model: Any) -> str:
    return str(onnx.printer.to_text(model.graph))


def _emit(graph: Builder, step: Step) -> Sequence[Value]:
    if step.name not in OPS:
        raise Missing(f"no op `{step.name}` in ONNX")
    for name, argument in step.arguments.items():
        if name not in _TAKE_SIZES and any(isinstance(x, Size) for x in leaves(argument)):
            raise Missing(f"`{name}` of `{step.name}` cannot be a dynamic size in ONNX")
    op = SimpleNamespace(name=step.name, arguments=step.arguments, **step.fields)
    graph.stem = step.name
    values = OPS[step.name](graph, op)
    return [values] if isinstance(values, Value) else list(values)


def _evaluate(graph: Builder, size: Size) -> Value:
    """A size as an i64 or f64 scalar, as numbers are."""
    if size.function == "dimension":
        tensor, axis = size.operands
        return graph.value(tensor).op("Shape", dtype=i64).op("Gather", graph.scalar(axis))
    if size.function == "list":
        raise Missing("a list of numbers cannot hold a dynamic size in ONNX")
    dtype = f64 if type(size.sample) is float else i64
    if dtype is i64 and not i64.min <= size.sample <= i64.max:
        raise Missing("this arithmetic on a dynamic size would overflow ONNX's 64 bits")
    operands = [x if isinstance(x, Size) else WeakScalars([x]) for x in size.operands]
    if size.function in ("int", "float"):
        return graph.operand(operands[0], dtype)
    function = elementwise.function_of(size.function, dtype, literal=False)
    return function(*[graph.operand(x, dtype) for x in operands])


def _name_outputs_at_source(nodes: list[Any], count: int) -> None:
    """Drop the last `count` Identity nodes, where another node's result can bear the name."""
    made = {name for node in nodes[:-count] for name in node.output}
    names: dict[str, str] = {}
    for node in nodes[-count:]:
        if node.input[0] in made and node.input[0] not in names:
            names[node.input[0]] = node.output[0]
            nodes.remove(node)
    for node in nodes:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
