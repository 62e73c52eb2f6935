"""The ways in which a PyTorch pickle describes a tensor."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorsh.core import dtypes, limits
from tensorsh.core.dtypes import DType
from tensorsh.files.entry import (
    Dense,
    Embedded,
    Entry,
    Packed,
    Region,
    Shape,
    Strided,
    Unsupported,
    checked_shape,
    raw_bytes,
)
from tensorsh.files.formats import npy
from tensorsh.files.formats.pytorch.pickles import Built, Global
from tensorsh.files.metadata import Value
from tensorsh.files.source import Source

if TYPE_CHECKING:
    from tensorsh.kernels.narrow import HostArray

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
    "ComplexHalf": "complex32",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_WRAPPERS = re.compile(r"torch\._utils\._rebuild_parameter(_with_state)?")
_TENSORS = re.compile(
    r"torch\._(utils|tensor)\._rebuild_\w+|persistent"
    r"|numpy\._?core\.(multiarray\._reconstruct|numeric\._frombuffer)"
)
_VIEWS = ("tensor", "tensor_v2", "tensor_v3")
_PACKED = "float4_e2m1fn_x2"


class Storage(NamedTuple):
    key: str
    dtype: str  # By PyTorch's name.
    size: int

    @property
    def itemsize(self) -> int:
        return _itemsize(self.dtype)


class View(NamedTuple):
    """The start and the strides count elements, and are not yet checked."""

    storage: str
    dtype: str
    start: Any
    shape: Shape
    strides: Any


def is_tensor(value: Any) -> bool:
    return type(value) is Built and bool(_TENSORS.fullmatch(value.maker))


def unwrapped(tensor: Built) -> tuple[Built, list[Any]]:
    """The plain tensor inside a parameter or an instance of a subclass, and their attributes."""
    states = []
    for _ in range(limits.NESTING):
        match tensor.arguments:
            case [Built() as inner, *rest] if _WRAPPERS.fullmatch(tensor.maker):
                tensor = inner
                states += rest[2:]
            case [Global(maker), _, tuple(inner), state] if "_from_type" in tensor.maker:
                tensor = Built(maker, inner)
                states += [state] * (state is not None)
            case _:
                break
    return tensor, states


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
        """A tensor that cannot be read comes without its parts, unless it is a plain view."""
        kind = tensor.maker.rpartition(".")[2].removeprefix("_rebuild_")
        match kind, tensor.arguments:
            case "persistent", _:
                storage = storage_of(self.source, tensor)
                return self.view(name, View(storage.key, storage.dtype, 0, (storage.size,), (1,)))
            case _, [Built(maker="persistent") as held, start, shape, strides, *rest] if (
                kind in _VIEWS
            ):
                key, dtype, _ = storage_of(self.source, held)
                dtype = next(
                    (x.name.removeprefix("torch.") for x in rest if type(x) is Global), dtype
                )
                flags = [flag for x in rest[2:] if type(x) is Built for flag, on in x.pairs if on]
                view = View(key, dtype, start, self.shape(name, shape), strides)
                return self.view(name, view, "neg" in flags, "conj" in flags)
            case "_reconstruct" | "_frombuffer", _:
                return self._numpy_array(name, tensor)
            case ("qtensor", [_, _, shape, *_]) | ("meta_tensor_no_storage", [_, shape, *_]):
                label = "quantised" if kind == "qtensor" else "meta"
                return Unsupported(name, label, self.shape(name, shape))
            case "sparse_tensor", [_, [_, _, _, Built() as shape, *_] | [_, _, shape, *_]]:
                return Unsupported(name, "sparse", self.shape(name, shape))
            case "wrapper_subclass", [Global(label), _, shape, *_]:
                hint = "the tensors that it wraps have names that start with its own"
                return Unsupported(
                    name, label.rpartition(".")[2], self.shape(name, shape), hint=hint
                )
        return Unsupported(name, kind.removesuffix("_tensor"), ())

    def shape(self, name: str, sizes: Any) -> Shape:
        if type(sizes) is Built and sizes.maker == "torch.Size" and sizes.arguments:
            sizes = sizes.arguments[0]
        return checked_shape(self.source, name, sizes)

    def view(self, name: str, view: View, negated: bool = False, conjugated: bool = False) -> Entry:
        key, kind, start, shape, strides = view
        valid = type(strides) is tuple and len(strides) == len(shape)
        if not valid or any(type(n) is not int or not 0 <= n < 1 << 63 for n in (start, *strides)):
            raise self.source.damaged(f"the strides of `{name}` are not valid")
        itemsize, size = _itemsize(kind), math.prod(shape)
        span = size and 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
        region, offset, nbytes = self.locate(key)
        if size and (start + span) * itemsize > nbytes:
            raise self.source.truncated(f"`{name}` reaches past the end of its storage")
        offset += start * itemsize * (size > 0)
        if size > max(span, _MOST_EXPANDED):
            hint = f"the limit is {_MOST_EXPANDED:,} elements; save it before it is expanded"
            raw, encoding = raw_bytes(name, region, offset, span * itemsize), (kind, strides)
            return Unsupported(
                name, "a huge expansion", shape, [raw], repr((encoding, negated, conjugated)), hint
            )
        in_order = not size or all(
            n == 1 or step == math.prod(shape[axis + 1 :])
            for axis, (n, step) in enumerate(zip(shape, strides, strict=True))
        )

        def elements(dtype: DType, *inner: int) -> Entry:
            """Reinterpret each element as several of another dtype, along a new last axis."""
            if in_order:
                return Dense(name, dtype, (*shape, *inner), region, offset, self.big_endian)
            count = math.prod(inner)
            base = Dense(name, dtype, (span * count,), region, offset, self.big_endian)
            steps = (*(stride * count for stride in strides), *[1] * len(inner))
            return Strided(base, (*shape, *inner), steps)

        signs: tuple[bool, ...] = negated, negated != conjugated
        if kind in dtypes.BY_NAME:
            entry = elements(dtypes.BY_NAME[kind])
            signs = signs[: 1 + entry.dtype.is_complex]
            return _Negated(entry, signs) if any(signs) else entry
        if kind == "complex32":
            return Unsupported(name, kind, shape, [_Negated(elements(dtypes.f16, 2), signs)])
        if kind == _PACKED and shape:
            return Packed(elements(dtypes.u8), (*shape[:-1], 2 * shape[-1]), dtypes.f4e2m1, 4)
        return Unsupported(name, kind, shape, [elements(dtypes.u8, itemsize)])

    def _numpy_array(self, name: str, array: Built) -> Entry:
        match array.state, array.arguments:
            case [_, sizes, dtype, fortran, data], _:
                pass
            case None, [data, dtype, sizes, "C" | "F" as order]:
                fortran = order == "F"
            case _:
                return Unsupported(name, "a NumPy array", ())
        shape = self.shape(name, sizes)
        entry = _numpy_entry(name, shape, dtype, data, fortran is True)
        return entry or Unsupported(name, "a NumPy array", shape)


class _Negated(Entry):
    """PyTorch negates and conjugates by a flag. `signs` is for each part of an element."""

    def __init__(self, base: Entry, signs: tuple[bool, ...]) -> None:
        super().__init__(base.name, base.dtype, base.shape)
        self.base, self.signs = base, signs

    def pieces(self) -> Iterator[HostArray]:
        for piece in self.base.pieces():
            dtype = self.dtype.part
            words = piece.copy().view(f"u{dtype.itemsize}")
            for part in (words[at :: len(self.signs)] for at, on in enumerate(self.signs) if on):
                part[:] = part ^ (1 << dtype.bits - 1) if dtype.is_float else -part
            yield words.view(piece.dtype)


def numpy_scalar(value: Any) -> Value:
    """The value of a NumPy scalar of a plain dtype, or None for anything else."""
    match value:
        case Built(maker=maker, arguments=[dtype, data]) if maker.endswith("multiarray.scalar"):
            entry = _numpy_entry("", (), dtype, data, False)
            if entry and not isinstance(entry, Unsupported):
                from tensorsh.kernels.narrow import values_of

                number: Value = values_of(entry.read(), entry.dtype).item()
                return number
    return None


def _numpy_entry(name: str, shape: Shape, dtype: Any, data: Any, fortran: bool) -> Entry | None:
    data = data.encode("latin-1", "replace") if type(data) is str else data  # From Python 2.
    match dtype, data:
        case Built(arguments=[kind, *_], state=[_, str(order), None, None, None, _, _, _]), bytes():
            named = type(kind) is Global and dtypes.BY_NAME.get(
                kind.name.removeprefix("ml_dtypes.")
            )
            descr = f"V{named.itemsize}" if named else order + kind if type(kind) is str else ""
            itemsize = npy.itemsize_of(descr)
            if itemsize and len(data) == math.prod(shape) * itemsize:
                return npy.array(name, descr, shape, fortran, Embedded(data), 0, named or None)
    return None
