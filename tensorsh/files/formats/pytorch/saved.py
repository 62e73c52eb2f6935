"""What `torch.save` and TorchScript write: storages, and a pickle that has views of them.

Since PyTorch 1.6 they are members of a zip archive. Before, they followed one another.
"""

from __future__ import annotations

import io
import re
from collections.abc import Iterable
from typing import Any

from tensorsh.core.errors import TensorshError
from tensorsh.files.collection import Collection
from tensorsh.files.entry import Entry, Region, numbered, raw_bytes
from tensorsh.files.formats.archive import Archive, Member
from tensorsh.files.formats.pytorch import calls
from tensorsh.files.formats.pytorch.contents import Contents
from tensorsh.files.formats.pytorch.pickles import Built, Unpickler
from tensorsh.files.formats.pytorch.tensors import Storages, is_tensor, storage_of
from tensorsh.files.metadata import Metadata
from tensorsh.files.request import stem
from tensorsh.files.source import HEADER_BYTES, Source

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_BOOKKEEPING = re.compile(
    r"\..*|version|byteorder|archive_(format|version)|.*\.debug_pkl|data/sample_inputs/.*"
)


def members_of(source: Source) -> dict[str, Member]:
    """The archive's members, by their paths inside its single top-level folder."""
    return {x.name.split("/", 1)[-1]: x for x in Archive(source).members()}


def storages_in(
    source: Source, members: dict[str, Member], folder: str, used: set[str]
) -> Storages:
    """`used` gets the path of each member that a tensor is found in."""

    def locate(key: str) -> tuple[Region, int, int]:
        if folder + key not in members:
            raise source.damaged(f"its storage `{key}` is missing")
        used.add(folder + key)
        return *members[folder + key].located(), members[folder + key].size

    big_endian = "byteorder" in members and members["byteorder"].stream(0).read(3) == b"big"
    return Storages(source, locate, big_endian)


def unread(members: Iterable[str], used: set[str]) -> list[str]:
    return [path for path in members if path not in used and not _BOOKKEEPING.fullmatch(path)]


def read_zipped(source: Source, members: dict[str, Member], name: str = "") -> Collection:
    """TorchScript has a second pickle, of the constants that its code refers to by number."""
    if "data.pkl" not in members:
        raise TensorshError(f"{source.path} is a zip archive, but not one that PyTorch wrote")
    unpickler, used = Unpickler(source), {"data.pkl", "constants.pkl"}

    def load(folder: str) -> tuple[Any, Contents]:
        member = members[f"{folder}.pkl"]
        source.check_limit(member.size, HEADER_BYTES, "bytes of pickle")
        root = unpickler.load(io.BytesIO(member.stream(0).read(HEADER_BYTES)))
        return root, Contents(storages_in(source, members, f"{folder}/", used), member.size)

    root, contents = load("data")
    entries, metadata = contents.of(root, name or "tensor" * is_tensor(root))
    if "constants.pkl" in members:
        constants, contents = load("constants")
        for number, constant in enumerate(constants if type(constants) is tuple else [constants]):
            tensors, values = contents.of(constant, f"CONSTANTS.c{number}")
            entries, metadata = entries + tensors, metadata | values
    omitted: dict[str, None] = {}
    for path in unread(members, used):
        if path.startswith(("data/", "constants/")):
            entries.append(_stray(path.replace("/", "."), members[path], 0, members[path].size))
        else:
            omitted["the code" if path.startswith(("code/", "bytecode")) else path] = None
    return _collection(unpickler, is_tensor(root) and not name, entries, metadata, [*omitted])


def read_legacy(source: Source) -> Collection:
    stream = _Bounded(source.stream().detach(), source.size)  # type: ignore[attr-defined]
    unpickler = Unpickler(source)
    if unpickler.load(stream) != _LEGACY_MAGIC:
        hint = "; ".join(calls.notes(unpickler)) or None
        raise TensorshError(f"{source.path} is a pickle, but not one that `torch.save` wrote", hint)
    _version, _system, root, keys = (unpickler.load(stream) for _ in range(4))
    itemsizes = {x.key: x.itemsize for x in (storage_of(source, x) for x in unpickler.persistent)}
    places, offset, used = {}, stream.tell(), set()
    for key in keys.items if type(keys) is Built else ():
        if type(key) is not str or key not in itemsizes:
            raise source.damaged("it lists a storage that its pickle does not describe")
        size = int.from_bytes(source.read(offset, 8, "a storage"), "little") * itemsizes[key]
        source.require(offset + 8 + size, f"its storage `{key}`")
        places[key], offset = (source, offset + 8, size), offset + 8 + size
    if len(places) < len(itemsizes):
        raise source.damaged("one of its storages is missing")

    def locate(key: str) -> tuple[Region, int, int]:
        used.add(key)
        return places[key]

    contents = Contents(Storages(source, locate, big_endian=False), stream.tell())
    entries, metadata = contents.of(root, "tensor" * is_tensor(root))
    entries += [_stray(f"data.{n}", *places[x]) for n, x in enumerate(itemsizes) if x not in used]
    omitted = ["what follows its first `torch.save`"] * (offset < source.size)
    return _collection(unpickler, is_tensor(root), entries, metadata, omitted)


def _collection(
    unpickler: Unpickler, lone: bool, entries: list[Entry], metadata: Metadata, omitted: list[str]
) -> Collection:
    path, bare = unpickler.source.path, lone and len(entries) == 1
    named = [entries[0].named(stem(path))] if bare else numbered(entries)
    return Collection(
        path, named, metadata, bare=bare, notes=calls.notes(unpickler), omitted=omitted
    )


def _stray(name: str, region: Region, offset: int, size: int) -> Entry:
    """A storage that no named tensor uses, as bytes, so that a comparison still covers it."""
    return raw_bytes(f"unnamed.{name}", region, offset, size)


class _Bounded(io.BufferedReader):
    """A stream that never allocates more than is left to read, whatever length a pickle states."""

    def __init__(self, raw: Any, size: int) -> None:
        super().__init__(raw)
        self.most = min(size, HEADER_BYTES)

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(min(size or 0, self.most))

    def readline(self, size: int | None = -1, /) -> bytes:
        return super().readline(self.most)
