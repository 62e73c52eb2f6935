"""The converter of each of ATen's ops."""

from __future__ import annotations

import re

from tensorsh.bridges.torch_import import arithmetic, indexing, layers, reductions, shapes
from tensorsh.bridges.torch_import.converter import TABLE, Converter

__all__ = ["arithmetic", "indexing", "layers", "reductions", "shapes"]  # They fill the table.


def functional_name(op: str) -> str:
    """`add` for `add_`, and `__and__` for `__iand__`."""
    if op.endswith("__"):
        return re.sub("^__i(?=and|or|xor|[lr]shift)", "__", op)
    return op if "." in op else op.removesuffix("_")


def converter_of(op: str, overload: str) -> Converter | None:
    """The converter of an in-place op returns the new contents of its first argument."""
    op = functional_name(op)
    found = TABLE.get(f"{op}.{overload}") or TABLE.get(op)
    if found is None and op.endswith("_copy"):
        view = converter_of(op.removesuffix("_copy"), overload)
        if view and view.traits.aliases == "always":
            return Converter(view.traits._replace(aliases="never"), view.function)
    return found
