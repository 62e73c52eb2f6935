"""What the adapters share."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable
from importlib import util
from typing import Any, NamedTuple

import numpy as np

_serials = itertools.count()


class Array(NamedTuple):
    """A tensor as plain values, which any version of Python or NumPy can read."""

    dtype: str  # Its name in NumPy or ml_dtypes.
    shape: tuple[int, ...]
    data: bytes

    @staticmethod
    def of(array: Any, dtype: str | None = None) -> Array:
        array = np.asarray(array)
        return Array(dtype or array.dtype.name, array.shape, array.tobytes())

    def view(self, dtype: Any = None) -> Any:
        return np.frombuffer(bytearray(self.data), dtype or self.dtype).reshape(self.shape)

    def words(self) -> Any:
        """A NumPy array, with unsigned words for the floats that NumPy lacks."""
        if self.dtype in ("float16", "float32", "float64") or "float" not in self.dtype:
            return self.view()
        return self.view(np.uint16 if self.dtype == "bfloat16" else np.uint8)


def load(source: str) -> Callable[..., Any]:
    """The `function` of a module. It gets a file, as some compilers read their source."""
    name = f"expression{next(_serials)}"
    path = os.path.abspath(f"{name}.py")
    with open(path, "w", encoding="utf-8") as file:
        file.write(source)
    spec = util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    function: Callable[..., Any] = module.function
    return function


def alike(template: str, names: str) -> dict[str, str]:
    """One template for several ops, with `$` for the name. `ours=theirs` renames one."""
    pairs = [name.partition("=") for name in names.split()]
    return {ours: template.replace("$", theirs or ours) for ours, _, theirs in pairs}


def clamping(function: str) -> Callable[[Any], str]:
    """`clip`, for a function whose bounds are both numbers or both tensors."""

    def template(op: Any) -> str:
        tensors = any(hasattr(x, "dtype") or getattr(x, "shape", ()) for x in (op.min, op.max))
        return function + ("({x:t}, {min:t}, {max:t})" if tensors else "({x}, {min}, {max})")

    return template


def padding(function: str) -> Callable[[Any], Any]:
    """`pad` with a constant, for a function that takes the widths of the last axis first."""

    def template(op: Any) -> Any:
        widths = np.reshape(op.pad_width.values, op.pad_width.shape)
        flat = tuple(np.broadcast_to(widths, (op.x.ndim, 2))[::-1].ravel().tolist())
        plain = op.mode == "constant" and not getattr(op.constant_values, "shape", ())
        return plain and f"{function}({{x}}, {flat}, value={{constant_values}})"

    return template


OPERATORS = {
    **alike("{a} $ {b}", "add=+ subtract=- multiply=* divide=/ floor_divide=// remainder=%"),
    **alike("{a} $ {b}", "bitwise_and=& bitwise_or=| bitwise_xor=^ left_shift=<< right_shift=>>"),
    **alike("{a} $ {b}", "equal=== not_equal=!= less=< less_equal=<= greater=> greater_equal=>="),
    **alike("${x}", "negative=- positive=+ invert=~"),
    "power": "({a}) ** {b}",
    "matmul": "{a} @ {b}",
    "index": "{x}[{key:key}]",
}

# Functions of one tensor that every framework has, under these names.
ELEMENTARY = """
    sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh
    atanh abs sign square reciprocal floor ceil trunc isnan isinf isfinite signbit logical_not
"""
