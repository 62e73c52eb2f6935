"""Write a graph for a target. An op goes as its record spells it there; failing that, as its
decomposition; failing that, as its primitives."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from tensorsh.bridges.primitives import in_f32, raised
from tensorsh.core import dim
from tensorsh.core.arithmetic import NATIVE
from tensorsh.core.dim import DynamicSizeError
from tensorsh.core.errors import TensorshError
from tensorsh.ir.arguments import replaced
from tensorsh.ir.composites import decompose
from tensorsh.ir.graph import Graph
from tensorsh.ir.interpreter import NOWHERE, Interpreter, Site
from tensorsh.ir.lowering import Lowered, lower
from tensorsh.ir.op import AnyOp
from tensorsh.ir.spelling import Spelling, fields_of, spellings
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import Value
from tensorsh.kernels.node import Node, rewrite, topological
from tensorsh.kernels.primitives import LEAVES, VIEWS
from tensorsh.runtime.context import Context

V = TypeVar("V")  # A value in the target's program.

_NO_ARITHMETIC = LEAVES | VIEWS | {"copy", "select", "concatenate", "gather", "scatter"}


class Missing(TensorshError):
    """A target has no such op or dtype."""


class Translator(Interpreter, Generic[V]):
    """Each tensor is a placeholder for a node, and each node is written once."""

    target: str  # In a message.
    op_spellings: Sequence[str]  # The keys of an op's record to try, in order.
    primitive_spellings: Sequence[str]

    def __init__(self, context: Context) -> None:
        self.context = context
        self.runtime = context.runtime
        self.captured: dict[Node, Tensor] = {}  # The inputs that no op of the graph gave.
        self.written: dict[Node, V] = {}
        self.nodes: dict[Value, Node] = {}
        self._refusals: dict[AnyOp, str] = {}  # Why an op's own spelling last failed.
        self.derived: dict[str, None] = {}  # The ops that went as tensorsh's formulas.

    @abstractmethod
    def spell(
        self, spelling: Spelling, fields: dict[str, Any], count: int | None, is_primitive: bool
    ) -> list[V]:
        """Write one op, which gives a tensor or else a tuple of `count`."""

    @abstractmethod
    def tensor(self, x: Tensor) -> V:
        """A tensor from outside the graph."""

    @abstractmethod
    def leaf(self, node: Node) -> V:
        """A primitive without operands."""

    def translate(self, graph: Graph) -> list[V]:
        with self.context.using(self):
            return [self.value(self.node(x)) for x in graph.run(self)]

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        # The target decides how sums and products accumulate.
        lowered, tensors = lower(op, arguments, self.runtime.device, NATIVE)
        if not tensors and not lowered.is_dynamic:
            return self.runtime.apply(op, arguments)
        bound = replaced(list(arguments), Tensor, self.node)
        count = None if lowered.is_single else len(lowered.outputs)
        values = self._by_spelling(op, bound, lowered.outputs[0], count, False)
        if values is None and op.is_composite:
            before = dict(self.derived)
            first, *others = dim.outcomes(partial(decompose, op, arguments, self))
            if others:
                raise _branches(op)
            if not op.forwards:  # The ops inside it are not the ones that the user wrote.
                self.derived = before | {op.name: None}
            return first
        if values is None:
            values = self._primitives(op, lowered, list(map(self.node, tensors)))
        return lowered.pack(list(map(self.placeholder, lowered.outputs, values)))

    def placeholder(self, like: Node, value: V) -> Tensor:
        tensor = Tensor(Value(like.dtype, like.shape, self.runtime.device))
        node = self.nodes[tensor.value] = Node("input", (), like.dtype, like.shape)
        self.written[node] = value
        return tensor

    def node(self, x: Tensor) -> Node:
        if x.value not in self.nodes:
            self.nodes[x.value] = Node("input", (), x.dtype, x.shape)
            self.captured[self.nodes[x.value]] = x
        return self.nodes[x.value]

    def value(self, node: Node) -> V:
        """Write a node, with those of its operands that `primitive` asks for."""
        stack = [node]
        while stack:
            top = stack[-1]
            waiting = [] if top in self.written else self.needs(top)
            if waiting := [x for x in waiting if x not in self.written]:
                stack += reversed(waiting)
            elif stack.pop() not in self.written:
                self.written[top] = self.primitive(top)
        return self.written[node]

    def needs(self, node: Node) -> Sequence[Node]:
        return node.args

    def primitive(self, node: Node) -> V:
        if not node.args:
            return self.tensor(self.captured[node]) if node.op == "input" else self.leaf(node)
        call = next(dim.outcomes(partial(raised, node)))
        if isinstance(call, Node):
            return self.value(call)
        op = getattr(self.context.find(call[0]), "op", None)
        values = op and self._by_spelling(op, call[1:], node, None, True)
        if not values:
            raise Missing(f"`{call[0]}` of {node.args[0].dtype}" if op else "tensorsh to run it")
        return values[0]

    def _by_spelling(
        self,
        op: AnyOp,
        arguments: Sequence[Any],
        result: Node,
        count: int | None,
        is_primitive: bool,
    ) -> list[V] | None:
        keys = self.primitive_spellings if is_primitive else self.op_spellings
        fields = fields_of(op, arguments, result)
        for spelling in (x for key in keys for x in spellings(op, key) if x.fits(fields)):
            try:
                return self.spell(spelling, fields, count, is_primitive)
            except TensorshError as error:  # The target cannot take this dtype or number.
                self._refusals[op] = error.cause
        return None

    def _primitives(self, op: AnyOp, lowered: Lowered, operands: list[Node]) -> list[V]:
        if lowered.branches:
            raise _branches(op)
        outputs = rewrite(
            lowered.outputs, lambda x: operands[x.position] if x.op == "input" else in_f32(x)
        )
        steps = [x for x in topological(outputs) if x.op not in _NO_ARITHMETIC]
        # Arithmetic on indices only moves data, and leaves nothing for a framework to differ in.
        if op.kind in ("elementwise", "cast", "reduction") or any(x.dtype.is_float for x in steps):
            self.derived[op.name] = None
        try:
            return list(map(self.value, outputs))
        except Missing as error:
            if error.cause.startswith("no dtype"):
                raise
            if op in self._refusals:
                error.cause = (
                    f"no op `{op.name}` in {self.target} for these operands: {self._refusals[op]}"
                )
            else:
                error.cause = (
                    f"no op `{op.name}` in {self.target}, and its formula needs {error.cause}"
                )
            raise


def _branches(op: AnyOp) -> DynamicSizeError:
    return DynamicSizeError(f"what `{op.name}` computes here depends on a dynamic size")
