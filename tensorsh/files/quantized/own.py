"""The layout that `quantize` gives a collection. Its metadata states each weight's scheme."""

from __future__ import annotations

import json
from collections.abc import Callable

import numpy as np

from tensorsh.core import dtypes
from tensorsh.core.dtypes import u8
from tensorsh.core.errors import TensorshError
from tensorsh.files.arrays import compute, on_host
from tensorsh.files.collection import Collection
from tensorsh.files.entry import Entry, Shape, Unsupported
from tensorsh.files.metadata import Value
from tensorsh.files.quantized.weight import (
    Operands,
    Parts,
    Stored,
    UnknownLayout,
    Weight,
    codes,
    mismatch,
    require,
    stored,
)
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Node
from tensorsh.ops.quantization import quantized
from tensorsh.ops.schemes import Scheme, block_counts, scheme_for

KEY = ".quantization"  # It follows the weight's name.
SUFFIXES = {"values": "", "scale": "_scale", "zero": "_zero_point", "global_scale": "_scale_2"}


def quantize(collection: Collection, scheme_of: Callable[[Shape], Scheme]) -> Collection:
    """Floats of 16 bits or more that have two or more axes, each as it is read."""
    entries: list[Entry] = []
    metadata = {}
    for entry in collection:
        wide = entry.dtype.is_float and entry.dtype.bits >= 16
        if isinstance(entry, Unsupported) or not (wide and entry.size and len(entry.shape) > 1):
            entries.append(entry)
            continue
        scheme = scheme_of(entry.shape)
        entries += (_Part(entry, scheme, part) for part in scheme.parts)
        stated = {"format": scheme.name, "shape": entry.shape, "block": scheme.block}
        metadata[entry.name + KEY] = json.dumps(stated)
    if not metadata:
        raise TensorshError(f"{collection.origin} has no float matrix of 16 bits or more")
    result = collection.of(entries)
    result.metadata, result.bare = result.metadata | metadata, False
    return result


class _Part(Entry):
    """4-bit values are packed in pairs along the last axis, with the low nibble first."""

    def __init__(self, original: Entry, scheme: Scheme, part: str) -> None:
        self.packed = part == "values" and scheme.bits == 4
        dtype, shape = {
            "values": (scheme.dtype, original.shape),
            "scale": (scheme.scale, scheme.scale_shape(original.shape)),
            "zero": (scheme.dtype, scheme.scale_shape(original.shape)),
            "global_scale": (dtypes.f32, ()),
        }[part]
        if self.packed:
            dtype, shape = u8, (*shape[:-1], -(-shape[-1] // 2))
        super().__init__(original.name + SUFFIXES[part], dtype, shape)
        self.original, self.scheme, self.position = original, scheme, scheme.parts.index(part)

    def read(self) -> HostArray:
        whole = on_host(self.original.read(), self.original.dtype)
        try:
            part: HostArray = compute(_part, whole, self.scheme, self.position).stored()
        except TensorshError as error:
            raise TensorshError(f"in `{self.original.name}`: {error.cause}", error.hint) from None
        if not self.packed:
            return part
        widths = [(0, 0)] * (part.ndim - 1) + [(0, part.shape[-1] % 2)]
        nibbles = np.pad(part.view(np.uint8) & 15, widths)
        pairs: HostArray = nibbles[..., ::2] | nibbles[..., 1::2] << 4
        return pairs


def _part(x: Node, scheme: Scheme, position: int) -> Node:
    return quantized.function(x, scheme)[position]


class Stated(Weight):
    def __init__(self, name: str, parts: Parts, statement: Value) -> None:
        try:
            stated = json.loads(str(statement))
            shape, block = (tuple(map(int, stated[key])) for key in ("shape", "block"))
            scale, has_zero = parts["_scale"].dtype, "_zero_point" in parts
            self.scheme = scheme_for(shape, stated["format"], None, block, scale, has_zero)
        except (ValueError, LookupError, TypeError, AttributeError, TensorshError):
            raise UnknownLayout(f"its parts do not fit its metadata, {statement!s:.200}") from None
        super().__init__(name, self.scheme.name, shape, parts)
        expected = (_Part(self, self.scheme, part) for part in self.scheme.parts)
        found = {name + suffix: (x.dtype, x.size) for suffix, x in parts.items()}
        require(found == {x.name: (x.dtype, x.size) for x in expected}, mismatch(parts))

    def operands(self) -> Operands:
        scheme, counts = self.scheme, block_counts(self.shape, self.scheme.block)
        values = self.tensors[""].read().reshape(*self.shape[:-1], -1)
        if scheme.bits == 4:
            values = codes(values, 4, self.shape[-1])
            values = values.view(np.int8) << 4 >> 4 if scheme.dtype is dtypes.i8 else values
        zero, factor = self.tensors.get("_zero_point"), self.tensors.get("_scale_2")
        return Operands(
            Stored(values, scheme.dtype),
            stored(self.tensors["_scale"], counts),
            scheme.block,
            stored(zero, counts) if zero else None,
            factor.read().item() if factor else None,
            scheme.levels,
        )
