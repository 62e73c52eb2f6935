"""`tensorsh.NAME` and `x.NAME`, made from the records of the built-ins."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from tensorsh.api.calls import call, enter
from tensorsh.api.signatures import docstring, signature
from tensorsh.core.dtypes import DType
from tensorsh.core.tracebacks import entry_point
from tensorsh.language.builtins import table
from tensorsh.language.builtins.semantics import pytorch_habits
from tensorsh.language.evaluator.scopes import CONSTANTS, UNSET, Scope, built_in, unknown_name
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import Builtin
from tensorsh.runtime.interop import BUILT_INS

_METHOD_HINTS = {
    "numpy": "write `np.asarray(x)`",
    "clone": "leave it out: a tensor is a value",
    "copy": "leave it out: a tensor is a value",
    "cpu": "choose the device with `tensorsh.using(device=...)`",
    "cuda": "choose the device with `tensorsh.using(device=...)`",
}


def all_names() -> list[str]:
    return [*CONSTANTS, *table.everything()]


def method_names() -> list[str]:
    """The built-ins whose first parameter takes a tensor."""
    return [
        name
        for name, builtin in table.everything().items()
        for first in [*signature(builtin.definition).parameters.values()][:1]
        if first.annotation.startswith(("ArrayLike", "Any"))
    ]


@cache
def named(name: str) -> Any:
    """A function, a dtype or a constant."""
    found = built_in(name)
    if found is UNSET:
        raise _missing("module 'tensorsh'", name)
    if not isinstance(found, Builtin):
        return found
    function = _function(name, found, is_method=False)
    BUILT_INS[function] = found
    return function


def method_named(name: str) -> Callable[..., Any]:
    """A function that takes the tensor first."""
    found = built_in(name)
    if not isinstance(found, Builtin | DType):
        raise _missing("'Tensor' object", name, _METHOD_HINTS.get(name))
    if isinstance(found, DType):
        return lambda x: found(x)
    method: Callable[..., Any] = _function(name, found, is_method=True)
    return method


def _function(name: str, builtin: Builtin, is_method: bool) -> Any:
    def run(context: Context, /, *arguments: Any, **keywords: Any) -> Any:
        meant = pytorch_habits.meant(name, arguments, keywords, is_method)
        chosen = builtin if meant == name else built_in(meant)
        if chosen.op:
            return chosen.call(context, arguments, keywords)
        return call(context, chosen, *arguments, **keywords)

    function: Any = entry_point(partial(enter, run))
    del function.__wrapped__
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "tensorsh", docstring(builtin)
    function.__signature__ = signature(builtin.definition)
    return function


def _missing(owner: str, name: str, hint: str | None = None) -> AttributeError:
    hint = hint or unknown_name(name, Scope()).hint
    return AttributeError(f"{owner} has no attribute {name!r}" + f"; {hint}" * bool(hint))
