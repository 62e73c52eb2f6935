"""Shadows for the plain numbers that `item` reads from tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorsh.compiler.constants import Number, WeakScalars
from tensorsh.core.dtypes import f64
from tensorsh.ir.arguments import leaves, replaced
from tensorsh.ir.interpreter import Site
from tensorsh.ir.op import AnyOp, Definition
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import Value
from tensorsh.ops.conversions import array
from tensorsh.runtime.context import Context
from tensorsh.runtime.runtime import Runtime
from tensorsh.runtime.shadowing import Shadowing


class NumberShadowing(Shadowing):
    """Each float read from a tensor gets a twin: an f64 tensor that goes through the same ops."""

    def __init__(self, context: Context, runtime: Runtime) -> None:
        super().__init__(runtime)
        self.context = context
        # Keyed by the float's `id`, which stays unique because the entry keeps the float alive.
        self._twins: dict[int, tuple[float, Tensor]] = {}

    def twin(self, number: Any) -> Tensor | None:
        return self._twins[id(number)][1] if id(number) in self._twins else None

    def sources(self, arguments: Sequence[Any]) -> Iterator[Value]:
        for x in leaves(list(arguments), Tensor | WeakScalars):
            if isinstance(x, Tensor):
                yield x.value
            elif self._twins:
                yield from (twin.value for twin in map(self.twin, x.values) if twin is not None)

    def shadowed(self, arguments: Sequence[Any]) -> list[Any]:
        def shadow(number: Number) -> Number:
            twin = self.twin(number)
            return number if twin is None else self.shadow(twin).item()

        def shadows(x: WeakScalars) -> WeakScalars:
            return WeakScalars(list(map(shadow, x.values)), x.shape)

        found = super().shadowed(arguments)
        return replaced(found, WeakScalars, shadows) if self._twins else found

    def call_host(
        self, function: Definition[..., Any], arguments: Sequence[Any], run: Callable[[], Any]
    ) -> Any:
        result = run()
        x = arguments[0] if len(arguments) == 1 and type(result) is float else None
        if isinstance(x, Tensor) and x.size == 1 and repr(float(x.item())) == repr(result):
            self._twins[id(result)] = result, self.apply(array, (x, f64), self.context.site)
        return result

    def apply_to_numbers(
        self, op: AnyOp, arguments: Sequence[Any], site: Site, compute: Callable[..., Any]
    ) -> Any:
        def twin_of(x: WeakScalars) -> Tensor | WeakScalars:
            twin = self.twin(x.values[0])
            return x if twin is None else twin

        result = compute(op, arguments)
        if any(self.sources(arguments)):
            twin = self.apply(op, replaced(list(arguments), WeakScalars, twin_of), site)
            if type(result) is float:
                self._twins[id(result)] = result, twin
        return result
