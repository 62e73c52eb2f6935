"""Gradients"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensorsh.core.dtypes import f64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.tensor import Tensor
from tensorsh.runtime.autodiff import gradients, is_differentiable
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import host
from tensorsh.runtime.values import Function, describe


@host("grad(softplus)(f16([-60000, 0, 60000]))")
def grad(context: Context, f: Function, wrt: int | tuple[int, ...] = 0) -> Function:
    """The function that gives the gradient of `sum(f(...))` with respect to argument number `wrt`.

    For an elementwise `f`, that is its slope. With a tuple for `wrt`, it gives a tuple.
    """
    return Gradient(f, wrt)


@host("vjp(matmul, ones((1, 2)), f32([[1, 2]]), eye(2, dtype=f32))", takes_complex=True)
def vjp(context: Context, f: Function, dy: Any, *inputs: Any, **options: Any) -> tuple[Tensor, ...]:
    """The backward pass of `f`: a gradient for each float tensor among the inputs, given `dy`, the
    gradient of its result. For several results, `dy` is a tuple, with None for any that is unused.
    """
    arguments = [context.tensor(x) if isinstance(x, list) else x for x in inputs]
    chosen = [at for at, x in enumerate(arguments) if is_differentiable(x)]
    if not chosen:
        raise TensorshError(
            "`vjp` needs a float tensor among the inputs", "it is vjp(f, dy, x, ...)"
        )

    def seeded(watched: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        result = context.call(f, *_with(arguments, chosen, watched), **options)
        if not isinstance(result, tuple):
            return [_seed(context, f, result, dy)]
        if not isinstance(dy, tuple | list) or len(dy) != len(result):
            raise TensorshError(
                f"`{f.name}` gives {len(result)} results, so `dy` must be a tuple of as many"
            )
        return [_seed(context, f, y, d) for y, d in zip(result, dy, strict=True) if d is not None]

    return tuple(gradients(context, seeded, [arguments[at] for at in chosen]))


class Gradient(Function):
    def __init__(self, function: Function, wrt: int | tuple[int, ...]) -> None:
        self.function, self.wrt = function, wrt
        self.name = f"grad({function.name})"

    @property
    def signature(self) -> str:
        inner = self.function.signature if isinstance(self.function, Function) else "(x)"
        return self.name + inner.removeprefix(self.function.name)

    def call(self, context: Context, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        wanted = [self.wrt] if isinstance(self.wrt, int) else self.wrt
        inputs = {at % max(1, len(arguments)): self._input(context, arguments, at) for at in wanted}

        def seeded(watched: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
            result = context.call(self.function, *_with(arguments, inputs, watched), **keywords)
            if isinstance(result, complex) or (type(result) is Tensor and result.dtype.is_complex):
                raise TensorshError(
                    f"`{self.function.name}` gives complex values, and a gradient needs real ones",
                    "end with `abs` or `real`, or give `dy` to `vjp`",
                )
            return [_seed(context, self.function, result, 1)]

        found = dict(zip(inputs, gradients(context, seeded, [*inputs.values()]), strict=True))
        results = tuple(found[at % len(arguments)] for at in wanted)
        return results[0] if isinstance(self.wrt, int) else results

    def _input(self, context: Context, arguments: Sequence[Any], at: int) -> Tensor:
        if not -len(arguments) <= at < len(arguments):
            raise TensorshError(
                f"`{self.name}` needs argument number {at}, but was given {len(arguments)} "
                "by position",
                "`wrt` counts from 0",
            )
        x = arguments[at]
        if isinstance(x, int | float | complex | list):
            x = context.tensor(x)
            x = x if is_differentiable(x) else context.apply("cast", x, f64)
        if not (isinstance(x, Tensor) and is_differentiable(x)):
            raise TensorshError(f"a gradient is with respect to a float tensor, not {describe(x)}")
        return x


def _with(arguments: Sequence[Any], places: Any, values: Sequence[Any]) -> list[Any]:
    changed = dict(zip(places, values, strict=True))
    return [changed.get(at, x) for at, x in enumerate(arguments)]


def _seed(context: Context, f: Function, y: Any, dy: Any) -> tuple[Tensor, Tensor]:
    """A result and its gradient, which is of its shape or a number."""
    y = context.apply("cast", y, f64) if isinstance(y, int | float) else y
    if not is_differentiable(y):
        hint = "give each result its gradient with `vjp`" if isinstance(y, tuple) else None
        raise TensorshError(f"`{f.name}` must give a float tensor, not {describe(y)}", hint)
    dy = context.apply("cast", dy, y.dtype)
    if dy.shape and dy.shape != y.shape:
        raise TensorshError(f"`dy` has shape {dy.shape}, but the result has shape {y.shape}")
    return y, dy
