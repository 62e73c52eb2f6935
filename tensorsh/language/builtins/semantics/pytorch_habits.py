"""Calls written as in PyTorch, where NumPy gives the same words another meaning.

The language has NumPy's meanings. A call that only PyTorch would take gets PyTorch's, and one that
could mean either is refused. This is for what users write: `Builtin.call` does not come here.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tensorsh.core.errors import TensorshError
from tensorsh.ir.tensor import Tensor


class _Usage(NamedTuple):
    name: str
    x: Tensor
    rest: Sequence[Any]  # The positional arguments after `x`.
    keywords: Mapping[str, Any]
    is_method: bool

    @property
    def has_pytorch_keyword(self) -> bool:
        return not self.keywords.keys().isdisjoint(("dim", "keepdim", "p"))


def meant(name: str, arguments: Sequence[Any], keywords: Mapping[str, Any], is_method: bool) -> str:
    """The name of the built-in to call. For a method, `arguments` begin with its owner."""
    if name not in _RULES or not arguments or not isinstance(arguments[0], Tensor):
        return name
    return _RULES[name](_Usage(name, arguments[0], arguments[1:], keywords, is_method)) or name


def _ambiguous(call: _Usage, in_pytorch: str, here: str, hint: str) -> TensorshError:
    return TensorshError(
        f"this `{call.name}` is ambiguous: PyTorch's {in_pytorch}, and ours {here}", hint
    )


def _repeat(call: _Usage) -> None:
    counts = call.rest
    if len(counts) == 1 and isinstance(counts[0], list | tuple):
        counts = counts[0]
    if call.is_method and not call.keywords and (len(counts) > 1 or len(counts) == call.x.ndim):
        hint = "write `tile(x, counts)` for PyTorch's, or `repeat(x, count, axis)` for NumPy's"
        raise _ambiguous(call, "tiles the whole tensor", "repeats each element", hint)


def _split(call: _Usage) -> None:
    if call.rest and (call.is_method or call.has_pytorch_keyword):
        hint = "write `split(x, parts, axis)`, or give the indices to cut at in place of `parts`"
        raise _ambiguous(call, "takes the sizes of the parts", "their number or bounds", hint)


def _transpose(call: _Usage) -> str | None:
    if call.keywords.keys() & {"dim0", "dim1"}:
        return "swapaxes"
    if len(call.rest) != 2 or not all(type(axis) is int for axis in call.rest):
        return None
    if call.x.ndim == 2 and call.rest[0] in (0, -2) and call.rest[1] in (1, -1):
        hint = "write `x.T` or `swapaxes(x, 0, 1)` to swap them"
        raise _ambiguous(call, "swaps the two axes", "leaves them in this order", hint)
    return "swapaxes" if call.x.ndim > 2 else None


def _with_indices(call: _Usage) -> None:
    if call.has_pytorch_keyword:
        hint = "write `axis=` and `keepdims=` for the values"
        hint += f", and use `arg{call.name}` for the indices" * (call.name != "median")
        raise _ambiguous(call, "gives values and indices", "only the values", hint)


def _variance(call: _Usage) -> None:
    stated = len(call.rest) > 2 or call.keywords.keys() & {"ddof", "correction", "unbiased"}
    if call.has_pytorch_keyword and not stated:
        hint = "add `correction=1` for PyTorch's, or `correction=0` for NumPy's"
        raise _ambiguous(call, "divides by n - 1", "by n", hint)


def _norm(call: _Usage) -> None:
    given = dict(zip(("p", "dim"), call.rest, strict=False)) | dict(call.keywords)
    axes = given.get("dim", given.get("axis"))
    over_two = call.x.ndim == 2 if axes is None else isinstance(axes, list | tuple) and axes[1:]
    numeric = isinstance(given.get("p"), int | float)
    if numeric and over_two and (call.is_method or call.has_pytorch_keyword):
        hint = "flatten the two axes for the vector norm, or write `ord=` for the matrix norm"
        raise _ambiguous(call, "is a vector norm", "a matrix norm", hint)


_RULES: dict[str, Callable[[_Usage], str | None]] = {
    "repeat": _repeat,
    "split": _split,
    "transpose": _transpose,
    "norm": _norm,
    **dict.fromkeys(("max", "min", "median", "sort"), _with_indices),
    **dict.fromkeys(("var", "std"), _variance),
}
