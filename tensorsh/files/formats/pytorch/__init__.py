"""What `torch.save` writes: a pickle that describes tensors as views of storages, and those.

Since PyTorch 1.6 they are members of a zip archive. Before, they followed one another.
"""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from tensorsh.core import limits
from tensorsh.core.errors import TensorshError
from tensorsh.files.collection import Collection
from tensorsh.files.entry import Entry, Region
from tensorsh.files.formats.archive import Archive
from tensorsh.files.formats.pytorch.pickles import Built, Global, unpickle
from tensorsh.files.formats.pytorch.tensors import Storages, is_tensor, numpy_scalar, storage_of
from tensorsh.files.request import Request, stem
from tensorsh.files.source import HEADER_BYTES, Source

OPTIONS = ()

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_LISTED_ITEMS = 16  # A longer list of plain values is only counted.
_MODULE_PARTS = ("_parameters", "_buffers", "_modules")
_PLAIN = bool | int | float | str | None

# Calls that only make data. They are not made either, but any other is taken as a sign of malice.
_HARMLESS = {
    *(f"collections.{name}" for name in ("OrderedDict", "defaultdict", "Counter", "deque")),
    *(
        f"{module}.{name}"
        for module in ("builtins", "__builtin__")
        for name in (
            "set",
            "frozenset",
            "complex",
            "bytes",
            "bytearray",
            "slice",
            "range",
            "xrange",
        )
    ),
    *(
        f"numpy.{core}.multiarray.{name}"
        for core in ("core", "_core")
        for name in ("scalar", "_reconstruct")
    ),
    *(
        f"{module}.{kind}Path"
        for module in ("pathlib", "pathlib._local")
        for kind in ("Posix", "Windows")
    ),
    *(f"datetime.{name}" for name in ("datetime", "date", "timedelta", "timezone")),
    "_codecs.encode",
    "numpy.dtype",
    "torch.Size",
    "torch.device",
    "torch.serialization._get_layout",
    "torch.torch_version.TorchVersion",
}


def read(source: Source, request: Request) -> Collection:
    root, length, storages = (_zipped if source.read(0, 2) == b"PK" else _legacy)(source)
    if is_tensor(root):
        return Collection(source.path, [storages.entry(stem(source.path), root)], bare=True)
    entries: list[Entry] = []
    seen: Counter[str] = Counter()
    metadata: dict[str, Any] = {}
    for name, value in _Walk(source, length).leaves("", root, ()):
        if is_tensor(value):
            seen[name] += 1  # The keys 1 and "1" are both `1` here.
            entries.append(storages.entry(name + f"#{seen[name]}" * (seen[name] > 1), value))
        else:
            metadata[name or "value"] = value
    return Collection(source.path, entries, metadata)


def _check_call(source: Source, function: str) -> None:
    if function not in _HARMLESS and not is_tensor(Built(function)):
        raise TensorshError(
            f"{source.path} is refused: its pickle asks to call `{function}`, which could run code",
            "nothing was run; if you trust the file, save its `state_dict` again from PyTorch",
        )


def _zipped(source: Source) -> tuple[Any, int, Storages]:
    members = {x.name.partition("/")[2]: x for x in Archive(source).members()}
    if "data.pkl" not in members:
        raise TensorshError(f"{source.path} is a zip archive, but not one that PyTorch wrote")
    source.check_limit(members["data.pkl"].size, HEADER_BYTES, "bytes of pickle")
    pickled = io.BytesIO(members["data.pkl"].stream(0).read(HEADER_BYTES))
    root = unpickle(source, pickled, partial(_check_call, source), [])

    def locate(key: str) -> tuple[Region, int, int]:
        if f"data/{key}" not in members:
            raise source.damaged(f"its storage `{key}` is missing")
        return *members[f"data/{key}"].located(), members[f"data/{key}"].size

    big_endian = "byteorder" in members and members["byteorder"].stream(0).read(3) == b"big"
    return root, pickled.tell(), Storages(source, locate, big_endian)


