"""Expand a named op into primitives.

Lowering an op on placeholders is also its inference. That happens before any interpreter does
anything, so all of them see the same dtypes, shapes and errors. It is cached by signature.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from tensorsh.compiler.complex_arithmetic import expanded
from tensorsh.compiler.constants import WeakScalars
from tensorsh.compiler.guards import separate_guards
from tensorsh.compiler.plan import Plan, shared_plan
from tensorsh.core import dim, limits
from tensorsh.core.arithmetic import EXACT, Arithmetic
from tensorsh.core.dim import Dim, DynamicSizeError
from tensorsh.core.errors import TensorshError
from tensorsh.ir.arguments import leaves, replaced
from tensorsh.ir.composites import primitives_of
from tensorsh.ir.op import AnyOp, Op
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import Value
from tensorsh.kernels.device import Array, Device, Options
from tensorsh.kernels.node import Node, topological
from tensorsh.kernels.primitives import FUSIBLE, OPAQUE

Lowering = Callable[..., Node | Sequence[Node]]  # A function of nodes that has no name.

_CACHED = 4096
_CACHED_NUMBERS = 4096
_ALWAYS_FITS = 1 << 26
_MOST_ELEMENTS = 1 << 62


class Lowered:
    """One op on one signature. Its `input` leaves number the tensors among the arguments."""

    def __init__(self, function: Lowering, arguments: Sequence[Any], device: Device) -> None:
        result = function(*arguments)
        self.device = device
        self._arguments = arguments
        self._form = type(result)
        self.outputs, self.guards = separate_guards(
            expanded([result] if isinstance(result, Node) else result)
        )
        self.cacheable = True
        self.is_dynamic = False  # Whether a size is a symbol.
        self.branches = False  # Whether some sizes would give other primitives.
        self._plans: dict[int | None, Plan] = {}
        for node in topological(self.outputs):
            _check_shape(node)
            self.cacheable &= node.op != "constant" or node.size <= _CACHED_NUMBERS

    def arguments_with(self, operands: Sequence[Any]) -> list[Any]:
        arguments: list[Any] = replaced(self._arguments, Node, lambda x: operands[x.position])
        return arguments

    def check(self, operands: Sequence[Value], options: Options) -> None:
        """Raise the error of the first guard that fails."""
        for number, guard in enumerate(self.guards):
            failed, culprit = self._plan(number, guard[:2]).run(operands, options)
            if self.device.download(failed).item():
                cause = guard.cause.format(self.device.download(culprit).item())
                raise TensorshError(cause, guard.hint)

    def run(
        self, operands: Sequence[Value], options: Options, donated: Array = None
    ) -> list[Array]:
        return self._plan(None, self.outputs).run(operands, options, donated)

    def _plan(self, key: int | None, outputs: Sequence[Node]) -> Plan:
        if key not in self._plans:
            self._plans[key] = shared_plan(outputs, self.device)
        return self._plans[key]

    def pack(self, tensors: list[Tensor]) -> Any:
        """The results in the form that the op gave them: one, a tuple, or a tuple with names."""
        if self.is_single:
            return tensors[0]
        return getattr(self._form, "_make", tuple)(tensors)

    @property
    def is_single(self) -> bool:
        return self._form is Node

    def check_fits(self) -> None:
        """Refuse a result that no mode could hold. What fuses away inside the op is not counted."""
        outputs = set(self.outputs)
        for node in topological(self.outputs):
            stored = node.op in OPAQUE or (node in outputs and node.op in FUSIBLE | {"index"})
            copied = node.op == "reshape" and node.args[0].op != "input"
            if stored or copied:
                check_fits(
                    node.dtype.name, node.shape, node.size * node.dtype.itemsize, self.device
                )


def check_fits(dtype: str, shape: Sequence[int], nbytes: int, device: Device) -> None:
    if nbytes > _ALWAYS_FITS and nbytes > device.capacity:
        raise TensorshError(
            f"a {dtype} tensor of shape {tuple(shape)} needs {nbytes / 2**30:,.1f} GiB, past the "
            f"limit of {device.capacity / 2**30:,.1f} GiB of memory on the {device.name}"
        )


def _check_shape(node: Node) -> None:
    if node.ndim > limits.RANK:
        raise TensorshError(f"{node.ndim} axes are past the limit of {limits.RANK}")
    elements = node.dtype.itemsize
    for size in node.shape:
        elements *= (size or 1) if isinstance(size, int) else 1
    if elements > _MOST_ELEMENTS:
        raise TensorshError("this tensor is too large for any memory: the limit is 2**62 bytes")


_cache: dict[Hashable, Lowered] = {}


def lower(
    function: AnyOp | Lowering,
    arguments: Sequence[Any],
    device: Device,
    arithmetic: Arithmetic = EXACT,
) -> tuple[Lowered, list[Tensor]]:
    """The op's primitives, and the tensors that their inputs stand for."""
    tensors: list[Tensor] = []
    key = (function, device, arithmetic, *[_signature(argument, tensors) for argument in arguments])
    lowered = _cache.get(key)
    if lowered is None:
        if isinstance(function, Op) and function.kind == "foreign":
            return _called(function, tensors, device)
        inputs = (Node("input", (), t.dtype, t.shape, at) for at, t in enumerate(tensors))
        if isinstance(function, Op):
            function = partial(primitives_of, function, device, arithmetic)
        nodes = replaced(list(arguments), Tensor, lambda _: next(inputs))
        if any(map(_is_dynamic, leaves(nodes))):
            lowered = _at_every_size(partial(Lowered, function, nodes, device))
        else:
            lowered = Lowered(function, nodes, device)
            lowered.check_fits()
        if len(_cache) >= _CACHED:
            _cache.clear()
        if lowered.cacheable:
            _cache[key] = lowered
    return lowered, tensors


