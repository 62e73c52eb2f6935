"""Creation"""

from __future__ import annotations

import math
from fractions import Fraction

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.constants import Number, WeakScalars, as_float, number
from tensorsh.compiler.promotion import Operand, as_node
from tensorsh.core import dim
from tensorsh.core.dtypes import DType, f64, i64, u64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.op import known_as, op
from tensorsh.kernels.maths.double_double import DoubleDouble
from tensorsh.kernels.node import Node, Shape, apply, select
from tensorsh.ops.axes import check_broadcasts_to, check_sizes


@known_as(numpy="full(shape, fill_value, dtype)")
@op("creation", "full((2, 3), 0.1, bf16)")
def full(shape: Shape, fill_value: Operand, dtype: DType | None = None) -> Node:
    """A tensor filled with one value."""
    check_broadcasts_to(fill_value.shape, check_sizes(shape))
    return views.fill(as_node(fill_value, dtype), shape)


full.defvjp(lambda dy, y, shape, fill_value, dtype: (None, dy))


@op("creation", "zeros((2, 3), f16)")
def zeros(shape: Shape, dtype: DType | None = None) -> Node:
    """A tensor of zeros, by default f64."""
    return full.function(shape, WeakScalars([0]), dtype or f64)


@op("creation", "ones(3, i8)")
def ones(shape: Shape, dtype: DType | None = None) -> Node:
    """A tensor of ones, by default f64."""
    return full.function(shape, WeakScalars([1]), dtype or f64)


@known_as("full_like(x, number(fill_value), dtype=dtype)")
@op("creation", "full_like(f16([1, 2]), 0.1)")
def full_like(x: Node, fill_value: Operand, dtype: DType | None = None) -> Node:
    """One value in the shape and dtype of `x`."""
    return full.function(x.shape, fill_value, dtype or x.dtype)


full_like.defvjp(lambda dy, y, x, fill_value, dtype: (None, dy))


@known_as("zeros_like(x, dtype=dtype)")
@op("creation", "zeros_like(u8([1, 2]))")
def zeros_like(x: Node, dtype: DType | None = None) -> Node:
    """Zeros in the shape and dtype of `x`."""
    return zeros.function(x.shape, dtype or x.dtype)


zeros_like.defvjp(lambda dy, y, x, dtype: None)


@known_as("ones_like(x, dtype=dtype)")
@op("creation", "ones_like(bf16([5, 6]))")
def ones_like(x: Node, dtype: DType | None = None) -> Node:
    """Ones in the shape and dtype of `x`."""
    return ones.function(x.shape, dtype or x.dtype)


ones_like.defvjp(lambda dy, y, x, dtype: None)


@op("creation", "eye(2, 3, dtype=f32)")
def eye(N: int, M: int | None = None, k: int = 0, dtype: DType | None = None) -> Node:
    """An N by M matrix with ones on its k-th diagonal."""
    distance, wanted = diagonal_offsets(check_sizes((N, N if M is None else M)), k)
    return cast(distance.eq(wanted), dtype or f64)


def diagonal_offsets(shape: Shape, k: int) -> tuple[Node, Node]:
    """Which diagonal each element of a matrix is on, and `k` in a form to compare that with."""
    distance = views.positions(shape, [1]) - views.positions(shape, [0])
    return distance, number(dim.maximum(-shape[0], dim.minimum(shape[1], k)), i64)


def _whole(*bounds: Number | None) -> bool:
    return all(dim.kind_of(x) is not float for x in bounds)


@known_as(
    onnx="Cast(Range(0, start, step), to=dtype or i64) if stop is None and _whole(start, step); "
    "Cast(Range(start, stop, step), to=dtype or i64) if _whole(start, stop, step)"
)
@op("creation", "arange(0, 1, 0.25, f16)")
def arange(
    start: Number, stop: Number | None = None, step: Number = 1, dtype: DType | None = None
) -> Node:
    """Evenly spaced values up to, and without, `stop`. With one argument, that is `stop`."""
    if stop is None:
        start, stop = 0, start
    if step == 0:
        raise TensorshError("the step of `arange` is zero")
    if not _whole(start, stop, step):
        first, stride = as_float(start), as_float(step)
        steps = (as_float(stop) - first) / stride
        if isinstance(steps, float) and not math.isfinite(steps):
            raise TensorshError("the bounds of `arange` must be finite")
        count = dim.maximum(0, math.ceil(steps))
        stride = first + stride - first  # NumPy steps by the difference of the first two values.
        if type(count) is int and count and dtype and dtype.is_integer:
            _check_ends(int(first), int(first + (count - 1) * stride), dtype)
        places = views.positions((count,)).convert(f64)
        return cast(places * number(stride, f64) + number(first, f64), dtype or f64)
    count = dim.maximum(0, -((start - stop) // step))
    wide = dtype if dtype is u64 else i64
    if count:
        _check_ends(start, start + (count - 1) * step, dtype if dtype and dtype.is_integer else i64)
    places = views.positions((count,)).convert(u64)
    values = places * number(step % 2**64, u64) + number(start % 2**64, u64)
    return cast(values.bitcast(wide), dtype or i64)


def _check_ends(first: Number, last: Number, dtype: DType) -> None:
    """The ends of a range of integers must fit its dtype, as numbers must."""
    WeakScalars([first, last], (2,)).node(dtype)


@op("creation", "linspace(0, 1, 5, dtype=f32)")
def linspace(
    start: Number, stop: Number, num: int = 50, endpoint: bool = True, dtype: DType | None = None
) -> Node:
    """`num` evenly spaced values from `start` to `stop`. An integer dtype rounds them down."""
    places, dtype = views.positions(check_sizes((num,))).convert(f64), dtype or f64
    gaps = dim.maximum(1, num - endpoint)
    if WeakScalars([start, stop], (2,)).is_dynamic:
        scale, ends = 1.0, [DoubleDouble.of(number(end, f64)) for end in (start, stop)]
    else:
        scale, ends = _scaled_ends(start, stop)
        if dtype.is_integer and type(num) is int and num:
            last = Fraction(start) + (Fraction(stop) - Fraction(start)) * (num - 1) / gaps
            _check_ends(math.floor(start), math.floor(last), dtype)
    # A weighted mean of the ends, in 100 bits, is exact wherever the true value is a float.
    count = number(gaps, f64)
    total = ends[0] * DoubleDouble.of(count - places) + ends[1] * DoubleDouble.of(places)
    values = (total / DoubleDouble.of(count)).scaled(number(scale, f64))
    if dtype.is_integer:
        return _floor(values).convert(dtype)
    inner = select(places.eq(count), number(stop, f64), values.high)
    return cast(select(places.eq(0), number(start, f64), inner), dtype)


def _scaled_ends(*ends: Number) -> tuple[float, list[DoubleDouble]]:
    """A power of two, and the ends in that unit, so that no product overflows or underflows."""
    if not all(math.isfinite(as_float(end)) for end in ends):
        raise TensorshError("the bounds of `linspace` must be finite")
    scale = math.ldexp(0.5, math.frexp(max(map(abs, ends)))[1])
    return scale, [DoubleDouble.nearest(Fraction(end) / Fraction(scale), number) for end in ends]


def _floor(x: DoubleDouble) -> Node:
    """The floor as an i64. It wraps, so the same bits serve for a u64."""
    whole = apply("floor", x.high)
    top = apply("floor", whole * 2.0**-32)
    rest = whole - top * 2.0**32 + select(whole.eq(x.high), apply("floor", x.low), 0)
    return (top.convert(i64) << 32) + rest.convert(i64)
