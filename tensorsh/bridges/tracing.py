"""Trace an expression for something else to compute."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorsh.core import dim
from tensorsh.core.arithmetic import NATIVE, Arithmetic
from tensorsh.core.dim import Dim, DynamicSizeError
from tensorsh.core.errors import TensorshError
from tensorsh.ir.arguments import leaves
from tensorsh.ir.graph import Graph
from tensorsh.ir.interpreter import NOWHERE, Site
from tensorsh.ir.op import AnyOp, Definition
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import NoValues, Value
from tensorsh.runtime.context import Context
from tensorsh.runtime.tracing import Tracer

# The built-ins that can take a symbolic size without reading its value.
_TAKE_SYMBOLS = {"print", "len", "item", "zip", "enumerate"}


class ForeignTracer(Tracer):
    """A tensor made from numbers alone is an input. No later value can be read, so tensorsh's own
    answer is never mistaken for a framework's."""

    def __init__(self, context: Context) -> None:
        super().__init__(context.runtime)
        self.context = context

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        if op.kind == "foreign":
            raise TensorshError(
                f"`{op.name}` is a foreign function, which has no ops to give to another runtime",
                "write it with tensorsh's ops, or compute its values first, in a variable",
            )
        return super().apply(op, arguments, site)

    def trace(self, evaluate: Callable[[], Any]) -> tuple[Any, Graph]:
        """The value, and the graph of its tensors. It prints nothing and keeps the random state."""
        context = self.context
        context.runtime.flush()
        saved = context.emit, context.random_state
        context.emit = lambda value: None
        try:
            with context.using(self):
                value = evaluate()
        finally:
            context.emit, context.random_state = saved
        parts = list(value) if isinstance(value, tuple | list) else [value]
        tensors = parts if all(isinstance(part, Tensor) for part in parts) else []
        return value, Graph([x.value for x in tensors], self._is_input)

    def force(self, value: Value) -> None:
        if not self._is_input(value):
            raise NoValues
        super().force(value)

    def _is_input(self, value: Value) -> bool:
        if self.is_outside(value) or value.source is None:
            return True
        return not (value.source.operands or value.source.lowered.is_dynamic)


class ExportTracer(ForeignTracer):
    """Sizes may be symbols. A value that depends on no parameter may be read, as a constant."""

    @property
    def arithmetic(self) -> Arithmetic:
        return NATIVE  # The model's runtime decides how it accumulates.

    def force(self, value: Value) -> None:
        if any(x.lowered.is_dynamic for x in Graph([value], self.is_outside).applies):
            raise NoValues
        Tracer.force(self, value)

    def call_host(
        self, function: Definition[..., Any], arguments: Sequence[Any], run: Callable[[], Any]
    ) -> Any:
        size = next(leaves(tuple(arguments), Dim), None)
        if size is not None and function.name not in _TAKE_SYMBOLS:
            if function.name in ("int", "float") and len(arguments) == 1 and size is arguments[0]:
                return dim.converted(size, int if function.name == "int" else float)
            raise DynamicSizeError(
                f"a dynamic size cannot be exported where it is used by `{function.name}`"
            )
        random_state = self.context.random_state
        result = run()
        if self.context.random_state is not random_state:
            hint = "draw them first, into a variable, or take them as a parameter"
            raise TensorshError("random numbers cannot be exported", hint)
        return result
