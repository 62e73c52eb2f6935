"""A Python dict of tensors as a collection."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from typing import TYPE_CHECKING, Any

from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.files.buffers import pieces_of
from tensorsh.files.collection import Collection
from tensorsh.files.entry import PIECE, Entry
from tensorsh.files.metadata import summary
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.narrow import HostArray
from tensorsh.runtime.interop import as_tensor
from tensorsh.runtime.values import describe

if TYPE_CHECKING:
    from tensorsh.runtime.runtime import Runtime


class Held(Entry):
    """An entry that gives back the tensor itself, so that a trace can follow it."""

    def __init__(self, name: str, tensor: Tensor) -> None:
        super().__init__(name, tensor.dtype, tensor.shape)
        self.tensor = tensor

    def pieces(self) -> Iterator[HostArray]:
        return pieces_of(self.tensor.array, PIECE, self.tensor.device.download)

    def read(self) -> HostArray:
        return self.tensor.stored()

    def take(self, runtime: Runtime) -> Tensor:
        return self.tensor


class Given(Collection):
    """Its numbers and strings are metadata, as in a PyTorch file, and also count as its items."""

    def names(self) -> Mapping[str, str]:
        return {**super().names(), **{key: summary(x) for key, x in self.metadata.items()}}

    def headers(self) -> Collection:
        return self.of(Entry(x.name, x.dtype, x.shape) for x in self)


def with_numbers_as_tensors(collection: Collection, given: Iterable[Collection]) -> Collection:
    """For `save` and `compare`, which would let metadata be dropped or differ. Only the numbers
    that a given dict names count, so a file's other metadata stays metadata."""
    names = {name for x in given if isinstance(x, Given) for name in x.metadata}
    numbers = {
        name: tensor
        for name, value in collection.metadata.items()
        if name in names and (tensor := as_tensor([value])) is not None and tensor.size
    }
    if not numbers:
        return collection
    held = [
        Held(name, Tensor.of(x.array.reshape(x.shape[1:]), x.dtype, x.device))
        for name, x in numbers.items()
    ]
    changed = copy(collection)
    changed.entries = collection.entries | {x.name: x for x in held}
    changed.metadata = {k: value for k, value in collection.metadata.items() if k not in numbers}
    return changed


def collection_from_dict(items: Mapping[Any, Any]) -> Collection:
    """Nested dicts, and lists of tensors, give dotted names."""
    entries: list[Entry] = []
    metadata: dict[str, Any] = {}
    for key, item in items.items():
        if not isinstance(key, str | int):
            raise TensorshError(f"a dict's keys must be strings or integers, not {key!r:.40}")
        for name, value in _flattened(str(key), item):
            if isinstance(value, Entry):
                entries.append(value.named(name))
            elif name in metadata:
                raise TensorshError(f"the dict has two values named `{name}`")
            else:
                metadata[name] = value
    return Given("the dict", entries, metadata)


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if type(value) is list and value and (tensor := as_tensor(value)) is not None:
        value = tensor
    if isinstance(value, Tensor):
        yield name, Held(name, value)
    elif isinstance(value, DType):
        yield name, value.name
    elif isinstance(value, Collection):
        yield from ((f"{name}.{key}", x) for key, x in {**value.metadata, **value.entries}.items())
    elif _is_plain(value):
        yield name, tuple(value) if type(value) is list else value
    elif isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from _flattened(f"{name}.{position}", item)
    else:
        raise TensorshError(f"`{name}` in a dict of tensors cannot be {describe(value)}")


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)
