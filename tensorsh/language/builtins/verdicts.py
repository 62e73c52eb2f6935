"""Rounding or bug"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Container, Report
from tensorsh.ir.tensor import Tensor
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import host
from tensorsh.runtime.values import Function, describe


@host('x = f32(linspace(-4, 4, 99)); verify(gelu(x, "tanh"), gelu, x).verdict')
def verify(context: Context, got: Any, f: Function, /, *inputs: Any, **named: Any) -> Report:
    """Whether rounding explains how `got` differs from the formula `f(inputs...)`, or it is a bug.

    `got` is a result, a tuple or a dict of them, or a function to call on the inputs. It needs no
    tolerance, and the report is true or false, so `assert verify(...)` is a whole test.
    """
    from tensorsh.diagnosis.verification import formula, verdict, verification

    if isinstance(got, Function):
        got = context.call(got, *inputs, **named)
    tracer = formula.FormulaTracer(context)
    with context.using(tracer):
        want = context.call(f, *inputs, **named)
    pairs = dict(_paired(context, got, want, f.name, ""))
    graph = tracer.graph([stated for _, stated in pairs.values()])
    verdicts = verification.verify(context, graph, [result for result, _ in pairs.values()])
    return verdicts[0] if "" in pairs else verdict.combined(verdicts, tuple(pairs))


def _paired(
    context: Context, got: Any, want: Any, name: str, path: str
) -> Iterator[tuple[str, tuple[Tensor, Tensor]]]:
    """Each result and its formula, after the subscripts that lead to them."""
    if isinstance(want, tuple | list):
        results = got if isinstance(got, tuple | list) else (got,)
        if len(results) != len(want) or not want:
            raise TensorshError(f"`{name}` gives {len(want)} results, but `got` has {len(results)}")
        for at, pair in enumerate(zip(results, want, strict=True)):
            yield from _paired(context, *pair, name, f"{path}[{at}]")
    elif isinstance(want, Container) and want.names():
        if not (isinstance(got, Container) and got.names().keys() == want.names().keys()):
            raise TensorshError(
                f"`got` must be a collection with the names that `{name}` gives",
                f"they are {', '.join(want.names()):.200}",
            )
        for key in want.names():
            a, b = (x.item(context.runtime, key) for x in (got, want))
            yield from _paired(context, a, b, name, f"{path}[{key!r}]")
    else:
        yield path, (_checked(context, got, want, name), want)


def _checked(context: Context, got: Any, want: Any, name: str) -> Tensor:
    if not isinstance(want, Tensor):
        raise TensorshError(f"`{name}` must give a tensor or a tuple of them, not {describe(want)}")
    if not isinstance(got, Tensor | list | int | float):
        raise TensorshError(f"`got` must be a tensor, as `{name}` gives, not {describe(got)}")
    result = context.tensor(got)
    if result.shape != want.shape:
        raise TensorshError(
            f"`got` has shape {result.shape}, but `{name}` gives shape {want.shape}"
        )
    return result
