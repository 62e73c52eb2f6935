"""The tensors and the plain values of a pickle, under dotted names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from tensorsh.core import limits
from tensorsh.files.entry import Embedded, Entry, Unsupported, raw_bytes
from tensorsh.files.formats.pytorch.calls import is_understood
from tensorsh.files.formats.pytorch.pickles import Built, Global
from tensorsh.files.formats.pytorch.tensors import Storages, is_tensor, numpy_scalar, unwrapped
from tensorsh.files.metadata import Value, digest, summary

Leaf = tuple[str, Entry | Value]

_CONTAINERS = ("dict", "list", "set", "collections.OrderedDict")
_MODULE_PARTS = ("_parameters", "_buffers", "_modules")
_SECOND_NAMES = ("_flat_weights", "_flat_weight_refs")  # An RNN's, for its own parameters.


class Contents:
    """Shared references can expand exponentially, so the pickle's length limits the work."""

    def __init__(self, storages: Storages, length: int) -> None:
        self.storages, self.source = storages, storages.source
        self.budget = 4 * length + 10_000
        self.parents: list[Any] = []
        self.first_names: dict[Built, str] = {}

    def of(self, root: Any, name: str = "") -> tuple[list[Entry], dict[str, Value]]:
        entries, metadata, seen = [], {}, Counter[tuple[str, bool]]()
        for path, leaf in self._leaves(name, root, in_object=False):
            key = path or "value", isinstance(leaf, Entry)
            seen[key] += 1  # The keys 1 and "1" are both `1` here.
            label = key[0] + f"#{seen[key]}" * (seen[key] > 1)
            if isinstance(leaf, Entry):
                entries.append(leaf.named(label))
            else:
                metadata[label] = leaf
        return entries, metadata

    def _leaves(self, name: str, value: Any, in_object: bool) -> Iterator[Leaf]:
        """Objects may be shared or cyclic, so their contents get only their first name."""
        self._spend(len(name) // 100 + _weight(value))
        self.source.check_limit(len(self.parents), limits.NESTING, "levels of nesting")
        if type(value) is bytes and any(map(_is_foreign, self.parents)):
            yield name, raw_bytes(name, Embedded(value), 0, len(value))  # It may be an array's.
        elif _is_plain(value):
            yield name, _plain(value)
        elif (items := _plain_items(value)) is not None:
            self._spend(sum(1 + _weight(item) for item in items))
            yield name, tuple(map(_plain, items))
        elif in_object and type(value) is Built and value in self.first_names:
            yield name, f"<the same as {self.first_names[value] or 'the whole'}>"
        elif not any(value is parent for parent in self.parents):
            self.parents.append(value)
            yield from (self._tensor if is_tensor(value) else self._inside)(name, value, in_object)
            self.parents.pop()

    def _inside(self, name: str, value: Any, in_object: bool) -> Iterator[Leaf]:
        attributes: list[tuple[Any, Any]]
        if type(value) is tuple:
            children, attributes = list(enumerate(value)), []
        else:
            self.first_names.setdefault(value, name)
            children, attributes = _children(value)
            if _is_foreign(value) and not value.maker.startswith("__torch__."):
                yield _dotted(name, "__class__"), value.maker
        self._spend(1 + len(children) + len(attributes))
        for key, child in children:
            yield from self._leaves(_dotted(name, _key(key)), child, in_object)
        for key, child in attributes:
            yield from self._leaves(_dotted(name, _key(key)), child, in_object=True)

    def _tensor(self, name: str, value: Built, in_object: bool) -> Iterator[Leaf]:
        tensor, states = unwrapped(value)
        entry = self.storages.entry(name, tensor)
        if isinstance(entry, Unsupported) and entry.parts is None:
            # Its constructor's arguments and its state are all that there is to compare.
            self.parents.append(Built("an unreadable tensor"))
            first_names, self.first_names = self.first_names, {}
            leaves = list(self._leaves("", (tensor.arguments, tensor.state), in_object=False))
            self.first_names = first_names
            self.parents.pop()
            parts = [leaf for _, leaf in leaves if isinstance(leaf, Entry)]
            encoding = repr([(key, isinstance(leaf, Entry) or leaf) for key, leaf in leaves])
            entry = Unsupported(name, entry.stored_as, entry.shape, parts, encoding, entry.hint)
        yield name, entry
        for state in states:  # Such as the scales that a quantised weight carries with it.
            yield from self._leaves(name, state, in_object=True)

    def _spend(self, work: int) -> None:
        self.budget -= work
        if self.budget < 0:
            raise self.source.damaged("its pickle repeats the same values past any real use")


def _children(value: Built) -> tuple[list[tuple[Any, Any]], list[tuple[Any, Any]]]:
    """What it holds as a container or a module does, and its other attributes."""
    held = [*value.pairs, *enumerate(value.items)]
    held += [(f"key{n}", key) for n, (key, _) in enumerate(value.pairs) if is_tensor(key)]
    # A state may be a dict, one more for `__slots__`, or whatever `__getstate__` gave.
    states = value.state if type(value.state) is tuple else (value.state,)
    if all(state is None or _is_dict(state) for state in states):
        attributes = [pair for state in states if state for pair in state.pairs]
    else:
        attributes = [("", value.state)]
    attributes = [(key, item) for key, item in attributes if key not in _SECOND_NAMES]
    if value.maker in _CONTAINERS:
        attributes = [(key, item) for key, item in attributes if key != "_metadata"]
    if any(key == "_parameters" for key, _ in attributes):
        # A whole module gets the names that its `state_dict` would have.
        parts = [part for key, part in attributes if key in _MODULE_PARTS and _is_dict(part)]
        held += [pair for part in parts for pair in part.pairs if pair[1] is not None]
        attributes = [(k, x) for k, x in attributes if k not in _MODULE_PARTS and _says_anything(x)]
    arguments = value.arguments[0] if len(value.arguments) == 1 else value.arguments
    held += [("", arguments)] * bool(value.arguments)
    return (held + attributes, []) if value.maker.startswith("__torch__.") else (held, attributes)


def _says_anything(value: Any) -> bool:
    """Every module has a dozen empty tables of hooks."""
    empty = type(value) is Built and value.maker in _CONTAINERS and not (value.pairs or value.items)
    return value is not None and not empty


def _is_dict(value: Any) -> bool:
    return type(value) is Built and value.maker in ("dict", "collections.OrderedDict")


def _is_foreign(value: Any) -> bool:
    return (
        type(value) is Built and value.maker not in _CONTAINERS and not is_understood(value.maker)
    )


def _is_plain(value: Any) -> bool:
    return type(value) not in (Built, tuple) or numpy_scalar(value) is not None


def _plain_items(value: Any) -> list[Any] | None:
    """The items of a list, a tuple or a set that holds nothing but plain values."""
    if type(value) is Built and value.maker not in ("list", "set"):
        return None
    items = list(value) if type(value) is tuple else value.items
    if not all(type(item) is not bytes and _is_plain(item) for item in items):
        return None
    unordered = type(value) is Built and value.maker == "set"
    return sorted(items, key=lambda item: repr(_plain(item))) if unordered else items


def _plain(value: Any) -> Value:
    match value:
        case Built():
            return numpy_scalar(value)
        case Global(name):
            return name
        case bytes():
            return f"<{len(value):,} bytes, {digest(value)}>"
        case int() if value.bit_length() > limits.INTEGER_BITS:
            return f"<an integer, {digest(hex(value).encode())}>"
    return value  # type: ignore[no-any-return]


def _weight(value: Any) -> int:
    if type(value) is int:
        return value.bit_length() // 100
    return len(value) // 100 if type(value) in (str, bytes) else 0


def _key(key: Any) -> str:
    parts = key[:16] if type(key) is tuple else (key,)
    return ",".join(summary(_plain(part)) if _is_plain(part) else "<object>" for part in parts)


def _dotted(name: str, key: str) -> str:
    return ".".join(filter(None, (name, key)))
