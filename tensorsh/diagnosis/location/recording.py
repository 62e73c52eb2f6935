"""One call of a model or a function as a graph, with the names and values of its tensors."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tensorsh.bridges.models.execution import Operation
from tensorsh.bridges.models.model import Model
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Container
from tensorsh.diagnosis.explanation.steps import levels_of
from tensorsh.ir.graph import Apply, Graph
from tensorsh.ir.tensor import Tensor, tensors_of
from tensorsh.ir.value import Value
from tensorsh.kernels.node import Shape
from tensorsh.runtime.context import Context
from tensorsh.runtime.tracing import Tracer
from tensorsh.runtime.values import Function, describe


class Point(NamedTuple):
    """A tensor that a node computes. In a function, each op is a node."""

    value: Value
    name: str  # Empty if it has none.
    node: str
    op: str


class Recording:
    def __init__(
        self, context: Context, function: Function, inputs: Sequence[Any], named: Mapping[str, Any]
    ) -> None:
        self.context, self.runtime, self.function = context, context.runtime, function
        self.inputs: dict[str, Tensor] = {}  # Only for a model.
        self.given: dict[str, Tensor] = {}  # What its nodes work out without an op, such as sizes.
        self._tracer, self._seen = Tracer(context.runtime), dict[Value, Point]()
        if isinstance(function, Model):
            self.inputs = function.bind(context, inputs, named)
        with context.using(self._tracer):
            if isinstance(function, Model):
                results = function.run(context, self.inputs, self._visit)
                outputs = list(zip([x.name for x in function.outputs], results, strict=True))
            else:
                outputs = list(self._named("", context.call(function, *inputs, **named)))
            self.outputs = [self._output(name, x) for name, x in outputs]
        self.graph = Graph([x.value for x in self.outputs], self._tracer.is_outside)
        points = (x for apply in self.graph.applies for x in self._points(apply))
        self.points = {x.value: x for x in points if not x.value.dtype.is_complex}
        if any(x.dtype.is_complex for x in self.graph.outputs):
            raise TensorshError(f"`{function.name}` gives complex numbers, which cannot be judged")
        self.tensors = {x: Tensor.holding(x) for x in self.graph.inputs}
        for apply in self.graph.applies:
            self.tensors |= self._results(apply, self.tensors)

    @property
    def other_shapes(self) -> dict[str, Shape]:
        """The names that are not compared: a model's inputs, weights, sizes and dead results."""
        if not isinstance(self.function, Model):
            return {}
        dead = {y.name: x for x, y in self._seen.items() if x not in self.points}
        groups = (self.function.weights.entries, self.inputs, self.given, dead)
        return {name: x.shape for group in groups for name, x in group.items()}

    def rerun(self, substitutes: Mapping[Value, Tensor]) -> dict[Value, Tensor]:
        """Each tensor as its own op gives it, where the ops read the substitutes."""
        own, read = dict(self.tensors), dict(self.tensors)
        for apply in self.graph.applies:
            if any(read[x] is not self.tensors[x] for x in apply.operands):
                with suppress(TensorshError):  # A wrong index may be out of bounds.
                    own |= self._results(apply, read)
            for x in self.graph.results[apply].values():
                read[x] = self.typed(x, substitutes[x]) if x in substitutes else own[x]
        return own

    def subgraph(self, value: Value, boundary: Collection[Value]) -> Graph:
        """The ops between a tensor and the nearest ones of the boundary."""
        return Graph(
            [value], lambda x: (x in boundary and x is not value) or self._tracer.is_outside(x)
        )

    def inside(self, subgraph: Graph) -> list[Point]:
        values = (x for apply in subgraph.applies for x in subgraph.results[apply].values())
        return [self.points[x] for x in values if x in self.points]

    def typed(self, value: Value, x: Tensor) -> Tensor:
        return x if x.dtype is value.dtype else self.context.apply("cast", x, value.dtype)

    def _results(self, apply: Apply, known: Mapping[Value, Tensor]) -> dict[Value, Tensor]:
        arguments = apply.arguments([known[x] for x in apply.operands])
        with apply.site.blamed():
            results = tensors_of(self.runtime.apply(apply.op, arguments, apply.site))
        return {value: results[at] for at, value in self.graph.results[apply].items()}

    def _visit(self, node: Operation, name: str, x: Tensor) -> Tensor | None:
        if self._tracer.is_outside(x.value):
            self.given[name] = x
            return None
        return self._add(x, name, node.name, node.op)

    def _add(self, x: Tensor, name: str, node: str, op: str) -> Tensor:
        """A node that only hands a tensor on gets an op, so that its result is a tensor apart."""
        if x.value in self._seen or self._tracer.is_outside(x.value):
            x = self.context.apply("reshape", x, x.shape)
        self._seen[x.value] = Point(x.value, name, node, op)
        return x

    def _output(self, name: str, x: Tensor) -> Point:
        source, known = x.value.source, self._seen.get(x.value)
        if known and known.name == name:
            return known
        if known or source is None or self._tracer.is_outside(x.value):
            return self._seen[self._add(x, name, name or "the result", "copy").value]
        is_key = bool(name) and not name.isdecimal()
        node = name if is_key else _label(source)
        return self._seen[self._add(x, name, node, source.op.name).value]

    def _points(self, apply: Apply) -> Iterator[Point]:
        for x in self.graph.results[apply].values():
            if x in self._seen:
                yield self._seen[x]
            elif not isinstance(self.function, Model):
                yield Point(x, "", _label(apply), apply.op.name)

    def _named(self, name: str, result: Any) -> Iterator[tuple[str, Tensor]]:
        if isinstance(result, Tensor):
            yield name, result
            return
        if isinstance(result, Container):
            items = {key: result.item(self.runtime, key) for key in result.names()}
        elif isinstance(result, tuple | list) and result:
            keys = getattr(result, "_fields", map(str, range(len(result))))
            items = dict(zip(keys, result, strict=True))
        else:
            raise TensorshError(f"`{self.function.name}` must give tensors, not {describe(result)}")
        for key, item in items.items():
            yield from self._named(f"{name}.{key}" if name else key, item)


def _label(apply: Apply) -> str:
    """Its name in a model, or else its source text after the calls and loops around it."""
    site = apply.site
    text = " ".join(site.span.text.split()) if site.span else apply.op.name
    return site.name or " > ".join([*(level.label for level in levels_of(site)[1:]), text])
