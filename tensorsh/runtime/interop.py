"""Python's values as the language's, and the language's as Python's."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import EllipsisType, FunctionType, NoneType
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorsh.compiler.constants import WeakScalars, flatten_nest, store
from tensorsh.core import limits
from tensorsh.core.arithmetic import Arithmetic
from tensorsh.core.dim import Dim
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.core.services import service
from tensorsh.core.shown import Container, Shown
from tensorsh.core.tracebacks import calls_back
from tensorsh.ir import ambient
from tensorsh.ir.arguments import like
from tensorsh.ir.interpreter import Frame
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels import open_device
from tensorsh.kernels.device import Device
from tensorsh.runtime.libraries import Loan, dtype_of, is_array, tensor_of
from tensorsh.runtime.values import Function

if TYPE_CHECKING:
    from tensorsh.runtime.context import Context

# The types whose values are the same on both sides.
COMMON = frozenset(
    (
        Tensor,
        DType,
        WeakScalars,
        Dim,
        Arithmetic,
        bool,
        float,
        complex,
        str,
        range,
        NoneType,
        EllipsisType,
    )
)

BUILT_INS: dict[FunctionType, Function] = {}  # What each `tensorsh.NAME` calls.


def from_python(value: Any, device: Device, loan: Loan | None = None) -> Any:
    """A Python value as one of the language's. Arrays are copied, unless there is a loan."""
    return _Importer(device, loan).value(value, 0)


class _Importer:
    def __init__(self, device: Device, loan: Loan | None) -> None:
        self.device, self.loan = device, loan

    def value(self, value: Any, depth: int) -> Any:
        if type(value) in COMMON:
            return value
        if isinstance(value, int):
            if value.bit_length() > limits.INTEGER_BITS:
                raise limits.integer_too_large()
            return int(value)
        if isinstance(value, Shown):
            return value.container if isinstance(value, Tensors) else value
        if isinstance(value, list | tuple | slice | Mapping):
            return self._nest(value, depth + 1)
        if isinstance(value, str | os.PathLike):
            return str.__str__(os.fsdecode(value))
        if is_array(value):
            return tensor_of(value, self.device, self.loan)
        if dtype := dtype_of(value):
            return dtype
        if callable(value):
            return (isinstance(value, FunctionType) and BUILT_INS.get(value)) or PythonFunction(
                value
            )
        raise TensorshError(
            f"a Python {type(value).__name__} cannot be used in tensorsh",
            "pass an array, a number, a string, a function, or a list, tuple or dict of those",
        )

    def _nest(self, nest: Any, depth: int) -> Any:
        if depth > limits.NESTING:
            raise TensorshError(f"these items nest past the limit of {limits.NESTING} levels")
        if isinstance(nest, slice):
            return slice(*[self.value(x, depth) for x in (nest.start, nest.stop, nest.step)])
        if isinstance(nest, Mapping):
            items = {key: self.value(item, depth) for key, item in nest.items()}
            return service("collection_from_dict")(items)
        return like(nest, [self.value(item, depth) for item in nest])


def to_python(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """A value for Python code. Lists are copied, or it could change a session's in place."""
    if isinstance(value, list | tuple):
        copies = {} if copies is None else copies
        if id(value) not in copies:  # Rows can be shared, so a nest can far exceed its memory.
            copies[id(value)] = like(value, [to_python(item, copies) for item in value])
        return copies[id(value)]
    if isinstance(value, Container):
        return Tensors(value)
    return value.function if type(value) is PythonFunction else value


def evaluated(value: Any) -> Any:
    """As `to_python`, but a list of numbers is a tensor, since it computes as one."""
    tensor = as_tensor(value) if type(value) is list else None
    return to_python(value) if tensor is None else tensor


def as_tensor(value: list[Any]) -> Tensor | None:
    """A list of numbers in its default dtype, or None for any other list."""
    try:
        leaves, shape = flatten_nest(value)
        if not all(isinstance(leaf, int | float | complex) for leaf in leaves):
            return None
        dtype = WeakScalars(leaves).default_dtype
        stored = np.array(leaves, dtype.storage) if dtype.is_complex else store(leaves, dtype)
        return Tensor.of(stored.reshape(shape), dtype, open_device("cpu"))
    except TensorshError:
        return None


class Tensors(Shown, Mapping[str, Any]):
    """A collection as a read-only mapping. A file's tensor is read when it is asked for.

    A key may also be a glob, a list of names, or the start of dotted names.
    """

    def __init__(self, container: Container) -> None:
        self.container = container

    def __getitem__(self, key: str | int | Sequence[str]) -> Any:
        name = str(key) if isinstance(key, int) else key  # A list's items are numbered names.
        return to_python(self.container.item(ambient.caller().runtime, name))

    def __iter__(self) -> Iterator[str]:
        return iter(self.container.names())

    def __len__(self) -> int:
        return len(self.container.names())

    def __contains__(self, key: object) -> bool:
        return key in self.container

    def __eq__(self, other: object) -> bool:
        raise TensorshError("`==` does not compare collections", "use `compare` or `assert_equal`")


class PythonFunction(Function):
    """Python code that is given our tensors. Its ops go to the context that calls it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = named = function
        while isinstance(named, partial):
            named = named.func
        self.name = getattr(named, "__name__", type(named).__name__)
        self.help = inspect.getdoc(named) or ""

    @property
    def python_signature(self) -> inspect.Signature | None:
        try:
            return inspect.signature(self.function)
        except ValueError:  # Compiled functions may have none.
            return None

    @property
    def signature(self) -> str:
        return f"{self.name}{self.python_signature or '(...)'}"

    @property
    def positional(self) -> Sequence[str]:
        parameters = self.python_signature.parameters.values() if self.python_signature else ()
        return [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]

    @calls_back
    def call(self, context: Context, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        named = {name: evaluated(value) for name, value in keywords.items()}
        before = span, frames, _ = context.span, context.frames, context.python_root
        current = ambient.CURRENT.set(context)
        try:
            context.frames, context.python_root = (*frames, Frame(self.name, span)), sys._getframe()
            result = self.function(*map(evaluated, arguments), **named)
        except (TypeError, AttributeError) as error:
            if "Tensor" in str(error):
                error.add_note(
                    f"`{self.name}` was given tensorsh's tensors; if it needs another library's, "
                    f'wrap it, as in `tensorsh.foreign({self.name}, "torch")`'
                )
                if hasattr(self.function, "forward"):
                    error.add_note("`tensorsh.model(module, *inputs)` imports a module's own ops")
            raise
        finally:
            context.span, context.frames, context.python_root = before
            ambient.CURRENT.reset(current)
        return from_python(result, context.runtime.device)
