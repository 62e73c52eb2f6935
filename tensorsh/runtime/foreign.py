"""A black box that takes and gives another library's arrays, as one op."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.core.tracebacks import calls_back
from tensorsh.ir.arguments import like
from tensorsh.ir.op import Op
from tensorsh.ir.tensor import Tensor, numpy_dtype
from tensorsh.kernels.device import Device
from tensorsh.runtime.interop import PythonFunction, from_python, to_python
from tensorsh.runtime.libraries import is_array, tensor_of

if TYPE_CHECKING:
    from tensorsh.runtime.context import Context

Library = Literal["torch", "jax", "numpy", "cupy"]


class Foreign(PythonFunction):
    """The function gets copies, so a kernel that writes to its input cannot change a tensor."""

    def __init__(self, function: Callable[..., Any], library: Library) -> None:
        if not callable(function):
            raise TensorshError(f"`foreign` takes a function, not a {type(function).__name__}")
        if library not in get_args(Library):
            hint = 'the libraries are "torch", "jax", "numpy" and "cupy"'
            raise TensorshError(f"unknown library {library!r}", hint)
        super().__init__(function)
        self.library = library

    def call(self, context: Context, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        device = context.runtime.device
        named = {name: to_python(value) for name, value in keywords.items()}
        given, operands = _flatten((to_python(arguments), named))
        returned: list[Any] = []

        def run(tensors: list[Tensor]) -> list[Tensor]:
            result = self._run(_unflatten(given, tensors), tensors, device)
            returned[:], results = _flatten([result])
            if not results:
                raise TensorshError(
                    f"`{self.name}` returned no array, but a {type(result).__name__}",
                    "it is given copies, so it must return what it computes",
                )
            return results

        run.__name__ = self.name
        op = Op(run, "foreign", "", (), {"bound_to_dtype": True}, is_composite=False)
        results = context.interpreter.apply(op, [operands], context.site)
        return from_python(_unflatten(returned, results)[0], device)

    @calls_back
    def _run(self, given: Any, tensors: list[Tensor], device: Device) -> Any:
        with self._widths_kept(tensors):
            positional, named = _mapped(given, lambda x: self._exported(x, device))
            result = self.function(*positional, **named)
        return _mapped(result, lambda x: tensor_of(x, device) if is_array(x) else x)

    def _widths_kept(self, tensors: list[Tensor]) -> AbstractContextManager[Any]:
        """By default JAX silently narrows 64-bit arrays."""
        wide = self.library == "jax" and any(x.dtype.bits == 64 for x in tensors)
        return import_module("jax").enable_x64(True) if wide else nullcontext()

    def _exported(self, value: Any, device: Device) -> Any:
        if not isinstance(value, Tensor | DType):
            return value
        library = import_module("jax.numpy" if self.library == "jax" else self.library)
        dtype = value.dtype if isinstance(value, Tensor) else value
        if self.library in ("torch", "jax"):
            from tensorsh.kernels import dlpack

            if not dlpack.carries(dtype):
                raise TensorshError(f"{dtype} cannot be passed to {self.library}", "cast it first")
            if isinstance(value, DType):
                return getattr(library, dtype.long_name)
            return library.from_dlpack(value.to(device))
        if isinstance(value, DType):
            return numpy_dtype(dtype)
        return np.array(value, order="C") if library is np else library.asarray(value.to(device))


class _Slot:
    """Marks the position of a tensor in a nest."""


def _flatten(nest: Any) -> tuple[Any, list[Tensor]]:
    tensors: list[Tensor] = []

    def take(leaf: Any) -> Any:
        if type(leaf) is not Tensor:
            return leaf
        tensors.append(leaf)
        return _Slot

    return _mapped(nest, take), tensors


def _unflatten(nest: Any, tensors: Sequence[Tensor]) -> Any:
    remaining = iter(tensors)
    return _mapped(nest, lambda leaf: next(remaining) if leaf is _Slot else leaf)


def _mapped(nest: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(nest, Mapping):
        return {key: _mapped(item, change) for key, item in nest.items()}
    if isinstance(nest, list | tuple):
        return like(nest, [_mapped(item, change) for item in nest])
    return change(nest)
