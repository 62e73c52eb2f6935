"""The tensors of `got`, whether they come from a model, a dump or a runtime."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorsh.bridges.models.model import Model
from tensorsh.core.dtypes import DType, bf16, f16, f32, f64
from tensorsh.core.errors import TensorshError
from tensorsh.diagnosis.location.recording import Recording
from tensorsh.files.collection import Collection
from tensorsh.files.entry import Unsupported
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import Value

_FEWEST_FRACTIONS = 16  # So many values that all fit a narrower float do not do so by chance.
_LEAST_SHARE = 1 / 4  # A model computes in a dtype if this share of its tensors has it.


class Activation(NamedTuple):
    name: str
    tensor: Tensor
    node: str = ""
    output: int | None = None  # Its position, if it is known to be an output.
    counterpart: Value | None = None  # Want's tensor, where this one was asked for as that.


class Activations(NamedTuple):
    items: list[Activation]  # In the order computed, as far as that is known.
    precision: DType  # The narrowest float that its unseen tensors and its weights may be in.
    is_whole: bool = True  # Whether every output should be among them.
    notes: Sequence[str] = ()
    may_be_fused: bool = True  # False if each node is known to have read these very tensors.
    unread: Sequence[str] = ()


def of_recording(got: Recording) -> Activations:
    outputs = {x.value: at for at, x in enumerate(got.outputs)}
    items = [
        Activation(x.name, got.tensors[x.value], x.node, outputs.get(x.value))
        for x in got.points.values()
    ]
    stated = [got.function.dtype] if isinstance(got.function, Model) else []
    return Activations(items, narrowest(precision_of(items), *stated), may_be_fused=False)


def of_dump(dump: Collection, want: Recording) -> Activations:
    entries = [dump.entries[name] for name in dump.in_file_order()]
    unread = [x.name for x in entries if isinstance(x, Unsupported) or x.dtype.is_complex]
    for name in want.inputs.keys() & dump.entries.keys() - {*unread}:
        _check_input(name, dump.entries[name].take(want.runtime), want)
    others = want.other_shapes
    skipped = {*unread, *(x.name for x in entries if others.get(x.name) == x.shape), *want.inputs}
    items = [Activation(x.name, x.take(want.runtime)) for x in entries if x.name not in skipped]
    if dump.bare and items:
        return of_outputs([items[0].tensor], want)
    items, notes = _narrowed(items, want)
    return Activations(items, precision_of(items), False, notes, unread=unread)


def of_outputs(outputs: Sequence[Tensor], want: Recording) -> Activations:
    items = [Activation("", x, output=at) for at, x in enumerate(outputs)]
    items, notes = _narrowed(items, want)
    return Activations(items, precision_of(items), False, notes)


def narrowest(*dtypes: DType) -> DType:
    return max((f64, *(x for x in dtypes if x.is_float)), key=lambda x: x.eps)


def precision_of(items: Sequence[Activation]) -> DType:
    counts = Counter(x.tensor.dtype for x in items if x.tensor.dtype.is_float)
    return narrowest(*(x for x, n in counts.items() if n >= _LEAST_SHARE * counts.total()))


def _check_input(name: str, dumped: Tensor, want: Recording) -> None:
    given = want.inputs[name]
    if dumped.size == given.size:
        dtype = narrowest(dumped.dtype, given.dtype)
        pair = (want.context.apply("cast", x, dtype).values().ravel() for x in (dumped, given))
        if np.array_equal(*pair, equal_nan=True):  # type: ignore[misc]
            return
    raise TensorshError(
        f"the dump was made from other inputs: its `{name}` is not the one given",
        "give the dump itself as the inputs, if it has them all",
    )


def _narrowed(items: list[Activation], want: Recording) -> tuple[list[Activation], list[str]]:
    """NumPy has no bf16, so such a dump is often saved as f32. A few narrow tensors among wide
    ones are no sign of that, but of a node that lost precision."""
    found = [_true_dtype(x.tensor, want) for x in items]
    counts = Counter(x for x in found if x)
    hidden = Counter(a for a, x in zip(found, items, strict=True) if a and a is not x.tensor.dtype)
    common = [x for x, n in hidden.items() if n >= _LEAST_SHARE * counts.total()]
    narrowed = [
        x._replace(tensor=want.context.apply("cast", x.tensor, dtype)) if dtype in common else x
        for x, dtype in zip(items, found, strict=True)
    ]
    notes = [
        f"{hidden[x]} of the {len(items)} tensors of got hold only {x} values, and count as {x}"
        for x in common
    ]
    return narrowed, notes


def _true_dtype(x: Tensor, want: Recording) -> DType | None:
    """The narrowest float that holds its values, or None if those do not tell."""
    values = x.values()
    if not x.dtype.is_float or np.count_nonzero(values != np.round(values)) < _FEWEST_FRACTIONS:
        return None
    for dtype in (narrow for narrow in (bf16, f16, f32) if narrow.bits < x.dtype.bits):
        if np.array_equal(want.context.apply("cast", x, dtype).values(), values, equal_nan=True):
            return dtype
    return x.dtype
