"""Each primitive as a CUDA expression. None relies on behaviour that C++ leaves undefined."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType, bf16, bool_, f16, f32, u16, u32
from tensorsh.kernels import maths
from tensorsh.kernels.gpu import exact_cases
from tensorsh.kernels.legalize import legalize
from tensorsh.kernels.node import Node, rewrite
from tensorsh.kernels.primitives import LIBRARY, Primitive
from tensorsh.kernels.program import Program, Step

_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "quot": "/", "rem": "%"},
    **{"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<="},
}
_WRAPPING = frozenset({"add", "sub", "mul", "neg", "shl", "power"})
_C_NAMES = {
    "abs": "fabs",
    "power": "pow",
    **{name: name.replace("arc", "a") for name in LIBRARY if name.startswith("arc")},
}
_CONVERSIONS = {
    "pack": "pack_f16({})",
    "unpack": "unpack_f16({})",
    "round_bf16": "round_bf16({})",
    "top_half": "(u16)(bit_cast<u32>({}) >> 16)",
}


def for_card(program: Program, architecture: int) -> Program:
    """Legalize a program. A card's fp8 conversions saturate, so they are not used."""
    program = Program.of(rewrite(maths.expand(program).graph(), exact_cases.corrected))
    legal = legalize(program, (f16, bf16) if architecture >= 80 else (f16,))
    return Program.of(rewrite(legal.graph(), _with_bf16_rounding))


def _with_bf16_rounding(node: Node) -> Node:
    """A card rounds an f32 to bf16 in place, in one instruction."""
    if node.op not in ("pack", "unpack") or node.format is not bf16:
        return node
    (operand,) = node.args
    if node.op == "pack":
        return Node("top_half", (Node("round_bf16", (operand,), f32),), u16)
    return (
        operand.args[0] if operand.op == "top_half" else (operand.convert(u32) << 16).bitcast(f32)
    )


def stored_type(dtype: DType) -> str:
    return "u8" if dtype is bool_ else dtype.name


def constant(value: int | float, dtype: DType) -> str:
    if not dtype.is_float:
        return f"({dtype}){int(value) % (1 << dtype.bits):#x}ull"
    with np.errstate(over="ignore"):
        stored = np.array(value, dtype.storage)
    if math.isfinite(stored):
        return float(stored).hex() + "f" * (dtype is f32)
    words = dtypes.unsigned(dtype)
    return f"bit_cast<{dtype}>({constant(int(stored.view(words.storage)), words)})"


def expression(step: Step, args: Sequence[str]) -> str:
    """The value of an elementwise step of a legalized program."""
    op, dtype = step.op, step.dtype
    if op == "bitcast":
        return f"bit_cast<{dtype}>({args[0]})"
    if op == "convert":
        return f"({dtype}){args[0]}"
    if op == "select":
        return "{} ? {} : {}".format(*args)
    if op == "slow_path":
        return (
            f"{args[0]} ? out_of_line({_lambda(step.program)}, {', '.join(args[2:])}) : {args[1]}"
        )
    if op in _CONVERSIONS:
        return _CONVERSIONS[op].format(*args)
    if op == "not":
        return f"!{args[0]}" if dtype is bool_ else f"({dtype})~{args[0]}"
    if op in _INFIX or op in ("neg", "maximum", "minimum") or not dtype.is_float:
        return arithmetic(op, dtype, args)
    return f"{_C_NAMES.get(op, op)}{'f' * (dtype is f32)}({', '.join(args)})"


def _lambda(program: Program) -> str:
    parameters, lines = {}, []
    for at, step in enumerate(program.steps):
        if step.op == "input":
            parameters[step.position] = f"{step.dtype} s{at}"
        elif step.op == "literal":
            value = constant(step.value, step.dtype)
            lines.append(f"const {step.dtype} s{at} = {value};")
        else:
            value = expression(step, [f"s{arg}" for arg in step.args])
            lines.append(f"const {step.dtype} s{at} = {value};")
    head = ", ".join(parameters[position] for position in sorted(parameters))
    return "\n".join([f"[]({head}) {{", *lines, f"return s{program.outputs[0]}; }}"])


def arithmetic(op: Primitive, dtype: DType, args: Sequence[str]) -> str:
    if dtype.is_integer and op in _WRAPPING:
        args = [f"(u{max(32, dtype.bits)}){arg}" for arg in args]
    if op == "neg":
        text = f"-{args[0]}"
    elif op in _INFIX:
        text = f"{args[0]} {_INFIX[op]} {args[1]}"
    else:
        text = f"{op}({', '.join(args)})"
    return f"({dtype})({text})" if dtype.is_integer else text
