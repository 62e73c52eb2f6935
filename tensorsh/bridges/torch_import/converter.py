"""A converter applies our ops for one of ATen's, whatever the overload.

It takes the first argument by position, and the others by their names in ATen's schema. A `dtype`
that is left out is that of the result. A result may be a thunk, which is called
only if something reads it. Each result is then cast to the dtype that PyTorch recorded.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

from tensorsh.bridges.torch_import.program import OpCall
from tensorsh.ir.tensor import Tensor

# Whether its result shares its operand's memory. A reshape does only if the strides allow it.
Aliasing = Literal["never", "always", "if_possible"]


class Traits(NamedTuple):
    aliases: Aliasing = "never"
    promotes: bool = False  # Its operands are first cast to their common dtype, by PyTorch's rules.
    has_effect: bool = False  # It runs even if nothing reads it.
    # Given the constant arguments, returns why they are unsupported, or None.
    refuses: Callable[..., str | None] | None = None


class Converter:
    def __init__(self, traits: Traits, function: Callable[..., Any]) -> None:
        self.traits, self.function = traits, function

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def refusal(self, call: OpCall) -> str | None:
        try:
            positional, named = self.spread(call.arguments)
            self.signature.bind(*positional, **named)
        except TypeError:
            return f"{call.op}.{call.overload}"
        reason = self.traits.refuses and self.traits.refuses(**call.arguments)
        return f"{call.op} {reason}" if reason else None

    def spread(self, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The first argument and the numbered ones are positional. A None is left out."""
        items = list(arguments.items())
        count = max(sum(name.isdigit() for name in arguments), 1)
        return [x for _, x in items[:count]], {k: x for k, x in items[count:] if x is not None}


TABLE: dict[str, Converter] = {}


def imports(names: str, **traits: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A name may have an overload, as in "max.dim", and is then preferred for that one."""
    return partial(_define, names.split(), Traits(**traits))


def _define(names: Sequence[str], traits: Traits, function: Callable[..., Any]) -> Any:
    TABLE.update(dict.fromkeys(names, Converter(traits, function)))
    return function


def unchanged(x: Any, **_: Any) -> Any:
    """The converter of ops that at most change the dtype."""
    return x


def at(x: Tensor, dim: int, key: Any) -> tuple[Any, ...]:
    """The index that applies a key to one axis."""
    return (*[slice(None)] * (dim % x.ndim), key)


def axes(dim: int | Sequence[int] | None) -> Any:
    """PyTorch reads an empty list of axes as all of them."""
    return dim if isinstance(dim, int) else tuple(dim) if dim else None
