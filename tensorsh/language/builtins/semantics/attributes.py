"""`x.name`: a short list for tensors, and the fields of a report. Never a Python attribute."""

from __future__ import annotations

from typing import Any

from tensorsh.core.errors import TensorshError
from tensorsh.core.phrases import did_you_mean
from tensorsh.core.shown import Encoded, Report
from tensorsh.ir.tensor import Tensor
from tensorsh.language.builtins import table
from tensorsh.runtime.context import Context
from tensorsh.runtime.values import describe

TENSOR_ATTRIBUTES = (
    "shape",
    "dtype",
    "ndim",
    "size",
    "nbytes",
    "device",
    "T",
    "mT",
    "real",
    "imag",
)


def fields(value: Any) -> dict[str, Any]:
    """The fields of a report, or of a tuple whose items have names."""
    if isinstance(value, Report):
        return value.fields()
    return (
        dict(zip(getattr(value, "_fields", ()), value, strict=False))
        if isinstance(value, tuple)
        else {}
    )


def attribute(context: Context, value: Any, name: str) -> Any:
    known = fields(value)
    if name in known:
        return known[name]
    if isinstance(value, Encoded) and name in ("shape", "T", "mT"):
        return getattr(value, name)
    numeric = isinstance(value, Tensor | list | int | float | complex)
    if not numeric or name not in TENSOR_ATTRIBUTES:
        names = TENSOR_ATTRIBUTES if numeric else list(known)
        hint = (
            f"it is a function: call it, as in `x.{name}()`" if name in table.everything() else None
        )
        hint = (
            hint or did_you_mean(name, names) or (f"it has {', '.join(names)}" if names else None)
        )
        raise TensorshError(f"{describe(value)} has no attribute `{name}`", hint)
    if name in ("real", "imag"):
        return context.apply(name, value)
    tensor = context.tensor(value)
    if name == "T":
        return context.apply("transpose", tensor)
    if name == "mT":
        return context.apply("swapaxes", tensor, -2, -1)
    return context.runtime.device.name if name == "device" else getattr(tensor, name)
