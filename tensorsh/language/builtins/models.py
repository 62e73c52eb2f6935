"""Whole models"""

from __future__ import annotations

from functools import partial
from typing import Any

from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.core.extras import extra
from tensorsh.core.shown import Report
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import host
from tensorsh.runtime.interop import PythonFunction, to_python
from tensorsh.runtime.values import Function, describe


@host('f(x: f32[?]) = tanh(x); export(f, "f.onnx"); model("f.onnx")([0, 1])')
def model(context: Context, source: str | Function, /, *examples: Any, **named: Any) -> Function:
    """An ONNX or .pt2 file as a function, which takes its inputs by position or by name.

    From Python it also takes a PyTorch module or function with example inputs, or what
    `torch.export` gives.

    `m.astype(dtype, keep=patterns)` is the model in another float, except the nodes that match.
    """
    from tensorsh.bridges.opening import open_model

    if isinstance(source, str):
        if examples or named:
            raise TensorshError(
                "a model's file needs no example inputs", "call the model with them"
            )
        return open_model(source)
    if type(source) is not PythonFunction:
        raise TensorshError(f"`model` takes a path or a PyTorch module, not {describe(source)}")
    extra("torch", "frameworks", "importing a PyTorch module")
    from tensorsh.bridges.torch_import.exporting import exported_model

    keywords = {name: to_python(value) for name, value in named.items()}
    return exported_model(source.function, to_python(examples), keywords)


@host('f(x: f32[?]) = tanh(x); export(f, "f.onnx"); model("f.onnx").astype(f16)', listed=False)
def cast_model(context: Context, m: Function, dtype: DType, keep: Any = ()) -> Function:
    """A model in another float, except the nodes whose names match a pattern of `keep`."""
    from tensorsh.bridges.models.model import Model

    if not isinstance(m, Model):
        raise TensorshError(f"{describe(m)} cannot be cast", "cast its arguments instead")
    patterns = [keep] if isinstance(keep, str) else keep
    if not isinstance(patterns, list | tuple) or not all(isinstance(x, str) for x in patterns):
        raise TensorshError(f"`keep` must be a string or a list of strings, not {describe(keep)}")
    return m.retyped(dtype, patterns)


@host('f(x: f32[?]) = sqrt(x * x); export(f, "f.onnx"); mixed(model("f.onnx"), f16, [300, 1])')
def mixed(
    context: Context, /, m: Function, dtype: DType, *inputs: Any, rel_l2: float = 0.01, **named: Any
) -> Report:
    """A model in a narrower float, except a few nodes that must stay wide to meet `rel_l2`.

    The report has the `.model`, and in `.kept` the reason for each name. It is true if the target
    is met on these inputs.
    """
    from tensorsh.bridges.models.model import Model
    from tensorsh.diagnosis.mixed import mix
    from tensorsh.language.builtins.support.explaining import explained

    if not isinstance(m, Model):
        raise TensorshError(f"`mixed` takes a model, not {describe(m)}", "open one with `model`")
    if not rel_l2 >= 0:
        raise TensorshError(f"`rel_l2` must be 0 or more, not {rel_l2}")
    if dtype is m.dtype:
        raise TensorshError(f"`{m.name}` is in {dtype} already", "pass the model before its cast")
    return mix(
        context, m, dtype, m.bind(context, inputs, named), rel_l2, partial(explained, context)
    )
