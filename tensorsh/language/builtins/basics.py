"""Printing, loops and plain values"""

from __future__ import annotations

from itertools import islice
from typing import Any

from tensorsh.compiler.constants import Number
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Container
from tensorsh.ir.tensor import Tensor
from tensorsh.language.builtins.semantics import subscripts
from tensorsh.render import to_text
from tensorsh.render.values import Printed
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import host
from tensorsh.runtime.values import describe


@host('print("third:", f16(1 / 3))', takes_complex=True)
def print_(context: Context, *values: Any) -> Any:
    """Show strings, numbers and tensors, and give back the first, to fit in an expression."""
    context.emit(Printed(values))
    return values[0] if values else None


@host("len(zeros((4, 2)))", takes_complex=True)
def len_(context: Context, x: Any) -> int:
    """The size of a tensor's first axis, or the number of items."""
    if isinstance(x, Tensor) and x.ndim:
        return x.shape[0]
    if not isinstance(x, list | tuple | range | str | Container):
        raise TensorshError(f"{describe(x)} has no length")
    return len(x)


@host("range(0, 10, 3)")
def range_(context: Context, start: int, stop: int | None = None, step: int = 1) -> range:
    """Integers for a loop, as in Python."""
    if step == 0:
        raise TensorshError("the step of `range` is zero")
    numbers = range(0, start, step) if stop is None else range(start, stop, step)
    if numbers[2**62 :]:
        raise TensorshError("this range is past the limit of 2**62 items")
    return numbers


@host('zip(("q", "k"), (f16, bf16))', takes_complex=True)
def zip_(context: Context, *sequences: Any, strict: bool = False) -> tuple[Any, ...]:
    """A tuple of the first items, of the second and so on, as far as the shortest goes.

    With `strict`, the lengths must be equal.
    """
    lengths = [subscripts.item_count(context, x) for x in sequences]
    if strict and len(set(lengths)) > 1:
        raise TensorshError(f"`zip` was given lengths {' and '.join(map(str, lengths))}")
    shortest = min(lengths, default=0)
    subscripts.check_item_count(shortest)
    columns = [islice(subscripts.items(context, x), shortest) for x in sequences]
    return tuple(zip(*columns, strict=True))


@host("enumerate((f16, bf16))", takes_complex=True)
def enumerate_(context: Context, x: Any, start: int = 0) -> tuple[Any, ...]:
    """Each item after its position, as in `for i, row in enumerate(x):`."""
    return tuple(enumerate(subscripts.all_items(context, x), start))


@host("f16([0.1]).item()", takes_complex=True)
def item(context: Context, x: Number | complex) -> Number | complex:
    """The one element of a tensor as a number, which has no dtype."""
    return x


@host("int(f32(2.7))")
def int_(context: Context, x: Number | str) -> int:
    """An integer number, from a number (rounded toward zero), one element or a string."""
    try:
        return int(x)
    except (ValueError, OverflowError):
        raise TensorshError(f"{x!r:.40} is not an integer") from None


@host('float("1e-3")')
def float_(context: Context, x: float | str) -> float:
    """A float number, from a number, one element or a string such as a script's argument."""
    try:
        return float(x)
    except ValueError:
        raise TensorshError(f"{x!r:.40} is not a number") from None


@host('"layers." + str(3)', takes_complex=True)
def str_(context: Context, x: Any) -> str:
    """The text that `print` would show."""
    return x if isinstance(x, str) else to_text(x)
