"""The current context, which gets the ops of Python code such as `x + y` and `exp(x)`."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

from tensorsh.core.services import service

if TYPE_CHECKING:
    from tensorsh.runtime.context import Context

CURRENT: ContextVar[Context | None] = ContextVar("caller", default=None)


def caller() -> Context:
    current: Context = CURRENT.get() or service("default_context")()
    return current


def enter(run: Callable[..., Any], /, *arguments: Any) -> Any:
    """Call `run(context, *arguments)` from user code, converting the arguments and the result."""
    return service("enter")(run, *arguments)


class _ByName:
    """`ops.exp(x)` calls a built-in by its name, so that derivatives may use each other's ops."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(caller().apply, name)


ops = _ByName()
