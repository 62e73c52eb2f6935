"""Suggestions outside strings: variables, functions, attributes, parameters and keywords."""

from __future__ import annotations

from collections.abc import Iterator
from types import ModuleType
from typing import Any

from tensorsh.core.dtypes import DType
from tensorsh.ir.tensor import Tensor
from tensorsh.language.builtins import table
from tensorsh.language.builtins.semantics.attributes import TENSOR_ATTRIBUTES, fields
from tensorsh.language.commands.workspace import in_short
from tensorsh.language.completion.place import Place, parameter_name
from tensorsh.language.completion.suggestion import Kind, Suggestion
from tensorsh.language.evaluator.scopes import CONSTANTS, UNSET
from tensorsh.language.syntax.lexer import KEYWORDS
from tensorsh.runtime.functions import Builtin
from tensorsh.runtime.values import Function

_Offer = tuple[str, Kind, Any]  # A name, its kind, and its value or UNSET.


def suggest(place: Place) -> Iterator[Suggestion]:
    if place.after_literal or place.previous in ("def", "for"):
        return
    typed, seen = place.text[place.start :], set()
    for name, kind, value in _members(place) if place.previous == "." else _names(place):
        if name.startswith(typed) and name not in seen:
            seen.add(name)
            yield Suggestion(name, place.start, kind, _detail(value))


def _names(place: Place) -> Iterator[_Offer]:
    call = place.call()
    if call and place.previous in ("(", ",") and not call.needs_argument:
        for parameter in call.parameters:
            name = parameter_name(parameter)
            if "=" in parameter and name not in call.given:
                yield f"{name}=", "parameter", _Text(parameter)
    for name, value in sorted(place.session.variables.values.items()):
        yield name, "function" if isinstance(value, Function) else "variable", value
    for name in sorted(place.outside):
        value = place.outside[name]
        if isinstance(value, int | float) or hasattr(type(value), "__dlpack__"):
            yield name, "variable", value
        elif not isinstance(value, ModuleType):  # The language cannot use one.
            yield name, "function" if callable(value) else "variable", UNSET
    yield from _built_ins()
    for name, value in CONSTANTS.items():
        yield name, "dtype" if isinstance(value, DType) else "constant", value
    for name in sorted(KEYWORDS):
        yield name, "keyword", UNSET
    # Parameters and variables of the input itself, which has not run yet.
    for at, token in enumerate(place.tokens):
        if token.kind == "name" and place.token(at - 1).text != ".":
            yield token.text, "variable", UNSET


def _members(place: Place) -> Iterator[_Offer]:
    owner = place.value_ending_at(len(place.tokens) - 2)
    if known := fields(owner):
        yield from ((name, "attribute", value) for name, value in known.items())
        return
    for name in TENSOR_ATTRIBUTES:
        plain = isinstance(owner, Tensor) and name not in ("T", "mT", "device")
        yield name, "attribute", getattr(owner, name) if plain else UNSET
    for name, value in sorted(place.session.variables.values.items()):
        if isinstance(value, Function):
            yield name, "function", value
    for offer in _built_ins():
        if not (offer[2].op and offer[2].op.kind == "creation"):
            yield offer


def _built_ins() -> Iterator[_Offer]:
    for name, function in sorted(table.everything().items()):
        yield name, "function", function


class _Text(str):
    """A detail that is text already, unlike a variable that holds a string."""


def _detail(value: Any) -> str:
    if value is UNSET or isinstance(value, _Text):
        return "" if value is UNSET else str(value)
    if isinstance(value, Builtin):
        return f"{value.signature}  {value.help}"
    if isinstance(value, DType):
        return f"{value.long_name}, {value.min:.6g} to {value.max:.6g}"
    if not isinstance(value, Tensor) and hasattr(type(value), "__dlpack__"):
        return f"{value.dtype}{list(value.shape)}"
    return in_short(value).text
