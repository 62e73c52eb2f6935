"""Match a call's arguments to a built-in's parameters."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from types import UnionType
from typing import (
    TYPE_CHECKING,
    Any,
    NamedTuple,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from tensorsh.compiler.constants import WeakScalars
from tensorsh.core import dtypes
from tensorsh.core.errors import TensorshError
from tensorsh.core.phrases import counted, did_you_mean
from tensorsh.ir.op import Definition, Op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node
from tensorsh.runtime.converters import Converter, Mismatch, converters_for
from tensorsh.runtime.values import describe

if TYPE_CHECKING:
    from tensorsh.runtime.context import Context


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
            self._add(found, Parameter(found.name, kinds, found.default, converters_for(kinds)))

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
