"""Other frameworks"""

from __future__ import annotations

from typing import Any

from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Report
from tensorsh.ir.tensor import Tensor
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import host
from tensorsh.runtime.values import Function, describe


@host('m(x: f32[2, ?, 4, 5]) = mish(x); export(m, "m.onnx")')
def export(context: Context, /, function: Function, path: str, **inputs: Any) -> Report:
    """Write a function with annotated parameters as an ONNX model. `?` and names are dynamic.

    A keyword states an input in place of an annotation, as in `x="f32[?, 4]"`, or by an example.
    """
    from tensorsh.bridges.export import export
    from tensorsh.language.builtins.support.model_inputs import stated_inputs

    if not path.lower().endswith(".onnx"):  # Any other name may be a file of data.
        raise TensorshError(f"cannot write {path}: the name of a model must end in .onnx")
    return export(context, function, stated_inputs(function, inputs), path)


@host('sweep(tanh, f8e4m3, on="tensorsh.graph")', listed=False, takes_complex=True)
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
