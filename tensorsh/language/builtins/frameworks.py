"""Other frameworks"""

from __future__ import annotations

from typing import Any

from tensorsh.core.dim import symbol
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Report
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Shape
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import host
from tensorsh.runtime.values import Function, describe


@host('m(x: f32[2, ?, 4, 5]) = mish(x); export(m, "m.onnx")')
def export(context: Context, function: Function, path: str) -> Report:
    """Write a function with annotated parameters as an ONNX model. `?` and names are dynamic."""
    import tensorsh.render.reports.frameworks  # noqa: F401
    from tensorsh.bridges.export import export

    if not path.lower().endswith(".onnx"):  # It would replace whatever the name stands for.
        raise TensorshError(f"cannot write {path}: the name of a model must end in .onnx")
    return export(context, function, _stated_parameters(function), path)


def _stated_parameters(function: Any) -> dict[str, tuple[DType, Shape]]:
    """The model's inputs. A parameter with a default and no annotation is a constant."""
    if not hasattr(function, "stated_dtypes"):
        raise TensorshError(
            "only a function of your own, with annotated parameters, can be exported",
            f"wrap it: `f(x: f32[?]) = {function.name}(x)`",
        )
    stated = {}
    for span, name, annotation, default in function.definition.parameters:
        if annotation is None and default is not None:
            continue
        if annotation is None or "..." in annotation.sizes:
            raise TensorshError(
                f"to be exported, `{name}` must state its dtype and each of its axes",
                f"write `?` or a name for an axis of any size, as in `{name}: f32[?, n, 4]`",
                span,
            )
        sizes: list[Any] = [
            size if isinstance(size, int) else symbol(f"{name}.{axis}" if size == "?" else size)
            for axis, size in enumerate(annotation.sizes)
        ]
        stated[name] = function.stated_dtypes[name], tuple(sizes)
    return stated


@host('sweep(tanh, f8e4m3, on="tensorsh.graph")', listed=False)
def call_on(context: Context, framework: str, function: Function, x: Tensor) -> Tensor:
    """`function(x)` as a framework computes it, in the mode named or else its first."""
    from tensorsh.bridges import running, targets, tracing

    target = targets.targets_named(framework)[0]
    value, graph = tracing.ForeignTracer(context).trace(lambda: context.call(function, x))
    if not isinstance(value, Tensor):
        raise TensorshError(f"the function must return a tensor, not {describe(value)}")
    if target.framework == targets.TENSORSH:
        answer = running.run_in_tensorsh(graph, target, context.runtime)
    else:
        request = running.Request(context, graph, target.framework, targets.Settings())
        if request.derived:  # A sweep would measure tensorsh's formula, not the framework.
            raise TensorshError(f"on {target}: no op `{request.derived[0]}`")
        answer = request.send(target)
    if answer.failure:
        raise TensorshError(f"on {target}: {answer.failure}")
    return context.runtime.upload(answer.outputs[0].stored(), answer.outputs[0].dtype)
