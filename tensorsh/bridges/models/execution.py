"""Run a model's nodes in order. Only the values that are still needed are held."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorsh.bridges.models.casting import Casting, Constants, Retyping
from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.core.source import Span
from tensorsh.files.entry import Entry
from tensorsh.ir.interpreter import Interpreter
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.device import Device
from tensorsh.runtime.context import Context
from tensorsh.runtime.runtime import Runtime


class Operation(NamedTuple):
    """A node of a model.

    `compute(execution, *inputs)` applies our ops, and gives a tuple with a value for each output
    or, for one output, the value. A value is a tensor, or whatever else the importer keeps on the
    host, such as sizes. The name "" is an input or an output that is left out.
    """

    name: str  # Its own, or its module's path. Its ops get it as `Site.name`.
    op: str  # In its framework.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    compute: Callable[..., Any]
    span: Span | None = None  # Its line in the model's source.
    pinned: bool = False  # Whether `astype` always keeps it as it is.
    inner: tuple[Operation, ...] = ()  # The nodes of its branches or its body.
    dtype: DType | None = None  # The float that its source asks for, whatever `astype` does.


Visit = Callable[[Operation, str, Tensor], Tensor | None]


def flattened(nodes: Iterable[Operation]) -> Iterator[Operation]:
    for node in nodes:
        yield node
        yield from flattened(node.inner)


class Weights:
    """Each is read when it is first needed on a device, and then stays there."""

    def __init__(self, entries: Mapping[str, Entry]) -> None:
        self.entries = dict(entries)
        self.constants = Constants()
        self._taken: dict[tuple[str, Device], Tensor] = {}

    def take(self, name: str, runtime: Runtime) -> Tensor:
        key = name, runtime.device
        if key not in self._taken:
            self._taken[key] = self.constants.add(self.entries[name].take(runtime))
        return self._taken[key]


class Execution:
    """One call of a model."""

    def __init__(
        self, context: Context, weights: Weights, retypings: Sequence[Retyping], visit: Visit | None
    ) -> None:
        self.context, self.weights, self.visit = context, weights, visit
        self._outer, self._is_inside = context.interpreter, False
        self._castings = [
            Casting(self._outer, context.runtime, x, weights.constants) for x in retypings
        ]

    def run(
        self,
        nodes: Sequence[Operation],
        values: dict[str, Any],
        outputs: Sequence[str],
        expands: bool = False,
    ) -> list[Any]:
        """The named outputs of some nodes. It empties `values` as it goes.

        Where they are what the current node `expands` into, they count as that node.
        """
        context = self.context
        last_use = {name: at for at, node in enumerate(nodes) for name in node.inputs}
        last_use |= dict.fromkeys(outputs, len(nodes))
        before = context.interpreter, context.node_name, context.span, self._is_inside
        try:
            self._is_inside |= expands
            for at, node in enumerate(nodes):
                if not self._is_inside:
                    context.interpreter = self._interpreter_for(node)
                    context.node_name, context.span = node.name, node.span or before[2]
                values.update(self._results(node, values))
                for name in (*node.inputs, *node.outputs):
                    if last_use.get(name, at) == at:
                        values.pop(name, None)
        finally:
            context.interpreter, context.node_name, context.span, self._is_inside = before
        return [self._value(name, values) for name in outputs]

    def tensor(self, value: Any) -> Tensor:
        """A value as a tensor. An array of objects holds sizes, of which some are symbols."""
        if not isinstance(value, np.ndarray):
            return self.context.tensor(value)
        if value.dtype == object:
            return self.context.tensor(value.tolist())
        tensor = self.context.runtime.upload(value, dtypes.named(value.dtype.name))
        return self.weights.constants.add(tensor) if self._castings else tensor

    def as_read(self, value: Any) -> Any:
        """A value in the dtype that the current node's ops will read it in."""
        if self._castings and isinstance(value, Tensor | np.ndarray):
            x = self.tensor(value)
            return self.context.apply("cast", x, x.dtype) if x.dtype.is_float else value
        return value

    def _value(self, name: str, values: Mapping[str, Any]) -> Any:
        if name in values or not name:
            return values.get(name)
        return self.weights.take(name, self.context.runtime)

    def _interpreter_for(self, node: Operation) -> Interpreter:
        """The last `astype` that does not keep a node decides its dtype."""
        if node.dtype and self._castings:
            retyping = Retyping(node.dtype, node.dtype, frozenset())
            runtime, constants = self.context.runtime, self.weights.constants
            return Casting(self._outer, runtime, retyping, constants, (dtypes.f16, dtypes.bf16))
        for casting in reversed(self._castings):
            if not (node.pinned or node.name in casting.retyping.kept):
                return casting
        return self._castings[0].keeping if self._castings else self._outer

    def _results(self, node: Operation, values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        try:
            results = node.compute(self, *[self._value(name, values) for name in node.inputs])
        except TensorshError as error:
            if not (self._is_inside or error.cause.startswith("in the node")):
                error.cause = f"in the node `{node.name}` ({node.op}): {error.cause}"
            raise
        results = results if isinstance(results, tuple) else (results,)
        for name, value in zip(node.outputs, results, strict=False):
            if name and self.visit and not self._is_inside and hasattr(value, "shape"):
                with self.context.using(self._outer):
                    other = self.visit(node, name, self.tensor(value))
                value = value if other is None else other
            if name:
                yield name, value
