"""The primitive ops: all that a device has to implement.

Operands of one primitive share a dtype (but for the condition of `select`), and none has an edge
case left in it: the lowering has already dealt with those, once, for every device.

A narrow float is only ever moved (`select`, `copy`, `bitcast`, views) or converted: to f32, or
from f32 or f64.
"""

# input      attr: its position
# constant   attr: a host array. It is a kernel's argument, so other numbers reuse the kernel.
# literal    attr: an int, or a float's hex. It is part of the kernel's text.
# index      attr: strides. The i64 sum of each coordinate times its stride.
# size       attr: numbers, some of them symbols. It is for exporters, and no device sees it.
LEAVES = frozenset({"input", "constant", "literal", "index", "size"})

# Every device gives the same bits for these.
EXACT = frozenset(
    {"add", "sub", "mul", "neg"}  # Integers wrap.
    | {"div", "abs", "sqrt", "floor", "ceil", "trunc", "rint"}  # Floats only.
    | {"quot", "rem"}  # Integers only, toward zero. The divisor is neither 0 nor -1.
    | {"and", "or", "xor", "not"}  # Integers and bool.
    | {"shl", "shr"}  # The count is within the width. `shr` keeps the sign of a signed dtype.
    | {"eq", "ne", "lt", "le"}  # Not on bool.
    | {"maximum", "minimum"}  # Not on bool. NaN wins, and -0 is below +0.
    | {"select", "bitcast"}
    | {"copy"}  # Its operand, broadcast to its own shape.
    | {"convert"}  # C's cast, never to bool. A float is within the range of its integer target.
)

# Functions under NumPy's names. Only `power` takes integers. attr: the accuracy at which our own
# maths library is to compute one, or None for the device's.
LIBRARY = frozenset(
    {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "power", "hypot", "fmod"}
    | {"logaddexp"}
    | {"sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"}
    | {"sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"}
)

ELEMENTWISE = EXACT | LIBRARY

# Each reduction and the primitive that it folds with. attr: the axes, which stay with size 1.
# The operand is never empty or bool; `sum` and `prod` see only f64, i64 and u64, in any order.
REDUCTIONS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}

# No device sees these two: `kernels.summation` builds them from the rest. They take any float and
# give the exact value as an f64: the nearest at a precision of 53 bits, and else rounded to odd.
# exact_sum      args: the terms, the precision as a literal, and perhaps a divisor for each row
# exact_cumsum   attr: the axis, the terms' dtype and the precision
REDUCTIONS["exact_sum"] = "add"

FUSIBLE = ELEMENTWISE | REDUCTIONS.keys()

# The methods of Device that have these names say what each does.
VIEWS = frozenset({"reshape", "transpose", "broadcast", "slice", "diagonal"})
OPAQUE = frozenset({"concatenate", "gather", "scatter", "sort", "argsort", "cumsum", "matmul"})

# Work that the host directs, such as a loop over tiles. attr: the function that a plan calls.
OPAQUE |= {"routine"}