def _legacy(source: Source) -> tuple[Any, int, Storages]:
    stream = _Bounded(source.stream().detach(), source.size)  # type: ignore[attr-defined]
    persistent: list[Built] = []
    following = partial(unpickle, source, stream, partial(_check_call, source), persistent)
    if following() != _LEGACY_MAGIC:
        raise TensorshError(f"{source.path} is a pickle, but not one that `torch.save` wrote")
    _version, _system, root, keys = (following() for _ in range(4))
    itemsizes = {x.key: x.itemsize for x in (storage_of(source, x) for x in persistent)}
    places, offset = {}, stream.tell()
    for key in keys.items if type(keys) is Built else ():
        if type(key) is not str or key not in itemsizes:
            raise source.damaged("it lists a storage that its pickle does not describe")
        size = int.from_bytes(source.read(offset, 8, "a storage"), "little") * itemsizes[key]
        source.require(offset + 8 + size, f"its storage `{key}`")
        places[key], offset = (source, offset + 8, size), offset + 8 + size
    if len(places) < len(itemsizes):
        raise source.damaged("one of its storages is missing")
    return root, stream.tell(), Storages(source, places.__getitem__, big_endian=False)


class _Bounded(io.BufferedReader):
    """It never allocates more than is left to read, whatever length a pickle states."""

    def __init__(self, raw: Any, size: int) -> None:
        super().__init__(raw)
        self.most = min(size, HEADER_BYTES)

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(min(size or 0, self.most))

    def readline(self, size: int | None = -1, /) -> bytes:
        return super().readline(self.most)


class _Walk:
    """Nested values under dotted names.

    A few bytes of pickle can refer to one list ever more often, so its length bounds the work.
    """

    def __init__(self, source: Source, length: int) -> None:
        self.source = source
        self.budget = 2 * length + 10_000

    def _spend(self, values: int, characters: int) -> None:
        self.budget -= values + characters // 100
        if self.budget < 0:
            raise self.source.damaged("its pickle repeats the same values past any real use")

    def leaves(self, name: str, value: Any, parents: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
        self._spend(0, len(name) + (len(value) if type(value) is str else 0))
        self.source.check_limit(len(parents), limits.NESTING, "levels of nesting")
        if is_tensor(value):
            yield name, value
        elif type(value) not in (Built, tuple) or _is_numpy_scalar(value):
            yield name, _plain(value)
        elif not any(value is parent for parent in parents):
            children = _children(value)
            self._spend(len(children) + 1, 0)
            listed = type(value) is tuple or value.maker == "list"
            if listed and all(isinstance(x, _PLAIN) for _, x in children):
                short = [_brief(x) for _, x in children[:_LISTED_ITEMS]]
                many = len(children) > _LISTED_ITEMS
                yield name, f"[{len(children):,} values]" if many else f"[{', '.join(short)}]"
                return
            for key, child in children:
                inner = ".".join(filter(None, (name, key)))
                yield from self.leaves(inner, child, (*parents, value))


def _children(value: Any) -> list[tuple[str, Any]]:
    if type(value) is tuple:
        return [(str(number), item) for number, item in enumerate(value)]
    state = value.state.pairs if type(value.state) is Built else []
    if any(key == "_parameters" for key, _ in state):
        # A whole module gets the names that its `state_dict` would have.
        parts = [part for key, part in state if key in _MODULE_PARTS and type(part) is Built]
        pairs = [pair for part in parts for pair in part.pairs if pair[1] is not None]
    else:
        pairs = [*value.pairs, *enumerate(value.items), *(x for x in state if x[0] != "_metadata")]
    named = [(_key(key), item) for key, item in pairs]
    others = (value.arguments, value.state if type(value.state) is tuple else ())
    return named + [("", part) for part in others if part]


def _key(key: Any) -> str:
    if type(key) is tuple:
        return ",".join(map(_brief, key[:_LISTED_ITEMS]))
    return str(_plain(key))


def _brief(value: Any) -> str:
    return f"{_plain(value)!s:.100}"


def _is_numpy_scalar(value: Any) -> bool:
    return type(value) is Built and value.maker.endswith("multiarray.scalar")


def _plain(value: Any) -> Any:
    if _is_numpy_scalar(value):
        return numpy_scalar(value)
    if type(value) is Global:
        return value.name
    huge = type(value) is int and value.bit_length() > limits.INTEGER_BITS
    return value if isinstance(value, _PLAIN) and not huge else f"<{type(value).__name__}>"
