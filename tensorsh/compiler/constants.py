"""Numbers and lists of numbers, which have no dtype until they meet a tensor."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from tensorsh.compiler.casts import drops_imaginary_part
from tensorsh.compiler.complexes import from_real, join
from tensorsh.core import limits
from tensorsh.core.dim import Dim, Size, converted, kind_of
from tensorsh.core.dtypes import DType, bool_, c128, f64, i64
from tensorsh.core.errors import TensorshError
from tensorsh.kernels import narrow
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Node, Shape

Number = bool | int | float


class WeakScalars:
    """A number, or a regular nest of them, laid flat."""

    __slots__ = ("default_dtype", "is_dynamic", "shape", "values")

    def __init__(self, values: list[Any], shape: Shape = ()) -> None:
        self.values = values
        self.shape = shape
        kinds = set(map(type, values))
        self.is_dynamic = Dim in kinds
        if self.is_dynamic:
            kinds = set(map(kind_of, values))
        self.default_dtype = bool_ if kinds == {bool} else f64 if kinds - {bool} != {int} else i64
        if complex in kinds:
            self.default_dtype = c128

    def key(self) -> tuple[Shape, str]:
        """Text tells 1 from 1.0 and True, and 0.0 from -0.0, which `==` does not."""
        return self.shape, repr(self.values)

    def node(self, dtype: DType | None = None) -> Node:
        """Rounded once to the dtype. An integer that does not fit is an error."""
        dtype = dtype or self.default_dtype
        if self.default_dtype is c128 and dtype is not bool_:
            if not dtype.is_complex:
                raise drops_imaginary_part(dtype)
            columns = [x.real for x in self.values], [x.imag for x in self.values]
            return join(*(WeakScalars(part, self.shape).node(dtype.part) for part in columns))
        if dtype.is_complex:
            return from_real(self.node(dtype.part))
        if self.is_dynamic:  # Only an exporter meets this primitive.
            return Node("size", (), dtype, self.shape, tuple(self.values))
        return constant(store(self.values, dtype).reshape(self.shape), dtype)


def constant(stored: HostArray, dtype: DType) -> Node:
    return Node("constant", (), dtype, stored.shape, stored)


def number(value: Number, dtype: DType) -> Node:
    """A number as a kernel's argument. Use it for whatever varies, such as a size."""
    return WeakScalars([value]).node(dtype)


def flatten_nest(nest: list[Any] | tuple[Any, ...]) -> tuple[list[Any], Shape]:
    """The leaves of nested lists, and the shape that they form."""
    # Rows can be shared, so a nest may be vast: its first items give its size before it is walked.
    first: Any = nest
    sizes: list[int] = []
    while isinstance(first, list | tuple):
        sizes.append(len(first))
        if len(sizes) > limits.RANK:
            raise TensorshError(f"this list is nested past the limit of {limits.RANK} axes")
        if math.prod(sizes) > limits.SEQUENCE_LENGTH:
            raise TensorshError(f"this list is past the limit of {limits.SEQUENCE_LENGTH:,} items")
        first = first[0] if first else None
    level: list[Any] = [nest]
    for depth, size in enumerate(sizes):
        if not all(isinstance(row, list | tuple) for row in level):
            return level, tuple(sizes[:depth])
        if (other := next((len(row) for row in level if len(row) != size), None)) is not None:
            raise TensorshError(f"the rows of this list differ in length: {size} and {other}")
        level = [item for row in level for item in row]
    return level, tuple(sizes)


@np.errstate(all="ignore")
def store(values: Iterable[Number], dtype: DType) -> HostArray:
    if dtype is bool_:
        return np.array([bool(value) for value in values], bool)
    if dtype.is_integer:
        low, high = int(dtype.min), int(dtype.max)
        return np.array([_to_integer(value, low, high, dtype) for value in values], dtype.storage)
    convert = as_float if dtype is f64 else as_odd_float
    wide = np.array([value if type(value) is float else convert(value) for value in values], float)
    wide = np.where(np.isnan(wide), np.copysign(np.nan, wide), wide)  # Kernels count on no payload.
    if not dtype.is_narrow:
        return wide.astype(dtype.storage)
    if not dtype.has_nan and np.isnan(wide).any():
        raise TensorshError(f"{dtype} has no NaN")
    return narrow.encode(wide, dtype)


def as_float(value: Size) -> Size:
    if type(value) is Dim:
        return converted(value, float)
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def as_odd_float(value: Number) -> float:
    """An integer rounded to odd, so that rounding it again to fewer bits rounds once."""
    magnitude = abs(int(value))
    cut = max(0, magnitude.bit_length() - 53)
    kept = (magnitude >> cut | (magnitude & ((1 << cut) - 1) != 0)) << cut
    rounded: float = as_float(-kept if value < 0 else kept)
    return rounded


def _to_integer(value: Number, low: int, high: int, dtype: DType) -> int:
    if isinstance(value, float):
        return 0 if math.isnan(value) else int(max(low, min(high, value)))
    if not low <= value <= high:
        digits = str(value) if value.bit_length() < 130 else f"a {value.bit_length()}-bit integer"
        raise TensorshError(
            f"{digits} does not fit in {dtype}, which holds {low} to {high}",
            "use a wider dtype; a cast from an integer tensor wraps",
        )
    return value
