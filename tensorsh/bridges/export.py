"""A function as an ONNX file."""

from __future__ import annotations

import os
from collections.abc import Mapping

from tensorsh.bridges.models.model import Model
from tensorsh.bridges.tracing import ExportTracer
from tensorsh.bridges.translation import Missing
from tensorsh.core.dim import Dim
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.core.extras import extra
from tensorsh.core.shown import Report
from tensorsh.files.saving import replacing
from tensorsh.files.source import os_errors
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import Value
from tensorsh.kernels.node import Shape
from tensorsh.runtime.context import Context
from tensorsh.runtime.values import Function, describe


class Exported(Report):
    path: str
    inputs: tuple[str, ...]  # Each as `name: dtype[sizes]`.
    outputs: tuple[str, ...]
    ops: tuple[str, ...]  # The type of each node, in order.
    opset: int


def export(
    context: Context, function: Function, stated: Mapping[str, tuple[DType, Shape]], path: str
) -> Exported:
    """`stated` has the parameters that become inputs. Their sizes may be symbols."""
    onnx = extra("onnx", "onnx", "`export`")
    from tensorsh.bridges.onnx_model.builder import OPSET
    from tensorsh.bridges.onnx_model.model import build
    from tensorsh.bridges.onnx_model.writer import Writer

    tracer, writer = ExportTracer(context), Writer(context, literal=False)
    inputs = {name: tracer.placeholder(*kind) for name, kind in stated.items()}
    value, graph = tracer.trace(lambda: function.call(context, (), inputs))
    if not graph.outputs:
        raise TensorshError(
            f"`{function.name}` must return a tensor or several, not {describe(value)}"
        )
    for name, x in inputs.items():
        writer.add_input(name, x)
    count, outputs = len(graph.outputs), []
    numbered = [f"output{k}" for k in range(count)] if count > 1 else ["output"]
    named = [x.name for x in function.outputs] if isinstance(function, Model) else None
    for name in named or getattr(value, "_fields", numbered):
        while name in inputs or name in outputs:
            name += "_"
        outputs.append(name)
    try:
        model = build(function.name, writer, graph, outputs)
    except Missing as error:
        error.cause = f"this cannot be exported: {error.cause}"
        raise
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise TensorshError(f"onnx's checker refuses this model: {str(error).strip()}") from None
    target = os.path.expanduser(path)
    with os_errors("write", target), replacing(target) as file:
        file.write(model.SerializeToString())
    return Exported(
        path=path,
        inputs=tuple(map(_described, inputs, inputs.values())),
        outputs=tuple(map(_described, outputs, graph.outputs)),
        ops=tuple(node.op_type for node in model.graph.node),
        opset=OPSET,
    )


def _described(name: str, x: Tensor | Value) -> str:
    """The name of a `?` has a dot in it."""
    sizes = [(size.name or "?") if isinstance(size, Dim) else str(size) for size in x.shape]
    return f"{name}: {x.dtype}[{', '.join('?' if '.' in size else size for size in sizes)}]"
