"""Pynative mode: the interpreter that runs each op on a device at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from tensorsh.core.arithmetic import EXACT, Arithmetic
from tensorsh.core.dtypes import DType
from tensorsh.ir.graph import Apply
from tensorsh.ir.interpreter import NOWHERE, Interpreter, Site
from tensorsh.ir.lowering import Lowered, Lowering, lower
from tensorsh.ir.op import AnyOp
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import Buffer, Value
from tensorsh.kernels.device import Array, Device, Options
from tensorsh.kernels.narrow import HostArray


class Runtime(Interpreter):
    """An update, such as `x[i] = v`, is deferred until the next op. By then the variable has
    released the old tensor, whose buffer is donated to the new one if it has no other user."""

    mode: ClassVar[str] = "pynative"

    def __init__(
        self, device: Device, threads: int | None = None, arithmetic: Arithmetic = EXACT
    ) -> None:
        self.device = device
        self.threads = threads
        self.arithmetic = arithmetic
        self.options = Options(self.mode == "graph", threads)
        self._update: Value | None = None

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        lowered, operands = self._checked(op, arguments)
        if op.kind != "update":
            return self._start(op, lowered, operands, site)
        self.flush()  # Recorded ops that read the old tensor would keep its memory in use.
        value = self._update = Apply(op, lowered, operands, site, self).result(0, self.device)
        Buffer(private=True).holds(value)
        return Tensor(value)

    def compute(self, function: Lowering, *arguments: Any, compile: bool = True) -> Any:
        """Run a function of nodes now, fused, whatever the mode: for statistics and checks."""
        lowered, operands = self._checked(function, arguments)
        return self._run(lowered, operands, Options(compile, self.threads))

    def wrap(self, array: Array, dtype: DType) -> Tensor:
        """A tensor of a new array on the device."""
        return Tensor.of(array, dtype, self.device)

    def upload(self, stored: HostArray, dtype: DType) -> Tensor:
        return self.wrap(self.device.upload(stored), dtype)

    def flush(self) -> None:
        """Run all deferred work."""
        self._finish_update()

    def discard(self) -> None:
        """Drop deferred work after a failure. A value that is read later is still computed."""
        self._update = None

    def force(self, value: Value) -> None:
        apply = value.source
        assert apply is not None
        target = apply.operands[0]
        buffer, array = target.buffer, target.array
        dead = buffer and buffer.private and not target.is_held
        donated = array if buffer and dead and set(buffer.users) == {target, apply} else None
        (value.data,) = apply.lowered.run(apply.operands, self.options, donated)
        value.source = None

    def _finish_update(self) -> None:
        value, self._update = self._update, None
        if value is not None and value.data is None:
            self.force(value)

    def _checked(
        self, function: AnyOp | Lowering, arguments: Sequence[Any]
    ) -> tuple[Lowered, list[Value]]:
        if self._update is not None:
            self._finish_update()
        device = self.device
        lowered, tensors = lower(function, arguments, device, self.arithmetic)
        operands = [(x if x.device is device else x.to(device)).value for x in tensors]
        if lowered.guards:
            lowered.check(operands, self.options)
        return lowered, operands

    def _start(self, op: AnyOp, lowered: Lowered, operands: list[Value], site: Site) -> Any:
        return self._run(lowered, operands, self.options)

    def _run(self, lowered: Lowered, operands: list[Value], options: Options) -> Any:
        results = [
            Value(node.dtype, node.shape, self.device, array)
            for node, array in zip(lowered.outputs, lowered.run(operands, options), strict=True)
        ]
        note_views(results, operands)
        return lowered.pack([Tensor(value) for value in results])


def note_views(results: Sequence[Value], operands: Sequence[Value]) -> None:
    """A result that lies in an operand's buffer is one more user of it."""
    for operand in operands:
        if operand.buffer and operand.data is not None:
            for result in results:
                if operand.device.shares_memory(result.data, operand.data):
                    operand.buffer.holds(result)
