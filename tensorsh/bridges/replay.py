"""Run a recipe in tensorsh itself: as it is, or in f64 for a reference."""

from __future__ import annotations

from typing import Any

from tensorsh.bridges.recipe import Recipe, Step, mapped
from tensorsh.compiler.casts import cast
from tensorsh.core.dtypes import DType, f64
from tensorsh.ir.tensor import Tensor
from tensorsh.runtime.runtime import Runtime

# What these give is defined by the format of their operands, or of their result.
_BOUND_TO_FORMAT = {"bitcast", "nextafter", "nan_to_num", "ulp"}


def replay(recipe: Recipe, runtime: Runtime, in_f64: bool = False) -> list[Tensor]:
    """The outputs. With `in_f64` every float is an f64 throughout; integers stay as they are."""
    values = {tensor: tensor for tensor in recipe.inputs}
    last_use = {x: step for step in recipe.steps for x in step.operands}
    for step in recipe.steps:
        arguments = _arguments(step, values, runtime, in_f64)
        result = runtime.apply(step.lowering, *arguments)
        results = result if isinstance(result, tuple) else (result,)
        values.update(zip(step.results, results, strict=True))
        # Graph mode fuses away only what nobody holds.
        for operand in step.operands:
            if last_use[operand] is step and operand not in recipe.outputs:
                values.pop(operand, None)
    outputs = [values[x] for x in recipe.outputs]
    runtime.force([x.cell for x in outputs])
    return [_as(runtime, x, f64) for x in outputs] if in_f64 else outputs


def _arguments(step: Step, values: dict[Tensor, Tensor], runtime: Runtime, in_f64: bool) -> Any:
    widen = in_f64 and step.name not in _BOUND_TO_FORMAT

    def argument(part: Any) -> Any:
        if isinstance(part, Tensor):
            return _as(runtime, values[part], f64 if widen else part.dtype)
        return f64 if widen and isinstance(part, DType) and part.is_float else part

    return mapped(argument, step.positional)


def _as(runtime: Runtime, x: Tensor, dtype: DType) -> Tensor:
    """A float tensor in another float dtype."""
    result: Tensor = runtime.apply(cast, x, dtype) if x.dtype.is_float and x.dtype != dtype else x
    return result
