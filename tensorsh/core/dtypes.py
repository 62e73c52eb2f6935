"""The dtype table, and the rule that two dtypes meet by. Needs no NumPy."""

from __future__ import annotations

import math
import re
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from tensorsh.core.errors import TensorshError
from tensorsh.core.services import service
from tensorsh.core.tracebacks import entry_point

if TYPE_CHECKING:
    from tensorsh.ir.tensor import Tensor

Kind = Literal["bool", "int", "uint", "float", "complex"]

# What a float format does with its last codes:
#   ieee    the top exponent holds inf and NaN
#   fn      no inf; all ones is NaN
#   fnuz    no inf and no -0; the code of -0 is NaN
#   inf     no NaN; all ones is inf
#   finite  every code is a number
#   scale   an unsigned power of two; all ones is NaN
Specials = Literal["ieee", "fn", "fnuz", "inf", "finite", "scale"]


def _usual_bias(exponent_bits: int, specials: Specials) -> int:
    return (1 << (exponent_bits - 1)) - (specials != "fnuz")


class DType:
    """An element type. There is one instance of each, so `is` compares them."""

    def __init__(
        self,
        name: str,
        long_name: str,
        kind: Kind,
        bits: int,
        fraction_bits: int = 0,
        specials: Specials = "ieee",
        bias: int | None = None,
        subnormals: bool = True,
    ) -> None:
        self.name = name
        self.long_name = long_name  # Its name in NumPy or ml_dtypes.
        self.kind = kind
        self.bits = bits
        self.fraction_bits = fraction_bits
        self.specials = specials
        self.subnormals = subnormals  # Without them, every code with a zero exponent is zero.
        self.exponent_bits = bits - fraction_bits - (specials != "scale")
        self.bias = _usual_bias(self.exponent_bits, specials) if bias is None else bias
        self.itemsize = 4 if 16 < bits < 32 else (bits + 7) // 8
        self.is_float = kind == "float"
        self.is_integer = kind in ("int", "uint")
        self.is_complex = kind == "complex"
        self.is_inexact = self.is_float or self.is_complex
        self.part = self  # The dtype of its real part.
        self.is_narrow = self.is_float and name not in ("f32", "f64")
        # Narrow floats are stored as unsigned words on every device: no library then computes on
        # them by its own rules, and ml_dtypes is needed only to hand them to Python.
        self.storage = f"uint{8 * self.itemsize}" if self.is_narrow else long_name

    def __repr__(self) -> str:
        return self.name

    @entry_point
    def __call__(self, x: Any, /) -> Tensor:
        """`x` cast to this dtype."""
        result: Tensor = service("call_from_python")(self, x)
        return result

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return (named, (self.name,)) if self.name in BY_NAME else (_float_format, self.format)

    @property
    def format(self) -> tuple[int, int, Specials, int, bool]:
        """All that defines a float."""
        return self.exponent_bits, self.fraction_bits, self.specials, self.bias, self.subnormals

    @property
    def has_inf(self) -> bool:
        return self.is_inexact and self.specials in ("ieee", "inf")

    @property
    def has_nan(self) -> bool:
        return self.is_inexact and self.specials not in ("inf", "finite")

    @property
    def sign_mask(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def max_code(self) -> int:
        """The bits of the largest finite float."""
        all_ones = (1 << (self.exponent_bits + self.fraction_bits)) - 1
        reserved = {"ieee": 1 << self.fraction_bits, "fn": 1, "inf": 1, "scale": 1}
        return all_ones - reserved.get(self.specials, 0)

    @property
    def nan_code(self) -> int:
        if self.specials == "ieee":
            return self.max_code + 1 + (1 << (self.fraction_bits - 1))
        return self.max_code + 1

    @property
    def eps(self) -> float:
        return math.ldexp(1.0, -self.fraction_bits)

    @property
    def smallest_normal(self) -> float:
        return math.ldexp(1.0, (self.specials != "scale") - self.bias)

    @property
    def smallest_subnormal(self) -> float:
        return self.smallest_normal * (self.eps if self.subnormals else 1)

    @property
    def max(self) -> int | float:
        """The largest finite value, or part of one."""
        if self.is_complex:
            return self.part.max
        if not self.is_float:
            return 1 if self.kind == "bool" else (1 << (self.bits - (self.kind == "int"))) - 1
        exponent, fraction = divmod(self.max_code, 1 << self.fraction_bits)
        return math.ldexp(1 + fraction * self.eps, exponent - self.bias)

    @property
    def min(self) -> int | float:
        """The lowest finite value."""
        if self.is_inexact:
            return self.smallest_normal if self.specials == "scale" else -self.max
        return -self.max - 1 if self.kind == "int" else 0

    def spacing(self, value: float) -> float:
        """One ULP at a finite value: the gap to the next float away from zero."""
        if abs(value) < self.smallest_normal:
            return self.smallest_subnormal
        _, exponent = math.frexp(value)
        return math.ldexp(self.eps, exponent - 1)


bool_ = DType("bool", "bool", "bool", 8)
i8, i16, i32, i64 = (DType(f"i{n}", f"int{n}", "int", n) for n in (8, 16, 32, 64))
u8, u16, u32, u64 = (DType(f"u{n}", f"uint{n}", "uint", n) for n in (8, 16, 32, 64))
f64 = DType("f64", "float64", "float", 64, 52)
f32 = DType("f32", "float32", "float", 32, 23)
tf32 = DType("tf32", "tf32", "float", 19, 10)
f16 = DType("f16", "float16", "float", 16, 10)
bf16 = DType("bf16", "bfloat16", "float", 16, 7)
f8e4m3 = DType("f8e4m3", "float8_e4m3fn", "float", 8, 3, "fn")
f8e5m2 = DType("f8e5m2", "float8_e5m2", "float", 8, 2)
f8e4m3fnuz = DType("f8e4m3fnuz", "float8_e4m3fnuz", "float", 8, 3, "fnuz")
f8e5m2fnuz = DType("f8e5m2fnuz", "float8_e5m2fnuz", "float", 8, 2, "fnuz")
f8e8m0 = DType("f8e8m0", "float8_e8m0fnu", "float", 8, 0, "scale")
f6e2m3 = DType("f6e2m3", "float6_e2m3fn", "float", 6, 3, "finite")
f6e3m2 = DType("f6e3m2", "float6_e3m2fn", "float", 6, 2, "finite")
f4e2m1 = DType("f4e2m1", "float4_e2m1fn", "float", 4, 1, "finite")
c64 = DType("c64", "complex64", "complex", 64, f32.fraction_bits, bias=f32.bias)
c128 = DType("c128", "complex128", "complex", 128, f64.fraction_bits, bias=f64.bias)
c64.part, c128.part = f32, f64

INTEGERS = (i8, u8, i16, u16, i32, u32, i64, u64)
# Both tuples run from small to large, which is the order that promotion tries them in.
FLOATS = (f4e2m1, f6e2m3, f6e3m2, f8e4m3, f8e5m2, f8e4m3fnuz, f8e5m2fnuz, f16, bf16, f32, f64)
ALL = (bool_, *INTEGERS, *FLOATS, f8e8m0)  # The real ones among the standard dtypes.
STANDARD = (*ALL, c64, c128)  # All that NumPy or ml_dtypes has too.
BY_NAME = {name: dtype for dtype in (*STANDARD, tf32) for name in (dtype.name, dtype.long_name)}


_FP_OPTION = r",(?:bias=\d{1,3}|(?:inf|nan|subnormals|negative_zero)=(?:True|False))"


def named(name: str) -> DType:
    """A custom float's name is the call of `fp` that makes it."""
    if call := re.fullmatch(rf"fp\((\d\d?),(\d\d?)((?:{_FP_OPTION})*)\)", name.replace(" ", "")):
        pairs = (option.split("=") for option in call[3].split(",")[1:])
        options: dict[str, Any] = {k: int(v) if k == "bias" else v == "True" for k, v in pairs}
        return fp(int(call[1]), int(call[2]), **options)
    if name not in BY_NAME:
        names = " ".join(map(str, (*STANDARD, tf32)))
        raise TensorshError(f"tensorsh has no dtype {name}", f"the dtypes are {names}")
    return BY_NAME[name]


def fp(
    exponent_bits: int,
    fraction_bits: int,
    bias: int | None = None,
    inf: bool = True,
    nan: bool = True,
    subnormals: bool = True,
    negative_zero: bool = True,
) -> DType:
    """Any signed float format that f32 can hold. Equal parameters give the same dtype."""
    if not (1 <= exponent_bits <= f32.exponent_bits and 0 <= fraction_bits <= f32.fraction_bits):
        raise TensorshError(
            "a float format has 1 to 8 exponent bits and 0 to 23 fraction bits, "
            f"not {exponent_bits} and {fraction_bits}"
        )
    if not negative_zero and (inf or not nan):
        raise TensorshError("a format without -0 uses that code for NaN, and has no inf")
    if inf and nan and not fraction_bits:
        raise TensorshError("a format needs a fraction bit to tell inf from NaN")
    specials: Specials = ("ieee" if nan else "inf") if inf else "fn" if nan else "finite"
    specials = specials if negative_zero else "fnuz"
    bias = _usual_bias(exponent_bits, specials) if bias is None else bias
    if not 1 <= bias <= 150 - fraction_bits:
        raise TensorshError(
            f"with {fraction_bits} fraction bits, the bias is from 1 to {150 - fraction_bits}, "
            f"not {bias}"
        )
    return _float_format(exponent_bits, fraction_bits, specials, bias, subnormals)


@cache
def _float_format(
    exponent_bits: int, fraction_bits: int, specials: Specials, bias: int, subnormals: bool
) -> DType:
    options = [f"bias={bias}"] * (bias != _usual_bias(exponent_bits, specials))
    options += ["inf=False"] * (specials not in ("ieee", "inf"))
    options += ["nan=False"] * (specials in ("inf", "finite"))
    options += ["subnormals=False"] * (not subnormals)
    options += ["negative_zero=False"] * (specials == "fnuz")
    name = f"fp({', '.join([str(exponent_bits), str(fraction_bits), *options])})"
    bits = 1 + exponent_bits + fraction_bits
    dtype = DType(name, name, "float", bits, fraction_bits, specials, bias, subnormals)
    if dtype.max_code < 1 << fraction_bits:
        raise TensorshError(f"{name} has no normal value", "give it another exponent bit")
    if dtype.max > f32.max:
        raise TensorshError(f"{name} has values past the range of f32", "give it a larger `bias=`")
    return next((known for known in (*FLOATS, tf32) if known.format == dtype.format), dtype)


def unsigned(dtype: DType) -> DType:
    """The unsigned integer dtype of the same size."""
    return BY_NAME[f"u{8 * dtype.itemsize}"]


def signed(dtype: DType) -> DType:
    return BY_NAME[f"i{8 * dtype.itemsize}"]


def complex_of(dtype: DType) -> DType:
    """The complex dtype that floats of this one become. Integers become c128."""
    return c64 if dtype.is_inexact and dtype.part is not f64 else c128


def widest(dtype: DType) -> DType:
    return c128 if dtype.is_complex else f64


def holds(outer: DType, inner: DType) -> bool:
    """Whether every value of `inner` is exactly a value of `outer`."""
    if outer is inner:
        return True
    if outer.is_complex or inner.is_complex:
        return outer.is_complex and holds(outer.part, inner.part)
    if not (outer.min <= inner.min and inner.max <= outer.max):
        return False
    if not inner.is_float:
        return not outer.is_float or (inner.max <= 2 / outer.eps and outer.smallest_subnormal <= 1)
    return (
        outer.is_float
        and outer.fraction_bits >= inner.fraction_bits
        and outer.smallest_subnormal <= inner.smallest_subnormal
        and outer.spacing(inner.smallest_normal) <= inner.spacing(inner.smallest_normal)
        and outer.has_inf >= inner.has_inf
        and outer.has_nan >= inner.has_nan
        and (outer.specials != "fnuz" or inner.specials == "fnuz")
    )


@cache
def promote(a: DType, b: DType) -> DType:
    """The dtype that tensors of these two dtypes give together."""
    if a is b or b is bool_:
        return a
    if a is bool_:
        return b
    if a.is_complex or b.is_complex:
        return complex_of(promote(a.part, b.part))
    if a.is_float != b.is_float:
        return a if a.is_float else b
    for candidate in (a, b, *FLOATS) if a.is_float else INTEGERS:
        if holds(candidate, a) and holds(candidate, b):
            return candidate
    raise TensorshError(
        f"no integer dtype holds both {a} and {b}",
        "cast one side first, as in `i64(x)` or `u64(x)`",
    )
