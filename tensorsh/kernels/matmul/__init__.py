"""The `matmul` primitive, written once for every device.

Its operands have rank 2 or more, and their batch axes broadcast. They come as they are stored, and
are widened a panel at a time. Its `arithmetic` is one of:

    exact      The exact value, rounded once to the node's dtype, which is f32 or narrower.
    native     Added up in any order, in f32 unless the node is f64, and rounded to its dtype.
    the rest   Step by step, as the arithmetic says. The node has its `total_dtype`.

All but `native` may have a third operand, which the sum starts from: an f32 if `exact`, and else of
the node's dtype. Integers of 32 or 64 bits wrap, so they have one answer in any arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tensorsh.core.dtypes import DType, f64
from tensorsh.kernels.device import Array, Device, Options
from tensorsh.kernels.matmul import formulas
from tensorsh.kernels.matmul.emulated import EmulatedProduct
from tensorsh.kernels.matmul.exact import ExactProduct
from tensorsh.kernels.matmul.native import NativeProduct
from tensorsh.kernels.matmul.runner import Runner, Typed
from tensorsh.kernels.matmul.tiling import Place, in_tiles, panels, result_shape
from tensorsh.kernels.node import Node

# From the dtypes of both operands and the result, a function of the operands and any addend.
Product = Callable[[Runner, DType, DType, DType], Callable[..., Array]]


@np.errstate(all="ignore")
def multiply(
    device: Device,
    node: Node,
    operands: Sequence[Array],
    options: Options,
    own: Product | None = None,
) -> Array:
    """No operand is empty. A device may have a product of its `own` for this node."""
    a, b, *start = operands
    left, right = (arg.dtype for arg in node.args[:2])
    runner = Runner(
        device, options._replace(compile=True, any_order=node.arithmetic.name == "exact")
    )
    product: Callable[..., Array]
    if own:
        product = own(runner, left, right, node.dtype)
    elif node.dtype.is_integer:
        side = device.tile_side // 2  # No BLAS helps here, and Ctrl-C is handled between calls.
        product = partial(in_tiles, device, side, partial(_integer_product, device, side))
    elif node.arithmetic.name == "exact":
        product = ExactProduct(runner, left, right, node.dtype)
    elif node.arithmetic.is_emulated:
        product = EmulatedProduct(runner, left, right, node.arithmetic)
    elif node.dtype is f64:
        return device.blas_product(_in_f64(runner, a, left), _in_f64(runner, b, right), f64)
    else:
        product = NativeProduct(runner, left, right, node.dtype)
        if not product.converts:
            return device.blas_product(a, b, left)
    if math.prod(b.shape[:-2]) == 1 and a.flags.c_contiguous:  # The batch is only more rows.
        a, b = a.reshape((-1, a.shape[-1])), b[(0,) * (b.ndim - 2)]
    a, b = a[(None,) * (b.ndim - a.ndim)], b[(None,) * (a.ndim - b.ndim)]
    starts = [device.xp.broadcast_to(c, node.shape).reshape(result_shape(a, b)) for c in start]
    return product(a, b, *starts).reshape(node.shape)


def _in_f64(run: Runner, x: Array, dtype: DType) -> Array:
    return x if dtype is f64 else run.in_same_layout(formulas.converted, Typed(x, dtype), f64)[0]


def _integer_product(device: Device, side: int, where: Place, a: Array, b: Array) -> Array:
    first, *others = panels(a, b, side)
    total = device.gemm(*first)
    for panel in others:
        total += device.gemm(*panel)
    return device.xp.asarray(total, order="C")
