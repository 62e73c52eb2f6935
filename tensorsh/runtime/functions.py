"""The built-in functions, made from the records of ops and of host functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from tensorsh.compiler.complexes import not_for_complex
from tensorsh.compiler.constants import WeakScalars, flatten_nest
from tensorsh.core import dim
from tensorsh.core.dim import Dim, DynamicSizeError
from tensorsh.core.dtypes import DType
from tensorsh.core.shown import Container
from tensorsh.ir.arguments import leaves
from tensorsh.ir.lowering import lower
from tensorsh.ir.op import AnyOp, Definition, Op, Overload
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels import open_device
from tensorsh.runtime.runtime import Runtime
from tensorsh.runtime.values import Function

if TYPE_CHECKING:
    from tensorsh.runtime.context import Context
    from tensorsh.runtime.signature import Signature

P = ParamSpec("P")
R = TypeVar("R")


class Host(Definition[P, R]):
    """A built-in that is not an op. It takes the context first, and always runs at once."""

    def __init__(
        self,
        function: Callable[P, R],
        example: str,
        aliases: Sequence[str],
        listed: bool,
        overload: Overload | None,
        takes_complex: bool,
    ) -> None:
        super().__init__(function, example, aliases, listed)
        self.overload = overload
        self.takes_complex = takes_complex

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return super().parameters[1:]


def host(
    example: str,
    *aliases: str,
    listed: bool = True,
    overload: Overload | None = None,
    takes_complex: bool = False,
) -> Callable[[Callable[Concatenate[Context, P], R]], Host[Concatenate[Context, P], R]]:
    return lambda function: Host(function, example, aliases, listed, overload, takes_complex)


def for_collections(name: str) -> Overload:
    """An overload for a first argument that is a collection, or the path of one."""
    return lambda x, *_: name if isinstance(x, Container | str) else None


class Builtin(Function):
    """A record as a function of the language."""

    def __init__(self, definition: Definition[..., Any]) -> None:
        self.definition = definition
        self.name, self.help = definition.name, definition.help
        self.op: AnyOp | None = definition if isinstance(definition, Op) else None

    @cached_property
    def parameters(self) -> Signature:
        from tensorsh.runtime.signature import Signature

        return Signature(self.definition)

    @property
    def signature(self) -> str:
        return str(self.parameters)

    @property
    def positional(self) -> Sequence[str]:
        return [x.name for x in self.definition.parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]

    def call(self, context: Context, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        overload = self.definition.overload
        if overload and arguments and (name := overload(*arguments)):
            variant = context.find(name)
            assert isinstance(variant, Builtin)
            if not self._has_own(keywords, variant):
                return variant.call(context, arguments, keywords)
        if self.op is None:
            run = partial(self._run, context, arguments, keywords)
            return context.interpreter.call_host(self.definition, arguments, run)
        op = self.op
        if op.itemwise and arguments and _holds_tensors(arguments[0]):
            items = [self.call(context, (item, *arguments[1:]), keywords) for item in arguments[0]]
            return context.apply("stack", items)
        if op.gathers and len(arguments) > 2:
            arguments = (arguments[0], tuple(arguments[1:]))
        bound = self.parameters.bind(context, arguments, keywords)
        if op.draws and op.draws(*bound):
            bound[-1] = context.apply("randint", 0, 2**64, dtype="u64")
        if op.kind == "elementwise" and all(map(_is_plain, bound)):
            return context.interpreter.apply_to_numbers(op, bound, context.site, _of_numbers)
        return context.interpreter.apply(op, bound, context.site)

    def _has_own(self, keywords: Mapping[str, Any], variant: Builtin) -> bool:
        """Whether a host function is given a keyword that its overload lacks."""
        own = self.parameters.named.keys() - variant.parameters.named.keys()
        return self.op is None and not own.isdisjoint(keywords)

    def _run(self, context: Context, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        given = leaves([*arguments, *keywords.values()], Tensor | DType | complex)
        if not self.definition.takes_complex and any(map(_is_complex, given)):
            raise not_for_complex(self.name)
        bound = self.parameters.bind(context, arguments, keywords)
        positional, named = self.definition.spread(bound)
        return self.definition.function(context, *positional, **named)


builtin_of = cache(Builtin)


def _of_numbers(op: AnyOp, arguments: Sequence[Any]) -> Any:
    numbers = [x.values[0] if type(x) is WeakScalars else x for x in arguments]
    if Dim in map(type, numbers):
        return _of_sizes(op, arguments, numbers)
    if op.on_numbers and complex not in map(type, numbers):
        result = op.on_numbers(*numbers)
        if result is not NotImplemented:
            return result
    result = Runtime(open_device("cpu")).apply(op, arguments)
    return result.item() if type(result) is Tensor else result._make(x.item() for x in result)


def _of_sizes(op: AnyOp, arguments: Sequence[Any], numbers: Sequence[Any]) -> Any:
    if op.name in dim.ARITHMETIC and float not in map(dim.kind_of, numbers):
        return dim.ARITHMETIC[op.name](*numbers)
    if op.on_numbers in dim.COMPARISONS:
        with suppress(DynamicSizeError):  # It may hold at every size, as `n >= 0` does.
            return op.on_numbers(*numbers)
    dtype = lower(op, arguments, open_device("cpu"))[0].outputs[0].dtype
    kind = float if dtype.is_float else int if dtype.is_integer else bool
    return dim.applied(op.name, *numbers, kind=kind)


def _is_complex(x: Tensor | DType | complex) -> bool:
    return isinstance(x, complex) or (x.dtype if isinstance(x, Tensor) else x).is_complex


def _holds_tensors(argument: Any) -> bool:
    return type(argument) in (list, tuple) and Tensor in map(type, flatten_nest(argument)[0])


def _is_plain(argument: Any) -> bool:
    if type(argument) is WeakScalars:
        return not argument.shape
    return argument is None or isinstance(argument, int | float | str | Dim)
