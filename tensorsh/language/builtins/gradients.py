"""Gradients"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from tensorsh.core.dtypes import f64
from tensorsh.core.errors import TensorshError
from tensorsh.core.services import service
from tensorsh.core.shown import Container
from tensorsh.ir.arguments import leaves, like
from tensorsh.ir.tensor import Tensor
from tensorsh.runtime.autodiff import gradients, is_differentiable
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import host
from tensorsh.runtime.values import Function, describe


@host("grad(softplus)(f16([-60000, 0, 60000]))")
def grad(context: Context, f: Function, wrt: int | tuple[int, ...] = 0) -> Function:
    """The function that gives the gradient of `sum(f(...))` with respect to argument number `wrt`.

    For an elementwise `f`, that is its slope. With a tuple for `wrt`, it gives a tuple. A tuple or
    a collection of tensors gets one of gradients.
    """
    return Gradient(f, wrt)


@host("vjp(matmul, ones((1, 2)), f32([[1, 2]]), eye(2, dtype=f32))", takes_complex=True)
def vjp(context: Context, f: Function, dy: Any, *inputs: Any, **options: Any) -> tuple[Any, ...]:
    """The backward pass of `f`: a gradient for each float tensor among the inputs, given `dy`, the
    gradient of its result. For several results, `dy` is a tuple, with None for any that is unused.
    """
    arguments = [context.tensor(x) if _is_list_of_numbers(x) else x for x in inputs]
    chosen = {at: x for at, x in enumerate(arguments) if _floats(context, x)}
    if not chosen:
        raise TensorshError(
            "`vjp` needs a float tensor among the inputs", "it is vjp(f, dy, x, ...)"
        )

    def seeded(result: Any) -> list[tuple[Tensor, Tensor]]:
        if not isinstance(result, tuple):
            return [_seed(context, f, result, dy)]
        if not isinstance(dy, tuple | list) or len(dy) != len(result):
            raise TensorshError(
                f"`{f.name}` gives {len(result)} results, so `dy` must be a tuple of as many"
            )
        return [_seed(context, f, y, d) for y, d in zip(result, dy, strict=True) if d is not None]

    return tuple(_backward(context, f, arguments, options, chosen, seeded).values())


class Gradient(Function):
    def __init__(self, function: Function, wrt: int | tuple[int, ...]) -> None:
        self.function, self.wrt = function, wrt
        self.name = f"grad({function.name})"

    @property
    def signature(self) -> str:
        inner = self.function.signature if isinstance(self.function, Function) else "(x)"
        return self.name + inner.removeprefix(self.function.name)

    def call(self, context: Context, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        arguments, keywords = self._by_position(arguments, keywords)
        wanted = [self.wrt] if isinstance(self.wrt, int) else self.wrt
        inputs = {at % max(1, len(arguments)): self._input(context, arguments, at) for at in wanted}

        def seeded(result: Any) -> list[tuple[Tensor, Tensor]]:
            if isinstance(result, complex) or (type(result) is Tensor and result.dtype.is_complex):
                raise TensorshError(
                    f"`{self.function.name}` gives complex values, and a gradient needs real ones",
                    "end with `abs` or `real`, or give `dy` to `vjp`",
                )
            return [_seed(context, self.function, result, 1)]

        found = _backward(context, self.function, arguments, keywords, inputs, seeded)
        results = tuple(found[at % len(arguments)] for at in wanted)
        return results[0] if isinstance(self.wrt, int) else results

    @property
    def positional(self) -> Sequence[str]:
        return self.function.positional if isinstance(self.function, Function) else ()

    def _by_position(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """`wrt` counts the parameters, also those that the call names."""
        named = dict(keywords)
        names = list(takewhile(named.__contains__, self.positional[len(arguments) :]))
        return [*arguments, *map(named.pop, names)], named

    def _input(self, context: Context, arguments: Sequence[Any], at: int) -> Any:
        if not -len(arguments) <= at < len(arguments):
            raise TensorshError(
                f"`{self.name}` needs argument number {at}, but was given {len(arguments)} "
                "by position",
                "`wrt` counts from 0",
            )
        x = arguments[at]
        if isinstance(x, int | float | complex) or _is_list_of_numbers(x):
            x = context.tensor(x)
            x = x if is_differentiable(x) else context.apply("cast", x, f64)
        if not _floats(context, x):
            raise TensorshError(f"a gradient is with respect to a float tensor, not {describe(x)}")
        return x


def _backward(
    context: Context,
    f: Function,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    chosen: dict[int, Any],
    seeded: Callable[[Any], list[tuple[Tensor, Tensor]]],
) -> dict[int, Any]:
    """The gradient of each chosen argument, in that argument's structure."""

    def filled(tensors: list[Tensor], keep_others: bool) -> dict[int, Any]:
        remaining = iter(tensors)
        return {
            at: _mapped(context, x, lambda _: next(remaining), keep_others)
            for at, x in chosen.items()
        }

    def forward(watched: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        given = dict(enumerate(arguments)) | filled(watched, keep_others=True)
        return seeded(context.call(f, *given.values(), **keywords))

    found = gradients(context, forward, _floats(context, list(chosen.values())))
    return filled(found, keep_others=False)


def _floats(context: Context, nest: Any) -> list[Tensor]:
    found: list[Tensor] = []
    _mapped(context, nest, found.append, keep_others=False)
    return found


def _mapped(context: Context, nest: Any, change: Callable[[Tensor], Any], keep_others: bool) -> Any:
    """Tuples, lists and collections, with each float tensor changed. Whatever is not kept is None
    in a tuple or a list, and is left out of a collection."""
    if isinstance(nest, list | tuple):
        return like(nest, [_mapped(context, x, change, keep_others) for x in nest])
    if isinstance(nest, Container):
        items = {
            name: _mapped(context, nest.item(context.runtime, name), change, keep_others)
            for name in nest.names()
        }
        kept = {name: x for name, x in items.items() if keep_others or isinstance(x, Tensor)}
        return service("collection_from_dict")(kept)
    if is_differentiable(nest):
        return change(nest)
    return nest if keep_others else None


def _is_list_of_numbers(x: Any) -> bool:
    return isinstance(x, list) and not any(True for _ in leaves(x, Tensor | Container))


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
