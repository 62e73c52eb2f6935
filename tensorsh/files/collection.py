"""The named tensors of a file or a folder, none of which is read until it is asked for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError, UnknownKey
from tensorsh.core.phrases import did_you_mean
from tensorsh.core.shown import Container
from tensorsh.files.entry import Entry, Unsupported
from tensorsh.files.metadata import Metadata

if TYPE_CHECKING:
    from tensorsh.runtime.runtime import Runtime

_NAMES_SEARCHED = 2000  # For a likely misspelling.


class Collection(Container):
    def __init__(
        self,
        origin: str,
        entries: Iterable[Entry],
        metadata: Metadata | None = None,
        *,
        bare: bool = False,
        notes: Sequence[str] = (),
        omitted: Sequence[str] = (),
        order: Sequence[str] = (),
    ) -> None:
        self.origin = origin
        self.metadata = dict(metadata or {})
        self.bare = bare  # Whether it is just one tensor, whose name means nothing.
        self.notes = notes  # What the reader passed over, which the user must be told.
        self.omitted = omitted  # What else is there, which a comparison does not cover.
        self.order = order  # The names as they were written, where `entries` has them sorted.
        self.entries: dict[str, Entry] = {}
        for entry in entries:
            if entry.name in self.entries:
                raise TensorshError(f"{origin} has two tensors named `{entry.name}`")
            self.entries[entry.name] = entry

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries.values())

    def __contains__(self, key: Any) -> bool:
        named = key in self.entries or key in self.metadata
        return named or bool(self._under(key) or self._metadata_under(key))

    def names(self) -> Mapping[str, str]:
        return {entry.name: f"{entry.stored_as}{list(entry.shape)}" for entry in self}

    def items(self, runtime: Runtime) -> Iterable[str]:
        return list(self.entries)

    def item(self, runtime: Runtime, key: Any) -> Any:
        if isinstance(key, list | tuple) and all(isinstance(part, str) for part in key):
            return self.matching(key)
        if not isinstance(key, str):
            first = next(iter(self.entries), "name")
            raise TensorshError(
                "a collection is indexed by a name, a glob or a list of those",
                f'as in `m["{first}"]`; `for name in m` goes through the names',
            )
        if key in self.entries:
            return self.entries[key].take(runtime)
        inner, metadata = self._under(key), self._metadata_under(key)
        if not inner and key in self.metadata:
            return self.metadata[key]
        if inner or metadata:
            return type(self)(f"{self.origin}[{key}]", inner, metadata)
        return self.matching([key])

    def matching(self, patterns: Sequence[str]) -> Collection:
        """The tensors that any of these names or globs stands for. Each must stand for some."""
        from fnmatch import filter as globbed

        chosen: set[str] = set()
        for pattern in patterns:
            names = [pattern] if pattern in self.entries else globbed(self.entries, pattern)
            if not names:
                raise self._missing(pattern)
            chosen.update(names)
        return self.of(entry for entry in self if entry.name in chosen)

    def cast(self, dtype: DType, saturate: bool) -> Collection:
        """With every float converted, as it is read."""
        from tensorsh.files.arrays import Converted

        if not dtype.is_float:
            raise TensorshError(
                f"a collection can be cast only to a float dtype, not {dtype}",
                "its floats are converted, and its other tensors stay as they are",
            )
        return self.of(Converted(x, dtype, saturate) if x.dtype.is_float else x for x in self)

    def of(self, entries: Iterable[Entry]) -> Collection:
        return Collection(
            self.origin,
            entries,
            self.metadata,
            bare=self.bare,
            notes=self.notes,
            omitted=self.omitted,
            order=self.order,
        )

    def in_file_order(self) -> list[str]:
        return [x for x in dict.fromkeys((*self.order, *self.entries)) if x in self.entries]

    def headers(self) -> Collection:
        """What a report keeps of it: enough to list it, and no tensor in memory."""
        return self

    def readable(self) -> list[Entry]:
        return [entry for entry in self if not isinstance(entry, Unsupported)]

    def _under(self, key: str) -> list[Entry]:
        """What a nested dict or a module of this name holds."""
        prefix = f"{key}."
        return [x.named(x.name[len(prefix) :]) for x in self if x.name.startswith(prefix)]

    def _metadata_under(self, key: str) -> Metadata:
        prefix = f"{key}."
        return {k[len(prefix) :]: v for k, v in self.metadata.items() if k.startswith(prefix)}

    def _missing(self, pattern: str) -> TensorshError:
        if any(pattern in name for name in self.entries):
            hint: str | None = f'"*{pattern}*" selects the names that contain it'
        else:
            short = [name for name in (*self.entries, *self.metadata) if len(name) < 200]
            hint = did_you_mean(pattern[:200], short[:_NAMES_SEARCHED])
        relation = "that matches" if any(mark in pattern for mark in "*?[") else "named"
        what = "value" if self.metadata and not self.entries else "tensor"
        return UnknownKey(
            f"{self.origin} has no {what} {relation} `{pattern}`", hint or "`ls` lists the names"
        )
