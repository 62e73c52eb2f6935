"""Tracing: the interpreter that records ops as a graph, for something else to work on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorsh.core.arithmetic import Arithmetic
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.ir.graph import Apply, Graph
from tensorsh.ir.interpreter import NOWHERE, Interpreter, Site
from tensorsh.ir.lowering import lower
from tensorsh.ir.op import AnyOp
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import Value
from tensorsh.kernels.node import Shape
from tensorsh.runtime.runtime import Runtime

MOST_OPS = 100_000


class Tracer(Interpreter):
    """Records ops without running them. Reading a value computes it, but keeps it in the graph."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._count = 0

    @property
    def arithmetic(self) -> Arithmetic:
        return self.runtime.arithmetic

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        self._count += 1
        if self._count > MOST_OPS:
            raise TensorshError(f"this trace is past the limit of {MOST_OPS:,} ops")
        device = self.runtime.device
        lowered, tensors = lower(op, arguments, device, self.arithmetic)
        apply = Apply(op, lowered, [x.value for x in tensors], site, self)
        return lowered.pack(apply.results(device))

    def placeholder(self, dtype: DType, shape: Shape) -> Tensor:
        return Tensor(Value(dtype, shape, self.runtime.device))

    def graph(self, outputs: Sequence[Tensor]) -> Graph:
        """Its inputs are the placeholders, and the tensors from outside the trace."""
        return Graph([x.value for x in outputs], self.is_outside)

    def force(self, value: Value) -> None:
        def is_input(x: Value) -> bool:
            return x.data is not None or self.is_outside(x)

        wanted = Graph([value], is_input).live_results()
        results = Graph(wanted, is_input).run(self.runtime)
        self.runtime.flush()
        for x, result in zip(wanted, results, strict=True):
            x.data = result.array

    def is_outside(self, value: Value) -> bool:
        return value.source is None or value.source.interpreter is not self
