"""Rounding or bug"""

from __future__ import annotations

from typing import Any

from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Report
from tensorsh.ir.tensor import Tensor
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import host
from tensorsh.runtime.values import Function, describe


@host('x = f32(linspace(-4, 4, 99)); verify(gelu(x, "tanh"), gelu, x).verdict')
def verify(context: Context, got: Any, f: Function, /, *inputs: Any, **named: Any) -> Report:
    """Whether rounding explains how `got` differs from the formula `f(inputs...)`, or it is a bug.

    `got` is a result, a tuple of them, or a function to call on the inputs. It needs no tolerance,
    and the report is true or false, so `assert verify(...)` is a whole test.
    """
    from tensorsh.diagnosis.verification import formula, verdict, verification

    if isinstance(got, Function):
        got = context.call(got, *inputs, **named)
    tracer = formula.FormulaTracer(context.runtime)
    with context.using(tracer):
        want = context.call(f, *inputs, **named)
    pairs = _paired(context, got, want, f.name)
    graph = tracer.graph([stated for _, stated in pairs])
    verdicts = verification.verify(context, graph, [result for result, _ in pairs])
    return verdict.combined(verdicts) if isinstance(want, tuple | list) else verdicts[0]


def _paired(context: Context, got: Any, want: Any, name: str) -> list[tuple[Tensor, Tensor]]:
    if isinstance(want, tuple | list):
        results = got if isinstance(got, tuple | list) else (got,)
        if len(results) != len(want) or not want:
            raise TensorshError(f"`{name}` gives {len(want)} results, but `got` has {len(results)}")
        return [
            x for pair in zip(results, want, strict=True) for x in _paired(context, *pair, name)
        ]
    if not isinstance(want, Tensor):
        raise TensorshError(f"`{name}` must give a tensor or a tuple of them, not {describe(want)}")
    if not isinstance(got, Tensor | list | int | float):
        raise TensorshError(f"`got` must be a tensor, as `{name}` gives, not {describe(got)}")
    got = context.tensor(got)
    if got.shape != want.shape:
        raise TensorshError(f"`got` has shape {got.shape}, but `{name}` gives shape {want.shape}")
    return [(got, want)]
