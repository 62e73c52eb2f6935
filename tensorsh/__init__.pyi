# Written by docs/make_stubs.py. Change the op's record instead.
# mypy: disable-error-code="overload-overlap"

import builtins
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, overload

from tensorsh.api.types import AnyReport, Array, ArrayLike, CollectionLike, DTypeLike, Path
from tensorsh.core.errors import AssertionFailure as AssertionFailure
from tensorsh.core.errors import TensorshError as TensorshError
from tensorsh.core.arithmetic import Arithmetic as Arithmetic
from tensorsh.core.dtypes import DType as DType
from tensorsh.core.shown import Report as Report
from tensorsh.language.session import Session as Session
from tensorsh.ir.tensor import Tensor as Tensor
from tensorsh.runtime.interop import Tensors as Tensors
from tensorsh.language.session import evaluate as evaluate
from tensorsh.api.extras import foreign as foreign
from tensorsh.magics import load_ipython_extension as load_ipython_extension
from tensorsh.api.extras import using as using
from tensorsh.diagnosis.quantized import Quantized
from tensorsh.files.reports import Difference
from tensorsh.files.reports import Fits
from tensorsh.files.reports import Listing
from tensorsh.ops.layers.pooling import Maxima

class Eigenpairs(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor

class Parts(NamedTuple):
    mantissa: Tensor
    exponent: Tensor

class QR(NamedTuple):
    Q: Tensor
    R: Tensor

class Running(NamedTuple):
    values: Tensor
    indices: Tensor

class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor

class TopK(NamedTuple):
    values: Tensor
    indices: Tensor

__version__: builtins.str
nan: builtins.float
inf: builtins.float
pi: builtins.float
bool: DType
i8: DType
int8: DType
u8: DType
uint8: DType
i16: DType
int16: DType
u16: DType
uint16: DType
i32: DType
int32: DType
u32: DType
uint32: DType
i64: DType
int64: DType
u64: DType
uint64: DType
f4e2m1: DType
float4_e2m1fn: DType
f6e2m3: DType
float6_e2m3fn: DType
f6e3m2: DType
float6_e3m2fn: DType
f8e4m3: DType
float8_e4m3fn: DType
f8e5m2: DType
float8_e5m2: DType
f8e4m3fnuz: DType
float8_e4m3fnuz: DType
f8e5m2fnuz: DType
float8_e5m2fnuz: DType
f16: DType
float16: DType
bf16: DType
bfloat16: DType
f32: DType
float32: DType
f64: DType
float64: DType
f8e8m0: DType
float8_e8m0fnu: DType
c64: DType
complex64: DType
c128: DType
complex128: DType
tf32: DType

def add(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`a + b`. Integers wrap.

    In the language: bf16([256, 1]) + 1
    """

def subtract(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`a - b`.

    In the language: u8([1, 2]) - 2
    """

sub = subtract

def multiply(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`a * b`.

    In the language: f16([300]) * 300
    """

mul = multiply

def negative(x: ArrayLike) -> Tensor:
    """`-x`.

    In the language: -f32([1, 0])
    """

neg = negative

def positive(x: ArrayLike) -> Tensor:
    """`+x`.

    In the language: +i8([1, -2])
    """

def divide(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`a / b`, always a float.

    In the language: i32([7]) / 2
    """

true_divide = divide

def floor_divide(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`a // b`, rounded down as in Python.

    In the language: i32([-7, 7]) // 2
    """

def remainder(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`a % b`, with the sign of `b` as in Python.

    In the language: i32([-7, 7]) % 2
    """

mod = remainder

def fmod(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The remainder with the sign of `a`, as in C.

    In the language: fmod(i32([-7, 7]), 2)
    """

def div(a: ArrayLike, b: ArrayLike, rounding: Literal['floor', 'trunc'] | None = None) -> Tensor:
    """Division, rounded down ("floor"), toward zero ("trunc") or, by default, not at all.

    In the language: div(i32([-7, 7]), 2, rounding="trunc")
    """

def power(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`a ** b`: C's `pow` for floats. A negative power of an integer tensor is an error.

    In the language: f32([2, -2]) ** 3
    """

pow = power

def bitwise_and(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`a & b`.

    In the language: u8([12]) & 10
    """

def bitwise_or(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`a | b`.

    In the language: u8([12]) | 10
    """

def bitwise_xor(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`a ^ b`.

    In the language: u8([12]) ^ 10
    """

def invert(x: ArrayLike) -> Tensor:
    """`~x`: the opposite of each bool, or of each bit.

    In the language: ~u8([1, 255])
    """

bitwise_not = invert

def left_shift(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`a << b`. A shift by the width or more gives 0.

    In the language: i8([1]) << [1, 7, 8]
    """

def right_shift(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`a >> b`. A shift by the width or more gives 0, or -1 for a negative value.

    In the language: i8([-8]) >> [1, 8]
    """

def equal(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`a == b`. A number is first rounded to a float tensor's dtype.

    In the language: bf16([0.1, 1]) == 0.1
    """

eq = equal

def not_equal(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`a != b`.

    In the language: f32([nan, 1]) != f32([nan, 1])
    """

ne = not_equal

def less(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`a < b`. A number outside the dtype's range goes by its true value.

    In the language: u8([1, 255]) < 256
    """

lt = less

def less_equal(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`a <= b`.

    In the language: i32([2, 3]) <= 2.5
    """

le = less_equal

def greater(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`a > b`.

    In the language: f16([65504, inf]) > 1e5
    """

gt = greater

def greater_equal(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`a >= b`.

    In the language: f32([-0.0, -1]) >= 0
    """

ge = greater_equal

def logical_and(a: ArrayLike, b: ArrayLike) -> Tensor:
    """Whether both are non-zero.

    In the language: logical_and(i32([0, 2]), True)
    """

def logical_or(a: ArrayLike, b: ArrayLike) -> Tensor:
    """Whether either is non-zero.

    In the language: logical_or(i32([0, 2]), False)
    """

def logical_xor(a: ArrayLike, b: ArrayLike) -> Tensor:
    """Whether exactly one is non-zero.

    In the language: logical_xor(i32([0, 2]), True)
    """

def logical_not(x: ArrayLike) -> Tensor:
    """Whether it is zero.

    In the language: logical_not(f32([0, nan]))
    """

def maximum(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The larger of the two. NaN wins, and -0 is below +0.

    In the language: maximum(f32([nan, -0.0, 2]), 0)
    """

def minimum(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The smaller of the two. NaN wins, and -0 is below +0.

    In the language: minimum(f32([nan, -0.0, 2]), 0)
    """

def fmax(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The larger of the two, skipping NaN.

    In the language: fmax(f32([nan, 2]), 1)
    """

def fmin(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The smaller of the two, skipping NaN.

    In the language: fmin(f32([nan, 0]), 1)
    """

def clip(x: ArrayLike, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Tensor:
    """Limit values to a range; either bound may be left out. NaN passes through.

    In the language: clip(i8([-128, 127]), -5, 1000)
    """

clamp = clip

def where(condition: ArrayLike, a: ArrayLike, b: ArrayLike) -> Tensor:
    """`a` where the condition holds, and `b` elsewhere.

    In the language: where(f32([1, -1]) > 0, f32([1, 2]), -inf)
    """

def full(shape: builtins.int | Sequence[builtins.int], fill_value: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor filled with one value.

    In the language: full((2, 3), 0.1, bf16)
    """

def zeros(shape: builtins.int | Sequence[builtins.int], dtype: DTypeLike | None = None) -> Tensor:
    """A tensor of zeros, by default f64.

    In the language: zeros((2, 3), f16)
    """

def ones(shape: builtins.int | Sequence[builtins.int], dtype: DTypeLike | None = None) -> Tensor:
    """A tensor of ones, by default f64.

    In the language: ones(3, i8)
    """

def full_like(x: ArrayLike, fill_value: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """One value in the shape and dtype of `x`.

    In the language: full_like(f16([1, 2]), 0.1)
    """

def zeros_like(x: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """Zeros in the shape and dtype of `x`.

    In the language: zeros_like(u8([1, 2]))
    """

def ones_like(x: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """Ones in the shape and dtype of `x`.

    In the language: ones_like(bf16([5, 6]))
    """

def eye(N: builtins.int, M: builtins.int | None = None, k: builtins.int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """An N by M matrix with ones on its k-th diagonal.

    In the language: eye(2, 3, dtype=f32)
    """

def arange(start: builtins.bool | builtins.int | builtins.float, stop: builtins.bool | builtins.int | builtins.float | None = None, step: builtins.bool | builtins.int | builtins.float = 1, dtype: DTypeLike | None = None) -> Tensor:
    """Evenly spaced values up to, and without, `stop`. With one argument, that is `stop`.

    In the language: arange(0, 1, 0.25, f16)
    """

def linspace(start: builtins.bool | builtins.int | builtins.float, stop: builtins.bool | builtins.int | builtins.float, num: builtins.int = 50, endpoint: builtins.bool = True, dtype: DTypeLike | None = None) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`. An integer dtype rounds them down.

    In the language: linspace(0, 1, 5, dtype=f32)
    """

@overload
def cast(x: CollectionLike, dtype: DTypeLike, saturate: builtins.bool = False) -> Tensors:
    """Convert to a dtype, as `dtype(x)` does. `saturate` clamps to its finite range.

    `rounding` is "even" or "away" (to the nearest, with ties that way), "zero", "up", "down", "odd"
    or "stochastic". The last draws on the session's seed, unless an integer `key` is given.

    In the language: cast(f32([465, -1000]), f8e4m3, saturate=True)
    """
@overload
def cast(x: ArrayLike, dtype: DTypeLike, saturate: builtins.bool = False, rounding: Literal['even', 'away', 'zero', 'up', 'down', 'odd', 'stochastic'] | None = None, key: ArrayLike | None = None) -> Tensor:
    """Convert to a dtype, as `dtype(x)` does. `saturate` clamps to its finite range.

    `rounding` is "even" or "away" (to the nearest, with ties that way), "zero", "up", "down", "odd"
    or "stochastic". The last draws on the session's seed, unless an integer `key` is given.

    In the language: cast(f32([465, -1000]), f8e4m3, saturate=True)
    """

astype = cast

def array(x: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor of these values, by default i64 or f64.

    In the language: array([1, 2.5])
    """

asarray = array

tensor = array

def bitcast(x: ArrayLike, dtype: DTypeLike) -> Tensor:
    """The same bits as another dtype of the same size. Integer numbers are taken as the bits.

    In the language: bitcast(bf16([1, -2]), u16)
    """

def print(*values: Any) -> Any:
    """Show strings, numbers and tensors, and give back the first, to fit in an expression.

    In the language: print("third:", f16(1 / 3))
    """

def len(x: Any) -> builtins.int:
    """The size of a tensor's first axis, or the number of items.

    In the language: len(zeros((4, 2)))
    """

def range(start: builtins.int, stop: builtins.int | None = None, step: builtins.int = 1) -> builtins.range:
    """Integers for a loop, as in Python.

    In the language: range(0, 10, 3)
    """

def zip(*sequences: Any, strict: builtins.bool = False) -> tuple[Any, ...]:
    """A tuple of the first items, of the second and so on, as far as the shortest goes.

    With `strict`, the lengths must be equal.

    In the language: zip(("q", "k"), (f16, bf16))
    """

def enumerate(x: Any, start: builtins.int = 0) -> tuple[Any, ...]:
    """Each item after its position, as in `for i, row in enumerate(x):`.

    In the language: enumerate((f16, bf16))
    """

def item(x: builtins.bool | builtins.int | builtins.float | builtins.complex) -> builtins.bool | builtins.int | builtins.float | builtins.complex:
    """The one element of a tensor as a number, which has no dtype.

    In the language: f16([0.1]).item()
    """

def int(x: builtins.bool | builtins.int | builtins.float | builtins.str) -> builtins.int:
    """An integer number, from a number (rounded toward zero), one element or a string.

    In the language: int(f32(2.7))
    """

def float(x: builtins.float | builtins.str) -> builtins.float:
    """A float number, from a number, one element or a string such as a script's argument.

    In the language: float("1e-3")
    """

def str(x: Any) -> builtins.str:
    """The text that `print` would show.

    In the language: "layers." + str(3)
    """

def sqrt(x: ArrayLike) -> Tensor:
    """The square root, correctly rounded.

    In the language: sqrt(f16([4, 2, -1]))
    """

def exp(x: ArrayLike) -> Tensor:
    """e to the power x.

    In the language: exp(f16([0, 1, 89]))
    """

def exp2(x: ArrayLike) -> Tensor:
    """2 to the power x.

    In the language: exp2(f16([3, -149]))
    """

def expm1(x: ArrayLike) -> Tensor:
    """`exp(x) - 1`, accurate near zero.

    In the language: expm1(f16([1e-10, 1]))
    """

def log(x: ArrayLike) -> Tensor:
    """The natural logarithm.

    In the language: log(f16([1, 2, 0]))
    """

def log2(x: ArrayLike) -> Tensor:
    """The logarithm to base 2.

    In the language: log2(f16([8, 0.5]))
    """

def log10(x: ArrayLike) -> Tensor:
    """The logarithm to base 10.

    In the language: log10(f16([1, 100]))
    """

def log1p(x: ArrayLike) -> Tensor:
    """`log(1 + x)`, accurate near zero.

    In the language: log1p(f16([1e-10, -1]))
    """

def sin(x: ArrayLike) -> Tensor:
    """The sine of an angle in radians.

    In the language: sin(f16([0, 1]))
    """

def cos(x: ArrayLike) -> Tensor:
    """The cosine of an angle in radians.

    In the language: cos(f16([0, 1]))
    """

def tan(x: ArrayLike) -> Tensor:
    """The tangent of an angle in radians.

    In the language: tan(f16([0, 1]))
    """

def asin(x: ArrayLike) -> Tensor:
    """The inverse sine.

    In the language: asin(f16([0, 1, 2]))
    """

arcsin = asin

def acos(x: ArrayLike) -> Tensor:
    """The inverse cosine.

    In the language: acos(f16([0, 1]))
    """

arccos = acos

def atan(x: ArrayLike) -> Tensor:
    """The inverse tangent.

    In the language: atan(f16([0, 1, inf]))
    """

arctan = atan

def sinh(x: ArrayLike) -> Tensor:
    """The hyperbolic sine.

    In the language: sinh(f16([0, 1]))
    """

def cosh(x: ArrayLike) -> Tensor:
    """The hyperbolic cosine.

    In the language: cosh(f16([0, 1]))
    """

def tanh(x: ArrayLike) -> Tensor:
    """The hyperbolic tangent.

    In the language: tanh(f16([0, 1, 10]))
    """

def asinh(x: ArrayLike) -> Tensor:
    """The inverse hyperbolic sine.

    In the language: asinh(f16([0, 1]))
    """

arcsinh = asinh

def acosh(x: ArrayLike) -> Tensor:
    """The inverse hyperbolic cosine.

    In the language: acosh(f16([1, 2]))
    """

arccosh = acosh

def atanh(x: ArrayLike) -> Tensor:
    """The inverse hyperbolic tangent.

    In the language: atanh(f16([0.5, 1]))
    """

arctanh = atanh

def abs(x: ArrayLike) -> Tensor:
    """The magnitude. The lowest integer wraps to itself.

    In the language: abs(i8([-3, -128]))
    """

absolute = abs

def sign(x: ArrayLike) -> Tensor:
    """-1, 0 or 1, and NaN for NaN.

    In the language: sign(f32([-2, 0, 3, nan]))
    """

def square(x: ArrayLike) -> Tensor:
    """`x * x`.

    In the language: square(f16([3, 256]))
    """

def reciprocal(x: ArrayLike) -> Tensor:
    """`1 / x`, always a float.

    In the language: reciprocal(f32([4, -0.0]))
    """

def rsqrt(x: ArrayLike) -> Tensor:
    """`1 / sqrt(x)`.

    In the language: rsqrt(bf16([4, 2, 0]))
    """

def atan2(y: ArrayLike, x: ArrayLike) -> Tensor:
    """The angle of the point (x, y), from -pi to pi.

    In the language: atan2(f16([1, 0]), -1)
    """

arctan2 = atan2

def hypot(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`sqrt(a*a + b*b)` without overflow on the way.

    In the language: hypot(f16([3, 300]), [4, 400])
    """

def logaddexp(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`log(exp(a) + exp(b))` without overflow on the way.

    In the language: logaddexp(f16([0, 1000]), [0, 1000])
    """

def erf(x: ArrayLike) -> Tensor:
    """The error function.

    In the language: erf(f32([0, 1, -3]))
    """

def erfc(x: ArrayLike) -> Tensor:
    """`1 - erf(x)`, accurate in its tail.

    In the language: erfc(f32([0, 1, 9]))
    """

def floor(x: ArrayLike) -> Tensor:
    """Round down.

    In the language: floor(f32([1.5, -1.5]))
    """

def ceil(x: ArrayLike) -> Tensor:
    """Round up.

    In the language: ceil(f32([1.5, -0.5]))
    """

def trunc(x: ArrayLike) -> Tensor:
    """Round toward zero.

    In the language: trunc(f32([1.5, -1.5]))
    """

fix = trunc

def round(x: ArrayLike, decimals: builtins.int = 0) -> Tensor:
    """Round the exact value to a number of decimals, with ties to even, as Python does.

    In the language: round(f32([0.5, 1.5, 2.5]))
    """

around = round

rint = round

def isnan(x: ArrayLike) -> Tensor:
    """Whether it is NaN.

    In the language: isnan(bf16([1, nan]))
    """

def isinf(x: ArrayLike) -> Tensor:
    """Whether it is inf or -inf.

    In the language: isinf(f16([1, 1e5]))
    """

def isfinite(x: ArrayLike) -> Tensor:
    """Whether it is neither NaN nor infinite.

    In the language: isfinite(f32([1, inf, nan]))
    """

def signbit(x: ArrayLike) -> Tensor:
    """Whether the sign bit is set.

    In the language: signbit(f32([0.0, -0.0]))
    """

def copysign(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The magnitude of `a` with the sign of `b`.

    In the language: copysign(f32([1, 2]), -0.0)
    """

def fma(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> Tensor:
    """`a * b + c`, rounded once.

    In the language: x = f32(1 + 2**-12); fma(x, x, -(x * x))
    """

def frexp(x: ArrayLike) -> Parts:
    """A `mantissa`, of magnitude from 0.5 up to 1, and an i32 `exponent` of two that give `x`.

    Zero, inf and NaN have the exponent 0. The mantissa is an f32 if the dtype cannot hold it.

    In the language: frexp(f16([6, -0.1, 0]))
    """

def ldexp(x: ArrayLike, exponent: ArrayLike) -> Tensor:
    """`x * 2**exponent` for an integer exponent, rounded once.

    In the language: ldexp(f16([0.75, 1]), [3, -25])
    """

def nextafter(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The next value of the dtype after `a`, in the direction of `b`.

    In the language: nextafter(bf16([1, 0]), inf)
    """

def nan_to_num(x: ArrayLike, nan: builtins.float = 0.0, posinf: builtins.float | None = None, neginf: builtins.float | None = None) -> Tensor:
    """Replace NaN with zero and the infinities with the dtype's limits, or with these values.

    In the language: nan_to_num(f16([nan, inf, -inf]))
    """

def sum(x: ArrayLike, axis: builtins.int | Sequence[builtins.int] | None = None, dtype: DTypeLike | None = None, keepdims: builtins.bool = False, *, arithmetic: Arithmetic | None = None) -> Tensor:
    """Add up. Floats give the exact sum, rounded once; integers give i64 or u64.

    In the language: sum(ones((1000, 2), bf16), axis=0)
    """

def prod(x: ArrayLike, axis: builtins.int | Sequence[builtins.int] | None = None, dtype: DTypeLike | None = None, keepdims: builtins.bool = False) -> Tensor:
    """Multiply together: floats in f64, with no overflow on the way, and integers as in `sum`.

    In the language: prod(i8([100, 100]))
    """

def nansum(x: ArrayLike, axis: builtins.int | Sequence[builtins.int] | None = None, dtype: DTypeLike | None = None, keepdims: builtins.bool = False, *, arithmetic: Arithmetic | None = None) -> Tensor:
    """The sum, skipping NaN.

    In the language: nansum(bf16([3, nan, 5]))
    """

def cumsum(x: ArrayLike, axis: builtins.int | None = None, dtype: DTypeLike | None = None, *, arithmetic: Arithmetic | None = None) -> Tensor:
    """The running sum: each element is the `sum` up to it.

    In the language: cumsum(ones(3000, f16))[-1]
    """

def nancumsum(x: ArrayLike, axis: builtins.int | None = None, dtype: DTypeLike | None = None, *, arithmetic: Arithmetic | None = None) -> Any:
    """The running sum, skipping NaN.

    In the language: nancumsum(f32([1, nan, 2]))
    """

def mean(x: ArrayLike, axis: builtins.int | Sequence[builtins.int] | None = None, dtype: DTypeLike | None = None, keepdims: builtins.bool = False, *, arithmetic: Arithmetic | None = None) -> Tensor:
    """The exact average, rounded once.

    In the language: mean(f16([60000, 60000]))
    """

def nanmean(x: ArrayLike, axis: builtins.int | Sequence[builtins.int] | None = None, dtype: DTypeLike | None = None, keepdims: builtins.bool = False, *, arithmetic: Arithmetic | None = None) -> Tensor:
    """The average, skipping NaN.

    In the language: nanmean(f16([3, nan, 5]))
    """

def var(x: ArrayLike, axis: builtins.int | Sequence[builtins.int] | None = None, dtype: DTypeLike | None = None, ddof: builtins.float = 0, keepdims: builtins.bool = False) -> Tensor:
    """The variance, computed in f64 in two passes. It divides by the count less `ddof`.

    In the language: var(f32([1, 2, 3, 4]), ddof=1)
    """

def std(x: ArrayLike, axis: builtins.int | Sequence[builtins.int] | None = None, dtype: DTypeLike | None = None, ddof: builtins.float = 0, keepdims: builtins.bool = False) -> Tensor:
    """The standard deviation: the square root of `var`, before any rounding.

    In the language: std(f16([-300, 300]))
    """

def norm(x: ArrayLike, ord: builtins.float | Literal['fro'] | None = None, axis: builtins.int | Sequence[builtins.int] | None = None, keepdims: builtins.bool = False) -> Tensor:
    """A vector norm along one axis or a matrix norm over two; by default, L2 over everything.

    In the language: norm(f16([300, 400]))
    """

def max(x: ArrayLike, axis: builtins.int | Sequence[builtins.int] | None = None, keepdims: builtins.bool = False) -> Tensor:
    """The largest value. NaN wins, and -0 is below +0.

    In the language: max(f32([[1, nan], [3, 2]]), axis=1)
    """

amax = max

def min(x: ArrayLike, axis: builtins.int | Sequence[builtins.int] | None = None, keepdims: builtins.bool = False) -> Tensor:
    """The smallest value. NaN wins, and -0 is below +0.

    In the language: min(f32([0.0, -0.0]))
    """

amin = min

def nanmax(x: ArrayLike, axis: builtins.int | Sequence[builtins.int] | None = None, keepdims: builtins.bool = False) -> Tensor:
    """The largest value, skipping NaN.

    In the language: nanmax(f32([1, nan, 2]))
    """

def nanmin(x: ArrayLike, axis: builtins.int | Sequence[builtins.int] | None = None, keepdims: builtins.bool = False) -> Tensor:
    """The smallest value, skipping NaN.

    In the language: nanmin(f32([1, nan, 2]))
    """

def argmax(x: ArrayLike, axis: builtins.int | None = None, keepdims: builtins.bool = False) -> Tensor:
    """The index of the first NaN or else of the first largest value.

    In the language: argmax(f32([3, nan, 5]))
    """

def argmin(x: ArrayLike, axis: builtins.int | None = None, keepdims: builtins.bool = False) -> Tensor:
    """The index of the first NaN or else of the first smallest value.

    In the language: argmin(i32([[3, 1], [0, 5]]), axis=1)
    """

def any(x: ArrayLike, axis: builtins.int | Sequence[builtins.int] | None = None, keepdims: builtins.bool = False) -> Tensor:
    """Whether any value is non-zero.

    In the language: any(f32([0, -1]) < 0)
    """

def all(x: ArrayLike, axis: builtins.int | Sequence[builtins.int] | None = None, keepdims: builtins.bool = False) -> Tensor:
    """Whether every value is non-zero.

    In the language: all(isfinite(f16([1, 1e5])))
    """

def count_nonzero(x: ArrayLike, axis: builtins.int | Sequence[builtins.int] | None = None, keepdims: builtins.bool = False) -> Tensor:
    """How many values are not zero.

    In the language: count_nonzero(f32([0, -0.0, nan, 2]))
    """

def take(x: ArrayLike, indices: ArrayLike, axis: builtins.int | None = None) -> Tensor:
    """The entries at these indices along an axis, by default of the flattened tensor.

    In the language: take(f32([10, 20, 30]), [2, 0, -1])
    """

def take_along_axis(x: ArrayLike, indices: ArrayLike, axis: builtins.int | None = -1) -> Tensor:
    """Pick within each row by that row's own indices, such as `argsort` gives.

    In the language: take_along_axis(i32([[1, 2], [3, 4]]), [[1], [0]], axis=1)
    """

def reshape(x: ArrayLike, shape: builtins.int | Sequence[builtins.int], *more: builtins.int) -> Tensor:
    """The same elements in another shape. One size may be -1, to be worked out.

    In the language: arange(6).reshape(2, -1)
    """

def flatten(x: ArrayLike, start_axis: builtins.int = 0, end_axis: builtins.int = -1) -> Tensor:
    """Merge a run of axes, by default all of them, into one.

    In the language: flatten(eye(2))
    """

ravel = flatten

def transpose(x: ArrayLike, axes: builtins.int | Sequence[builtins.int] | None = None, *more: builtins.int) -> Tensor:
    """Put the axes in this order, by default the reverse one.

    In the language: zeros((2, 3, 4)).transpose(2, 0, 1).shape
    """

permute = transpose

permute_dims = transpose

def swapaxes(x: ArrayLike, axis1: builtins.int, axis2: builtins.int) -> Tensor:
    """Exchange two axes.

    In the language: swapaxes(zeros((2, 3, 4)), 0, -1).shape
    """

def squeeze(x: ArrayLike, axis: builtins.int | Sequence[builtins.int] | None = None) -> Tensor:
    """Remove axes of size 1, by default all of them.

    In the language: squeeze(zeros((1, 3, 1))).shape
    """

def expand_dims(x: ArrayLike, axis: builtins.int | Sequence[builtins.int]) -> Tensor:
    """Insert axes of size 1.

    In the language: expand_dims(zeros(3), 0).shape
    """

unsqueeze = expand_dims

def broadcast_to(x: ArrayLike, shape: builtins.int | Sequence[builtins.int]) -> Tensor:
    """Repeat along new axes and those of size 1, without a copy.

    In the language: broadcast_to(i32([1, 2]), (2, 2))
    """

def concatenate(tensors: Sequence[ArrayLike] | Array, axis: builtins.int | None = 0) -> Tensor:
    """Join tensors along an existing axis.

    In the language: concatenate([f16([1, 2]), [3]])
    """

concat = concatenate

cat = concatenate

def stack(tensors: Sequence[ArrayLike] | Array, axis: builtins.int = 0) -> Tensor:
    """Join tensors of one shape along a new axis.

    In the language: stack([f16([1, 2]), f16([3, 4])], axis=1)
    """

def split(x: ArrayLike, indices_or_sections: builtins.int | Sequence[builtins.int], axis: builtins.int = 0) -> tuple[Tensor, ...]:
    """Cut into that many equal parts, or before each of these indices.

    In the language: split(arange(6), 3)
    """

def repeat(x: ArrayLike, repeats: builtins.int | Sequence[builtins.int], axis: builtins.int | None = None) -> Tensor:
    """Repeat each element, all by one count or each by its own.

    In the language: repeat(i32([1, 2]), 2)
    """

repeat_interleave = repeat

def tile(x: ArrayLike, reps: builtins.int | Sequence[builtins.int], *more: builtins.int) -> Tensor:
    """Repeat the whole tensor along each axis.

    In the language: tile(i32([1, 2]), (2, 2))
    """

def flip(x: ArrayLike, axis: builtins.int | Sequence[builtins.int] | None = None) -> Tensor:
    """Reverse along these axes, by default all of them.

    In the language: flip(arange(4))
    """

def roll(x: ArrayLike, shift: builtins.int | Sequence[builtins.int], axis: builtins.int | Sequence[builtins.int] | None = None) -> Tensor:
    """Shift along an axis, by default of the flattened tensor; what falls off comes round.

    In the language: roll(arange(5), 2)
    """

def pad(x: ArrayLike, pad_width: ArrayLike, mode: Literal['constant', 'edge', 'reflect', 'symmetric', 'wrap'] = 'constant', constant_values: ArrayLike | None = None) -> Tensor:
    """Extend each axis by (before, after) elements: zeros, a constant, or its own values.

    In the language: pad(i32([1, 2, 3]), (1, 2))
    """

def tril(x: ArrayLike, k: builtins.int = 0) -> Tensor:
    """Zero what is above the k-th diagonal of the last two axes.

    In the language: tril(ones((3, 3), bool))
    """

def triu(x: ArrayLike, k: builtins.int = 0) -> Tensor:
    """Zero what is below the k-th diagonal of the last two axes.

    In the language: triu(full((3, 3), -inf, f16), 1)
    """

def relu(x: ArrayLike) -> Tensor:
    """`maximum(x, 0)`.

    In the language: relu(f32([-1, 2, nan]))
    """

def leaky_relu(x: ArrayLike, negative_slope: builtins.float = 0.01) -> Tensor:
    """`x` above zero, and `negative_slope * x` below.

    In the language: leaky_relu(f32([-1, 2]))
    """

def elu(x: ArrayLike, alpha: builtins.float = 1.0) -> Tensor:
    """`x` above zero, and `alpha * expm1(x)` below.

    In the language: elu(f16([-inf, -1, 2]))
    """

def sigmoid(x: ArrayLike) -> Tensor:
    """`1 / (1 + exp(-x))`.

    In the language: sigmoid(f16([-12, 0, 12]))
    """

def silu(x: ArrayLike) -> Tensor:
    """`x * sigmoid(x)`.

    In the language: silu(f32([-inf, -1, 1]))
    """

swish = silu

def softplus(x: ArrayLike) -> Tensor:
    """`log(1 + exp(x))`.

    In the language: softplus(f16([-12, 0, 100]))
    """

def mish(x: ArrayLike) -> Tensor:
    """`x * tanh(softplus(x))`.

    In the language: mish(f16([-12, -1, 0, 1, 60]))
    """

def gelu(x: ArrayLike, approximate: Literal['none', 'tanh'] = 'none') -> Tensor:
    """`x` times the normal distribution function of `x`, or the usual tanh approximation of it.

    In the language: gelu(f32([-6, -1, 1]))
    """

def softmax(x: ArrayLike, axis: builtins.int | Sequence[builtins.int] = -1) -> Tensor:
    """Exponentials that add up to 1 along an axis. A row with +inf, or only -inf, is NaN.

    In the language: softmax(bf16([1, 2, -inf]))
    """

def log_softmax(x: ArrayLike, axis: builtins.int | Sequence[builtins.int] = -1) -> Tensor:
    """`log(softmax(x))`, which keeps the top class's small value.

    In the language: log_softmax(f32([20, 0]))
    """

def logsumexp(x: ArrayLike, axis: builtins.int | Sequence[builtins.int] | None = None, keepdims: builtins.bool = False) -> Tensor:
    """`log(sum(exp(x)))` without overflow on the way.

    In the language: logsumexp(f16([1000, 1000]))
    """

def rmsnorm(x: ArrayLike, weight: ArrayLike | None = None, eps: builtins.float = 1e-06) -> Tensor:
    """`x / sqrt(mean(x*x) + eps) * weight` over the last axis.

    In the language: rmsnorm(f16([300, -400]))
    """

rms_norm = rmsnorm

def layernorm(x: ArrayLike, weight: ArrayLike | None = None, bias: ArrayLike | None = None, eps: builtins.float = 1e-05) -> Tensor:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias` over the last axis.

    In the language: layernorm(f16([1000, 1001, 1002]))
    """

layer_norm = layernorm

def matmul(a: ArrayLike, b: ArrayLike, *, add: ArrayLike | None = None, dtype: DTypeLike | None = None, arithmetic: Arithmetic | None = None) -> Tensor:
    """`a @ b`, batched, in a sum that starts from `add`. Floats up to f32 give the exact value,
    rounded once to `dtype`. Floats of 8 bits or fewer give f32, and integers under 32 bits i32.

    In the language: ones((1, 1000), bf16) @ ones((1000, 2), bf16)
    """

def dot(a: ArrayLike, b: ArrayLike, *, arithmetic: Arithmetic | None = None) -> Tensor:
    """The sum of products over the last axis of `a` and the last but one of `b`.

    In the language: dot(f32([1, 2]), f32([3, 4]))
    """

def outer(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The product of each element of `a` with each element of `b`.

    In the language: outer(i32([1, 2]), i32([1, 10]))
    """

def einsum(subscripts: builtins.str, *operands: ArrayLike, arithmetic: Arithmetic | None = None) -> Tensor:
    """Sums of products in Einstein's notation, accumulating as `matmul` does.

    In the language: einsum("ij,kj->ik", f32([[1, 2]]), f32([[3, 4], [5, 6]]))
    """

def sort(x: ArrayLike, axis: builtins.int | None = -1, descending: builtins.bool = False) -> Tensor:
    """Sort along an axis. NaN counts as the largest value.

    In the language: sort(bf16([3, nan, -1]))
    """

def argsort(x: ArrayLike, axis: builtins.int | None = -1, descending: builtins.bool = False) -> Tensor:
    """The indices that sort along an axis. Equal values keep their order.

    In the language: argsort(f32([3, 1, 2, 1]))
    """

def topk(x: ArrayLike, k: builtins.int, axis: builtins.int = -1, largest: builtins.bool = True) -> TopK:
    """The `values` and `indices` of the k largest or smallest, in order. NaN is the largest.

    In the language: topk(f32([1, 5, 3, 4]), 2)
    """

def quantile(x: ArrayLike, q: ArrayLike, axis: builtins.int | Sequence[builtins.int] | None = None, method: Literal['linear', 'lower', 'higher', 'nearest', 'midpoint'] = 'linear', keepdims: builtins.bool = False) -> Tensor:
    """The value that a share `q` of the data lies below. A row with NaN gives NaN.

    In the language: quantile(f32([1, 2, 3, 4]), [0.5, 0.9])
    """

def median(x: ArrayLike, axis: builtins.int | Sequence[builtins.int] | None = None, keepdims: builtins.bool = False) -> Tensor:
    """The middle value, or the mean of the middle two.

    In the language: median(f16([4, 1, 3, 2]))
    """

def scatter(x: ArrayLike, axis: builtins.int, index: ArrayLike, src: ArrayLike, reduce: Literal['add', 'multiply', 'max', 'min'] | None = None) -> Tensor:
    """`x` with each element of `src` sent along an axis to the place that `index` names for it.

    Those that meet at one place are combined with it by `reduce`, as by `sum`, `prod`, `max` or
    `min`, so a sum is exact. Without `reduce`, the last wins.

    In the language: scatter(zeros(3, f32), 0, [2, 0, 2], [1, 10, 100], reduce="add")
    """

def index_add(x: ArrayLike, axis: builtins.int, index: ArrayLike, source: ArrayLike) -> Tensor:
    """`x` with each slice of `source` added, exactly, to the slice that `index` names for it.

    In the language: index_add(zeros((2, 2), f32), 0, [1, 1], [[1, 2], [10, 20]])
    """

def cumprod(x: ArrayLike, axis: builtins.int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """The running product. As in `prod`, floats multiply in f64 with no overflow on the way.

    In the language: cumprod(f32([1e30, 1e30, 1e-30]))
    """

def cummax(x: ArrayLike, axis: builtins.int = -1) -> Running:
    """The `values` and `indices` of the largest so far. NaN wins, and of equals the last.

    In the language: cummax(f32([1, 3, 2, 3]), 0)
    """

def cummin(x: ArrayLike, axis: builtins.int = -1) -> Running:
    """The `values` and `indices` of the smallest so far. NaN wins, and of equals the last.

    In the language: cummin(f32([3, 1, 2]), 0).values
    """

def searchsorted(a: ArrayLike, v: ArrayLike, side: Literal['left', 'right'] = 'left') -> Tensor:
    """Where each of `v` would go in the sorted vector `a`: before its equals, or after them.

    With more axes, each row of `v` is looked up in its own row of `a`. NaN is the largest.

    In the language: searchsorted(f32([1, 2, 2, 5]), [2, 3])
    """

def diagonal(x: ArrayLike, offset: builtins.int = 0, axis1: builtins.int = 0, axis2: builtins.int = 1) -> Tensor:
    """The diagonal of two axes, as the last axis. A positive `offset` is above the main one.

    In the language: diagonal(arange(6).reshape(2, 3), 1)
    """

def diag(x: ArrayLike, k: builtins.int = 0) -> Tensor:
    """A matrix with a vector on its k-th diagonal, or the k-th diagonal of a matrix.

    In the language: diag(f32([1, 2]), 1)
    """

def trace(x: ArrayLike, offset: builtins.int = 0, axis1: builtins.int = 0, axis2: builtins.int = 1, dtype: DTypeLike | None = None) -> Tensor:
    """The sum of a diagonal.

    In the language: trace(i32([[1, 2], [3, 4]]))
    """

def complex(real: ArrayLike, imag: ArrayLike) -> Tensor:
    """`real + imag * 1j`, exactly. f64 parts give c128, and narrower floats give c64.

    In the language: complex(f32([1, 0]), [2, -1])
    """

def polar(abs: ArrayLike, angle: ArrayLike) -> Tensor:
    """`abs * exp(angle * 1j)`, with each part rounded once.

    In the language: polar(f32([1, 2]), pi / 2)
    """

def real(x: ArrayLike) -> Tensor:
    """The real part, also as `x.real`.

    In the language: real(c64([1+2j, 3j]))
    """

def imag(x: ArrayLike) -> Tensor:
    """The imaginary part, also as `x.imag`. That of a real tensor is zero.

    In the language: imag(c64([1+2j, 3j]))
    """

def conj(x: ArrayLike) -> Tensor:
    """The complex conjugate. A real tensor stays as it is.

    In the language: conj(c64([1+2j, 3j]))
    """

conjugate = conj

def angle(x: ArrayLike) -> Tensor:
    """The angle from the positive real axis, from -pi to pi.

    In the language: angle(c64([1j, -1]))
    """

def detach(x: ArrayLike) -> Tensor:
    """The same values, as a constant: no gradient goes through it.

    In the language: f(x) = x + detach(round(x) - x)
    grad(f)(f32([0.4]))
    """

stop_gradient = detach

def grad(f: Callable[..., Any], wrt: builtins.int | Sequence[builtins.int] = 0) -> Callable[..., Any]:
    """The function that gives the gradient of `sum(f(...))` with respect to argument number `wrt`.

    For an elementwise `f`, that is its slope. With a tuple for `wrt`, it gives a tuple. A tuple or
    a collection of tensors gets one of gradients.

    In the language: grad(softplus)(f16([-60000, 0, 60000]))
    """

def vjp(f: Callable[..., Any], dy: Any, *inputs: Any, **options: Any) -> tuple[Any, ...]:
    """The backward pass of `f`: a gradient for each float tensor among the inputs, given `dy`, the
    gradient of its result. For several results, `dy` is a tuple, with None for any that is unused.

    In the language: vjp(matmul, ones((1, 2)), f32([[1, 2]]), eye(2, dtype=f32))
    """

def fp(exponent_bits: builtins.int, fraction_bits: builtins.int, bias: builtins.int | None = None, inf: builtins.bool = True, nan: builtins.bool = True, subnormals: builtins.bool = True, negative_zero: builtins.bool = True) -> DType:
    """A float dtype of your own: any signed format that f32 can hold. By default it is like IEEE's.

    With only one of `inf` and `nan`, that takes the code of all ones. Without `negative_zero`, NaN
    takes the code of -0.

    In the language: e3m4 = fp(3, 4); e3m4([0.1, 20])
    """

def finfo(dtype: DTypeLike | ArrayLike) -> AnyReport:
    """The layout and the limits of a float dtype.

    In the language: finfo(bf16)
    """

def iinfo(dtype: DTypeLike | ArrayLike) -> AnyReport:
    """The limits of an integer dtype.

    In the language: iinfo(i8)
    """

def nonzero(x: ArrayLike) -> tuple[Tensor, ...]:
    """The indices of the non-zero values: a tuple with one tensor for each axis.

    In the language: nonzero(i32([[0, 5], [7, 0]]))
    """

def bincount(x: ArrayLike, weights: ArrayLike | None = None, minlength: builtins.int = 0) -> Tensor:
    """How often each integer from 0 up occurs in a vector, or the exact sum of its `weights`.

    In the language: bincount([0, 2, 2], minlength=4)
    """

def unique(x: ArrayLike, return_index: builtins.bool = False, return_inverse: builtins.bool = False, return_counts: builtins.bool = False, axis: builtins.int | None = None) -> Any:
    """The distinct values in order and, if asked, their first places, inverse and counts.

    With `axis`, they are the distinct slices along it.

    In the language: unique(i32([3, 1, 3, 2]), return_counts=True)
    """

def arithmetic(card: builtins.str | None = None, accumulate: DTypeLike = f32, order: Literal['serial', 'pairwise'] | builtins.int = 'serial', fma: builtins.bool = True, ftz: builtins.bool = False, promote: builtins.int | None = None) -> Arithmetic:
    """A way for sums and products to add up: on a card's matrix unit, or one multiply-add at a
    time. A number as `order` is the block size of split-K. `promote` adds the partial sum to an
    f32 total after so many terms. `ftz` flushes subnormals to zero in every op.

    In the language: sum(ones(3000, f16), arithmetic=arithmetic(accumulate=f16))
    """

def seed(n: builtins.int) -> None:
    """Restart the random numbers. A fresh session starts at `seed(0)`.

    In the language: seed(7); rand(2, dtype=f16)
    """

manual_seed = seed

def randn(*sizes: builtins.int | Sequence[builtins.int], dtype: DTypeLike = f64) -> Tensor:
    """Standard normal values, drawn in f64 and rounded to the dtype.

    Each part of a complex value has half the variance, as in PyTorch.

    In the language: randn(2, 3, dtype=bf16)
    """

def rand(*sizes: builtins.int | Sequence[builtins.int], dtype: DTypeLike = f64) -> Tensor:
    """Uniform values from 0 up to, and never reaching, 1.

    In the language: rand(3, dtype=f16)
    """

def randint(low: builtins.int, high: builtins.int | None = None, size: builtins.int | Sequence[builtins.int] | None = None, dtype: DTypeLike = i64) -> Tensor:
    """Uniform integers from `low` up to, and without, `high`. With one bound, that is `high`.

    In the language: randint(0, 10, 5, u8)
    """

def load(path: Path, dtype: DTypeLike | None = None, shape: builtins.int | Sequence[builtins.int] | None = None, *, format: builtins.str | None = None, offset: builtins.int | None = None, skip: builtins.int | None = None, columns: Any = None, delimiter: builtins.str | None = None, decimal: Literal['point', 'comma'] | None = None, empty: Literal['nan', 'skip'] | None = None) -> Any:
    """A file's tensor, or a collection of its tensors that reads each when it is asked for.

    Raw bytes need `dtype`, and take `shape` and `offset`. The other options are for text.

    In the language: save("x.npy", f16([1, 2])); load("x.npy")
    """

def save(path: Path, /, *values: Any, **named: Any) -> None:
    """Write a tensor, named tensors, a collection or a picture, as the path's ending says.

    A name that is not a keyword goes in a pair, as in `("fc.weight", w)`.

    In the language: save("layer.safetensors", weight=bf16([[1, 2]]), bias=f32([0]))
    """

def ls(x: Any) -> Listing:
    """The names, dtypes, shapes, sizes and metadata of a collection or a path, from its headers.

    In the language: save("m.npz", w=f16([[1, 2]]), ids=[7, 8]); ls("m.npz")
    """

def stats(x: Any) -> Any:
    """The range, the moments, the counts of special values and a histogram.

    It takes a tensor, or a collection or a path, which is gone through piece by piece.

    In the language: stats(bf16([0, 1, 2, 2, 8, nan]))
    """

def fits(x: Any, *dtypes: DTypeLike) -> Fits:
    """How many values of a tensor, a collection or a path would overflow or flush in each dtype.

    In the language: fits(f32([1e-9, 1, 1000]), f16, f8e4m3)
    """

def isclose(a: ArrayLike, b: ArrayLike, rtol: builtins.float = 1e-05, atol: builtins.float = 1e-08, equal_nan: builtins.bool = False) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`, computed in f64.

    In the language: isclose(f32([1, 1]), [1.000001, 1.1])
    """

def allclose(a: ArrayLike, b: ArrayLike, rtol: builtins.float = 1e-05, atol: builtins.float = 1e-08, equal_nan: builtins.bool = False) -> Tensor:
    """Whether every pair is close, by the rule of `isclose`.

    In the language: allclose(f32([1, 2]), [1.000001, 2])
    """

def ulp(got: ArrayLike, want: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """The error of each element in f64, in units of the spacing of `got`'s dtype at `want`.

    `dtype` chooses another spacing. A NaN or an inf on one side alone is an infinite error, unless
    `want` itself rounds to it.

    In the language: ulp(f16([0.1, 1]), [0.1, 1.001])
    """

def assert_equal(got: Any, want: Any) -> None:
    """Fail unless dtype, shape and bits are the same. NaN equals NaN, and -0 is not 0.

    A number or a list takes the tensor's dtype.

    In the language: assert_equal(f16([1, nan]) / 10, [0.1, nan])
    """

def assert_close(got: Any, want: Any, rtol: builtins.float | None = None, atol: builtins.float | None = None, ulp: builtins.float | None = None, rel_l2: builtins.float | None = None, outliers: builtins.float = 0.0, equal_nan: builtins.bool = True) -> None:
    """Fail, with the report of `compare`, unless `got` is close to `want`.

    Each element must be within `atol + rtol * abs(want)` or within `ulp`, except for a share of
    `outliers`, and the whole within `rel_l2`. With no bound given, the coarser dtype's apply.

    In the language: x = linspace(-3, 3, 100); assert_close(tanh(bf16(x)), tanh(x))
    """

def verify(got: Any, f: Callable[..., Any], /, *inputs: Any, **named: Any) -> AnyReport:
    """Whether rounding explains how `got` differs from the formula `f(inputs...)`, or it is a bug.

    `got` is a result, a tuple or a dict of them, or a function to call on the inputs. It needs no
    tolerance, and the report is true or false, so `assert verify(...)` is a whole test.

    In the language: x = f32(linspace(-4, 4, 99)); verify(gelu(x, "tanh"), gelu, x).verdict
    """

def bits(x: Any, *dtypes: DTypeLike) -> AnyReport:
    """The sign, exponent and fraction of each element, as it is or cast to each of the dtypes.

    With them come its hex, its exact decimal value, its class and the spacing there.

    In the language: bits(0.1, f32, bf16, f8e4m3)
    """

@overload
def compare(got: CollectionLike, want: Any, *, rtol: builtins.float | None = None, atol: builtins.float | None = None, ulp: builtins.float | None = None, rel_l2: builtins.float | None = None, casts: builtins.bool = False, order: Literal['worst', 'file'] = 'worst') -> Difference:
    """How two tensors differ: by how much, where, and why, if the data proves a cause.

    `by` gives the error along an axis, by default one that stands out. ULP are of `dtype`, or else
    of `got`'s. `logits` adds the KL divergence and the top-1 and top-5 agreement.
    Tuples go item by item, and collections and paths by name.

    In the language: x = f32(randn(4, 64)); compare(f32(bf16(x)), x)
    """
@overload
def compare(got: Any, want: Any, by: builtins.int | None = None, dtype: DTypeLike | None = None, logits: builtins.bool = False) -> AnyReport:
    """How two tensors differ: by how much, where, and why, if the data proves a cause.

    `by` gives the error along an axis, by default one that stands out. ULP are of `dtype`, or else
    of `got`'s. `logits` adds the KL divergence and the top-1 and top-5 agreement.
    Tuples go item by item, and collections and paths by name.

    In the language: x = f32(randn(4, 64)); compare(f32(bf16(x)), x)
    """

def sweep(f: Callable[..., Any], dtype: DTypeLike, ref: Callable[..., Any] | None = None, exhaustive: builtins.bool = False, low: builtins.float = -inf, high: builtins.float = inf, on: builtins.str | None = None) -> AnyReport:
    """The error of `f` on every finite input from `low` to `high`, against `ref` or itself in f64.

    A dtype of 32 or 64 bits gets a sample of every binade; `exhaustive` tries all of 32 bits.
    `on` names a framework, such as "torch", to run `f` on.

    In the language: naive(x) = x * tanh(log(1 + exp(x))); sweep(naive, f16, ref=mish)
    """

def explain(f: Callable[..., Any], *inputs: Any, depth: builtins.int | None = None, **named: Any) -> AnyReport:
    """Run `f` on the inputs, each step beside the same step in f64, and name the one at fault.

    Long runs are folded by call, loop and module; `depth` says how many levels to open.

    In the language: rms(x) = x / sqrt(mean(x * x)); explain(rms, f16([25984, 1]))
    """

def conv(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, stride: builtins.int | Sequence[builtins.int] = 1, padding: Any = 0, dilation: builtins.int | Sequence[builtins.int] = 1, groups: builtins.int = 1, *, arithmetic: Arithmetic | None = None) -> Tensor:
    """Cross-correlate (N, C, *sizes) with a `weight` of (C_out, C / groups, *kernel), accumulating
    from `bias` as `matmul` does. `padding` may also be a pair (before, after) for each axis, "same"
    or "valid".

    In the language: conv(f32([[[1, 2, 3, 4]]]), [[[1, 10]]], padding=[(1, 0)])
    """

def conv_transpose(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, stride: builtins.int | Sequence[builtins.int] = 1, padding: Any = 0, output_padding: builtins.int | Sequence[builtins.int] = 0, groups: builtins.int = 1, dilation: builtins.int | Sequence[builtins.int] = 1, *, arithmetic: Arithmetic | None = None) -> Tensor:
    """The adjoint of `conv`, with a `weight` of (C, C_out / groups, *kernel). `padding` is taken
    off the result, and `output_padding` is added at its end.

    In the language: conv_transpose(f32([[[1, 2]]]), [[[1, 10, 100]]], stride=2)
    """

def conv1d(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, stride: builtins.int | Sequence[builtins.int] = 1, padding: Any = 0, dilation: builtins.int | Sequence[builtins.int] = 1, groups: builtins.int = 1, *, arithmetic: Arithmetic | None = None) -> Tensor:
    """`conv` of shape (N, C, L), or of one sample without N.

    In the language: conv1d(ones((1, 3), f32), ones((1, 1, 2), f32))
    """

def conv2d(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, stride: builtins.int | Sequence[builtins.int] = 1, padding: Any = 0, dilation: builtins.int | Sequence[builtins.int] = 1, groups: builtins.int = 1, *, arithmetic: Arithmetic | None = None) -> Tensor:
    """`conv` of shape (N, C, H, W), or of one sample without N.

    In the language: conv2d(ones((1, 1, 3), f32), ones((1, 1, 1, 2), f32))
    """

def conv3d(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, stride: builtins.int | Sequence[builtins.int] = 1, padding: Any = 0, dilation: builtins.int | Sequence[builtins.int] = 1, groups: builtins.int = 1, *, arithmetic: Arithmetic | None = None) -> Tensor:
    """`conv` of shape (N, C, D, H, W), or of one sample without N.

    In the language: conv3d(ones((1, 1, 1, 3), f32), ones((1, 1, 1, 1, 2), f32))
    """

def conv_transpose1d(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, stride: builtins.int | Sequence[builtins.int] = 1, padding: Any = 0, output_padding: builtins.int | Sequence[builtins.int] = 0, groups: builtins.int = 1, dilation: builtins.int | Sequence[builtins.int] = 1, *, arithmetic: Arithmetic | None = None) -> Tensor:
    """`conv_transpose` of shape (N, C, L), or of one sample without N.

    In the language: conv_transpose1d(ones((1, 3), f32), ones((1, 1, 2), f32))
    """

def conv_transpose2d(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, stride: builtins.int | Sequence[builtins.int] = 1, padding: Any = 0, output_padding: builtins.int | Sequence[builtins.int] = 0, groups: builtins.int = 1, dilation: builtins.int | Sequence[builtins.int] = 1, *, arithmetic: Arithmetic | None = None) -> Tensor:
    """`conv_transpose` of shape (N, C, H, W), or of one sample without N.

    In the language: conv_transpose2d(ones((1, 1, 3), f32), ones((1, 1, 1, 2), f32))
    """

def conv_transpose3d(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, stride: builtins.int | Sequence[builtins.int] = 1, padding: Any = 0, output_padding: builtins.int | Sequence[builtins.int] = 0, groups: builtins.int = 1, dilation: builtins.int | Sequence[builtins.int] = 1, *, arithmetic: Arithmetic | None = None) -> Tensor:
    """`conv_transpose` of shape (N, C, D, H, W), or of one sample without N.

    In the language: conv_transpose3d(ones((1, 1, 1, 3), f32), ones((1, 1, 1, 1, 2), f32))
    """

def max_pool(x: ArrayLike, kernel_size: builtins.int | Sequence[builtins.int], stride: builtins.int | Sequence[builtins.int] | None = None, padding: Any = 0, dilation: builtins.int | Sequence[builtins.int] = 1, ceil_mode: builtins.bool = False, return_indices: builtins.bool = False) -> Tensor | Maxima:
    """The largest value in each window of (N, C, *sizes). `stride` is by default the kernel's size,
    and `padding` is as in `conv`. `return_indices` adds each one's place in the flattened sizes.

    In the language: max_pool(f32([[[1, 5, 2, 3, 4]]]), 2, ceil_mode=True)
    """

def avg_pool(x: ArrayLike, kernel_size: builtins.int | Sequence[builtins.int], stride: builtins.int | Sequence[builtins.int] | None = None, padding: Any = 0, ceil_mode: builtins.bool = False, count_include_pad: builtins.bool = True, divisor_override: builtins.int | None = None, dilation: builtins.int | Sequence[builtins.int] = 1) -> Tensor:
    """The exact mean of each window of (N, C, *sizes), rounded once. The windows are those of
    `max_pool`. What `ceil_mode` adds past the padding is never counted.

    In the language: avg_pool(f32([[[1, 5, 2, 3]]]), 3, 1, padding=1, count_include_pad=False)
    """

def adaptive_avg_pool(x: ArrayLike, output_size: Any) -> Tensor:
    """`avg_pool` of (N, C, *sizes) to the given sizes. Of `m` windows along an axis of `n`, window
    `i` runs from `floor(i * n / m)` to `ceil((i + 1) * n / m)`.

    In the language: adaptive_avg_pool(f32([[[1, 5, 2, 3, 4]]]), 2)
    """

def adaptive_max_pool(x: ArrayLike, output_size: Any, return_indices: builtins.bool = False) -> Any:
    """`max_pool` over the windows of `adaptive_avg_pool`.

    In the language: adaptive_max_pool(f32([[[1, 5, 2, 3, 4]]]), 2)
    """

def max_pool1d(x: ArrayLike, kernel_size: builtins.int | Sequence[builtins.int], stride: builtins.int | Sequence[builtins.int] | None = None, padding: Any = 0, dilation: builtins.int | Sequence[builtins.int] = 1, ceil_mode: builtins.bool = False, return_indices: builtins.bool = False) -> Tensor | Maxima:
    """`max_pool` of shape (N, C, L), or of one sample without N.

    In the language: max_pool1d(f32([1, 5, 2, 3]).reshape(1, 4), 2)
    """

def max_pool2d(x: ArrayLike, kernel_size: builtins.int | Sequence[builtins.int], stride: builtins.int | Sequence[builtins.int] | None = None, padding: Any = 0, dilation: builtins.int | Sequence[builtins.int] = 1, ceil_mode: builtins.bool = False, return_indices: builtins.bool = False) -> Tensor | Maxima:
    """`max_pool` of shape (N, C, H, W), or of one sample without N.

    In the language: max_pool2d(f32([1, 5, 2, 3]).reshape(1, 1, 4), (1, 2))
    """

def max_pool3d(x: ArrayLike, kernel_size: builtins.int | Sequence[builtins.int], stride: builtins.int | Sequence[builtins.int] | None = None, padding: Any = 0, dilation: builtins.int | Sequence[builtins.int] = 1, ceil_mode: builtins.bool = False, return_indices: builtins.bool = False) -> Tensor | Maxima:
    """`max_pool` of shape (N, C, D, H, W), or of one sample without N.

    In the language: max_pool3d(f32([1, 5, 2, 3]).reshape(1, 1, 1, 4), (1, 1, 2))
    """

def avg_pool1d(x: ArrayLike, kernel_size: builtins.int | Sequence[builtins.int], stride: builtins.int | Sequence[builtins.int] | None = None, padding: Any = 0, ceil_mode: builtins.bool = False, count_include_pad: builtins.bool = True, divisor_override: builtins.int | None = None, dilation: builtins.int | Sequence[builtins.int] = 1) -> Tensor:
    """`avg_pool` of shape (N, C, L), or of one sample without N.

    In the language: avg_pool1d(f32([1, 5, 2, 3]).reshape(1, 4), 2)
    """

def avg_pool2d(x: ArrayLike, kernel_size: builtins.int | Sequence[builtins.int], stride: builtins.int | Sequence[builtins.int] | None = None, padding: Any = 0, ceil_mode: builtins.bool = False, count_include_pad: builtins.bool = True, divisor_override: builtins.int | None = None, dilation: builtins.int | Sequence[builtins.int] = 1) -> Tensor:
    """`avg_pool` of shape (N, C, H, W), or of one sample without N.

    In the language: avg_pool2d(f32([1, 5, 2, 3]).reshape(1, 1, 4), (1, 2))
    """

def avg_pool3d(x: ArrayLike, kernel_size: builtins.int | Sequence[builtins.int], stride: builtins.int | Sequence[builtins.int] | None = None, padding: Any = 0, ceil_mode: builtins.bool = False, count_include_pad: builtins.bool = True, divisor_override: builtins.int | None = None, dilation: builtins.int | Sequence[builtins.int] = 1) -> Tensor:
    """`avg_pool` of shape (N, C, D, H, W), or of one sample without N.

    In the language: avg_pool3d(f32([1, 5, 2, 3]).reshape(1, 1, 1, 4), (1, 1, 2))
    """

def adaptive_avg_pool1d(x: ArrayLike, output_size: Any) -> Tensor:
    """`adaptive_avg_pool` of shape (N, C, L), or of one sample without N.

    In the language: adaptive_avg_pool1d(f32([1, 5, 2, 3]).reshape(1, 4), 2)
    """

def adaptive_avg_pool2d(x: ArrayLike, output_size: Any) -> Tensor:
    """`adaptive_avg_pool` of shape (N, C, H, W), or of one sample without N.

    In the language: adaptive_avg_pool2d(f32([1, 5, 2, 3]).reshape(1, 1, 4), (1, 2))
    """

def adaptive_avg_pool3d(x: ArrayLike, output_size: Any) -> Tensor:
    """`adaptive_avg_pool` of shape (N, C, D, H, W), or of one sample without N.

    In the language: adaptive_avg_pool3d(f32([1, 5, 2, 3]).reshape(1, 1, 1, 4), (1, 1, 2))
    """

def adaptive_max_pool1d(x: ArrayLike, output_size: Any, return_indices: builtins.bool = False) -> Any:
    """`adaptive_max_pool` of shape (N, C, L), or of one sample without N.

    In the language: adaptive_max_pool1d(f32([1, 5, 2, 3]).reshape(1, 4), 2)
    """

def adaptive_max_pool2d(x: ArrayLike, output_size: Any, return_indices: builtins.bool = False) -> Any:
    """`adaptive_max_pool` of shape (N, C, H, W), or of one sample without N.

    In the language: adaptive_max_pool2d(f32([1, 5, 2, 3]).reshape(1, 1, 4), (1, 2))
    """

def adaptive_max_pool3d(x: ArrayLike, output_size: Any, return_indices: builtins.bool = False) -> Any:
    """`adaptive_max_pool` of shape (N, C, D, H, W), or of one sample without N.

    In the language: adaptive_max_pool3d(f32([1, 5, 2, 3]).reshape(1, 1, 1, 4), (1, 1, 2))
    """

def interpolate(x: ArrayLike, size: builtins.int | Sequence[builtins.int] | None = None, scale_factor: Any = None, mode: Literal['nearest', 'nearest-exact', 'linear', 'bilinear', 'trilinear', 'bicubic', 'lanczos', 'area'] = 'nearest', align_corners: builtins.bool | None = None, recompute_scale_factor: builtins.bool | None = None, antialias: builtins.bool = False) -> Tensor:
    """Resample (N, C, *sizes) to a `size` or by a `scale_factor`, in f64, and round once.
    `antialias` widens the filter where the result is smaller, as Pillow does.

    In the language: interpolate(f32([[[0, 4]]]), scale_factor=2, mode="linear")
    """

def batchnorm(x: ArrayLike, running_mean: ArrayLike | None = None, running_var: ArrayLike | None = None, weight: ArrayLike | None = None, bias: ArrayLike | None = None, training: builtins.bool = False, momentum: builtins.float = 0.1, eps: builtins.float = 1e-05) -> Tensor:
    """`(x - mean) / sqrt(var + eps) * weight + bias` for each channel of (N, C, ...), rounded once
    to the dtype of `x`. `training` takes the batch's own statistics. Tensors are values, so the
    running ones are never updated, and `momentum` has no effect.

    In the language: batchnorm(f32([[1, 10], [3, 30]]), [2, 20], [1, 100], eps=0)
    """

batch_norm = batchnorm

def groupnorm(x: ArrayLike, num_groups: builtins.int, weight: ArrayLike | None = None, bias: ArrayLike | None = None, eps: builtins.float = 1e-05) -> Tensor:
    """`layernorm` over each group of channels in each sample of (N, C, ...), with a `weight` and a
    `bias` for each channel. It is rounded once to the dtype of `x`.

    In the language: groupnorm(f32([[1, 3, 10, 30]]), 2, eps=0)
    """

group_norm = groupnorm

def linear(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, *, arithmetic: Arithmetic | None = None) -> Tensor:
    """`x @ weight.T + bias`, as one sum that starts from `bias`.

    In the language: linear(f32([1, 2]), [[1, 0], [1, 1]], [10, 20])
    """

def attention(q: ArrayLike, k: ArrayLike, v: ArrayLike, mask: ArrayLike | None = None, *, causal: builtins.bool = False, scale: builtins.float | None = None, arithmetic: Arithmetic | None = None) -> Tensor:
    """`softmax(q @ k.mT * scale + mask) @ v` of (..., heads, length, features), in f32 or wider and
    rounded once. `k` and `v` may have fewer heads. A bool `mask` is True where a key is seen, and
    with `causal`, query `i` sees keys 0 to `i`. A query that sees none gives zeros.

    In the language: x = f32([[1, 0], [0, 1]])
    attention(x, x, x, causal=True)
    """

def cross_entropy(x: ArrayLike, target: ArrayLike, weight: ArrayLike | None = None, *, ignore_index: builtins.int = -100, reduction: Literal['mean', 'sum', 'none'] = 'mean', label_smoothing: builtins.float = 0.0) -> Tensor:
    """The negative log-likelihood of logits (C,) or (N, C, ...), rounded once. `target` holds
    either classes, without the axis C, or probabilities in the shape of `x`.

    In the language: cross_entropy(f32([[20, 0], [0, 0]]), [0, 1], reduction='none')
    """

def kl_div(x: ArrayLike, target: ArrayLike, *, reduction: Literal['mean', 'batchmean', 'sum', 'none'] = 'mean', log_target: builtins.bool = False) -> Tensor:
    """`target * (log(target) - x)` for log-probabilities `x`, rounded once. A target of 0 adds
    nothing. "batchmean" gives the divergence for each sample; "mean" divides by all elements.

    In the language: kl_div(log(f32([0.5, 0.5])), [1, 0], reduction='sum')
    """

def one_hot(x: ArrayLike, num_classes: builtins.int = -1) -> Tensor:
    """A new last axis of i64, with a 1 at each class. By default it ends at the largest.

    In the language: one_hot([0, 2], 3)
    """

def solve(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The `x` for which `a @ x` is `b`: a vector, or matrices. A singular `a` is an error.

    In the language: solve(f32([[2, 1], [1, 3]]), [3, 5])
    """

def inv(a: ArrayLike) -> Tensor:
    """The inverse of each matrix. A singular one is an error.

    In the language: inv(f32([[1, 2], [3, 4]]))
    """

def det(a: ArrayLike) -> Tensor:
    """The determinant of each matrix.

    In the language: det(f32([[1, 2], [3, 4]]))
    """

def cholesky(a: ArrayLike, upper: builtins.bool = False) -> Tensor:
    """The lower triangular `L` for which `L @ conj(L.mT)` is `a`, or with `upper`, `conj(L.mT)`.

    It reads only that triangle of `a`. A matrix that is not positive definite is an error.

    In the language: cholesky(f32([[4, 2], [2, 10]]))
    """

def qr(a: ArrayLike, mode: Literal['reduced', 'complete', 'r'] = 'reduced') -> QR | Tensor:
    """`Q`, with orthonormal columns, and an upper triangular `R`, whose product is `a`.

    With "complete", `Q` is square. With "r", the result is `R` alone.

    In the language: qr(f32([[3, 1], [4, 2]]))
    """

def svd(a: ArrayLike, full_matrices: builtins.bool = True, compute_uv: builtins.bool = True) -> SVD | Tensor:
    """`U`, the singular values `S` from the largest down, and `Vh`: `(U * S) @ Vh` is `a`.

    With `full_matrices`, `U` and `Vh` are square. Without `compute_uv`, the result is `S` alone.

    In the language: svd(f32([[3, 0], [4, 5]])).S
    """

def eigh(a: ArrayLike, UPLO: Literal['L', 'U'] = 'L') -> Eigenpairs:
    """The `eigenvalues` of a symmetric or Hermitian matrix from the lowest up, and its
    `eigenvectors` as columns. It reads only the lower triangle, or with "U" the upper.

    In the language: eigh(f32([[2, 1], [1, 2]])).eigenvalues
    """

def fft(x: ArrayLike, n: builtins.int | None = None, axis: builtins.int = -1, norm: Literal['backward', 'ortho', 'forward'] | None = None) -> Tensor:
    """The discrete Fourier transform along an axis, which is cut or padded with zeros to `n`.

    `norm` says which direction divides by `n`: "backward" by default, "forward", or "ortho" for
    both by its square root.

    In the language: fft(f32([1, 2, 3, 4]))
    """

def ifft(x: ArrayLike, n: builtins.int | None = None, axis: builtins.int = -1, norm: Literal['backward', 'ortho', 'forward'] | None = None) -> Tensor:
    """The inverse of `fft`.

    In the language: ifft(c64([10, -2+2j, -2, -2-2j]))
    """

def rfft(x: ArrayLike, n: builtins.int | None = None, axis: builtins.int = -1, norm: Literal['backward', 'ortho', 'forward'] | None = None) -> Tensor:
    """The first `n // 2 + 1` values of the `fft` of real values. The rest mirror them.

    In the language: rfft(f32([1, 2, 3, 4]))
    """

def irfft(x: ArrayLike, n: builtins.int | None = None, axis: builtins.int = -1, norm: Literal['backward', 'ortho', 'forward'] | None = None) -> Tensor:
    """The inverse of `rfft`: `n` real values, by default an even number of them.

    In the language: irfft(c64([10, -2+2j, -2]))
    """

def stft(x: ArrayLike, n_fft: builtins.int, hop_length: builtins.int | None = None, win_length: builtins.int | None = None, window: ArrayLike | None = None, center: builtins.bool = True, pad_mode: Literal['reflect', 'constant', 'replicate', 'circular'] = 'reflect', normalized: builtins.bool = False, onesided: builtins.bool | None = None, return_complex: builtins.bool = True) -> Tensor:
    """The short-time Fourier transform of the last axis, of shape (..., frequencies, frames).

    A frame of `n_fft` samples starts every `hop_length`, by default a quarter of that, and is
    multiplied by `window`. Without `return_complex`, a last axis holds the two parts.

    In the language: abs(stft(sin(arange(32, dtype=f32)), 8, 8))
    """

def i4(x: ArrayLike) -> Tensor:
    """Cast to the 4-bit integers, -8 to 7, held in i8. It also names them for `quantize`.

    In the language: i4(f32([-9, -2.7, 7.5]))
    """

int4 = i4

def u4(x: ArrayLike) -> Tensor:
    """Cast to the 4-bit integers, 0 to 15, held in u8. It also names them for `quantize`.

    In the language: u4(f32([-1, 2.7, 16]))
    """

uint4 = u4

def pack(x: ArrayLike, dtype: DTypeLike = u8, axis: builtins.int = -1) -> Tensor:
    """Pack 4-bit integers or f4e2m1 values into words of `dtype`, with the low nibble first.

    In the language: pack(u4([1, 2, 15, 0]))
    """

@overload
def quantize(x: CollectionLike, dtype: Callable[..., Any] | builtins.str, axis: builtins.int | Sequence[builtins.int] | None = None, block: builtins.int | Sequence[builtins.int] | None = None, scale: DTypeLike | None = None, *, zero: builtins.bool = False) -> Any:
    """Scale and round to a narrow integer or float, "nf4", "nvfp4" or an MX format.

    Elements share a scale along `axis`, as in a reduction, so `axis=-1` gives one for each row;
    `block` cuts that axis into runs, or the last axes into tiles. `scale` is the scales' dtype, or
    static scales. `zero=True` adds zero points. Of a collection, it quantises every float matrix.

    In the language: w = randn(64, 256); quantize(w, i4, block=32)
    """
@overload
def quantize(x: ArrayLike, dtype: Callable[..., Any] | builtins.str, axis: builtins.int | Sequence[builtins.int] | None = None, block: builtins.int | Sequence[builtins.int] | None = None, scale: DTypeLike | ArrayLike | None = None, *, zero: Any = None, global_scale: ArrayLike | None = None) -> Quantized:
    """Scale and round to a narrow integer or float, "nf4", "nvfp4" or an MX format.

    Elements share a scale along `axis`, as in a reduction, so `axis=-1` gives one for each row;
    `block` cuts that axis into runs, or the last axes into tiles. `scale` is the scales' dtype, or
    static scales. `zero=True` adds zero points. Of a collection, it quantises every float matrix.

    In the language: w = randn(64, 256); quantize(w, i4, block=32)
    """

quantise = quantize

@overload
def dequantize(q: CollectionLike, dtype: DTypeLike | None = None) -> Any:
    """`(values - zero) * scale`, rounded once to `dtype`, which is by default the original's.

    It takes the result of `quantize`; or values with their `scale` and any `block`, `zero` and
    `global_scale`; or a checkpoint, whose weights it pairs with their scales. Those give f32.

    In the language: dequantize(quantize(f32([0.1, -1, 0.7]), i8))
    """
@overload
def dequantize(q: Any, dtype: DTypeLike | None = None, scale: ArrayLike | None = None, block: builtins.int | Sequence[builtins.int] | None = None, *, zero: ArrayLike | None = None, global_scale: ArrayLike | None = None) -> Tensor:
    """`(values - zero) * scale`, rounded once to `dtype`, which is by default the original's.

    It takes the result of `quantize`; or values with their `scale` and any `block`, `zero` and
    `global_scale`; or a checkpoint, whose weights it pairs with their scales. Those give f32.

    In the language: dequantize(quantize(f32([0.1, -1, 0.7]), i8))
    """

dequantise = dequantize

def unpack(words: ArrayLike, dtype: Callable[..., Any] | builtins.str = 'u4', axis: builtins.int = -1) -> Tensor:
    """The 4-bit values in integer words, with the low nibble first, as `u4`, `i4` or `f4e2m1`.

    In the language: unpack(u8([0x21, 0xF0]), i4)
    """

def hist(x: ArrayLike, bins: builtins.int | None = None, low: builtins.float | None = None, high: builtins.float | None = None, log: builtins.bool = False, logx: builtins.bool = False, path: builtins.str | None = None) -> AnyReport:
    """A histogram of the values from `low` to `high`, with NaN and inf counted apart.

    `log` puts the counts on a log scale, and `logx` the magnitudes. `path` saves a PNG or an SVG.

    In the language: hist(bf16(randn(10000)))
    """

def heat(x: ArrayLike, log: builtins.bool = False, path: builtins.str | None = None) -> AnyReport:
    """A heat map, with leading axes as rows. A cell that stands for a block shows its extreme.

    `log` colours the magnitudes on a log scale. `path` saves a PNG or an SVG.

    In the language: w = randn(500, 800); w[123, 456] = 40; heat(w)
    """

def plot(x: ArrayLike, *ys: Any, logx: builtins.bool = False, logy: builtins.bool = False, path: builtins.str | None = None) -> AnyReport:
    """Draw each `y`, a tensor or a function, against `x`; or `x` alone against its positions.

    Points are joined if `x` is in order. `path` saves a PNG or an SVG.

    In the language: x = linspace(-4, 2, 200); plot(x, mish(x))
    """

def export(function: Callable[..., Any], path: Path, **inputs: Any) -> AnyReport:
    """Write a function with annotated parameters as an ONNX model. `?` and names are dynamic.

    A keyword states an input in place of an annotation, as in `x="f32[?, 4]"`, or by an example.

    In the language: m(x: f32[2, ?, 4, 5]) = mish(x); export(m, "m.onnx")
    """

def model(source: builtins.str | Callable[..., Any], /, *examples: Any, **named: Any) -> Callable[..., Any]:
    """An ONNX or .pt2 file as a function, which takes its inputs by position or by name.

    From Python it also takes a PyTorch module or function with example inputs, or what
    `torch.export` gives.

    `m.astype(dtype, keep=patterns)` is the model in another float, except the nodes that match.

    In the language: f(x: f32[?]) = tanh(x); export(f, "f.onnx"); model("f.onnx")([0, 1])
    """

def mixed(m: Callable[..., Any], dtype: DTypeLike, *inputs: Any, rel_l2: builtins.float = 0.01, **named: Any) -> AnyReport:
    """A model in a narrower float, except a few nodes that must stay wide to meet `rel_l2`.

    The report has the `.model`, and in `.kept` the reason for each name. It is true if the target
    is met on these inputs.

    In the language: f(x: f32[?]) = sqrt(x * x); export(f, "f.onnx"); mixed(model("f.onnx"), f16, [300, 1])
    """

def locate(got: Any, want: Any, /, *inputs: Any, **named: Any) -> AnyReport:
    """The first node of the model or function `want` at which `got` has an error of its own that
    rounding does not explain.

    `got` is another model or function, a dump of activations, or a framework such as
    "onnxruntime". `save("bug.onnx", report)` writes that node with its inputs.

    In the language: f(x) = sum(tanh(x)); g(x) = sum(tanh(1.01 * x)); locate(g, f, f32([1, 2, 3])).first
    """
