"""Graph mode: the interpreter that records ops, and runs them fused once a value is needed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import ref

from tensorsh.core.arithmetic import EXACT, Arithmetic
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.ir.graph import Apply, Graph
from tensorsh.ir.interpreter import Site
from tensorsh.ir.lowering import Lowered
from tensorsh.ir.op import AnyOp
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import Value
from tensorsh.kernels import open_device
from tensorsh.kernels.cpu import threads
from tensorsh.kernels.device import Array, Device
from tensorsh.runtime.planning import plan_of
from tensorsh.runtime.runtime import Runtime, note_views

# A long loop in a function runs in pieces, so that neither its graph nor the fresh data that the
# graph keeps alive can grow without bound.
_MOST_RECORDED_OPS = 2048
_MOST_FRESH_BYTES = 1 << 27


class LazyRuntime(Runtime):
    mode = "graph"

    def __init__(
        self, device: Device, threads: int | None = None, arithmetic: Arithmetic = EXACT
    ) -> None:
        super().__init__(device, threads, arithmetic)
        self._recorded: list[ref[Tensor]] = []
        self._fresh_bytes = 0

    def _start(self, op: AnyOp, lowered: Lowered, operands: list[Value], site: Site) -> Any:
        results = Apply(op, lowered, operands, site, self).results(self.device)
        self._recorded += map(ref, results)
        if len(self._recorded) > _MOST_RECORDED_OPS:
            self.flush()
        return lowered.pack(results)

    def wrap(self, array: Array, dtype: DType) -> Tensor:
        self._count_fresh(array.nbytes)
        return super().wrap(array, dtype)

    def flush(self) -> None:
        super().flush()
        self._fresh_bytes = 0
        if self._recorded:
            held = [holder() for holder in self._recorded]
            self._execute([x.value for x in held if x is not None and x.value.data is None])
            self._recorded = []

    def discard(self) -> None:
        super().discard()
        self._recorded = []

    def force(self, value: Value) -> None:
        if _is_update(value):
            return super().force(value)
        wanted = Graph([value], self._is_input).live_results()
        self._execute(wanted)
        return self._count_fresh(sum(x.data.nbytes for x in wanted))

    def _is_input(self, value: Value) -> bool:
        return value.source is None or value.source.interpreter is not self or _is_update(value)

    def _execute(self, values: Sequence[Value]) -> None:
        if values:
            graph = Graph(values, self._is_input)
            arrays = plan_of(graph, self.device).run(graph.inputs, self.options)
            for value, array in zip(values, arrays, strict=True):
                value.data, value.source = array, None
            note_views(values, graph.inputs)

    def _count_fresh(self, nbytes: int) -> None:
        self._fresh_bytes += nbytes
        if self._fresh_bytes > _MOST_FRESH_BYTES:
            self.flush()


def _is_update(value: Value) -> bool:
    return value.source is not None and value.source.op.kind == "update"


MODES: dict[str, type[Runtime]] = {"pynative": Runtime, "eager": Runtime, "graph": LazyRuntime}


def changed(runtime: Runtime, mode: str | None = None, **settings: Any) -> Runtime:
    """A copy of a runtime, with another mode or other settings."""
    mode = runtime.mode if mode is None else mode
    if mode not in MODES:
        raise TensorshError(f"unknown mode `{mode}`", "the modes are pynative (or eager) and graph")
    if isinstance(settings.get("device"), str):
        settings["device"] = open_device(settings["device"])
    arithmetic = settings.get("arithmetic", runtime.arithmetic)
    if not isinstance(arithmetic, Arithmetic):
        settings["arithmetic"] = Arithmetic(str(arithmetic))
    count = settings.get("threads")
    if count is not None and not (isinstance(count, int) and 1 <= count <= threads.MOST):
        raise TensorshError(f"the number of threads must be from 1 to {threads.MOST}")
    kept = {name: getattr(runtime, name) for name in ("device", "threads", "arithmetic")}
    return MODES[mode](**kept | settings)
