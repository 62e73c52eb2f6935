"""Expand a named op into primitives.

An op is a Python function from nodes to nodes. Running it on placeholders is also its inference:
that happens before either mode does anything, so both see the same dtypes, shapes and errors.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from tensorsh.compiler.constants import WeakScalars
from tensorsh.compiler.guards import separate_guards
from tensorsh.compiler.plan import Plan
from tensorsh.core import limits
from tensorsh.core.errors import TensorshError
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.device import Device
from tensorsh.kernels.node import Node, topological
from tensorsh.kernels.primitives import FUSIBLE, OPAQUE

Lowering = Callable[..., Node | Sequence[Node]]

_CACHED = 4096
_CACHED_NUMBERS = 4096
_ALWAYS_FITS = 1 << 26
_MOST_ELEMENTS = 1 << 62


class Lowered:
    """One op on one signature. Its `input` leaves number the tensors among the arguments."""

    def __init__(self, function: Lowering, arguments: Sequence[Any]) -> None:
        result = function(*arguments)
        self.arguments = arguments
        self._form = type(result)
        self.outputs, self.guards = separate_guards(
            [result] if isinstance(result, Node) else result
        )
        self.cacheable = True
        self.plans: dict[Hashable, Plan] = {}
        for node in topological(self.outputs):
            _check_shape(node)
            self.cacheable &= node.op != "constant" or node.size <= _CACHED_NUMBERS

    def pack(self, tensors: list[Tensor]) -> Any:
        """The results in the form that the op gave them: one, a tuple, or a tuple with names."""
        if self._form is Node:
            return tensors[0]
        return getattr(self._form, "_make", tuple)(tensors)

    def check_fits(self, device: Device) -> None:
        """Refuse a result that no mode could hold. What fuses away inside the op is not counted."""
        outputs = set(self.outputs)
        for node in topological(self.outputs):
            stored = node.op in OPAQUE or (node in outputs and node.op in FUSIBLE | {"index"})
            copied = node.op == "reshape" and node.args[0].op != "input"
            if stored or copied:
                check_fits(node.dtype.name, node.shape, node.size * node.dtype.itemsize, device)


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
        elements *= size or 1
    if elements > _MOST_ELEMENTS:
        raise TensorshError("this tensor is too large for any memory: the limit is 2**62 bytes")


_cache: dict[Hashable, Lowered] = {}


def lower(
    function: Lowering, arguments: Sequence[Any], device: Device
) -> tuple[Lowered, list[Tensor]]:
    """The op's primitives, and the tensors that their inputs stand for."""
    tensors: list[Tensor] = []
    key = (function, device, *[_signature(argument, tensors) for argument in arguments])
    lowered = _cache.get(key)
    if lowered is None:
        inputs = (Node("input", (), t.dtype, t.shape, at) for at, t in enumerate(tensors))
        lowered = Lowered(function, [_with_nodes(argument, inputs) for argument in arguments])
        lowered.check_fits(device)
        if len(_cache) >= _CACHED:
            _cache.clear()
        if lowered.cacheable:
            _cache[key] = lowered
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


def _with_nodes(value: Any, inputs: Iterator[Node]) -> Any:
    if type(value) is Tensor:
        return next(inputs)
    if type(value) in (tuple, list):
        return type(value)([_with_nodes(item, inputs) for item in value])
    return value
