"""Match a call to a built-in's parameters, and check each argument against its annotation."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import (
    TYPE_CHECKING,
    Any,
    Literal,
    NamedTuple,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from tensorsh.compiler.constants import WeakScalars, as_float, flatten_nest
from tensorsh.compiler.promotion import Operand
from tensorsh.core import dtypes, limits
from tensorsh.core.arithmetic import Arithmetic
from tensorsh.core.dim import Dim, Size, converted
from tensorsh.core.errors import TensorshError, did_you_mean
from tensorsh.core.phrases import counted
from tensorsh.ir.op import Definition, Op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, Shape
from tensorsh.runtime.values import Function, describe

if TYPE_CHECKING:
    from tensorsh.runtime.context import Context

Converter = tuple[str, Callable[["Context", Any], Any]]  # What it accepts, in words, and how.

# The parameters that each of PyTorch's keywords stands for, where a built-in has one of them.
_PYTORCH_KEYWORDS = {
    "dim": ("axis",),
    "dims": ("axis", "axes", "reps"),
    "dim0": ("axis1",),
    "dim1": ("axis2",),
    "start_dim": ("start_axis",),
    "end_dim": ("end_axis",),
    "keepdim": ("keepdims",),
    "correction": ("ddof",),
    "unbiased": ("ddof",),
    "diagonal": ("k",),
    "interpolation": ("method",),
    "p": ("ord",),
    "rounding_mode": ("rounding",),
    "shifts": ("shift",),
    "size": ("shape",),
    "steps": ("num",),
}
_REFUSED_KEYWORDS = {
    "out": "tensors are values, so assign the result instead",
    "device": "choose the device with `:device`",
}
_EMPTY = inspect.Parameter.empty


class Mismatch(Exception):
    """An argument is not of the kind that a converter takes."""


def operand(context: Context, value: Any) -> Tensor | WeakScalars:
    """A tensor, or numbers that have no dtype yet. A list that holds tensors is stacked."""
    if type(value) is Tensor or type(value) is WeakScalars:
        return value
    if isinstance(value, int | float | complex | Dim):
        return WeakScalars([value])
    if not isinstance(value, list | tuple | range):
        raise Mismatch
    leaves, shape = flatten_nest(listed(value))
    if all(issubclass(kind, int | float | complex | Dim) for kind in set(map(type, leaves))):
        return WeakScalars(leaves, shape)
    stacked: Tensor = context.apply("stack", leaves)
    return (
        stacked if len(shape) == 1 else context.apply("reshape", stacked, shape + stacked.shape[1:])
    )


def listed(items: list[Any] | tuple[Any, ...] | range) -> list[Any]:
    if isinstance(items, range) and items[limits.SEQUENCE_LENGTH :]:
        raise TensorshError(
            f"this range is past the limit of {limits.SEQUENCE_LENGTH:,} items", "use `arange`"
        )
    return list(items)


def _tensor(context: Context, value: Any) -> Tensor:
    if not isinstance(
        value, Tensor | WeakScalars | list | tuple | range | int | float | complex | Dim
    ):
        raise Mismatch
    return context.tensor(value)


def _operands(context: Context, value: Any) -> list[Tensor | WeakScalars]:
    if isinstance(value, Tensor) and value.ndim:
        value = [context.apply("index", value, (row,)) for row in range(value.shape[0])]
    if not isinstance(value, list | tuple):
        raise Mismatch
    try:
        return [operand(context, item) for item in value]
    except Mismatch:
        odd = next(
            x for x in value if not isinstance(x, Tensor | list | tuple | int | float | complex)
        )
        raise TensorshError(f"expected numbers or tensors, found {describe(odd)}") from None


def number(context: Context, value: Any) -> Size:
    if isinstance(value, Tensor) and value.size == 1 and not value.dtype.is_complex:
        return value.item()
    if not isinstance(value, int | float | Dim):
        raise Mismatch
    return value


def _any_number(context: Context, value: Any) -> Size | complex:
    value = value.item() if isinstance(value, Tensor) and value.size == 1 else value
    return value if isinstance(value, complex) else number(context, value)


def integer(context: Context, value: Any) -> Size:
    value = number(context, value)
    if type(value) is Dim:
        return converted(value, int)
    if isinstance(value, float) and not (math.isfinite(value) and value.is_integer()):
        raise Mismatch
    return int(value)


def _integers(context: Context, value: Any) -> tuple[int, ...]:
    if isinstance(value, Tensor) and value.ndim == 1 and value.size <= limits.SEQUENCE_LENGTH:
        value = value.tolist()
    items = listed(value) if isinstance(value, list | tuple | range) else [value]
    return tuple(integer(context, item) for item in items)


def _axes(context: Context, value: Any) -> int | Shape:
    if type(value) is float or (type(value) is Tensor and value.dtype.is_float):
        raise Mismatch  # Or `max(x, 0.0)`, meant as `maximum`, would reduce an axis.
    several = isinstance(value, list | tuple | range) or (type(value) is Tensor and value.ndim)
    return _integers(context, value) if several else integer(context, value)


def _flag(context: Context, value: Any) -> bool:
    if number(context, value) not in (0, 1):
        raise Mismatch
    return bool(value)


def _dtype(context: Context, value: Any) -> dtypes.DType:
    if isinstance(value, str):
        return dtypes.named(value)
    if isinstance(value, Function) and value.name in ("int", "float"):
        return dtypes.named(f"{value.name}64")
    if isinstance(value, Function) and value.name == "complex":
        return dtypes.c128
    if not isinstance(value, dtypes.DType):
        raise Mismatch
    return value


def _arithmetic(context: Context, value: Any) -> Arithmetic:
    if isinstance(value, str):
        return Arithmetic(value)
    if not isinstance(value, Arithmetic):
        raise Mismatch
    return value


def _instance_of(*kinds: type) -> Callable[[Context, Any], Any]:
    def check(context: Context, value: Any) -> Any:
        if not isinstance(value, kinds):
            raise Mismatch
        return value

    return check


# Each converter is keyed by the members of a union that it handles. Larger sets are tried first.
_CONVERTERS: dict[tuple[Any, ...], Converter] = {
    (bool, int, float, complex): ("a number", _any_number),
    (bool, int, float): ("a number", number),
    (Node, WeakScalars): ("a tensor or a number", operand),
    (Tensor, WeakScalars): ("a tensor or a number", operand),
    (int, Shape): ("an integer or a tuple of integers", _axes),
    (Node,): ("a tensor", _tensor),
    (Tensor,): ("a tensor", _tensor),
    (list[Operand],): ("a list of tensors", _operands),
    (list[Tensor | WeakScalars],): ("a list of tensors", _operands),
    (float,): ("a number", lambda context, value: as_float(number(context, value))),
    (int,): ("an integer", integer),
    (bool,): ("True or False", _flag),
    (Shape,): ("an integer or a tuple of integers", _integers),
    (dtypes.DType,): ("a dtype", _dtype),
    (Arithmetic,): ('an arithmetic, such as "h100"', _arithmetic),
    (str,): ("a string", _instance_of(str)),
    (Function,): ("a function", _instance_of(Function, dtypes.DType)),
    (NoneType,): ("None", _instance_of(NoneType)),
    (Any,): ("anything", lambda context, value: value),
}


def _converters(kinds: Sequence[Any]) -> list[Converter]:
    if not kinds:
        return []
    first, *others = kinds
    for members, converter in _CONVERTERS.items():
        if first in members and all(member in kinds for member in members):
            return [converter, *_converters([kind for kind in others if kind not in members])]
    if get_origin(first) is Literal:
        return [_choice(get_args(first)), *_converters(others)]
    name = first.__name__.lower()
    return [(f"a{'n' * (name[0] in 'aeiou')} {name}", _instance_of(first)), *_converters(others)]


def _choice(words: Sequence[str]) -> Converter:
    def check(context: Context, value: Any) -> Any:
        if not isinstance(value, str) or value not in words:
            raise Mismatch
        return value

    return " or ".join(f'"{word}"' for word in words), check


class Parameter(NamedTuple):
    name: str
    kinds: tuple[Any, ...]  # The members of its annotation.
    default: Any
    converters: list[Converter]

    def convert(self, context: Context, function: str, value: Any) -> Any:
        for _, convert in self.converters:
            try:
                return convert(context, value)
            except Mismatch:
                continue
        wanted = " or ".join(words for words, _ in self.converters if words != "None")
        found = f'"{value[:40]}"' if isinstance(value, str) else describe(value)
        hint = "name it: `dtype=...`" if isinstance(value, dtypes.DType) else None
        if self.name == "dtype" and type(value) is int and function != "cast":
            hint = f"a shape goes in brackets, as in `{function}((2, {value}))`"
        if function in ("float", "int") and isinstance(value, Tensor):
            hint = f"to cast a tensor, write `{function[0]}32(x)`"
        if self.name == "axis" and function in ("max", "min"):
            hint = f"for the elementwise result, use `{function}imum(a, b)`"
        raise TensorshError(f"`{self.name}` of `{function}` must be {wanted}, not {found}", hint)


class Signature:
    """The parameters of a built-in, read from its Python function."""

    def __init__(self, definition: Definition[..., Any]) -> None:
        self.name = definition.name
        self.positional: list[Parameter] = []
        self.keyword_only: list[Parameter] = []
        self.named: dict[str, Parameter] = {}
        self.rest: Parameter | None = None
        self.other_keywords = False
        self.words: list[str] = []
        hints = get_type_hints(definition.function)
        for found in definition.parameters:
            hint = hints[found.name]
            kinds = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
            # Under a rule the function is given tensors, but its caller may pass numbers.
            if isinstance(definition, Op) and definition.rule and {Node, Tensor} & {*kinds}:
                kinds = (*kinds, WeakScalars)
            self._add(found, Parameter(found.name, kinds, found.default, _converters(kinds)))

    def _add(self, found: inspect.Parameter, parameter: Parameter) -> None:
        if found.kind is found.KEYWORD_ONLY and not self.rest and "*" not in self.words:
            self.words.append("*")
        self.words.append(str(found.replace(annotation=_EMPTY)).replace("'", '"'))
        if found.kind is found.VAR_POSITIONAL:
            self.rest = parameter
        elif found.kind is found.VAR_KEYWORD:
            self.other_keywords = True
        else:
            self.named[found.name] = parameter
            by_name = found.kind is found.KEYWORD_ONLY
            (self.keyword_only if by_name else self.positional).append(parameter)

    def __str__(self) -> str:
        return f"{self.name}({', '.join(self.words)})"

    def bind(
        self, context: Context, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> list[Any]:
        """A converted argument for each parameter, defaults included."""
        name, count = self.name, len(self.positional)
        if len(arguments) > count and self.rest is None:
            raise TensorshError(
                f"`{name}` takes at most {counted(count, 'argument')}, "
                f"but was given {len(arguments)}",
                f"it is {self}"
                + "; a shape goes in brackets, as in (2, 3)" * ("shape" in self.named),
            )
        bound = [p.convert(context, name, x) for p, x in zip(self.positional, arguments)]  # noqa: B905
        extra = self._bind_keywords(context, len(bound), keywords) if keywords else {}
        for parameter in self.positional[len(bound) :]:
            bound.append(self._given(parameter, extra))
        if self.rest:
            bound.append([self.rest.convert(context, name, x) for x in arguments[count:]])
        for parameter in self.keyword_only:
            bound.append(self._given(parameter, extra))
        return [*bound, extra] if self.other_keywords else bound

    def _given(self, parameter: Parameter, keywords: dict[str, Any]) -> Any:
        value = keywords.pop(parameter.name, parameter.default)
        if value is _EMPTY:
            raise TensorshError(f"`{self.name}` needs `{parameter.name}`", f"it is {self}")
        return value

    def _bind_keywords(
        self, context: Context, given: int, keywords: Mapping[str, Any]
    ) -> dict[str, Any]:
        bound: dict[str, Any] = {}
        for keyword, value in keywords.items():
            parameter = self._parameter_for(keyword)
            if parameter and (parameter in self.positional[:given] or parameter.name in bound):
                if not self.other_keywords:
                    raise TensorshError(
                        f"`{self.name}` was given `{parameter.name}` twice", f"it is {self}"
                    )
                parameter = None  # `save("f.npz", path=x)` names a tensor.
            if parameter:
                bound[parameter.name] = parameter.convert(context, self.name, value)
            elif self.other_keywords:
                bound[keyword] = value
            else:
                hint = _REFUSED_KEYWORDS.get(keyword) or did_you_mean(keyword, self.named)
                raise TensorshError(
                    f"`{self.name}` has no parameter `{keyword}`", hint or f"it is {self}"
                )
        return bound

    def _parameter_for(self, keyword: str) -> Parameter | None:
        if keyword in self.named or self.other_keywords:
            return self.named.get(keyword)
        names = _PYTORCH_KEYWORDS.get(keyword, ())
        return next((self.named[name] for name in names if name in self.named), None)
