"""What each primitive carries beside its operands. A pass copies `attr` unread; all else reads it
under one of the typed names here."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from numpy.typing import NDArray

from tensorsh.core.arithmetic import Arithmetic
from tensorsh.core.dtypes import DType
from tensorsh.kernels.primitives import LIBRARY, REDUCTIONS, Primitive

if TYPE_CHECKING:
    from tensorsh.kernels.program import Program  # noqa: F401

T = TypeVar("T")
Integers = tuple[int, ...]
Ranges = tuple[range, ...]


class Attribute(Generic[T]):
    """The `attr` of these primitives, which is a `T`."""

    def __init__(self, *primitives: Primitive) -> None:
        self.primitives = frozenset(primitives)

    def __get__(self, holder: Attributes, owner: type) -> T:
        assert holder.op in self.primitives, holder.op
        return cast("T", holder.attr)


class Attributes:
    """Shared by the nodes of a graph and the steps of a program."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def op(self) -> Primitive: ...
        @property
        def attr(self) -> object: ...

    # Its index among the operands of a graph or a kernel. An `index` is one only in a kernel.
    position = Attribute[int]("input", "index", "lookup")
    strides = Attribute[Integers]("index")
    sizes = Attribute[tuple[Any, ...]]("size")
    data = Attribute[NDArray[Any]]("constant")
    # A float is its hex, which tells -0.0 from 0.0 and makes NaN equal itself, as a key needs.
    text = Attribute[int | str]("literal")
    # The dtype that our maths library is to be accurate enough for, or None for the device's own.
    accuracy = Attribute[DType | None](*LIBRARY)
    # The reduced axes, a transpose's permutation, or the two axes of a diagonal.
    axes = Attribute[Integers](*REDUCTIONS, "transpose", "diagonal")
    axis = Attribute[int]("concatenate", "cumsum", "exact_cumsum")
    ranges = Attribute[Ranges]("slice")  # The positions to keep along each axis.
    # A range along each axis, and an order of the axes, whose first ones the indices index.
    window = Attribute[tuple[Ranges, Integers]]("scatter")
    # The axis that they slide along, the step from one to the next, and that between their taps.
    sliding = Attribute[tuple[int, int, int]]("windows")
    arithmetic = Attribute[Arithmetic]("matmul")
    routine = Attribute[Callable[..., Any]]("routine")
    error = Attribute[tuple[str, str | None]]("check")  # Its cause and its hint.
    program = Attribute["Program"]("slow_path")
    format = Attribute[DType]("pack", "unpack")

    @property
    def value(self) -> int | float:
        """The value of a literal."""
        return float.fromhex(self.text) if isinstance(self.text, str) else self.text
