"""A converter applies our ops for one of ONNX's. Its signature says how it takes the node.

Its positional parameters are the node's inputs, and an attribute is passed by its name. So an
attribute that became an input in a later opset, as `axes` did, needs no second converter. By its
annotation a parameter gets a `Tensor`, a list of `Sizes`, one `Number`, or the value as it is.
A converter that returns `NotImplemented` leaves the node to ONNX's own expansion.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, get_args, get_type_hints

import numpy as np

from tensorsh.bridges.models.execution import Execution
from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.files.formats.onnx import TYPES, WIDENED
from tensorsh.ir.ambient import ops
from tensorsh.ir.tensor import Tensor

Sizes = Sequence[Any]  # Numbers on the host. Under `export`, some may be symbols.
Number = Any


class NodeInfo(NamedTuple):
    """More about the node, for a converter that has a parameter named `call`."""

    execution: Execution
    opset: int
    outputs: tuple[bool, ...]  # Whether each is wanted.
    types: tuple[str | None, ...]  # The type of each input that is held in a wider one, as "int4".

    def wants(self, position: int) -> bool:
        return any(self.outputs[position : position + 1])


class Converter:
    def __init__(self, names: str, pinned: bool, function: Callable[..., Any]) -> None:
        self.names, self.pinned, self.function = names.split(), pinned, function

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    def refusal(self, inputs: Sequence[str], attributes: Mapping[str, Any]) -> str | None:
        """What it cannot take of such a node, if anything."""
        parameters = self._parameters
        gathers = any(x.kind is x.VAR_KEYWORD for x in parameters.values())
        for name, value in attributes.items():
            if name == "call" or not (name in parameters or gathers):
                return f"with the attribute `{name}`"
            is_choice = name in parameters and "Literal" in str(parameters[name].annotation)
            if is_choice and value not in get_args(get_type_hints(self.function)[name]):
                return f"with {name}={value!r:.40}"
        for at, name in enumerate(inputs):
            if name and self._readers[min(at, len(self._readers) - 1)] is None:
                return f"with input {at}"
        try:
            special = {"call": None} if "call" in parameters else {}
            inspect.signature(self.function).bind(*inputs, **attributes, **special)
        except TypeError as error:
            return f"({error})"
        return None

    def __call__(self, call: NodeInfo, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        readers, last = self._readers, len(self._readers) - 1
        arguments = [
            None if x is None else readers[min(at, last)](call.execution, x)
            for at, x in enumerate(inputs)
        ]
        if "call" in self._parameters:
            return self.function(*arguments, call=call, **attributes)
        return self.function(*arguments, **attributes)

    @cached_property
    def _readers(self) -> list[Any]:
        """One for each input. The last serves for all that follow, and None takes none."""
        found = []
        for x in self._parameters.values():
            if x.kind in (x.POSITIONAL_OR_KEYWORD, x.VAR_POSITIONAL):
                found.append(_READERS.get(str(x.annotation).split()[0], _as_it_is))
            if x.kind is x.VAR_POSITIONAL:
                return found
        return [*found, None]


def imports(names: str, pinned: bool = False) -> Callable[[Callable[..., Any]], Converter]:
    """A name of another domain begins with it. `astype` leaves `pinned` ops as they are."""
    return partial(Converter, names, pinned)


def sizes_of(value: Any) -> list[Any]:
    values = value.values() if isinstance(value, Tensor) else value
    return list(np.reshape(values, -1).tolist())


def number_of(value: Any) -> Number:
    (number,) = sizes_of(value)
    return number


def _as_it_is(execution: Execution, value: Any) -> Any:
    return value


_READERS: dict[str, Callable[[Execution, Any], Any] | None] = {
    "Tensor": Execution.tensor,
    "Sizes": lambda _, value: sizes_of(value),
    "Number": lambda _, value: number_of(value),
    "None": None,
}


def type_name(code: int) -> str:
    return TYPES[code] if 0 <= code < len(TYPES) else f"ONNX type {code}"


def dtype_for(code: int) -> DType:
    """Integers of under 8 bits are held in i8 or u8."""
    name = type_name(code)
    if name not in WIDENED and name not in dtypes.BY_NAME:
        raise TensorshError(f"tensorsh has no tensors of {name}")
    return WIDENED[name][0] if name in WIDENED else dtypes.named(name)


def as_dtype(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else ops.cast(x, dtype)


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise TensorshError(f"axis {axis} is out of bounds for {rank} axes")
    return axis % rank


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along one of `rank` axes."""
    result: Tensor = ops.reshape(x, (x.size, *[1] * (rank - 1 - axis_in(axis, rank))))
    return result


def sliced(x: Tensor, axis: int, start: Any, stop: Any) -> Tensor:
    return x[(*[slice(None)] * axis_in(axis, x.ndim), slice(start, stop))]
