"""What each operator means: a built-in for numeric values, and Python's sense for the others."""

from __future__ import annotations

import operator
from typing import Any

from tensorsh.core import limits
from tensorsh.core.dim import Dim
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Container, Encoded, Report
from tensorsh.ir.tensor import Tensor
from tensorsh.language.builtins import table
from tensorsh.runtime.context import Context
from tensorsh.runtime.values import NUMBER_TYPES, Function, describe

UNARY = {"-": "negative", "+": "positive", "~": "invert"}
BINARY = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "//": "floor_divide",
    "%": "remainder",
    "**": "power",
    "@": "matmul",
    "&": "bitwise_and",
    "|": "bitwise_or",
    "^": "bitwise_xor",
    "<<": "left_shift",
    ">>": "right_shift",
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_NUMERIC = (Tensor, list, *NUMBER_TYPES, complex, Dim)


def unary(context: Context, symbol: str, x: Any) -> Any:
    if symbol == "not":
        return not truth(context, x)
    if not isinstance(x, _NUMERIC):
        raise TensorshError(f"`{symbol}` cannot be applied to {describe(x)}")
    return _numeric(context, UNARY[symbol], x)


def binary(context: Context, symbol: str, a: Any, b: Any) -> Any:
    if symbol not in BINARY:
        found = _is(a, b) if symbol.startswith("is") else _contains(context, b, a)
        return found != ("not" in symbol)
    if isinstance(a, _NUMERIC) and isinstance(b, _NUMERIC):
        return _numeric(context, BINARY[symbol], a, b)
    if symbol == "@" and (isinstance(a, Encoded) or isinstance(b, Encoded)):
        return context.apply("matmul", a, b)
    if symbol == "+" and {type(a), type(b)} == {list, tuple}:
        hint = "tuples join, as in `x.shape + (1,)`, and lists add element by element"
        raise TensorshError("`+` on a tuple and a list could mean two things", hint)
    if all(isinstance(x, Tensor | list | tuple | range) for x in (a, b)) and {type(a), type(b)} & {
        Tensor,
        list,
    }:
        return _numeric(context, BINARY[symbol], a, b)
    if symbol in ("==", "!="):
        return _equal(context, a, b) == (symbol == "==")
    return _on_sequences(symbol, a, b)


def augmented(context: Context, symbol: str, a: Any, b: Any) -> Any:
    """The new value of `a` after `a += b` and the like. As in NumPy, a tensor keeps its dtype."""
    result = binary(context, symbol, a, b)
    if type(a) is not Tensor or result.dtype is a.dtype:
        return result
    whole = a.dtype.is_integer and result.dtype.is_integer
    if not (whole or a.dtype.is_complex or (a.dtype.is_float and not result.dtype.is_complex)):
        raise TensorshError(
            f"`{symbol}=` keeps the dtype {a.dtype}, which cannot hold its {result.dtype} result",
            f"write `x = x {symbol} y` to let the dtype change",
        )
    return context.apply("cast", result, a.dtype)


def truth(context: Context, value: Any) -> bool:
    """The truth of a condition. In graph mode, a tensor's makes the graph run this far."""
    if isinstance(value, list) and value and not isinstance(value[0], str):
        value = context.tensor(value)
    if isinstance(value, Tensor) and value.size != 1:
        raise TensorshError(
            f"a condition needs one element, but this has shape {value.shape}",
            "reduce it with `all(x)` or `any(x)`; combine elementwise with `&`, `|` and `~`",
        )
    if isinstance(value, Report) and not hasattr(value, "__bool__"):
        raise value.no_verdict()
    if isinstance(value, Function):
        raise TensorshError(f"{describe(value)} is neither true nor false", "call it")
    return bool(value)


def _numeric(context: Context, name: str, *operands: Any) -> Any:
    function = table.find(name)
    assert function is not None and function.op is not None
    exact = context.interpreter is context.runtime and function.op.on_numbers
    if exact and type(operands[0]) in NUMBER_TYPES and type(operands[-1]) in NUMBER_TYPES:
        result = exact(*operands)
        if result is not NotImplemented:
            return result
    return function.call(context, operands, {})


def _is(a: Any, b: Any) -> bool:
    if type(a) is type(b) is Tensor:
        raise TensorshError("tensors are values, and have no identity", "compare them with `==`")
    if Dim in (type(a), type(b)) and {type(a), type(b)} <= {Dim, int}:
        return bool(a == b)
    return a is b or (type(a) is type(b) and type(a) in (int, str) and a == b)


def _equal(context: Context, a: Any, b: Any) -> bool:
    sequences = isinstance(a, tuple | list) and isinstance(b, tuple | list)
    if sequences:
        return len(a) == len(b) and all(_equal(context, x, y) for x, y in zip(a, b, strict=True))
    if isinstance(a, _NUMERIC) and isinstance(b, _NUMERIC):
        return truth(context, _numeric(context, "equal", a, b))
    return bool(a == b)


def _contains(context: Context, owner: Any, value: Any) -> bool:
    if isinstance(owner, Tensor):
        return bool(context.apply("any", context.apply("equal", owner, value)))
    if isinstance(owner, list | tuple):
        return any(_equal(context, item, value) for item in owner)
    if isinstance(owner, range) and isinstance(value, Tensor | int | float):
        number = value.item() if isinstance(value, Tensor) else value
        return number % 1 == 0 and int(number) in owner
    if isinstance(owner, str | Container) and isinstance(value, str):
        return value in owner
    raise TensorshError(f"cannot look for {describe(value)} in {describe(owner)}")


def _on_sequences(symbol: str, a: Any, b: Any) -> Any:
    """Strings and tuples join and repeat, so that `x.shape[:-1] + (4,)` is a shape."""
    if symbol == "*" and type(a) is int:
        a, b = b, a
    alike = any(isinstance(a, kind) and isinstance(b, kind) for kind in (str, tuple))
    if symbol in _ORDERINGS and alike and isinstance(a, str):
        return _ORDERINGS[symbol](a, b)
    joins, repeats = symbol == "+" and alike, symbol == "*" and type(b) is int
    if not isinstance(a, str | tuple) or not (joins or repeats):
        hint = (
            "convert with `str(x)`, `int(s)` or `float(s)`" if str in (type(a), type(b)) else None
        )
        raise TensorshError(
            f"`{symbol}` cannot be applied to {describe(a)} and {describe(b)}", hint
        )
    if (len(a) + len(b) if joins else len(a) * b) > limits.SEQUENCE_LENGTH:
        raise TensorshError(f"this is past the limit of {limits.SEQUENCE_LENGTH:,} items")
    return a + b if joins else a * max(0, min(b, limits.SEQUENCE_LENGTH))