def _is_dynamic(argument: Any) -> bool:
    if isinstance(argument, slice):
        return Dim in map(type, (argument.start, argument.stop, argument.step))
    if isinstance(argument, Node):
        return Dim in map(type, argument.shape)
    return type(argument) is Dim or (isinstance(argument, WeakScalars) and argument.is_dynamic)


def _at_every_size(build: Callable[[], Lowered]) -> Lowered:
    try:
        first, *others = dim.outcomes(build)
    except (TypeError, AttributeError) as error:  # A symbol has met code that takes only an int.
        raise DynamicSizeError("this op cannot take a dynamic size there") from error
    first.is_dynamic = True
    for other in others:
        if len({repr([(x.dtype, x.shape) for x in y.outputs]) for y in (first, other)}) > 1:
            raise DynamicSizeError("the shape of this takes a branch on a dynamic size")
        first.branches |= _text(other.outputs) != _text(first.outputs)
    return first


def _text(outputs: Sequence[Node]) -> str:
    order = {node: at for at, node in enumerate(topological(outputs))}
    return repr([(x, x.attr, [order[arg] for arg in x.args]) for x in order])


def _called(op: AnyOp, operands: list[Tensor], device: Device) -> tuple[Lowered, list[Tensor]]:
    """A black box has no primitives and no inference. It runs now, and its results are inputs."""
    tensors = [*operands, *op.function(operands)]
    inputs = [Node("input", (), x.dtype, x.shape, at) for at, x in enumerate(tensors)]
    lowered = Lowered(lambda _: inputs[len(operands) :], [inputs[: len(operands)]], device)
    lowered.cacheable = False
    return lowered, tensors


def _signature(value: Any, tensors: list[Tensor]) -> Any:
    kind = type(value)
    if kind is Tensor:
        tensors.append(value)
        return value.dtype, value.shape
    if kind is WeakScalars:
        return kind, value.key()
    if kind is tuple or kind is list:
        return kind, *[_signature(item, tensors) for item in value]
    if kind is slice:
        return kind, value.start, value.stop, value.step
    return kind, (value.hex() if kind is float else value)
