"""A model's own ONNX file: run by a runtime with more outputs, or cut down to a few nodes."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tensorsh.bridges.models.model import Model
from tensorsh.bridges.running import Answer, run_onnx_file
from tensorsh.bridges.targets import Settings, Target
from tensorsh.core.errors import TensorshError
from tensorsh.ir.tensor import Tensor


def file_of(function: object) -> str | None:
    return function.onnx_file if isinstance(function, Model) else None


def run_file(
    path: str,
    inputs: Mapping[str, Tensor],
    names: Sequence[str],
    target: Target,
    settings: Settings,
) -> Answer:
    """The tensors of these names, which begin with the model's outputs."""
    import onnx

    model = onnx.load(path, "protobuf", load_external_data=False)
    if list(names) == [x.name for x in model.graph.output]:
        return run_onnx_file(path, inputs, target, settings)
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    onnx.load_external_data_for_model(model, os.path.dirname(path))
    with tempfile.TemporaryDirectory(prefix="tensorsh-") as folder:
        tapped = os.path.join(folder, "model.onnx")
        onnx.save(model, tapped, save_as_external_data=True, location="weights")
        return run_onnx_file(tapped, inputs, target, settings)


def extracted(
    path: str, name: str, like: Tensor, known: Mapping[str, Tensor], sizes: Mapping[str, Tensor]
) -> tuple[Any, dict[str, Tensor]]:
    """The nodes that give a tensor from the `known` ones, and its inputs. `sizes` are built in."""
    import onnx

    from tensorsh.bridges.onnx_model.builder import element_type

    def port(name: str, x: Tensor) -> Any:
        return onnx.helper.make_tensor_value_info(name, element_type(x.dtype), x.shape)

    model = onnx.load(path, "protobuf", load_external_data=False)
    graph = model.graph
    makers = {x: at for at, node in enumerate(graph.node) for x in node.output if x}
    if name not in makers:
        raise TensorshError(f"`{name}` is inside a function or a branch, and cannot be cut out")
    kept, read, stack = {makers[name]}, dict[str, None](), [*_reads(graph.node[makers[name]])]
    while stack:
        read[x := stack.pop(0)] = None
        if x in makers and x not in known and x not in sizes and makers[x] not in kept:
            kept.add(makers[x])
            stack += _reads(graph.node[makers[x]])
    made = {x for at in kept for x in graph.node[at].output}
    inputs = {x: known[x] for x in read if x in known and x not in made}
    constants = [x for x in graph.initializer if x.name in read]
    constants += [
        onnx.numpy_helper.from_array(sizes[x].values(), x)
        for x in read
        if x in sizes and x not in made
    ]
    nodes, ports = [graph.node[at] for at in sorted(kept)], [port(*x) for x in inputs.items()]
    graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, ports, [port(name, like)], constants))
    model.ir_version = max(model.ir_version, 4)  # Before that, each weight had to be an input.
    onnx.load_external_data_for_model(model, os.path.dirname(path))
    return model, inputs


def _reads(node: Any) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        yield from (x.name for x in attribute.g.output)
        yield from (x for inner in attribute.g.node for x in _reads(inner))
