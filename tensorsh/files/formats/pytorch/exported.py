"""What `torch.export.save` writes: a program as JSON, and its weights and constants beside it."""

from __future__ import annotations

import re
from typing import Any

from tensorsh.files.collection import Collection
from tensorsh.files.entry import Entry, Unsupported, numbered
from tensorsh.files.formats.archive import Member
from tensorsh.files.formats.config import json_object
from tensorsh.files.formats.pytorch import saved
from tensorsh.files.formats.pytorch.tensors import Storages, View
from tensorsh.files.metadata import Value
from tensorsh.files.source import Nested, Source

# By the numbers of ScalarType in PyTorch's export schema.
DTYPES = {
    **dict(enumerate("uint8 int8 int16 int32 int64 float16 float32 float64".split(), 1)),
    **dict(enumerate("complex32 complex64 complex128 bool bfloat16".split(), 9)),
    **dict(enumerate("uint16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz".split(), 28)),
    **dict(enumerate("float8_e5m2fnuz float8_e8m0fnu uint32 uint64".split(), 32)),
}
_TABLE = re.compile(r"(data/\w+/)(.+)_(?:weights|constants)_config\.json")
# Up to PyTorch 2.8, all the weights were one file of `torch.save`, and so were the constants.
_BUNDLE = re.compile(
    r"data/(?:weights|constants)/(.+)\.pt|serialized_(?:state_dict|constants)\.\w+"
)
_PROGRAM = re.compile(r"models/.*\.json|serialized_exported_program\.json")
_MAIN_PROGRAMS = ("models/model.json", "serialized_exported_program.json")


def is_exported(members: dict[str, Member]) -> bool:
    return "archive_format" in members or "serialized_exported_program.json" in members


def read(source: Source, members: dict[str, Member]) -> Collection:
    """The tensors have the names that the program knows them by."""
    reader = _Reader(source, members)
    for path in members:
        if table := _TABLE.fullmatch(path):
            fields = reader.json(path).get("config")
            if not isinstance(fields, dict):
                raise source.damaged(f"`{path}` does not list tensors")
            for name, description in fields.items():
                reader.add(_prefix(table[2]) + name, table[1], description)
        elif bundle := _BUNDLE.fullmatch(path):
            reader.add_saved(_prefix(bundle[1]), path)
    rest = saved.unread(members, reader.used)
    omitted = dict.fromkeys("the graph" if _PROGRAM.fullmatch(path) else path for path in rest)
    return Collection(
        source.path,
        numbered(reader.entries),
        reader.metadata,
        notes=reader.notes,
        omitted=[*omitted],
    )


def program(source: Source, members: dict[str, Member]) -> dict[str, Any] | None:
    """The JSON of the program that `torch.export.load` would give."""
    path = next((x for x in _MAIN_PROGRAMS if x in members), None)
    return _Reader(source, members).json(path) if path else None


def _prefix(program: str | None) -> str:
    return "" if program in (None, "model") else f"{program}."


class _Reader:
    def __init__(self, source: Source, members: dict[str, Member]) -> None:
        self.source, self.members = source, members
        self.used: set[str] = set()
        self.storages = saved.storages_in(source, members, "", self.used)
        self.entries: list[Entry] = []
        self.metadata: dict[str, Value] = {}
        self.notes: list[str] = []

    def json(self, path: str) -> dict[str, Any]:
        file = self._file(path)
        return json_object(file, 0, file.size, "its text")

    def add(self, name: str, folder: str, description: Any) -> None:
        match description:
            case {"path_name": str(file), "tensor_meta": None}:
                pass  # An object of a custom class, which is named among what is left out.
            case {"path_name": str(file), "use_pickle": True}:
                self.add_saved(f"{name}.", folder + file)
            case {"path_name": str(file), "tensor_meta": dict(meta)}:
                self.entries.append(_tensor(self.storages, name, folder + file, meta))
            case _:
                raise self.source.damaged(f"it does not say where `{name}` is")

    def add_saved(self, prefix: str, path: str) -> None:
        if (file := self._file(path)).size:
            part = saved.read_zipped(file, saved.members_of(file), prefix.removesuffix("."))
            self.entries += part
            self.metadata |= part.metadata
            self.notes += part.notes

    def _file(self, path: str) -> Source:
        region, start, size = self.storages.locate(path)
        if region is not self.source:
            raise self.source.damaged(f"`{path}` is compressed, which PyTorch does not do")
        return Nested(self.source, path, start, size)


def _tensor(storages: Storages, name: str, path: str, meta: dict[str, Any]) -> Entry:
    def number(field: Any) -> Any:
        return field.get("as_int") if isinstance(field, dict) else None

    match meta:
        case {"dtype": int(code), "sizes": list(sizes), "strides": list(strides)}:
            dtype, start = DTYPES.get(code), number(meta.get("storage_offset"))
            shape = storages.shape(name, [*map(number, sizes)])
        case _:
            raise storages.source.damaged(f"it lacks a valid dtype, shape or strides for `{name}`")
    if dtype is None:
        return Unsupported(name, f"PyTorch type {code}", shape)
    if all(shape) and not storages.locate(path)[2]:
        return Unsupported(name, "meta", shape, [], dtype)
    return storages.view(name, View(path, dtype, start, shape, tuple(map(number, strides))))
