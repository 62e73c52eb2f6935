"""The dtypes and shapes of an exported model's inputs, from annotations or from keywords."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tensorsh.bridges.models.model import Model
from tensorsh.core import dtypes
from tensorsh.core.dim import symbol
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.core.source import Span
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Shape
from tensorsh.language.builtins.gradients import Gradient
from tensorsh.runtime.interop import PythonFunction
from tensorsh.runtime.values import Function

Stated = tuple[DType, Sequence[int | str]]

_SIZE = r"\s*(?:\w+|\?)\s*"
_TYPE = re.compile(rf"\b({'|'.join(dtypes.BY_NAME)})\[((?:{_SIZE}(?:,{_SIZE})*)?)\]", re.ASCII)


def stated_inputs(function: Function, given: Mapping[str, Any]) -> dict[str, tuple[DType, Shape]]:
    """A parameter with a default and no annotation is a constant."""
    found = {name: (stated, span) for name, stated, span in _annotations(function)}
    for name, x in given.items():
        found[name] = (x.dtype, x.shape) if isinstance(x, Tensor) else _parsed(x), None
    if not found:
        raise TensorshError(
            f"`{function.name}` has no annotated parameters to be the model's inputs",
            'state them, as in `export(f, path, x="f32[?]")`',
        )
    inputs = {}
    for name, (stated, span) in found.items():
        if stated is None or "..." in stated[1]:
            example = '"f32[?, n, 4]"' if span is None else "f32[?, n, 4]"
            raise TensorshError(
                f"to be exported, `{name}` must state its dtype and each of its axes",
                f"write `?` or a name for an axis of any size, as in `{name}: {example}`",
                span,
            )
        sizes: list[Any] = [
            symbol(f"{name}.{axis}" if size == "?" else size) if isinstance(size, str) else size
            for axis, size in enumerate(stated[1])
        ]
        inputs[name] = stated[0], tuple(sizes)
    return inputs


def _annotations(function: Any) -> Iterator[tuple[str, Stated | None, Span | None]]:
    if isinstance(function, Gradient):
        yield from _annotations(function.function)
    elif isinstance(function, Model):
        for name, dtype, shape in function.inputs:
            # A file may name a size by a formula, which would pass for arithmetic on symbols.
            sizes = [x if re.fullmatch(r"\w+", str(x)) else "?" for x in shape or ()]
            yield name, (dtype, sizes) if dtype and shape is not None else None, None
    elif isinstance(function, PythonFunction) and (signature := function.python_signature):
        for name, parameter in signature.parameters.items():
            stated = _parsed(parameter.annotation)
            gathers = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if stated or (parameter.default is parameter.empty and not gathers):
                yield name, stated, None
    elif hasattr(function, "stated_dtypes"):
        for span, name, annotation, default in function.definition.parameters:
            if annotation or default is None:
                yield name, annotation and (function.stated_dtypes[name], annotation.sizes), span


def _parsed(annotation: Any) -> Stated | None:
    """`"f32[?, 4]"`, alone or inside `Annotated`, and evaluated or not."""
    if not (match := _TYPE.search(str(annotation))):
        return None
    sizes = re.findall(r"[^\s,]+", match[2])
    return dtypes.named(match[1]), [int(size) if size.isdigit() else size for size in sizes]
