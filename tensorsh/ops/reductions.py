"""Reductions"""

from __future__ import annotations

import math
from typing import Any, Literal

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast, widen
from tensorsh.compiler.complexes import modulus, partwise
from tensorsh.compiler.constants import number
from tensorsh.compiler.promotion import compute_dtype, float_dtype
from tensorsh.compiler.sums import exact_mean, exact_sum, inner_sum
from tensorsh.core import dim
from tensorsh.core.arithmetic import EXACT, Arithmetic
from tensorsh.core.dtypes import DType, bool_, f64, i64, u8, u64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import composite, known_as, op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels import maths
from tensorsh.kernels.node import Node, Shape, apply, literal, maximum, select
from tensorsh.kernels.primitives import Reduction
from tensorsh.ops.algorithms import scaled_product
from tensorsh.ops.algorithms.accumulation import running_sums, summed
from tensorsh.ops.axes import Axes, check_axes, drop_axes, flat_unless
from tensorsh.ops.comparisons import where
from tensorsh.ops.floats import isnan
from tensorsh.ops.gradients import as_rows, kept

_LEAST_SCALED_ORDER = 1 / 16  # A lower power brings any f64 well into range by itself.


def accumulator_dtype(dtype: DType) -> DType:
    return f64 if compute_dtype(dtype).is_float else u64 if dtype.kind == "uint" else i64


def _terms(x: Node, dtype: DType | None) -> tuple[Node, DType]:
    """`x` as it enters a sum or a product, and the dtype of the result."""
    x = cast(x, dtype or x.dtype)
    wide = accumulator_dtype(x.dtype)
    return (x, x.dtype) if x.dtype.is_inexact else (cast(x, wide), dtype or wide)


def deviations(x: Node, axes: Shape, dtype: DType) -> Node:
    """`x` less its mean, as f64, on the way to a result of `dtype`. A constant gives zeros."""
    rough = cast(x, f64) - exact_mean(x, axes, f64)
    if dtype is not f64 and x.dtype.bits < 64:
        return rough
    return rough - exact_mean(rough, axes, f64)  # The mean's rounding can be all of the spread.


def _scaled_variance(x: Node, axes: Shape, ddof: float, dtype: DType) -> tuple[Node, Node]:
    """The f64 variance of `x * scale`, and that scale."""
    x, scale = _rescaled(x, axes)
    deviation = deviations(x, axes, dtype)
    count = dim.maximum(0, math.prod(x.shape[axis] for axis in axes) - ddof)
    return inner_sum(deviation * deviation, axes, dtype) / number(count, f64), scale


def extreme(kind: Reduction, x: Node, axes: Shape) -> Node:
    """The `max` or `min`, with its axes kept. A narrow float gives f32, and a bool u8."""
    if any(x.shape[axis] == 0 for axis in axes):
        raise TensorshError(f"there is no {kind}imum along an empty axis of shape {x.shape}")
    return views.reduce(kind, _ordered(x), axes)


def _ordered(x: Node) -> Node:
    return x.convert(u8) if x.dtype is bool_ else widen(x)


def _without_nan(x: Node, value: float) -> Node:
    return select(widen(x).ne(widen(x)), number(value, x.dtype), x) if x.dtype.is_float else x


def safe_scale(x: Node, axes: Shape) -> Node:
    """A power of two for each f64 row, after which its squares neither overflow nor vanish."""
    largest = views.reduce("max", abs(x), axes)
    return select(
        largest > 2.0**400, 2.0**-600, select(largest < 2.0**-400, 2.0**600, literal(1, f64))
    )


def _rescaled(x: Node, axes: Shape) -> tuple[Node, Node]:
    """`x` times its `safe_scale`, and that scale. Only f64 needs one."""
    if x.dtype is not f64:
        return x, literal(1, f64)
    scale = safe_scale(x, axes)
    return x * scale, scale


