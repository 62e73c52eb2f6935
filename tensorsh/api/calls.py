"""A call from Python code into tensorsh: its arguments, its place in the source and its result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.core.tracebacks import trim
from tensorsh.ir import ambient
from tensorsh.ir.tensor import Tensor
from tensorsh.runtime import python_sites
from tensorsh.runtime.context import Context
from tensorsh.runtime.interop import COMMON, from_python, to_python
from tensorsh.runtime.libraries import Loan

_READY = COMMON | {int}


def enter(run: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """`run(context, ...)` on the language's form of the arguments."""
    context = ambient.caller()
    root = context.python_root
    if root is None:
        return _converting(context, run, arguments, keywords)
    outer, site = context.site, python_sites.site_within(root, context.site)
    try:
        context.span, context.frames, context.python_root = site.span, site.frames, None
        with site.blamed():
            return _converting(context, run, arguments, keywords)
    finally:
        context.span, context.frames, context.python_root = outer.span, outer.frames, root


def call(context: Context, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Call a function that may report on ops. Ops with no site of their own get this call's."""
    span = context.span
    try:
        context.span = span or python_sites.caller_span()
        return context.call(function, *arguments, **keywords)
    finally:
        context.span = span


def call_from_python(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """The `__call__` of dtypes and of the language's functions."""
    return enter(
        Context.call if isinstance(function, DType) else call, function, *arguments, **keywords
    )


def _converting(
    context: Context, run: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    if _READY.issuperset(map(type, (*arguments, *keywords.values()) if keywords else arguments)):
        result = run(context, *arguments, **keywords)
    else:
        device, loan = context.runtime.device, Loan()
        try:  # No name holds the arguments, so that the loan copies only what the result needs.
            result = run(
                context,
                *[from_python(value, device, loan) for value in arguments],
                **{name: from_python(value, device, loan) for name, value in keywords.items()},
            )
        except TensorshError as error:
            trim(error)  # Our frames hold them too.
            raise
        finally:
            loan.end()
    return result if type(result) is Tensor else to_python(result)
