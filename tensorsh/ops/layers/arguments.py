"""The conventions that the layers share: a batch, channels, and then the spatial axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar

from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.arithmetic import EXACT
from tensorsh.core.dtypes import DType, f64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.arguments import like
from tensorsh.ir.op import AnyOp, composite
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Shape

T = TypeVar("T")
TensorOrNumbers = Tensor | WeakScalars


def beside(x: Tensor, value: Any) -> Any:
    """Numbers as a tensor, in the dtype of `x` if that is a float. Anything else stays."""
    if not isinstance(value, WeakScalars):
        return value
    return ops.array(value, x.dtype if x.dtype.is_float else None)


def float_result(x: Tensor) -> DType:
    return x.dtype if x.dtype.is_float else f64


def total(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The exact sum, for layers that are not products and so ignore the session's arithmetic."""
    return ops.sum(x, axis, keepdims=keepdims, arithmetic=EXACT)


def spatial(shape: Shape) -> Shape:
    if len(shape) < 3:
        raise TensorshError(f"expected a batch, channels and spatial axes, found shape {shape}")
    return shape[2:]


def per_axis(name: str, value: T | Sequence[T], shape: Shape) -> tuple[T, ...]:
    """One value for all the spatial axes, or one for each, as one for each."""
    values: Any = tuple(value) if isinstance(value, list | tuple) else (value,)
    rank = len(spatial(shape))
    if len(values) not in (1, rank):
        raise TensorshError(f"`{name}` has {len(values)} values, for the spatial sizes {shape[2:]}")
    return values * rank if len(values) == 1 else values


def counts(name: str, value: int | Shape, shape: Shape, least: int = 1) -> Shape:
    """`per_axis`, for integers that have a lower bound."""
    values = per_axis(name, value, shape)
    if any(x < least for x in values):
        raise TensorshError(f"`{name}` must be at least {least}, not {min(values)}")
    return values


def per_channel(name: str, value: Any, channels: int) -> None:
    if value is not None and value.shape != (channels,):
        raise TensorshError(
            f"`{name}` has shape {value.shape}, and needs one value for each of {channels} channels"
        )


def of_fixed_rank(general: AnyOp, example: Callable[[int], str]) -> list[AnyOp]:
    """The 1d, 2d and 3d names of an op. `example` gives the arguments of each one's example."""

    def define(rank: int) -> AnyOp:
        name, axes = f"{general.name}{rank}d", ("L", "H, W", "D, H, W")[rank - 1]

        @wraps(general.function)
        def function(x: Tensor, *arguments: Any, **keywords: Any) -> Any:
            if x.ndim == rank + 2:
                return general(x, *arguments, **keywords)
            if x.ndim != rank + 1:
                raise TensorshError(f"`{name}` takes (N, C, {axes}) or (C, {axes}), not {x.shape}")
            y = general(x[None], *arguments, **keywords)
            return y[0] if isinstance(y, Tensor) else like(y, [part[0] for part in y])

        function.__name__ = name
        function.__doc__ = f"`{general.name}` of shape (N, C, {axes}), or of one sample without N."
        call = f"{name}({example(rank)})"
        return composite(
            general.kind,
            call,
            forwards=True,
            selects=general.selects,
            multiplies=general.multiplies,
        )(function)

    return [define(rank) for rank in (1, 2, 3)]