@known_as(
    "sum(x, axis, keepdims, dtype=dtype)",
    onnx="ReduceSum(x, axes, keepdims=keepdims) if axes",
    numpy="sum(x, axis, dtype, keepdims=keepdims)",
)
@op("reduction", "sum(ones((1000, 2), bf16), axis=0)", takes_complex=True)
def sum_(
    x: Node,
    axis: Axes | None = None,
    dtype: DType | None = None,
    keepdims: bool = False,
    *,
    arithmetic: Arithmetic | None = None,
) -> Node:
    """Add up. Floats give the exact sum, rounded once; integers give i64 or u64."""
    axes = check_axes(axis, x.shape)
    x, dtype = _terms(x, dtype)
    return drop_axes(summed(x, axes, dtype, arithmetic or EXACT), axes, keepdims)


sum_.defvjp(lambda dy, y, x, axis, *rest, **options: kept(dy, x, axis))


@known_as(
    "prod(x, axis, keepdims, dtype=dtype)",
    onnx="ReduceProd(x, axes, keepdims=keepdims) if axes",
    numpy="prod(x, axis, dtype, keepdims=keepdims)",
    torch="prod(x, dtype=dtype); prod(x, axes[0], keepdims, dtype=dtype) if len(axes) == 1",
)
@op("reduction", "prod(i8([100, 100]))")
def prod(
    x: Node, axis: Axes | None = None, dtype: DType | None = None, keepdims: bool = False
) -> Node:
    """Multiply together: floats in f64, with no overflow on the way, and integers as in `sum`."""
    axes = check_axes(axis, x.shape)
    x, dtype = _terms(x, dtype)
    total = (
        scaled_product.product(cast(x, f64), axes)
        if dtype.is_float
        else views.reduce("prod", x, axes)
    )
    return drop_axes(cast(total, dtype), axes, keepdims)


@prod.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor, axis: Axes | None, *rest: Any) -> Tensor:
    rows, restore = as_rows(ops.cast(x, f64), axis)
    return kept(dy, x, axis) * restore(_products_of_the_others(rows))


