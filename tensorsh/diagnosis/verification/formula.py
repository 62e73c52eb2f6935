"""Trace a formula. Whatever left the graph would pass for exact, so that is refused."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorsh.core.errors import TensorshError
from tensorsh.ir.op import Definition
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import Value
from tensorsh.runtime.context import Context
from tensorsh.runtime.shadowing import Widening
from tensorsh.runtime.tracing import Tracer


class FormulaTracer(Tracer):
    def __init__(self, context: Context) -> None:
        super().__init__(context.runtime)
        self.context = context

    def escapes(self, value: Value) -> None:
        raise TensorshError(
            "the formula hands a tensor to another library, where its rounding cannot be followed",
            "write the formula with tensorsh's ops, and give the kernel as `got`",
        )

    def call_host(
        self, function: Definition[..., Any], arguments: Sequence[Any], run: Callable[[], Any]
    ) -> Any:
        random_state, result = self.context.random_state, run()
        # The key of a stochastic cast is an integer, and `textbook` allows for any.
        drew = self.context.random_state is not random_state
        if drew and isinstance(result, Tensor) and result.dtype.is_inexact:
            raise TensorshError(
                "the formula draws random numbers, which the kernel cannot share",
                "draw them first, and pass them to both as an input",
            )
        if type(result) is float and len(arguments) == 1 and self._is_rounded(arguments[0]):
            raise TensorshError(
                f"`{function.name}` takes a rounded value out of the formula, as if it were exact",
                "leave it a tensor",
            )
        return result

    def _is_rounded(self, x: Any) -> bool:
        if not (isinstance(x, Tensor) and x.size == 1 and x.dtype.is_float):
            return False
        (wide,) = self.graph([x]).run(Widening(self.runtime))
        return repr(wide.item()) != repr(x.item())
