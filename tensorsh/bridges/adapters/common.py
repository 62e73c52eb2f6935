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
    name: str = ""  # An input's name in an ONNX model.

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