def _products_of_the_others(rows: Tensor) -> Tensor:
    """For each element, the product of the rest of its row. It never divides, so zeros are safe."""
    count, length = rows.shape
    if length < 2:
        return ops.ones_like(rows)
    even = ops.pad(rows, [[0, 0], [0, length % 2]], constant_values=1)
    pairs = ops.reshape(even, (count, even.shape[1] // 2, 2))
    beyond = _products_of_the_others(pairs[..., 0] * pairs[..., 1])
    return ops.reshape(pairs[..., ::-1] * beyond[..., None], even.shape)[:, :length]


@known_as(
    "nansum(x, axis, keepdims, dtype=dtype)", numpy="nansum(x, axis, dtype, keepdims=keepdims)"
)
@op("reduction", "nansum(bf16([3, nan, 5]))")
def nansum(
    x: Node,
    axis: Axes | None = None,
    dtype: DType | None = None,
    keepdims: bool = False,
    *,
    arithmetic: Arithmetic | None = None,
) -> Node:
    """The sum, skipping NaN."""
    return sum_.function(_without_nan(x, 0), axis, dtype, keepdims, arithmetic=arithmetic)


nansum.defvjp(lambda dy, y, x, axis, *rest, **options: ops.where(x == x, kept(dy, x, axis), 0))


@known_as(
    "cumsum(x.flatten(), 0, dtype=dtype) if axis is None; cumsum(x, axis, dtype=dtype)",
    onnx="CumSum(x, axis) if axis is not None and x.ndim",
    numpy="cumsum(x, axis, dtype)",
)
@op("opaque", "cumsum(ones(3000, f16))[-1]", takes_complex=True)
def cumsum(
    x: Node,
    axis: int | None = None,
    dtype: DType | None = None,
    *,
    arithmetic: Arithmetic | None = None,
) -> Node:
    """The running sum: each element is the `sum` up to it."""
    x, axis = flat_unless(axis, x if x.ndim else views.flatten(x))
    x, dtype = _terms(x, dtype)
    if dtype.is_inexact:
        return partwise(lambda part: running_sums(part, axis, dtype.part, arithmetic or EXACT), x)
    return cast(Node("cumsum", (x,), x.dtype, x.shape, axis), dtype)


cumsum.defvjp(
    lambda dy, y, x, axis, *rest, **options: ops.reshape(
        ops.flip(cumsum(ops.flip(dy, axis), axis), axis), x.shape
    )
)


@known_as(numpy="nancumsum(x, axis, dtype)")
@composite("opaque", "nancumsum(f32([1, nan, 2]))")
def nancumsum(
    x: Tensor,
    axis: int | None = None,
    dtype: DType | None = None,
    *,
    arithmetic: Arithmetic | None = None,
) -> Any:
    """The running sum, skipping NaN."""
    return cumsum(
        where(isnan(x), 0, x) if x.dtype.is_float else x, axis, dtype, arithmetic=arithmetic
    )


@known_as(
    onnx="ReduceMean(x, axes, keepdims=keepdims) if axes and count; "
    "Div(ReduceSum(x, axes, keepdims=keepdims), count) if axes",
    numpy="mean(x, axis, dtype, keepdims=keepdims)",
    torch="mean(x, axis, keepdims, dtype=dtype)",
    mindspore="mean(x, axis, keepdims)",
)
@op("reduction", "mean(f16([60000, 60000]))", takes_complex=True)
def mean(
    x: Node,
    axis: Axes | None = None,
    dtype: DType | None = None,
    keepdims: bool = False,
    *,
    arithmetic: Arithmetic | None = None,
) -> Node:
    """The exact average, rounded once."""
    axes = check_axes(axis, x.shape)
    count = number(math.prod(x.shape[axis] for axis in axes), f64)
    average = summed(x, axes, dtype or float_dtype(x), arithmetic or EXACT, count)
    return drop_axes(average, axes, keepdims)


mean.defvjp(lambda dy, y, x, axis, *rest, **options: kept(dy, x, axis) / _count(x, axis))


def _count(x: Tensor, axis: Axes | None) -> int:
    return math.prod(x.shape[k] for k in check_axes(axis, x.shape))


@known_as(
    "nanmean(x, axis, keepdims, dtype=dtype)", numpy="nanmean(x, axis, dtype, keepdims=keepdims)"
)
@op("reduction", "nanmean(f16([3, nan, 5]))")
def nanmean(
    x: Node,
    axis: Axes | None = None,
    dtype: DType | None = None,
    keepdims: bool = False,
    *,
    arithmetic: Arithmetic | None = None,
) -> Node:
    """The average, skipping NaN."""
    axes, wide = check_axes(axis, x.shape), cast(x, f64)
    count = views.reduce("sum", wide.eq(wide).convert(f64), axes)
    average = summed(_without_nan(x, 0), axes, dtype or float_dtype(x), arithmetic or EXACT, count)
    return drop_axes(average, axes, keepdims)


nanmean.defvjp(lambda dy, y, x, axis, *rest, **options: _shared(dy, x, axis, x == x))


def _shared(dy: Tensor, x: Tensor, axis: Axes | None, among: Tensor) -> Tensor:
    """Each row's gradient, in equal parts for some of its elements."""
    return ops.where(among, kept(dy, x, axis) / sum_(among, axis, keepdims=True), 0)


@known_as(
    numpy="var(x, axis, dtype, ddof=ddof, keepdims=keepdims)",
    torch="var(x, axis, correction=ddof, keepdim=keepdims)",
    mindspore="var(x, axis, int(ddof), keepdims)",
)
@op("reduction", "var(f32([1, 2, 3, 4]), ddof=1)")
def var(
    x: Node,
    axis: Axes | None = None,
    dtype: DType | None = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Node:
    """The variance, computed in f64 in two passes. It divides by the count less `ddof`."""
    axes, dtype = check_axes(axis, x.shape), dtype or float_dtype(x)
    scaled, scale = _scaled_variance(x, axes, ddof, dtype)
    return drop_axes(cast(scaled / scale / scale, dtype), axes, keepdims)


@var.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor, axis: Any, dtype: Any, ddof: float, *rest: Any) -> Tensor:
    deviation = x - mean(x, axis, keepdims=True)
    return 2 * kept(dy, x, axis) * (deviation / dim.maximum(0, _count(x, axis) - ddof))


@known_as(
    numpy="std(x, axis, dtype, ddof=ddof, keepdims=keepdims)",
    torch="std(x, axis, correction=ddof, keepdim=keepdims)",
    mindspore="std(x, axis, int(ddof), keepdims)",
)
@op("reduction", "std(f16([-300, 300]))")
def std(
    x: Node,
    axis: Axes | None = None,
    dtype: DType | None = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Node:
    """The standard deviation: the square root of `var`, before any rounding."""
    axes, dtype = check_axes(axis, x.shape), dtype or float_dtype(x)
    scaled, scale = _scaled_variance(x, axes, ddof, dtype)
    return drop_axes(cast(apply("sqrt", scaled) / scale, dtype), axes, keepdims)


@std.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor, axis: Any, dtype: Any, ddof: float, *rest: Any) -> Tensor:
    score = _ratio(x - mean(x, axis, keepdims=True), kept(y, x, axis))
    return kept(dy, x, axis) * (score / dim.maximum(0, _count(x, axis) - ddof))


def _ratio(x: Tensor, size: Tensor) -> Tensor:
    """At the kink where a norm is zero, the gradient is zero."""
    return ops.where(size == 0, 0, x / ops.where(size == 0, 1, size))


@known_as(
    "linalg.norm(x, ord, axis, keepdims)",
    onnx="ReduceL2(x, axes, keepdims=keepdims) if axes and ord is None; "
    "ReduceL1(x, axes, keepdims=keepdims) if ord == len(axes) == 1",
    mindspore="norm(x, ord, axis, keepdims)",
)
@op("reduction", "norm(f16([300, 400]))", takes_complex=True)
def norm(
    x: Node,
    ord: float | Literal["fro"] | None = None,
    axis: Axes | None = None,
    keepdims: bool = False,
) -> Node:
    """A vector norm along one axis or a matrix norm over two; by default, L2 over everything."""
    axes, dtype = check_axes(axis, x.shape), float_dtype(x).part
    x = modulus(x) if x.dtype.is_complex else x
    magnitude = abs(cast(x, f64))
    if ord is None or (ord, len(axes)) in (("fro", 2), (2, 1)):
        x, scale = _rescaled(x, axes)
        wide = cast(x, f64)
        result = apply("sqrt", inner_sum(wide * wide, axes, dtype)) / scale
    elif len(axes) == 1 and ord != "fro":
        result = _vector_norm(magnitude, ord, axes, dtype)
    elif len(axes) == 2 and ord != "fro" and abs(ord) in (1, math.inf):
        summed, compared = axes if abs(ord) == 1 else reversed(axes)
        sums = exact_sum(magnitude, [summed], dtype)
        result = extreme("max" if ord > 0 else "min", sums, (compared,))
    else:
        raise TensorshError(
            f"`norm` has no order {ord} over {len(axes)} axes",
            'a matrix takes "fro", 1 or inf; for a vector norm, give one `axis` or flatten it',
        )
    return drop_axes(cast(result, dtype), axes, keepdims)


@norm.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor, ord: Any, axis: Axes | None, keepdims: bool) -> Any:
    axes, size = check_axes(axis, x.shape), kept(y, x, axis)
    if ord in (None, "fro", 2):
        return kept(dy, x, axis) * _ratio(x, size)
    if ord == 0:
        return None
    if len(axes) == 2 or math.isinf(ord):
        summed = () if len(axes) == 1 else axes[math.isinf(ord)]
        parts = sum_(abs(x), summed, keepdims=True)
        return _direction(x) * _shared(dy, x, axis, (parts == size) | (parts != parts))
    ratio = ops.where(x == 0, 1, _ratio(abs(x), size))
    return kept(dy, x, axis) * ops.where(size == 0, 0, _direction(x) * ratio ** (ord - 1))


def _direction(x: Tensor) -> Tensor:
    return _ratio(x, abs(x)) if x.dtype.is_complex else ops.sign(x)


def _vector_norm(magnitude: Node, order: float, axes: Shape, dtype: DType) -> Node:
    dominant: Reduction = "max" if order > 0 else "min"
    if math.isinf(order):
        return extreme(dominant, magnitude, axes)
    if order in (0, 1):
        return exact_sum(magnitude if order else magnitude.ne(0), axes, dtype)

    def raised(base: Node, exponent: float) -> Node:
        if dtype is f64:
            return apply("power", base, number(exponent, f64))
        return maths.portable("exp", maths.portable("log", base) * number(exponent, f64))

    def norm_of(x: Node) -> Node:
        return raised(exact_sum(raised(x, order), axes, f64), 1 / order)

    if abs(order) < _LEAST_SCALED_ORDER or not magnitude.size:
        return norm_of(magnitude)
    unit = extreme(dominant, magnitude, axes)  # In this unit, the largest power is 1.
    return select(
        (unit > 0) & (unit < math.inf), unit * norm_of(magnitude / unit), maximum(unit, 0)
    )


def _extreme_value(kind: Reduction, x: Node, axis: Axes | None, keepdims: bool) -> Node:
    if not x.ndim and isinstance(axis, int):
        raise TensorshError(
            f"the second argument of `{kind}` is an axis, and a scalar has none",
            f"to choose between two values, use `{kind}imum(a, b)`",
        )
    axes = check_axes(axis, x.shape)
    return drop_axes(cast(extreme(kind, x, axes), x.dtype), axes, keepdims)


@known_as(
    "amax(x, axes, keepdims)",
    onnx="ReduceMax(x, axes, keepdims=keepdims) if axes",
    numpy="max(x, axis, keepdims=keepdims)",
)
@op("reduction", "max(f32([[1, nan], [3, 2]]), axis=1)", "amax")
def max_(x: Node, axis: Axes | None = None, keepdims: bool = False) -> Node:
    """The largest value. NaN wins, and -0 is below +0."""
    return _extreme_value("max", x, axis, keepdims)


@known_as(
    "amin(x, axes, keepdims)",
    onnx="ReduceMin(x, axes, keepdims=keepdims) if axes",
    numpy="min(x, axis, keepdims=keepdims)",
)
@op("reduction", "min(f32([0.0, -0.0]))", "amin")
def min_(x: Node, axis: Axes | None = None, keepdims: bool = False) -> Node:
    """The smallest value. NaN wins, and -0 is below +0."""
    return _extreme_value("min", x, axis, keepdims)


def _extreme_of_numbers(kind: Reduction, x: Node, axis: Axes | None, keepdims: bool) -> Node:
    axes, wide = check_axes(axis, x.shape), _ordered(x)
    result = extreme(kind, _without_nan(wide, -math.inf if kind == "max" else math.inf), axes)
    if x.dtype.is_float:
        result = select(extreme("max", wide.eq(wide), axes).ne(0), result, math.nan)
    return drop_axes(cast(result, x.dtype), axes, keepdims)


@known_as(numpy="nanmax(x, axis, keepdims=keepdims)")
@op("reduction", "nanmax(f32([1, nan, 2]))")
def nanmax(x: Node, axis: Axes | None = None, keepdims: bool = False) -> Node:
    """The largest value, skipping NaN."""
    return _extreme_of_numbers("max", x, axis, keepdims)


@known_as(numpy="nanmin(x, axis, keepdims=keepdims)")
@op("reduction", "nanmin(f32([1, nan, 2]))")
def nanmin(x: Node, axis: Axes | None = None, keepdims: bool = False) -> Node:
    """The smallest value, skipping NaN."""
    return _extreme_of_numbers("min", x, axis, keepdims)


def _to_the_extremes(dy: Tensor, y: Tensor, x: Tensor, axis: Axes | None, keepdims: bool) -> Tensor:
    top = kept(y, x, axis)
    return _shared(dy, x, axis, (x == top) | ((x != x) & (top != top)))


for _extreme in (max_, min_, nanmax, nanmin):
    _extreme.defvjp(_to_the_extremes)


def _place_of(kind: Reduction, x: Node, axis: int | None, keepdims: bool) -> Node:
    axes, wide = check_axes(axis, x.shape), _ordered(x)
    found = wide.eq(extreme(kind, wide, axes)) | wide.ne(wide)
    first = views.reduce("min", select(found, views.positions(x.shape, axes), i64.max), axes)
    return drop_axes(first, axes, keepdims)


@known_as(
    "argmax(x, axis, keepdims)",
    onnx="ArgMax(x, axis=axis, keepdims=keepdims) if axis is not None; "
    "ArgMax(Reshape(x, [-1]), keepdims=0)",
    numpy="argmax(x, axis, keepdims=keepdims)",
)
@op("reduction", "argmax(f32([3, nan, 5]))")
def argmax(x: Node, axis: int | None = None, keepdims: bool = False) -> Node:
    """The index of the first NaN or else of the first largest value."""
    return _place_of("max", x, axis, keepdims)


@known_as(
    "argmin(x, axis, keepdims)",
    onnx="ArgMin(x, axis=axis, keepdims=keepdims) if axis is not None; "
    "ArgMin(Reshape(x, [-1]), keepdims=0)",
    numpy="argmin(x, axis, keepdims=keepdims)",
)
@op("reduction", "argmin(i32([[3, 1], [0, 5]]), axis=1)")
def argmin(x: Node, axis: int | None = None, keepdims: bool = False) -> Node:
    """The index of the first NaN or else of the first smallest value."""
    return _place_of("min", x, axis, keepdims)


@known_as(
    "any(x, axis, keepdims)",
    numpy="any(x, axis, keepdims=keepdims)",
    torch="any(x, axes, keepdims)",
)
@op("reduction", "any(f32([0, -1]) < 0)", takes_complex=True)
def any_(x: Node, axis: Axes | None = None, keepdims: bool = False) -> Node:
    """Whether any value is non-zero."""
    axes = check_axes(axis, x.shape)
    return drop_axes(views.reduce("max", cast(x, bool_).convert(u8), axes).ne(0), axes, keepdims)


@known_as(
    "all(x, axis, keepdims)",
    numpy="all(x, axis, keepdims=keepdims)",
    torch="all(x, axes, keepdims)",
)
@op("reduction", "all(isfinite(f16([1, 1e5])))", takes_complex=True)
def all_(x: Node, axis: Axes | None = None, keepdims: bool = False) -> Node:
    """Whether every value is non-zero."""
    axes = check_axes(axis, x.shape)
    return drop_axes(views.reduce("min", cast(x, bool_).convert(u8), axes).ne(0), axes, keepdims)


@known_as(
    numpy="count_nonzero(x, axis, keepdims=keepdims)",
    torch="count_nonzero(x, axis).reshape(result.shape)",
    mindspore="count_nonzero(x, axes, keepdims)",
)
@op("reduction", "count_nonzero(f32([0, -0.0, nan, 2]))", takes_complex=True)
def count_nonzero(x: Node, axis: Axes | None = None, keepdims: bool = False) -> Node:
    """How many values are not zero."""
    return sum_.function(cast(x, bool_), axis, None, keepdims)
