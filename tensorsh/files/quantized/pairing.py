"""Find the tensors that make up each quantised weight of a collection."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Container, Iterable, Iterator
from functools import cache, partial
from typing import NamedTuple

from tensorsh.core.dtypes import DType, f32
from tensorsh.files.collection import Collection
from tensorsh.files.entry import Entry, Unsupported
from tensorsh.files.formats.onnx import channels_in
from tensorsh.files.quantized import bitsandbytes, grouped, onnx_runtime, own, scaled
from tensorsh.files.quantized.settings import Settings
from tensorsh.files.quantized.weight import (
    Parts,
    Undecoded,
    UnknownLayout,
    Weight,
    mismatch,
    require,
)

Decoded = Weight | Undecoded

_ACTIVATIONS = re.compile(r"(.*\.)?(input|output|activation|[qkv]|kv)_(global_)?(scale|zero_point)")
_AWQ = "AWQ rescales each weight and the tensor before it, and these errors include that"


class Group(NamedTuple):
    name: str  # The weight's.
    parts: Parts
    decode: Callable[[], Weight]

    def decoded(self) -> Decoded:
        try:
            usable = all(x.size and not isinstance(x, Unsupported) for x in self.parts.values())
            require(usable, mismatch(self.parts))
            return self.decode()
        except UnknownLayout as unknown:
            return Undecoded(self.name, self.parts, str(unknown))


def dequantize(collection: Collection, dtype: DType = f32) -> Collection:
    """Its notes are those that this adds. A weight of unknown layout is an error to read."""
    weights = weights_of(collection)
    for weight in weights:
        if isinstance(weight, Weight):
            weight.dtype = dtype
    result = _replaced(collection, weights)
    unknown = [x for x in weights if isinstance(x, Undecoded)]
    result.notes = [f"`{x.name}` cannot be dequantised: {x.hint}" for x in unknown[:3]]
    result.notes += [f"nor can {len(unknown) - 3:,} more"] * (len(unknown) > 3)
    result.notes += [f"{collection.origin} has no quantised weight with scales"] * (not weights)
    return result


def comparable(first: Collection, second: Collection) -> list[Collection]:
    """Both with their weights dequantised, except those that the two store in the same way."""
    ours, theirs = ({x.name: x for x in weights_of(side)} for side in (first, second))
    sides = []
    for side, weights, other, others in (
        (first, ours, second, theirs),
        (second, theirs, first, ours),
    ):
        if decoded := [x for x in weights.values() if not _alike(x, others.get(x.name), other)]:
            side = _without_activations(_replaced(side, decoded), other.entries)
        sides.append(side)
    return sides


def weights_of(collection: Collection) -> list[Decoded]:
    return list(_Finder(collection).weights())


def caveats(collection: Collection) -> list[str]:
    return [_AWQ] * any(isinstance(x, Weight) and x.stored_as.startswith("awq") for x in collection)


def _alike(weight: Decoded, twin: Decoded | None, other: Collection) -> bool:
    """Whether the other side has the same tensors for it, or its values with their scales lost."""
    ours = _described(weight.tensors.values())
    if twin is None:
        name, values = next(iter(ours.items()))
        return name in other.entries and _described([other.entries[name]]) == {name: values}
    theirs = _described(twin.tensors.values())
    unknown = isinstance(weight, Undecoded) and isinstance(twin, Undecoded)
    return ours == theirs or (unknown and ours.keys() == theirs.keys())


def _described(entries: Iterable[Entry]) -> dict[str, object]:
    return {entry.name: (entry.stored_as, entry.shape) for entry in entries}


def _replaced(collection: Collection, decoded: Iterable[Decoded]) -> Collection:
    """Each weight takes the place of the first of its tensors."""
    weights = {part.name: weight for weight in decoded for part in weight.tensors.values()}
    result = collection.of(dict.fromkeys(weights.get(x.name, x) for x in collection))
    result.order = [weights[x].name if x in weights else x for x in collection.order]
    result.metadata = dict(collection.metadata)
    for weight in weights.values():
        result.metadata.pop(weight.name + own.KEY, None)
    return result


def _without_activations(side: Collection, other: Container[str]) -> Collection:
    """Static scales of activations have no counterpart in an original."""

    def is_of_activations(entry: Entry) -> bool:
        stem = re.sub(r"_(scale|zero_point)$", "", entry.name)  # ONNX Runtime has both.
        paired = all(f"{stem}_{part}" in side.entries for part in ("scale", "zero_point"))
        return bool(_ACTIVATIONS.fullmatch(entry.name)) or (paired and stem not in side.entries)

    left = {x.name for x in side if x.name not in other and is_of_activations(x)}
    result = side.of(x for x in side if x.name not in left)
    note = f"{len(left):,} scales and zero points of activations"
    result.omitted = [*side.omitted, *[note] * bool(left)]
    return result


class _Finder:
    def __init__(self, collection: Collection) -> None:
        self.entries, self.metadata = collection.entries, collection.metadata
        self._settings, self._channels = cache(Settings), cache(channels_in)

    def weights(self) -> Iterator[Decoded]:
        taken: set[str] = set()
        for entry in self.entries.values():
            if entry.name not in taken and (group := self._group_of(entry)):
                names = {part.name for part in group.parts.values()}
                # A weight that is there in full too is left as it is.
                if not names & taken and (group.name in names or group.name not in self.entries):
                    taken |= {*names, group.name}
                    yield group.decoded()

    def _group_of(self, values: Entry) -> Group | None:
        name = values.name
        if (statement := self.metadata.get(name + own.KEY)) is not None:
            parts = self._parts(name, own.SUFFIXES.values())
            return Group(name, parts, partial(own.Stated, name, parts, statement))
        if found := re.fullmatch(r"(.*\.|)qweight", name):
            return self._group(f"{found[1]}weight", found[1], grouped.SUFFIXES, grouped.Grouped)
        if name.endswith("_quantized"):
            return self._of_onnx_runtime(values)
        if (found := re.fullmatch(r"(.+)([._])blocks", name)) and not values.dtype.is_float:
            pair = f"{found[2]}blocks", f"{found[2]}scales"
            group = self._group(found[1], found[1], pair, scaled.Blocks)
            return group if len(group.parts) == 2 else None
        if f"{name}.absmax" in self.entries and f"{name}.quant_map" in self.entries:
            return self._group(name, name, bitsandbytes.SUFFIXES, bitsandbytes.Tabled)
        if values.dtype.is_float and values.dtype.bits > 8:
            return None
        stem = name.removesuffix("_packed")
        if {f"{stem}_scale", f"{stem}_scale_inv"} & self.entries.keys():
            if f"{stem.removesuffix('weight')}pre_quant_scale" in self.entries:
                return self._unread(stem, scaled.SUFFIXES, "its inputs have a `pre_quant_scale`")
            return self._group(stem, stem, scaled.SUFFIXES, scaled.scaled)
        if f"{name.removesuffix('weight')}SCB" in self.entries and name.endswith("weight"):
            return self._unread(name, [""], "tensorsh does not read bitsandbytes' int8")
        if (found := re.fullmatch(r"(.+)(_Q[248])", name)) and f"{found[1]}_scales" in self.entries:
            suffixes = found[2], "_scales", "_zero_points"
            return self._unread(found[1], suffixes, "tensorsh does not read MatMulNBits' layout")
        return None

    def _group(
        self,
        name: str,
        stem: str,
        suffixes: Iterable[str],
        layout: Callable[[str, Parts, Settings], Weight],
    ) -> Group:
        parts = self._parts(stem, suffixes)
        origin = next(iter(parts.values())).origin
        folder = os.path.dirname(origin.path) if origin else None
        return Group(name, parts, lambda: layout(name, parts, self._settings(folder)))

    def _unread(self, name: str, suffixes: Iterable[str], reason: str) -> Group:
        def refuse() -> Weight:
            raise UnknownLayout(reason)

        return Group(name, self._parts(name, suffixes), refuse)

    def _of_onnx_runtime(self, values: Entry) -> Group | None:
        stem = values.name.removesuffix("_quantized")
        parts = self._parts(stem, onnx_runtime.SUFFIXES)
        origin = values.origin if values.origin and values.origin.format == "onnx" else None
        if not (origin or {"_scale", "_quantized_scale"} & parts.keys()):
            return None
        name = stem.removesuffix("_Transposed")  # As it names the weight of a Gemm with `transB`.
        name = stem if {name, f"{name}_quantized"} - {values.name} & self.entries.keys() else name

        def decode() -> Weight:
            uses = self._channels(origin.path).get(origin.name, set()) if origin else set()
            prefix = values.name.removesuffix(origin.name) if origin else ""
            scale = None
            match [self.entries.get(prefix + factor) for use in uses for factor in use.factors]:
                case [Entry(size=1) as a, Entry() as b] if a.dtype is b.dtype is f32:
                    scale = onnx_runtime.Product(a, b)
            return onnx_runtime.Linear(name, parts, uses, name != stem, scale)

        return Group(name, parts, decode)

    def _parts(self, stem: str, suffixes: Iterable[str]) -> Parts:
        return {x: self.entries[stem + x] for x in suffixes if stem + x in self.entries}
