"""The primitives that no op's record spells for ONNX."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

from tensorsh.bridges.onnx_model.builder import Value
from tensorsh.core import dim
from tensorsh.core.dtypes import DType, i64, unsigned
from tensorsh.kernels.node import Node

_FIRST = int(i64.min)


def _is_negative(x: Value) -> Value:
    """The sign bit, which ONNX cannot read: that of a zero shows in its reciprocal."""
    return (x < 0) | (1 / x < 0)


def _copysign(a: Value, b: Value) -> Value:
    return a.op("Abs") * (1 - 2 * _is_negative(b).to(a.dtype))


def _binade(x: Value) -> Value:
    """The logarithm may be off by one. Subnormals give zero, as their bits do."""
    x = x.op("Abs")
    exponent = (x.op("Log") / math.log(2)).op("Floor").op("Min", x.dtype.bias)
    near = x.graph.op("Pow", x.graph.scalar(2, x.dtype), exponent)
    power = (near > x).where(near / 2, (near * 2 > x).where(near, near * 2))
    return (x < x.dtype.smallest_normal).where(0, (x < math.inf).where(power, math.inf))


def _shift(a: Value, count: Value, direction: str) -> Value:
    """BitShift takes no sign."""
    dtype, word = a.dtype, unsigned(a.dtype)
    fill = 0 - (a < 0).to(dtype) if direction == "RIGHT" and dtype.kind == "int" else None
    bits = (a.op("BitwiseXor", fill) if fill else a).to(word)
    shifted = bits.op("BitShift", count.to(word), direction=direction).to(dtype)
    return shifted.op("BitwiseXor", fill) if fill else shifted


def _log1p(x: Value) -> Value:
    """The quotient undoes the rounding of `1 + x`."""
    grown = x + 1
    return (grown.eq(1) | x.eq(math.inf)).where(x, grown.op("Log") * (x / (grown - 1)))


def _expm1(x: Value) -> Value:
    """The same correction, the other way round."""
    grown = x.op("Exp")
    corrected = (x.op("Abs") < 1).where((grown - 1) * (x / grown.op("Log")), grown - 1)
    return grown.eq(1).where(x, corrected)


def _arctan2(y: Value, x: Value) -> Value:
    rise, run = y.op("Abs"), x.op("Abs")
    angle = rise.eq(run).where((rise > 0).to(x.dtype), rise / run).op("Atan")
    return _copysign(_is_negative(x).where(math.pi - angle, angle), y)


def _hypot(a: Value, b: Value) -> Value:
    a, b = a.op("Abs"), b.op("Abs")
    large, small = a.op("Max", b), a.op("Min", b)
    ratio = large.eq(0).where(large, small / large)
    return (a.eq(math.inf) | b.eq(math.inf)).where(math.inf, large * (1 + ratio * ratio).op("Sqrt"))


def _logaddexp(a: Value, b: Value) -> Value:
    excess = _log1p((a - b).op("Abs").op("Neg").op("Exp"))
    return a.op("Max", b) + a.eq(b).where(math.log(2), excess)


def _slice(node: Node, x: Value) -> Value:
    """A backward slice is taken forward and then reversed, as no end can say `before the first`."""
    forward, backward = [], []
    for axis, (steps, size) in enumerate(zip(node.ranges, node.args[0].shape, strict=True)):
        count, first, step = dim.length(steps), steps.start, steps.step
        bounds = (first, first + count * step, step)
        if step < 0:
            bounds = (first + (count - 1) * step, first + 1, 1)
            backward.append((-1, _FIRST, axis, step))
        if not dim.same(bounds, (0, size, 1)):
            forward.append((bounds[0], bounds[1], axis, bounds[2]))
    for rows in filter(None, (forward, backward)):
        x = x.op("Slice", *zip(*rows, strict=True))
    return x


def _gather(node: Node, x: Value, *indices: Value) -> Value:
    if len(indices) == 1:
        return x.op("Gather", indices[0])
    shape = node.shape[: max(index.ndim for index in node.args[1:])]
    columns = [index.op("Expand", shape).op("Unsqueeze", [-1]) for index in indices]
    return x.op("GatherND", x.graph.op("Concat", *columns, axis=-1))


ON_VALUES: dict[str, Callable[..., Value]] = {
    "neg": lambda x: 0 - x if x.dtype.kind == "uint" else x.op("Neg"),
    "rem": lambda a, b: a - a / b * b,  # Runtimes take an integer `fmod` through a float.
    "shl": lambda a, b: _shift(a, b, "LEFT"),
    "shr": lambda a, b: _shift(a, b, "RIGHT"),
    "trunc": lambda x: _copysign(x.op("Abs").op("Floor"), x),
    "exp2": lambda x: x.graph.op("Pow", x.graph.scalar(2, x.dtype), x),
    "log2": lambda x: x.op("Log") / math.log(2),
    "log10": lambda x: x.op("Log") / math.log(10),
    "log1p": _log1p,
    "expm1": _expm1,
    "arctan2": _arctan2,
    "hypot": _hypot,
    "logaddexp": _logaddexp,
}
ON_NODES: dict[str, Callable[..., Value]] = {
    "convert": lambda node, x: x.to(node.dtype),
    "slice": _slice,
    "gather": _gather,
}


def positions(node: Node, scalar: Callable[..., Value]) -> Value:
    """The `index` primitive."""
    parts = [
        scalar(0).op("Range", size, 1).op("Reshape", [size, *[1] * after], allowzero=1) * stride
        for after, (size, stride) in enumerate(
            zip(node.shape[::-1], node.strides[::-1], strict=True)
        )
        if not dim.same(size, 1)
    ]
    return reduce(Value.__add__, parts or [scalar(0)]).op("Reshape", node.shape, allowzero=1)


def without_bits(node: Node) -> tuple[Callable[..., Value], list[Node]] | None:
    """This opset has no bitcast. Where bits only serve to reach a float's sign or exponent, this
    gives a function that does the same, and its operands."""
    if node.op == "le" and (x := _float_of(node.args[1])):
        return (_is_negative, [x]) if _is_literal(node.args[0], x.dtype.sign_mask) else None
    if node.op != "bitcast":
        return None
    (source,), dtype = node.args, node.dtype
    if dtype.is_integer and source.dtype.is_integer:
        return lambda x: x.to(dtype), [source]
    if dtype.is_narrow or not dtype.is_float:
        return None
    if x := _masked(source, dtype.max_code + 1, dtype):
        return _binade, [x]
    if source.op == "or":
        masks = (dtype.sign_mask - 1, dtype.sign_mask)
        parts = [_masked(x, mask, dtype) for x, mask in zip(source.args, masks, strict=True)]
        return (_copysign, list(filter(None, parts))) if all(parts) else None
    return None


def _masked(node: Node, mask: int, dtype: DType) -> Node | None:
    x = _float_of(node.args[0]) if node.op == "and" and _is_literal(node.args[1], mask) else None
    return x if x and x.dtype is dtype else None


def _float_of(bits: Node) -> Node | None:
    x = bits.args[0] if bits.op == "bitcast" and bits.dtype.kind == "uint" else None
    return x if x and x.dtype.is_float and not x.dtype.is_narrow else None


def _is_literal(node: Node, value: int) -> bool:
    return node.op == "literal" and node.text == value
