"""Hear of each op as it is applied."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tensorsh.language.builtins import registry
from tensorsh.runtime.context import Applied, Context

Listener = Callable[[Applied, registry.Builtin, list[Any]], None]


class _Relay(list[Applied]):
    """A trace that passes its ops on, and so keeps none of their tensors alive."""

    def __init__(self, listener: Listener) -> None:
        self.listener = listener

    def append(self, applied: Applied) -> None:
        record = registry.find(applied.name)
        assert record is not None
        arguments = list(applied.arguments.values())
        if record.parameters.rest:
            arguments += arguments.pop()
        self.listener(applied, record, arguments)


@contextmanager
def following(context: Context, listener: Listener) -> Iterator[None]:
    """The listener gets each op, its built-in, and the arguments of that one's lowering."""
    before, context.trace = context.trace, _Relay(listener)
    try:
        yield
    finally:
        context.trace = before
