"""Where an op goes once it is checked: to the device at once, or into the graph."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from tensorsh.compiler.plan import Plan
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.ir.tensor import Cell, Tensor
from tensorsh.kernels.device import Array, Device, Options
from tensorsh.kernels.narrow import HostArray
from tensorsh.runtime.lowering import Lowered, Lowering, lower
from tensorsh.runtime.recording import Call, Graph, unfinished

# A long loop in a function runs in pieces, so that neither its graph nor the fresh data that the
# graph keeps alive can grow without bound.
_MOST_RECORDED_OPS = 2048
_MOST_FRESH_BYTES = 1 << 27
_CACHED_PLANS = 512

_plans: dict[Hashable, Plan] = {}


class Runtime:
    def __init__(self, device: Device, graph: bool = False, threads: int | None = None) -> None:
        self.device = device
        self.graph = graph
        self.threads = threads
        self.holding = False  # Whether recorded work waits to be asked for, however much there is.
        self.made: weakref.WeakSet[Tensor] | None = None  # If set, it gets every new tensor.
        self._recorded: list[weakref.ref[Tensor]] = []
        self._fresh_bytes = 0
        self._serials = count()

    def apply(self, function: Lowering, *arguments: Any, label: Any = None) -> Any:
        """Apply an op in the current mode. It gives a tensor, or a tuple of them."""
        lowered, operands = self._checked(function, arguments)
        if not self.graph:
            return self._run(lowered, operands, Options(False, self.threads))
        cells = [tensor.cell for tensor in operands]
        call = Call(self, lowered, cells, next(self._serials), label)
        results = []
        for position, node in enumerate(lowered.outputs):
            cell = Cell(node.dtype, node.shape)
            results.append(self._tensor(cell))
            cell.call, cell.position, cell.holder = call, position, weakref.ref(results[-1])
            self._recorded.append(cell.holder)
        if len(self._recorded) > _MOST_RECORDED_OPS:
            self.flush()
        return lowered.pack(results)

    def compute(self, function: Lowering, *arguments: Any, compile: bool = True) -> Any:
        """Run a function of nodes now, fused, whatever the mode: for statistics and checks."""
        lowered, operands = self._checked(function, arguments)
        return self._run(lowered, operands, Options(compile, self.threads))

    def wrap(self, array: Array, dtype: DType) -> Tensor:
        """A tensor of a new array on the device."""
        self._count_fresh(array.nbytes)
        return self._tensor(Cell(dtype, array.shape, array))

    def upload(self, stored: HostArray, dtype: DType) -> Tensor:
        return self.wrap(self.device.upload(stored), dtype)

    def flush(self) -> None:
        """Compute every recorded tensor that is still held."""
        self._fresh_bytes = 0
        if self._recorded and not self.holding:
            held = [holder() for holder in self._recorded]
            self._execute([t.cell for t in held if t is not None and t.cell.call is not None])
            self._recorded = []

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Record without running, for a while: only what is asked for is ever computed."""
        self.flush()
        before, self.holding = self.holding, True
        try:
            yield
        finally:
            self.holding = before
            self.discard()

    def discard(self) -> None:
        self._recorded = []

    def force(self, wanted: Sequence[Cell]) -> None:
        """Compute these cells, and keep those on the way that could be asked for later."""
        cells = [c for c in unfinished(wanted) if c.holder and c.holder() is not None]
        self._execute(cells)
        self._count_fresh(sum(cell.array.nbytes for cell in cells))

    def plan(self, graph: Graph) -> Plan:
        key = (graph.structure, self.device)
        if key in _plans:
            return _plans[key]
        plan = Plan(graph.expand(), self.device)
        if len(_plans) >= _CACHED_PLANS:
            _plans.clear()
        if graph.cacheable:
            _plans[key] = plan
        return plan

    def _count_fresh(self, nbytes: int) -> None:
        self._fresh_bytes += nbytes
        if self._fresh_bytes > _MOST_FRESH_BYTES:
            self.flush()

    def _execute(self, cells: Sequence[Cell]) -> None:
        if not cells:
            return
        graph = Graph(cells)
        if any(cell.array is None for cell in graph.inputs):
            raise TensorshError("this needs the values of a tensor that has only a shape")
        arrays = self.plan(graph).run(graph.inputs, Options(True, self.threads))
        for cell, array in zip(cells, arrays, strict=True):
            cell.array, cell.call = array, None

    def _checked(
        self, function: Lowering, arguments: Sequence[Any]
    ) -> tuple[Lowered, list[Tensor]]:
        lowered, operands = lower(function, arguments, self.device)
        operands = [t if t.device is self.device else t.to(self.device) for t in operands]
        for number, guard in enumerate(lowered.guards):
            if number not in lowered.plans:
                lowered.plans[number] = Plan([guard.failed, guard.culprit], self.device)
            plan = lowered.plans[number]
            if self.holding and any(_is_abstract(operands[at]) for _, at in plan.inputs):
                continue
            failed, culprit = plan.run(operands, Options(self.graph, self.threads))
            if self.device.download(failed).item():
                cause = guard.cause.format(self.device.download(culprit).item())
                raise TensorshError(cause, guard.hint)
        return lowered, operands

    def _run(self, lowered: Lowered, operands: list[Tensor], options: Options) -> Any:
        plan = lowered.plans.get(None)
        if plan is None:
            plan = lowered.plans[None] = Plan(lowered.outputs, self.device)
        results = [
            self._tensor(Cell(node.dtype, node.shape, array))
            for node, array in zip(lowered.outputs, plan.run(operands, options), strict=True)
        ]
        return lowered.pack(results)

    def _tensor(self, cell: Cell) -> Tensor:
        tensor = Tensor(cell, self.device)
        if self.made is not None:
            self.made.add(tensor)
        return tensor


def _is_abstract(tensor: Tensor) -> bool:
    """Whether a tensor depends on one that has only a dtype and a shape."""
    return any(cell.array is None for cell in Graph([tensor.cell]).inputs)
