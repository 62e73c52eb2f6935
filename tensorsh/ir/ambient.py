"""Where Python code's ops go: `x + y` and `exp(x)` name no session, so one is current."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from tensorsh.core.services import service

if TYPE_CHECKING:
    from tensorsh.ir.interpreter import Interpreter


class Caller(Protocol):
    """What checks a call's arguments and hands the op to an interpreter."""

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any: ...

    def apply(self, name: str, /, *arguments: Any, **keywords: Any) -> Any: ...

    def index(self, x: Any, key: Any) -> Any: ...

    def using(self, interpreter: Interpreter) -> AbstractContextManager[None]: ...


CURRENT: ContextVar[Caller | None] = ContextVar("caller", default=None)


def caller() -> Caller:
    current: Caller = CURRENT.get() or service("default_context")()
    return current


class _ByName:
    """`ops.exp(x)` calls a built-in by its name, so that derivatives may use each other's ops."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(caller().apply, name)


ops = _ByName()
