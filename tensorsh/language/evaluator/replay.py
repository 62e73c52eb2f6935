"""Run a repeated expression from its plan, without walking it again.

Recording a graph takes tens of microseconds, which is much of a GPU kernel's time. So an expression
that comes again is traced with placeholders for the variables, and with every function that has an
effect refused. If that succeeds, the graph can depend on nothing but the dtypes and shapes of the
tensors that it read, and on the other variables that it read.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorsh.compiler.plan import Plan
from tensorsh.core import limits
from tensorsh.core.arithmetic import Arithmetic
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.ir.interpreter import NOWHERE, Site
from tensorsh.ir.op import AnyOp, Definition
from tensorsh.ir.tensor import Tensor, tensors_of
from tensorsh.language.evaluator.functions import UserFunction
from tensorsh.language.evaluator.scopes import UNSET, Globals, Scope
from tensorsh.language.syntax import tree
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import Builtin
from tensorsh.runtime.planning import plan_of
from tensorsh.runtime.runtime import note_views
from tensorsh.runtime.tracing import Tracer

_MOST_EXPRESSIONS = 256


class _Traced(NamedTuple):
    reads: dict[str, Any]  # A placeholder for each tensor, and any other value itself.
    inputs: list[str]
    plan: Plan
    dtype: DType
    arithmetic: Arithmetic


class _Entry:
    def __init__(self, expression: tree.Expression) -> None:
        self.expression = expression  # Kept alive, so that its `id` is not reused.
        self.misses = 0
        self.traced: _Traced | None = None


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
        fuses = runtime.mode == "graph" and self.context.interpreter is runtime
        if not fuses or self.variables.outside:
            return self._evaluate(expression, self.variables)
        entry = self._entries.get(id(expression))
        if entry and entry.traced and self._still_holds(entry.traced):
            _, inputs, plan, dtype, _ = entry.traced
            (array,) = plan.run([values[name].value for name in inputs], runtime.options)
            result = runtime.wrap(array, dtype)
            note_views([result.value], [values[name].value for name in inputs])
            return result
        value = self._evaluate(expression, self.variables)
        if type(value) is Tensor:
            if entry is None:
                if len(self._entries) >= _MOST_EXPRESSIONS:
                    self._entries.clear()
                entry = self._entries[id(expression)] = _Entry(expression)
            entry.misses += 1
            # Back off exponentially, for an expression that cannot be replayed or keeps changing.
            if entry.misses > 1 and entry.misses.bit_count() == 1:
                entry.traced = self._trace(expression)
        return value

    def _still_holds(self, traced: _Traced) -> bool:
        device, values = self.context.runtime.device, self.variables.values
        for name, then in traced.reads.items():
            now = values.get(name, UNSET)
            if now is not then and not (
                type(now) is type(then) is Tensor
                and (now.dtype, now.shape) == (then.dtype, then.shape)
                and now.device is device
            ):
                return False
        return traced.plan.device is device and traced.arithmetic == self.context.runtime.arithmetic

    def _trace(self, expression: tree.Expression) -> _Traced | None:
        runtime, values = self.context.runtime, self.variables.values
        tracer = _PureTracer(runtime)
        reads = self.variables.values = _Placeholders(values, tracer)
        try:
            with self.context.using(tracer):
                graph = tracer.graph([self._evaluate(expression, self.variables)])
        except TensorshError:
            return None
        finally:
            self.variables.values = values
        names = {x.value: name for name, x in reads.items() if type(x) is Tensor}
        cacheable = all(x.lowered.cacheable for x in graph.applies)
        if not (graph.applies and cacheable and names.keys() >= set(graph.inputs)):
            return None
        inputs, plan = [names[x] for x in graph.inputs], plan_of(graph, runtime.device)
        return _Traced(dict(reads), inputs, plan, graph.outputs[0].dtype, runtime.arithmetic)


class _PureTracer(Tracer):
    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        result = super().apply(op, arguments, site)
        if any(x.value.source and x.value.source.lowered.guards for x in tensors_of(result)):
            raise TensorshError(f"`{op.name}` may fail, even if nothing uses its result")
        return result

    def call_host(
        self, function: Definition[..., Any], arguments: Sequence[Any], run: Callable[[], Any]
    ) -> Any:
        raise TensorshError(f"`{function.name}` may have an effect")


class _Placeholders(dict[str, Any]):
    """The variables that have been read so far, with a placeholder for each tensor."""

    def __init__(self, variables: dict[str, Any], tracer: Tracer) -> None:
        self.variables, self.tracer = variables, tracer

    def get(self, name: str, default: Any = None) -> Any:
        value = self.variables.get(name, default)
        if type(value) is Tensor:
            value = self.tracer.placeholder(value.dtype, value.shape)
        elif not _is_light(value):
            raise TensorshError("a plan must not keep this alive")
        return self.setdefault(name, value)


def _is_light(value: Any) -> bool:
    if type(value) is tuple:  # A shape, or axes.
        return len(value) <= limits.RANK and all(type(item) is int for item in value)
    if isinstance(value, UserFunction):
        return value.closure.parent is None and all(map(_is_light, value.defaults.values()))
    # A Python function is not, since it may read anything.
    return value is UNSET or isinstance(value, int | float | complex | str | DType | Builtin | None)
