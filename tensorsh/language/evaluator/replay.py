"""Run a repeated expression from its plan, without walking it again.

Recording a graph takes tens of microseconds, which is much of a GPU kernel's time. So an expression
that comes again is rehearsed on stand-ins for the variables, which have no values, and with every
function that has an effect refused. If that succeeds, the graph can depend on nothing but the
dtypes and shapes of the tensors that it read, and on the other variables that it read.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tensorsh.compiler.plan import Plan
from tensorsh.core import limits
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.ir.tensor import Cell, Tensor
from tensorsh.kernels.device import Options
from tensorsh.language.evaluator.functions import UserFunction
from tensorsh.language.evaluator.scopes import UNSET, Globals, Scope
from tensorsh.language.syntax import tree
from tensorsh.runtime.context import Context, Function
from tensorsh.runtime.recording import Graph
from tensorsh.runtime.runtime import Runtime

_MOST_EXPRESSIONS = 256


class _Rehearsed(NamedTuple):
    reads: dict[str, Any]  # A stand-in for each tensor, and any other value itself.
    inputs: list[str]
    plan: Plan
    dtype: DType


class _Entry:
    def __init__(self, expression: tree.Expression) -> None:
        self.expression = expression  # Which keeps its `id` from being used again.
        self.misses = 0
        self.rehearsed: _Rehearsed | None = None


class Replayer:
    def __init__(
        self,
        context: Context,
        variables: Globals,
        evaluate: Callable[[tree.Expression, Scope], Any],
    ) -> None:
        self.context, self.variables, self._evaluate = context, variables, evaluate
        self._entries: dict[int, _Entry] = {}

    def evaluate(self, expression: tree.Expression) -> Any:
        """The value of an expression outside any function."""
        runtime, values = self.context.runtime, self.variables.values
        if not runtime.graph or runtime.holding or self.variables.outside:
            return self._evaluate(expression, self.variables)
        entry = self._entries.get(id(expression))
        if entry and entry.rehearsed and self._still_holds(entry.rehearsed):
            _, inputs, plan, dtype = entry.rehearsed
            (array,) = plan.run([values[name] for name in inputs], Options(True, runtime.threads))
            return runtime.wrap(array, dtype)
        value = self._evaluate(expression, self.variables)
        if type(value) is Tensor:
            if entry is None:
                if len(self._entries) >= _MOST_EXPRESSIONS:
                    self._entries.clear()
                entry = self._entries[id(expression)] = _Entry(expression)
            entry.misses += 1
            # Ever more seldom, for an expression that cannot be replayed or that keeps changing.
            if entry.misses > 1 and entry.misses.bit_count() == 1:
                entry.rehearsed = self._rehearse(expression)
        return value

    def _still_holds(self, rehearsed: _Rehearsed) -> bool:
        device, values = self.context.runtime.device, self.variables.values
        for name, then in rehearsed.reads.items():
            now = values.get(name, UNSET)
            if now is not then and not (
                type(now) is type(then) is Tensor
                and (now.dtype, now.shape, now.pins) == (then.dtype, then.shape, then.pins)
                and now.device is device
            ):
                return False
        return rehearsed.plan.device is device

    def _rehearse(self, expression: tree.Expression) -> _Rehearsed | None:
        context, runtime = self.context, self.context.runtime
        reads: dict[str, Any] = {}

        def stand_in(name: str, value: Any) -> Any:
            if type(value) is Tensor:
                pins, value = value.pins, Tensor(Cell(value.dtype, value.shape), runtime.device)
                value.pins = pins
            elif not _is_light(value):
                raise TensorshError("a plan must not keep this alive")
            return reads.setdefault(name, value)

        context.runtime, context.rehearsing = Runtime(runtime.device, graph=True), True
        self.variables.on_read = stand_in
        try:
            result = self._evaluate(expression, self.variables)
        except TensorshError:
            return None
        finally:
            context.runtime, context.rehearsing, self.variables.on_read = runtime, False, None
        graph = Graph([result.cell])
        names = {value.cell: name for name, value in reads.items() if type(value) is Tensor}
        if not (graph.calls and graph.cacheable and names.keys() >= set(graph.inputs)):
            return None
        inputs = [names[cell] for cell in graph.inputs]
        return _Rehearsed(reads, inputs, runtime.plan(graph), result.dtype)


def _is_light(value: Any) -> bool:
    if type(value) is tuple:  # A shape, or axes.
        return len(value) <= limits.RANK and all(type(item) is int for item in value)
    if isinstance(value, UserFunction):
        return value.closure.parent is None and all(map(_is_light, value.defaults.values()))
    return value is UNSET or isinstance(value, int | float | str | DType | Function | None)
