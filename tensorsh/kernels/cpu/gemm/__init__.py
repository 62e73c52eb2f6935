"""The CPU's own `native` and `exact` products, which convert their operands as they pack them."""

from __future__ import annotations

from collections import Counter
from functools import cache

from tensorsh.core.arithmetic import Arithmetic
from tensorsh.core.dtypes import DType, f64
from tensorsh.kernels.matmul import Product
from tensorsh.kernels.node import Node

COMPILED_TERMS = 1 << 16  # A product with fewer terms in all is not worth compiling.
HOT_CALLS = 500  # A small exact product is compiled after this many calls. Its bits do not change.
_LONGEST_SUM = 1 << 20  # The kernel leaves each sum to one thread and one call.

_small_calls: Counter[tuple[DType, ...]] = Counter()


def computes(dtype: DType, arithmetic: Arithmetic, terms: int) -> bool:
    """Whether the kernel can give such a result."""
    return not (dtype.is_integer or arithmetic.is_emulated or terms > _LONGEST_SUM)


def product_for(node: Node) -> Product | None:
    terms, dtype, is_exact = node.args[0].shape[-1], node.dtype, node.arithmetic.name == "exact"
    is_for_blas = all(x.dtype is f64 for x in (node, *node.args))
    if is_for_blas or not computes(dtype, node.arithmetic, terms):
        return None
    if node.size * terms < COMPILED_TERMS:
        dtypes = dtype, *(x.dtype for x in node.args)
        _small_calls[dtypes] += is_exact
        if not is_exact or _small_calls[dtypes] <= HOT_CALLS:
            return None
    return _product(is_exact)


@cache
def _product(is_exact: bool) -> Product:
    """Imported on first use, because loading LLVM is slow."""
    from tensorsh.kernels.cpu.gemm.products import ExactProduct, NativeProduct

    return ExactProduct if is_exact else NativeProduct
