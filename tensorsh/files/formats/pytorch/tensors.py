"""The ways in which a PyTorch pickle describes a tensor."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

from tensorsh.core import dtypes, limits
from tensorsh.core.errors import TensorshError
from tensorsh.files.entry import (
    Dense,
    Entry,
    Nibbles,
    Region,
    Shape,
    Strided,
    Unsupported,
    checked_shape,
    raw_bytes,
)
from tensorsh.files.formats import npy
from tensorsh.files.formats.pytorch.pickles import Built, Global
from tensorsh.files.source import Source

_MOST_EXPANDED = 1 << 28  # Elements of a view that repeats a smaller storage.
_STORAGE_DTYPES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Untyped": "uint8",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_WRAPPERS = re.compile(r"torch\._utils\._rebuild_parameter(_with_state)?")
_TENSORS = re.compile(
    r"torch\._(utils|tensor)\._rebuild_\w+|numpy\._?core\.multiarray\._reconstruct|persistent"
)
_PACKED = "float4_e2m1fn_x2"


class Storage(NamedTuple):
    key: str
    dtype: str  # By PyTorch's name.
    size: int

    @property
    def itemsize(self) -> int:
        return _itemsize(self.dtype)


def is_tensor(value: Any) -> bool:
    return type(value) is Built and bool(_TENSORS.fullmatch(value.maker))


def storage_of(source: Source, reference: Any) -> Storage:
    match reference:
        case Built(arguments=[["storage", Global(kind), str(key), _, int(count), *view]]):
            kind = kind.rpartition(".")[2].removesuffix("Storage")
            if not any(view) and 0 <= count < 1 << 59:
                return Storage(key, _STORAGE_DTYPES.get(kind, kind.lower()), count)
    raise source.damaged("its pickle refers to something that is not a storage")


def _itemsize(dtype: str) -> int:
    if dtype in dtypes.BY_NAME:
        return dtypes.BY_NAME[dtype].itemsize
    bits = re.search(r"\d{1,3}", dtype)
    return max(1, int(bits[0]) // 8) if bits else 1


class Storages(NamedTuple):
    source: Source
    locate: Callable[[str], tuple[Region, int, int]]  # A key's region, offset and size.
    big_endian: bool

    def entry(self, name: str, tensor: Built) -> Entry:
        tensor = self._unwrapped(tensor)
        kind = tensor.maker.rpartition(".")[2].removeprefix("_rebuild_")
        match kind, tensor.arguments:
            case "persistent", _:
                return self._view(name, tensor, 0, (storage_of(self.source, tensor).size,), (1,))
            case "tensor_v3", [storage, start, shape, strides, _, _, Global(dtype), *flags]:
                dtype = dtype.removeprefix("torch.")
                return self._view(name, storage, start, shape, strides, flags, dtype)
            case "tensor" | "tensor_v2", [storage, start, shape, strides, *rest]:
                return self._view(name, storage, start, shape, strides, rest[2:])
            case "_reconstruct", _:
                return _numpy_array(self.source, name, tensor)
            case ("qtensor", [_, _, shape, *_]) | ("meta_tensor_no_storage", [_, shape, *_]):
                label = "quantised" if kind == "qtensor" else "meta"
                return Unsupported(name, label, self._shape(name, shape))
            case "sparse_tensor", [_, [_, _, _, Built() as shape, *_] | [_, _, shape, *_]]:
                return Unsupported(name, "sparse", self._shape(name, shape))
        return Unsupported(name, kind.removesuffix("_tensor"), ())

    def _unwrapped(self, tensor: Built) -> Built:
        """The plain tensor inside a parameter, or inside an instance of a subclass."""
        for _ in range(limits.NESTING):
            match tensor.arguments:
                case [Built() as inner, *_] if _WRAPPERS.fullmatch(tensor.maker):
                    tensor = inner
                case [Global(maker), _, tuple(inner), _] if "_from_type" in tensor.maker:
                    tensor = Built(maker, inner)
                case _:
                    break
        return tensor

    def _shape(self, name: str, sizes: Any) -> Shape:
        if type(sizes) is Built and sizes.maker == "torch.Size" and sizes.arguments:
            sizes = sizes.arguments[0]
        return checked_shape(self.source, name, sizes)

    def _view(
        self,
        name: str,
        reference: Any,
        start: Any,
        sizes: Any,
        steps: Any,
        flags: Any = (),
        dtype_name: str | None = None,
    ) -> Entry:
        storage, shape = storage_of(self.source, reference), self._shape(name, sizes)
        dtype_name = dtype_name or storage.dtype
        itemsize, size = _itemsize(dtype_name), math.prod(shape)
        valid = type(steps) is tuple and len(steps) == len(shape)
        if not valid or any(type(n) is not int or n < 0 for n in (start, *steps)):
            raise self.source.damaged(f"the strides of `{name}` are not valid")
        span = size and 1 + sum((n - 1) * step for n, step in zip(shape, steps, strict=True))
        region, offset, nbytes = self.locate(storage.key)
        if size and (start + span) * itemsize > nbytes:
            raise self.source.truncated(f"`{name}` reaches past the end of its storage")
        offset += start * itemsize * (size > 0)
        in_order = not size or all(
            n == 1 or step == math.prod(shape[axis + 1 :])
            for axis, (n, step) in enumerate(zip(shape, steps, strict=True))
        )
        raw = raw_bytes(name, region, offset, span * itemsize) if in_order else None
        if dtype_name == _PACKED and raw and shape:
            return Nibbles(raw, (*shape[:-1], 2 * shape[-1]))
        if dtype_name not in dtypes.BY_NAME:
            return Unsupported(name, dtype_name, shape, raw)
        if any(type(flag) is Built and flag.pairs for flag in flags):
            return Unsupported(name, "a negated view", shape, hint="save its `resolve_neg()`")
        if size > max(span, _MOST_EXPANDED):
            hint = f"the limit is {_MOST_EXPANDED:,} elements; save it before it is expanded"
            return Unsupported(name, "a huge expansion", shape, hint=hint)
        dtype = dtypes.BY_NAME[dtype_name]
        base = Dense(name, dtype, shape if in_order else (span,), region, offset, self.big_endian)
        return base if in_order else Strided(base, shape, steps)


class _Embedded(NamedTuple):
    """Bytes that are part of the pickle. Protocol 2 writes them as Latin-1 text."""

    data: bytes | str

    def stream(self, offset: int) -> BinaryIO:
        data = self.data
        return io.BytesIO(data.encode("latin-1", "replace") if isinstance(data, str) else data)


def _numpy_array(source: Source, name: str, array: Built) -> Entry:
    match array.state:
        case [_, sizes, dtype, fortran, data]:
            shape = checked_shape(source, name, sizes)
            if entry := _numpy_entry(name, shape, dtype, data):
                return Strided(entry, shape, npy.fortran_strides(shape)) if fortran else entry
            return Unsupported(name, "a NumPy array", shape)
    raise source.damaged(f"the array `{name}` is not as NumPy pickles one")


def numpy_scalar(scalar: Built) -> Any:
    with suppress(TensorshError):
        if len(scalar.arguments) == 2 and (entry := _numpy_entry("", (), *scalar.arguments)):
            return entry.read().view(entry.dtype.long_name).item()
    return "<NumPy scalar>"


def _numpy_entry(name: str, shape: Shape, kind: Any, data: Any) -> Entry | None:
    match kind, data.arguments[:1] if type(data) is Built else (data,):
        case Built(arguments=[str(code), *_], state=[_, str(order), *_]), [str() | bytes() as held]:
            dtype = npy.dtype_of(code)
            if dtype and len(held) == math.prod(shape) * dtype.itemsize:
                return Dense(name, dtype, shape, _Embedded(held), 0, order == ">")
    return None
