"""Reductions, scans, sorting and products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorsh.bridges.torch_import.converter import axes, imports
from tensorsh.core.dtypes import DType, bool_
from tensorsh.ir.ambient import ops
from tensorsh.ir.tensor import Tensor


def _in(x: Tensor, dtype: DType | None) -> Any:
    """PyTorch casts the operand to a reduction's `dtype` first."""
    return x if dtype is None or x.dtype is dtype else ops.cast(x, dtype)


def _total(name: str) -> Callable[..., Any]:
    def reduce(
        x: Tensor, dim: Any = None, keepdim: bool = False, dtype: DType | None = None
    ) -> Any:
        return getattr(ops, name)(_in(x, dtype), axes(dim), keepdims=keepdim)

    return reduce


def _plain(name: str) -> Callable[..., Any]:
    return lambda x, dim=None, keepdim=False: getattr(ops, name)(x, axes(dim), keepdims=keepdim)


def _logical(name: str) -> Callable[..., Any]:
    """Unlike other reductions, these reduce nothing for an empty list of axes."""
    return lambda x, dim=None, keepdim=False: getattr(ops, name)(x, dim, keepdims=keepdim)


def _spread(name: str) -> Callable[..., Any]:
    def reduce(
        x: Tensor,
        dim: Any = None,
        unbiased: bool = True,
        correction: Any = None,
        keepdim: bool = False,
    ) -> Any:
        ddof = int(unbiased) if correction is None else correction
        spread = getattr(ops, name.removesuffix("_mean"))(x, axes(dim), ddof=ddof, keepdims=keepdim)
        return spread, lambda: ops.mean(x, axes(dim), keepdims=keepdim)

    return reduce


def _extreme(name: str) -> Callable[..., Any]:
    return lambda x, dim, keepdim=False: (
        lambda: getattr(ops, name)(x, dim, keepdim),
        lambda: getattr(ops, f"arg{name}")(x, dim, keepdim),
    )


def _along(name: str) -> Callable[..., Any]:
    return lambda x, dim, dtype=None, half_to_float=False: getattr(ops, name)(_in(x, dtype), dim)


for _form, _names in (
    (_total, "sum nansum mean nanmean prod"),
    (_plain, "max min amax amin argmax argmin logsumexp count_nonzero"),
    (_logical, "any all"),
    (_spread, "var std var_mean std_mean"),
    (_along, "cumsum cumprod softmax log_softmax"),
):
    for _name in _names.split():
        imports(_name, promotes=_name == "logsumexp")(_form(_name))

imports("max.dim")(_extreme("max"))
imports("min.dim")(_extreme("min"))
imports("_softmax")(_along("softmax"))
imports("_log_softmax")(_along("log_softmax"))
imports("cummax")(lambda x, dim: ops.cummax(x, dim))
imports("cummin")(lambda x, dim: ops.cummin(x, dim))
imports("argsort")(lambda x, dim=-1, descending=False, stable=True: ops.argsort(x, dim, descending))
imports("topk")(lambda x, k, dim=-1, largest=True, sorted=True: ops.topk(x, k, dim, largest))


@imports("sort")
def _sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Any:
    return lambda: ops.sort(x, dim, descending), lambda: ops.argsort(x, dim, descending)


@imports("searchsorted")
def _searchsorted(
    x: Tensor,
    self: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str = "",
    sorter: Any = None,
) -> Any:
    x = x if sorter is None else ops.take_along_axis(x, sorter)
    return ops.searchsorted(x, self, side or ("right" if right else "left"))


@imports("bucketize")
def _bucketize(x: Any, boundaries: Tensor, out_int32: bool = False, right: bool = False) -> Any:
    return _searchsorted(boundaries, x, right=right)


@imports("linalg_vector_norm")
def _norm(
    x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, dtype: DType | None = None
) -> Any:
    x, axis = _in(x, dtype), axes(dim)
    if ord == 2:
        return (
            ops.norm(x, None, axis, keepdim)
            if _count(x, axis) <= 2
            else _p_norm(x, 2, axis, keepdim)
        )
    if math.isinf(ord):
        return (ops.max if ord > 0 else ops.min)(abs(x), axis, keepdim)
    return _p_norm(x, ord, axis, keepdim) if ord else ops.count_nonzero(x, axis, keepdim)


def _count(x: Tensor, axis: Any) -> int:
    return x.ndim if axis is None else 1 if isinstance(axis, int) else len(axis)


def _p_norm(x: Tensor, p: float, axis: Any, keepdim: bool) -> Any:
    return ops.sum(abs(x) ** p, axis, keepdims=keepdim) ** (1 / p)


@imports("_cdist_forward cdist")
def _cdist(x: Tensor, x2: Tensor, p: float = 2, compute_mode: Any = None) -> Any:
    return _norm(x[..., :, None, :] - x2[..., None, :, :], p, -1)


@imports("_pdist_forward pdist")
def _pdist(x: Tensor, p: float = 2) -> Any:
    rows, columns = ops.nonzero(ops.triu(ops.ones((x.shape[0],) * 2, bool_), 1))
    return _norm(x[rows] - x[columns], p, -1)


imports("matmul")(lambda x, other: ops.matmul(x, other))
imports("mm bmm")(lambda x, mat2: ops.matmul(x, mat2))
imports("mv")(lambda x, vec: ops.matmul(x, vec))
imports("dot")(lambda x, tensor: ops.matmul(x, tensor))
imports("outer", promotes=True)(lambda x, vec2: ops.outer(x, vec2))
imports("linear")(lambda x, weight, bias=None: ops.linear(x, weight, bias))


@imports("addmm")
def _addmm(x: Tensor, mat1: Tensor, mat2: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    if x.dtype.is_integer:
        alpha, beta = int(alpha), int(beta)
    if alpha == beta == 1:
        return ops.matmul(mat1, mat2, add=x)
    product = ops.matmul(mat1, mat2) * alpha
    return product + x * beta if beta else product  # With `beta` 0, even a NaN in `x` is left out.


@imports("baddbmm")
def _baddbmm(x: Tensor, batch1: Tensor, batch2: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    return _addmm(x, batch1, batch2, beta, alpha)


@imports("einsum")
def _einsum(equation: str, tensors: Sequence[Tensor], path: Any = None) -> Any:
    """PyTorch sums over a `...` that the result lacks."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    if not arrow or "..." not in left or "..." in right:
        return ops.einsum(equation, *tensors)
    y = ops.einsum(f"{left}->...{right}", *tensors)
    return ops.sum(y, tuple(range(y.ndim - len(right))))
