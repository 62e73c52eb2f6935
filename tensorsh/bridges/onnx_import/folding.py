"""Arithmetic on shapes and small constants, in NumPy on the host.

Its results decide the shapes of tensors. If they were tensors themselves, each would have to be
read back, which cuts the graph in graph mode and is impossible in a trace. Under `export` an array
of objects holds the sizes that are symbols.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tensorsh.bridges.onnx_import.converter import dtype_for, sizes_of
from tensorsh.bridges.onnx_import.indexing import slice_key
from tensorsh.bridges.onnx_import.shapes import host_sizes, reshaped
from tensorsh.core import dim
from tensorsh.core.dtypes import DType, bool_, f32, f64, i32, i64
from tensorsh.core.errors import TensorshError

Array = Any

_MOST_ELEMENTS = 64


def is_small(dtype: DType, size: int) -> bool:
    return size <= _MOST_ELEMENTS and dtype in (bool_, i32, i64, f32, f64)


def folded(op: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Array | None:
    """None if the node cannot be folded. Its converter then computes it, or raises."""
    if op not in _FOLDS or not all(x is None or type(x) is np.ndarray for x in inputs):
        return None
    try:
        with np.errstate(all="raise"):
            result = np.asarray(_FOLDS[op](*inputs, **attributes))
    except (ArithmeticError, LookupError, TypeError, ValueError, TensorshError):
        return None
    if result.dtype == object:
        result = host_sizes(sizes_of(result)).reshape(result.shape)
    return result if result.size <= _MOST_ELEMENTS else None


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError


def _divide(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return a / b
    _require(all(map(dim.nonnegative, sizes_of(a) + sizes_of(b))))
    return a // b


def _remainder(a: Array, b: Array, fmod: int = 0) -> Array:
    _require(a.dtype.kind != "f" and not fmod)
    return a % b


def _extreme(choose: Callable[..., Any]) -> Callable[..., Array]:
    def fold(*inputs: Array) -> Array:
        _require(inputs[0].dtype.kind in "iO")
        return np.asarray(reduce(np.frompyfunc(choose, 2, 1), inputs), np.result_type(*inputs))

    return fold


def _cast(x: Array, to: int, **_: Any) -> Array:
    dtype = dtype_for(to)
    _require(is_small(dtype, x.size) and (x.dtype != object or dtype.is_integer))
    return x if x.dtype == object else x.astype(dtype.storage)


def _filled(shape: Array, value: Array) -> Array:
    _require(type(value) is np.ndarray and math.prod(map(int, shape)) <= _MOST_ELEMENTS)
    return np.full(shape, value.reshape(()))


def _expand(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, sizes_of(shape)))


def _range(start: Array, limit: Array, delta: Array) -> Array:
    steps = range(start.item(), limit.item(), delta.item())
    _require(len(steps) <= _MOST_ELEMENTS)
    return np.array(steps, start.dtype)


def _product(x: Array, axes: Array = None, keepdims: int = 1, **_: Any) -> Array:
    _require(x.dtype.kind in "iO" and x.ndim == 1 and not _.get("noop_with_empty_axes"))
    return np.prod(x, _axes(axes) or None, x.dtype, keepdims=bool(keepdims))


def _slice(x: Array, starts: Array, ends: Array, axes: Array = None, steps: Array = None) -> Array:
    bounds = (None if part is None else sizes_of(part) for part in (starts, ends, axes, steps))
    return x[slice_key(x.shape, *bounds)]


def _axes(axes: Array) -> Any:
    return None if axes is None else tuple(sizes_of(axes))


_FOLDS: dict[str, Callable[..., Array]] = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": _divide, "Mod": _remainder},
    **{"Neg": np.negative, "Abs": np.abs, "Sqrt": np.sqrt, "Floor": np.floor, "Ceil": np.ceil},
    **{"Equal": np.equal, "Less": np.less, "LessOrEqual": np.less_equal},
    **{"Greater": np.greater, "GreaterOrEqual": np.greater_equal},
    **{"Not": np.logical_not, "And": np.logical_and, "Or": np.logical_or, "Where": np.where},
    **{"Max": _extreme(dim.maximum), "Min": _extreme(dim.minimum), "ReduceProd": _product},
    **{"Cast": _cast, "ConstantOfShape": _filled, "Expand": _expand, "Range": _range},
    "Slice": _slice,
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Concat": lambda *inputs, axis: np.concatenate(inputs, axis),
    "Squeeze": lambda x, axes=None: np.squeeze(x, _axes(axes) or None),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, _axes(axes)),
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Reshape": lambda x, shape, allowzero=0: x.reshape(reshaped(x, sizes_of(shape), allowzero)),
}
