"""Complex nodes and their parts. No kernel sees a complex value: devices only move them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

from tensorsh.compiler import views
from tensorsh.core.dtypes import DType, c64, complex_of, f32, f64
from tensorsh.core.errors import TensorshError
from tensorsh.kernels.node import Node, broadcast_shapes, literal
from tensorsh.kernels.primitives import FUSIBLE, Library

TAKE_A_PART = "take `real(x)`, `imag(x)` or `abs(x)` first"


def not_for_complex(name: str) -> TensorshError:
    return TensorshError(f"`{name}` does not take complex numbers", TAKE_A_PART)


def join(real: Node, imag: Node) -> Node:
    """A complex node from two f32 or two f64 parts."""
    shape = broadcast_shapes(real.shape, imag.shape)
    args = views.fill(real, shape), views.fill(imag, shape)
    return Node("complex", args, complex_of(real.dtype), shape)


def from_real(x: Node) -> Node:
    return join(x, literal(0, x.dtype))


def is_real(x: Node) -> bool:
    """Whether it came from `from_real`."""
    imag = x.args[1] if x.op == "complex" else x
    while imag.op in ("copy", "convert"):
        imag = imag.args[0]
    return imag.op == "literal" and imag.value == 0


def parts(x: Node) -> tuple[Node, ...]:
    """The real and the imaginary part. A node that is not complex is its only part."""
    if not x.dtype.is_complex:
        return (x,)
    if x.op == "complex":
        return x.args
    return Node("real", (x,), x.dtype.part, x.shape), Node("imag", (x,), x.dtype.part, x.shape)


def partwise(function: Callable[..., Node], *operands: Node) -> Node:
    """A linear function of operands that are all real or all complex."""
    results = list(map(function, *map(parts, operands)))
    return join(*results) if len(results) == 2 else results[0]


def without_round_trip(node: Node) -> Node:
    """Simplify `real` or `imag` of a `complex` node to that part, so that it is not stored."""
    if node.op not in ("real", "imag") or node.args[0].op != "complex":
        return node
    part = node.args[0].args[node.op == "imag"]
    # A view has a layout of its own, by which BLAS would add in another order.
    if part.op in FUSIBLE:
        return part
    return Node("copy", (part,), part.dtype, part.shape, None, node.origin)


def conjugate(x: Node) -> Node:
    if not x.dtype.is_complex:
        return x
    real, imag = parts(x)
    return join(real, -imag)


def is_finite(x: Node) -> Node:
    return reduce(Node.__and__, [abs(part) < math.inf for part in parts(x)])


def library(function: Library, accuracy: DType | None, *operands: Node) -> Node:
    """A function of the maths library, of f64 operands."""
    return Node(function, operands, f64, broadcast_shapes(*(x.shape for x in operands)), accuracy)


def accuracy_for(dtype: DType) -> DType | None:
    return f32 if dtype is c64 else None


def modulus(x: Node) -> Node:
    """The modulus as an f64, with no intermediate overflow."""
    return library("hypot", accuracy_for(x.dtype), *(part.convert(f64) for part in parts(x)))
