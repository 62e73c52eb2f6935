"""The dtypes that PyTorch computes in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce

from tensorsh.bridges.torch_import.converter import Converter, unchanged
from tensorsh.bridges.torch_import.program import Meta, OpCall, Ref, reads
from tensorsh.core.dtypes import DType, bool_, f32, i64, promote
from tensorsh.ir.arguments import leaves

_NUMBERS = {bool: bool_, int: i64, float: f32}
_SELECTORS = ("condition", "mask")
_OPERANDS = ("other", "exponent", "min", "max")  # Those that may be numbers, besides the first.


def operand_casts(call: OpCall, metas: Mapping[str, Meta]) -> dict[str, DType]:
    """The operands that are not in the common dtype, with that dtype.

    Tensors with axes decide it. Tensors without axes count only if they are of a higher kind
    (bool, integer, float), and numbers only if they are of a higher kind than both.
    """
    given = {k: x for k, x in call.arguments.items() if k not in _SELECTORS}
    names = [x.name for x in leaves([*given.values()], Ref) if x.name in metas]
    scalars = [x for k, x in given.items() if k in _OPERANDS or k == "self"]
    groups = (
        [metas[x].dtype for x in names if metas[x].shape],
        [metas[x].dtype for x in names if not metas[x].shape],
        [_NUMBERS[type(x)] for x in scalars if type(x) in _NUMBERS],
    )
    common = max((reduce(promote, group) for group in groups if group), key=_kind, default=bool_)
    result = next((metas[x].dtype for x in call.outputs if x in metas), common)
    common = max(common, result, key=_kind)  # As for `sin` or `/` of integers.
    return {x: common for x in names if metas[x].dtype is not common}


def _kind(dtype: DType) -> int:
    return 2 if dtype.is_float else int(dtype is not bool_)


class Upcasts:
    """Finds the ops that the source asks to run in f32, whatever the model's dtype.

    In an f32 program `x.float()` changes nothing, and neither does `y.to(x.dtype)` after it. Only
    the source line tells them apart. What follows from the first is in f32 up to the next cast,
    the next weight or the end of the module, as it would be after `module.half()`.
    """

    def __init__(self, metas: Mapping[str, Meta], weights: Sequence[str]) -> None:
        self._metas, self._weights = metas, set(weights)
        self._modules: dict[str, str] = {}  # The module of each value that is in f32.

    def add(self, call: OpCall, converter: Converter) -> bool:
        """Record the next call, and return whether it must run in f32."""
        metas = self._metas
        if not any(metas[x].dtype is f32 for x in call.outputs if x in metas):
            return False
        floats = [
            x for x in reads(call.arguments.values()) if x in metas and metas[x].dtype.is_float
        ]
        wide = [self._modules.get(x) == call.module for x in floats]
        if call.arguments.get("dtype"):
            casts_back = any(wide) and call.span is not None and ".dtype" in call.span.text
            is_wide = call.names_f32 and not casts_back
        elif converter.function is unchanged and "other" in call.arguments:  # `type_as`.
            is_wide = False
        elif converter.traits.promotes:
            is_wide = any(wide) and self._weights.isdisjoint(floats)
        else:
            is_wide = any(wide) and all(wide)
        if is_wide:
            self._modules.update(dict.fromkeys(call.outputs, call.module))
        return is_wide
