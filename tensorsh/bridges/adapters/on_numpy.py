"""NumPy, with ml_dtypes for the floats that it lacks."""

from __future__ import annotations

import warnings
from importlib import import_module, util
from typing import Any

import numpy as np

from .common import ELEMENTARY, OPERATORS, Array, alike, load

PACKAGE = "numpy"
MODES = {"": True}
IMPORTS = "import numpy as np"
DTYPE = '"{}"'

OPS: dict[str, Any] = {
    **OPERATORS,
    **alike("np.$({x})", ELEMENTARY),
    **alike("np.$({x})", "asin=arcsin acos=arccos atan=arctan asinh=arcsinh acosh=arccosh"),
    **alike("np.$({a}, {b})", "fmod maximum minimum fmax fmin hypot logaddexp copysign nextafter"),
    **alike("np.$({a}, {b})", "logical_and logical_or logical_xor dot outer"),
    **alike("np.$({x}, {axis}, {dtype}, keepdims={keepdims})", "sum prod mean nansum nanmean"),
    **alike("np.$({x}, {axis}, {dtype}, ddof={ddof}, keepdims={keepdims})", "var std"),
    **alike("np.$({x}, {axis}, keepdims={keepdims})", "max min nanmax nanmin argmax argmin"),
    **alike("np.$({x}, {axis}, keepdims={keepdims})", "any all count_nonzero median"),
    **alike("np.$({a}, {b}, {rtol}, {atol}, {equal_nan})", "isclose allclose"),
    **alike("np.$({x}, {axis})", "squeeze expand_dims flip"),
    **alike("np.$({x}, {shape})", "reshape broadcast_to"),
    **alike("np.$({tensors:t}, {axis})", "concatenate stack"),
    **alike("np.$({x}, {indices}, {axis})", "take take_along_axis"),
    **alike("np.$({x}, {k})", "tril triu"),
    **alike("np.$({x}, {dtype})", "zeros_like ones_like"),
    "atanh": "np.arctanh({x})",
    "atan2": "np.arctan2({y}, {x})",
    "div": lambda op: {None: "{a} / {b}", "floor": "{a} // {b}"}.get(op.rounding),
    "cast": lambda op: not op.saturate and "{x}.astype({dtype})",
    "array": "np.asarray({x}, {dtype})",
    "bitcast": "{x}.view({dtype})",
    "where": "np.where({condition}, {a}, {b})",
    "clip": "np.clip({x}, {min}, {max})",
    "round": "np.round({x}, {decimals})",
    "nan_to_num": "np.nan_to_num({x}, nan={nan}, posinf={posinf}, neginf={neginf})",
    "cumsum": "np.cumsum({x}, {axis}, {dtype})",
    "norm": "np.linalg.norm({x}, {ord}, {axis}, {keepdims})",
    "quantile": (
        "np.quantile({x}, np.asarray({q:list}), {axis}, method={method}, keepdims={keepdims})"
    ),
    "einsum": "np.einsum({subscripts}, {operands:*})",
    "sort": lambda op: not op.descending and "np.sort({x}, {axis})",
    "argsort": lambda op: not op.descending and "np.argsort({x}, {axis}, stable=True)",
    "flatten": "np.reshape({x}, {result.shape})",
    "transpose": "np.transpose({x}, {axes})",
    "swapaxes": "np.swapaxes({x}, {axis1}, {axis2})",
    "split": "np.split({x}, {indices_or_sections}, {axis})",
    "repeat": "np.repeat({x}, np.array({repeats}), {axis})",
    "tile": "np.tile({x}, {reps})",
    "roll": "np.roll({x}, {shift}, {axis})",
    "pad": lambda op: (
        "np.pad({x}, {pad_width:list}, {mode}"
        + ", constant_values={constant_values:list}" * (op.constant_values is not None)
        + ")"
    ),
    "full": "np.full({shape}, {fill_value}, {dtype})",
    "full_like": "np.full_like({x}, {fill_value}, {dtype})",
}


def start(device: str) -> str:
    if device != "cpu":
        raise ValueError("NumPy runs on the cpu alone")
    warnings.simplefilter("ignore")
    return np.__version__


def has_dtype(name: str) -> bool:
    if name in np.sctypeDict:
        return True
    return bool(util.find_spec("ml_dtypes")) and hasattr(import_module("ml_dtypes"), name)


def run(program: str, inputs: list[Array], mode: str, device: str) -> list[Array]:
    return [Array.of(y) for y in load(program)(*[x.view() for x in inputs])]
