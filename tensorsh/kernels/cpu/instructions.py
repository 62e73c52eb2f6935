"""Each exact primitive as LLVM instructions. None has a fast-math flag, so no bit can change."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorsh.core.dtypes import DType, bool_
from tensorsh.kernels.cpu.assembly import Assembly, Value, constant, element_of, word
from tensorsh.kernels.primitives import Primitive
from tensorsh.kernels.program import Program

# For a float, a signed integer, and an unsigned integer or a bool.
_BINARY: dict[Primitive, tuple[str, ...]] = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "", ""),
    "quot": ("", "sdiv", "udiv"),
    "rem": ("", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
}
_INTRINSICS: dict[Primitive, tuple[str, ...]] = {
    "maximum": ("maximum", "smax", "umax"),
    "minimum": ("minimum", "smin", "umin"),
    "abs": ("fabs",),
    "sqrt": ("sqrt",),
    "fma": ("fma",),
    "floor": ("floor",),
    "ceil": ("ceil",),
    "trunc": ("trunc",),
    "rint": ("rint",),
}


def instruction(
    code: Assembly, op: Primitive, dtype: DType, source: DType, args: Sequence[Value]
) -> Value:
    """`dtype` is the result's, and `source` the last operand's."""
    column = 0 if source.is_float else 1 if source.kind == "int" else 2
    x = args[0]
    if op in _BINARY:
        return code.binary(_BINARY[op][column], x, args[1])
    if op in _INTRINSICS:
        return code.intrinsic(_INTRINSICS[op][column], *args)
    match op:
        case "neg" if source.is_float:
            return code.emit(x.element, x.lanes, f"fneg {x}")
        case "neg":
            return code.binary("mul", x, -1)
        case "not":
            return code.binary("xor", x, 1 if source is bool_ else -1)
        case "select":
            return code.select(*args)
        case "bitcast":
            return code.cast("bitcast", x, element_of(dtype))
        case "zero_halves":
            halves = code.emit("i16", 2 * x.lanes, f"bitcast {x} to <{2 * x.lanes} x i16>")
            masks = code.cast("sext", code.binary("icmp eq", halves, 0), "i16")
            return code.emit(x.element, x.lanes, f"bitcast {masks} to {x.type}")
        case "pack":
            return code.cast("bitcast", code.cast("fptrunc", x, "half"), "i16")
        case "unpack":
            return code.cast("fpext", code.cast("bitcast", x, "half"), "float")
    assert op == "convert", op
    return code.cast(_conversion(source, dtype), x, element_of(dtype))


def bounded(code: Assembly, op: Primitive, x: Value, bound: float) -> Value:
    """A float `maximum` or `minimum` with a literal. On x86 that is one instruction, not five."""
    assert not math.isnan(bound)
    wins_ties = bound == 0 and (math.copysign(1, bound) > 0) == (op == "maximum")
    comparison = {"maximum": "ol", "minimum": "og"}[op] + ("e" if wins_ties else "t")
    limit = constant(bound, x.element, x.lanes)
    return code.select(code.binary(f"fcmp {comparison}", x, limit), limit, x)


def to_key(code: Assembly, op: Primitive, dtype: DType, x: Value) -> Value:
    """An integer in the order of the float, with every NaN at the end that wins the `max` or `min`.

    Folding these takes one cycle each, where IEEE's `maximum` takes a chain of five instructions.
    """
    key = _reflect_negatives(code, dtype, code.cast("bitcast", x, f"i{dtype.bits}"))
    return code.binary("sub" if op == "max" else "add", key, (1 << dtype.fraction_bits) - 1)


def from_key(code: Assembly, op: Primitive, dtype: DType, key: Value) -> Value:
    key = code.binary("add" if op == "max" else "sub", key, (1 << dtype.fraction_bits) - 1)
    return code.cast("bitcast", _reflect_negatives(code, dtype, key), element_of(dtype))


def _reflect_negatives(code: Assembly, dtype: DType, bits: Value) -> Value:
    signs = code.binary("ashr", bits, dtype.bits - 1)
    return code.binary("xor", bits, code.binary("and", signs, dtype.sign_mask - 1))


def slow_path(
    code: Assembly, program: Program, needed: Value, usual: Value, *operands: Value
) -> Value:
    """Run a program on the lanes that need it, one by one, which keeps the code short."""
    if usual.lanes == 1:
        return code.rarely(needed, usual, lambda: program_code(code, program, operands)[0])

    def each_lane() -> Value:
        carried = [usual]
        with code.loop(word(0), word(usual.lanes), word(1), carried) as lane:
            scalars = [
                code.emit(x.element, 1, f"extractelement {x}, {lane}")
                for x in (needed, usual, *operands)
            ]
            insertion = f"insertelement {carried[0]}, {slow_path(code, program, *scalars)}, {lane}"
            carried[0] = code.emit(usual.element, usual.lanes, insertion)
        return carried[0]

    mask = code.emit(f"i{needed.lanes}", 1, f"bitcast {needed} to i{needed.lanes}")
    return code.rarely(code.binary("icmp ne", mask, 0), usual, each_lane)


def program_code(code: Assembly, program: Program, operands: Sequence[Value]) -> list[Value]:
    """The outputs of an elementwise program. A scalar operand stands in every lane."""
    lanes = max(x.lanes for x in operands)
    values: list[Value] = []
    for step in program.steps:
        op, dtype, args, _ = step
        if op == "input":
            values.append(code.splat(operands[step.position], lanes))
        elif op == "literal":
            values.append(constant(step.value, element_of(dtype), lanes))
        else:
            source = program.steps[args[-1]].dtype
            values.append(instruction(code, op, dtype, source, [values[arg] for arg in args]))
    return [values[at] for at in program.outputs]


def _conversion(source: DType, target: DType) -> str:
    signed = (target if source.is_float else source).kind == "int"
    widens = source is bool_ or target.bits > source.bits
    if source.is_float and target.is_float:
        return "fpext" if widens else "fptrunc"
    if source.is_float:
        return "fptosi" if signed else "fptoui"
    if target.is_float:
        return "sitofp" if signed else "uitofp"
    return ("sext" if signed else "zext") if widens else "trunc"
