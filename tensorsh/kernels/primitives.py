"""The primitive ops: all that a device has to implement.

Operands of one primitive share a dtype (except the condition of `select`), and none has an edge
case left in it: the lowering has already dealt with those, once, for every device.

A narrow float is only ever moved (`select`, `copy`, `bitcast`, views) or converted: to f32, or
from f32 or f64.

A complex value is only ever moved outside kernels (views, `concatenate`, `gather`, `scatter`,
`routine`). `real` and `imag` view its parts, and `complex` joins two of one shape.

`attributes` says what each carries beside its operands, and `verifier` checks these rules.
"""

from typing import Literal, get_args

Leaf = Literal[
    "input",
    "constant",  # A kernel's argument, so other numbers reuse the kernel.
    "literal",  # Part of the kernel's text.
    "index",  # The i64 sum of each coordinate times its stride.
    "size",  # Numbers, some of them symbols. It is for exporters, and no device sees it.
]

# Every device gives the same bits for these.
Arithmetical = Literal["add", "sub", "mul", "neg"]  # Integers wrap.
OnFloats = Literal["div", "abs", "sqrt", "floor", "ceil", "trunc", "rint"]
Division = Literal["quot", "rem"]  # Of integers, toward zero. The divisor is neither 0 nor -1.
Shift = Literal["shl", "shr"]  # The count is within the width. `shr` keeps a signed dtype's sign.
Logical = Literal["and", "or", "xor", "not"]  # On integers and bool.
Comparison = Literal["eq", "ne", "lt", "le"]
Extreme = Literal["maximum", "minimum"]  # NaN wins, and -0 is below +0.
Move = Literal[
    "select",
    "bitcast",
    "copy",  # Its operand, broadcast to its own shape.
    "convert",  # C's cast, never to bool. A float is within the range of its integer target.
]
Exact = Literal[Arithmetical, OnFloats, Division, Shift, Logical, Comparison, Extreme, Move]

# Functions under NumPy's names. Only `power` takes integers.
Exponential = Literal["exp", "exp2", "expm1", "log", "log2", "log10", "log1p"]
Circular = Literal["sin", "cos", "tan", "arcsin", "arccos", "arctan"]
Hyperbolic = Literal["sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"]
OfTwo = Literal["power", "hypot", "fmod", "logaddexp", "arctan2"]
Library = Literal[Exponential, Circular, Hyperbolic, OfTwo]

# The reduced axes stay with size 1. The operand is never empty or bool. `sum` and `prod` add and
# multiply in any order.
#
# No device sees `exact_sum` or `exact_cumsum`: `kernels.summation` builds them from the rest. They
# take any float. `exact_cumsum` rounds to that dtype. `exact_sum` gives an f64: the nearest at a
# precision of 53 bits, and else rounded to odd. Its operands are the terms, the precision as a
# literal, and perhaps a divisor for each row.
Reduction = Literal["sum", "prod", "max", "min", "exact_sum"]

# The methods of Device that have these names say what each does.
View = Literal["reshape", "transpose", "broadcast", "slice", "diagonal", "windows", "real", "imag"]
Opaque = Literal[
    "concatenate", "gather", "scatter", "sort", "argsort", "cumsum", "matmul", "complex"
]
# Work that the host directs, such as a loop over tiles.
Hosted = Literal["exact_cumsum", "routine"]

# Steps that exist only within a kernel, on its way to one device's code. Each is described where
# it is made: in `program`, `cpu.tables`, `legalize` and `gpu.expressions`.
InKernel = Literal["slow_path", "lookup", "pack", "unpack", "zero_halves", "round_bf16", "top_half"]
Fused = Literal["fma"]  # Rounded once. Only the programs of `Device.recur` have it.
# The running sum of f64 along a kernel's one axis, from +0. It adds in any order, so long as each
# partial sum is of consecutive terms. Only the kernels of `kernels.summation` have it.
Scan = Literal["scan"]

# A lowering's `check` becomes a guard before any pass sees it.
Primitive = Literal[
    Leaf, Exact, Library, Reduction, View, Opaque, Hosted, InKernel, Fused, Scan, "check"
]

LEAVES: frozenset[Primitive] = frozenset(get_args(Leaf))
EXACT: frozenset[Primitive] = frozenset(get_args(Exact))
COMPARISONS: frozenset[Primitive] = frozenset(get_args(Comparison))
LIBRARY: frozenset[Primitive] = frozenset(get_args(Library))
VIEWS: frozenset[Primitive] = frozenset(get_args(View))
OPAQUE: frozenset[Primitive] = frozenset(get_args(Opaque) + get_args(Hosted))
# Each reduction, and the primitive that it folds with.
REDUCTIONS: dict[Primitive, Primitive] = {
    "sum": "add",
    "prod": "mul",
    "max": "maximum",
    "min": "minimum",
    "exact_sum": "add",
}
ELEMENTWISE = EXACT | LIBRARY
FUSIBLE = ELEMENTWISE | frozenset(REDUCTIONS)
