"""A traced function as an ONNX file."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping
from typing import Any

from tensorsh.bridges.dynamic import Stated, Traced
from tensorsh.bridges.recipe import Missing
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Report
from tensorsh.files.request import extra
from tensorsh.files.saving import replacing
from tensorsh.files.source import os_errors


class Exported(Report):
    path: str
    inputs: tuple[str, ...]  # Each as `name: dtype[sizes]`.
    outputs: tuple[str, ...]
    ops: tuple[str, ...]  # The type of each node, in order.
    opset: int


def export(name: str, stated: Mapping[str, Stated], traced: Traced, path: str) -> Exported:
    onnx = extra("onnx", "onnx", "`export`")
    from tensorsh.bridges.onnx_model.builder import OPSET
    from tensorsh.bridges.onnx_model.model import build

    inputs = {
        label: (traced.parameters[label], [_dimension(size) for size in sizes])
        for label, (_, sizes) in stated.items()
    }
    try:
        model = build(name, traced.recipe, inputs, _output_names(traced), traced.sizes)
    except Missing as error:
        error.cause = f"this cannot be exported: {error.cause}"
        raise
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise TensorshError(f"onnx's checker refuses this model: {str(error).strip()}") from None
    _name_dimensions(model.graph, onnx.shape_inference.infer_shapes(model, data_prop=True).graph)
    target = os.path.expanduser(path)
    with os_errors("write", target), replacing(target) as file:
        file.write(model.SerializeToString())
    graph, recipe = model.graph, traced.recipe
    return Exported(
        path=path,
        inputs=tuple(map(_described, graph.input, traced.parameters.values())),
        outputs=tuple(map(_described, graph.output, recipe.outputs)),
        ops=tuple(node.op_type for node in graph.node),
        opset=OPSET,
    )


def _dimension(size: Hashable) -> int | str:
    """A `?` is told apart by its parameter and axis, which also make its name."""
    return size if isinstance(size, int | str) else "{}.{}".format(*size)  # type: ignore[misc]


def _output_names(traced: Traced) -> list[str]:
    count = len(traced.recipe.outputs)
    numbered = [f"output{k}" for k in range(count)] if count > 1 else ["output"]
    names = []
    for name in getattr(traced.value, "_fields", numbered):
        while name in traced.parameters:
            name += "_"
        names.append(name)
    return names


def _name_dimensions(graph: Any, inferred: Any) -> None:
    """Give an output's dynamic dimension the name of an input's, where ONNX infers that it is."""
    known = {dim.dim_param for port in graph.input for dim in port.type.tensor_type.shape.dim}
    for ours, theirs in zip(graph.output, inferred.output, strict=True):
        dims = (port.type.tensor_type.shape.dim for port in (ours, theirs))
        for dim, found in zip(*dims, strict=False):
            if found.dim_param and found.dim_param in known:
                dim.dim_param = found.dim_param


def _described(port: Any, tensor: Any) -> str:
    sizes = [
        str(dim.dim_value) if dim.HasField("dim_value") else dim.dim_param or "?"
        for dim in port.type.tensor_type.shape.dim
    ]
    shown = ", ".join("?" if "." in size else size for size in sizes)
    return f"{port.name}: {tensor.dtype}[{shown}]"
