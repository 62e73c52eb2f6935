"""A built-in's signature and docstring as Python code sees them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import DType
from tensorsh.core.shown import Container, Report
from tensorsh.ir.op import Definition
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, Shape
from tensorsh.runtime.functions import Builtin
from tensorsh.runtime.values import Function

_PARAMETER_TYPES: dict[Any, str] = {
    Node: "ArrayLike",
    Tensor: "ArrayLike",
    WeakScalars: "ArrayLike",
    DType: "DTypeLike",
    Shape: "int | Sequence[int]",
    Container: "CollectionLike",
    Function: "Callable[..., Any]",
}
_RESULT_TYPES: dict[Any, str] = {
    Node: "Tensor",
    Container: "Tensors",
    Report: "AnyReport",
    Function: "Callable[..., Any]",
}


class Annotation(str):
    """The text of a type, which a signature shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def docstring(builtin: Builtin) -> str:
    """The help, and the example in the language."""
    definition = builtin.definition
    return f"{inspect.getdoc(definition.function)}\n\nIn the language: {definition.example}"


def signature(
    definition: Definition[..., Any], name_of: Callable[[type], str] = lambda kind: kind.__name__
) -> inspect.Signature:
    hints = get_type_hints(definition.function)
    parameters = []
    for found in definition.parameters:
        text = _type_text(hints[found.name], _PARAMETER_TYPES, name_of)
        is_path = found.name == "path" and text == "str"
        parameters.append(found.replace(annotation=Annotation("Path" if is_path else text)))
    if getattr(definition, "gathers", False):
        more = inspect.Parameter("more", inspect.Parameter.VAR_POSITIONAL)
        parameters.insert(2, more.replace(annotation=Annotation("int")))
        parameters[3:] = [x.replace(kind=x.KEYWORD_ONLY) for x in parameters[3:]]
    result = _type_text(hints["return"], _RESULT_TYPES, name_of)
    # An op's several results come in a tuple, whatever its function gives them in.
    result = "tuple[Tensor, ...]" if hints["return"] in (list[Node], list[Tensor]) else result
    return inspect.Signature(parameters, return_annotation=Annotation(result))


def _type_text(hint: Any, known: dict[Any, str], name_of: Callable[[type], str]) -> str:
    origin, parts = get_origin(hint), get_args(hint)
    if hint in known:
        return known[hint]
    if hint is NoneType or hint is ... or hint is Any:
        return {NoneType: "None", ...: "...", Any: "Any"}[hint]
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, parts))}]"
    inner = [_type_text(part, known, name_of) for part in parts]
    if origin in (Union, UnionType):
        members = [x for text in inner for x in ([text] if "|" not in text else _members(text))]
        return " | ".join(dict.fromkeys(members))
    if origin is list and known is _PARAMETER_TYPES:
        return f"Sequence[{inner[0]}]" + " | Array" * (inner[0] == "ArrayLike")
    if origin:
        return f"{name_of(origin)}[{', '.join(inner)}]"
    bases = (known[kind] for kind in (Function, Container) if issubclass(hint, kind))
    return next(bases, None) or name_of(hint)


def _members(union: str) -> list[str]:
    """A union inside brackets stays whole."""
    parts = union.split(" | ")
    return parts if all(x.count("[") == x.count("]") for x in parts) else [union]
