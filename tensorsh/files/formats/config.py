"""A JSON object, such as a model's config.json: metadata under dotted names, and no tensors."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tensorsh.core import limits
from tensorsh.files.metadata import Value
from tensorsh.files.source import HEADER_BYTES, Source


def json_object(source: Source, offset: int, length: int, what: str) -> dict[str, Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
            raise source.damaged(f"{what} has `{name}` twice")
        return found

    source.check_limit(length, HEADER_BYTES, "bytes of JSON")
    try:
        parsed = json.loads(source.read(offset, length), object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise source.damaged(f"{what} is not valid JSON ({error})") from None
    if not isinstance(parsed, dict):
        raise source.damaged(f"{what} is not a JSON object")
    return parsed


def flattened(
    source: Source, value: Any, path: tuple[str, ...] = ()
) -> Iterator[tuple[str, Value]]:
    source.check_limit(len(path), limits.NESTING, "levels of nesting")
    if isinstance(value, dict):
        children = list(value.items())
    elif isinstance(value, list) and any(isinstance(x, dict | list) for x in value):
        children = [(str(number), item) for number, item in enumerate(value)]
    else:
        children = []
        yield ".".join(path), tuple(value) if isinstance(value, list) else value
    for key, child in children:
        yield from flattened(source, child, (*path, key))
