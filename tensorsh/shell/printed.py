"""Tensors as PyTorch, JAX, NumPy and CuPy print them, rewritten in the language."""

from __future__ import annotations

import re
from collections.abc import Container
from itertools import pairwise

from tensorsh.core import limits
from tensorsh.core.dtypes import BY_NAME
from tensorsh.core.errors import TensorshError
from tensorsh.language.syntax.lexer import scan
from tensorsh.language.syntax.literals import PRINTED_VALUE

_HEAD = re.compile(r"(?:Parameter containing:\s*)?(tensor|Array|array)\(\s*|(?=\[)")
_SCALAR = re.compile(rf"np\.(?:(\w+)\(({PRINTED_VALUE})\)|(True|False)_\b)")
_ITEM = re.compile(rf"(\s*)(\[|\]|,|{PRINTED_VALUE})")
_KEYWORD = re.compile(
    r"""\s*,\s*(\w+)=(\([\d, ]*\)|<[^\n]*?>(?=[,)])|'[^'\n]*'|dtype\(\w+\)|[\w.+-]+)"""
)
_CLOSER = re.compile(r"\s*\)")
_NOT_ABOUT_VALUES = {"device", "grad_fn", "requires_grad", "weak_type"}
_IN_FULL = (
    "print all of it with `torch.set_printoptions(profile='full')` or "
    "`np.set_printoptions(threshold=sys.maxsize)`, or save it and use `load`"
)


def translated(variables: Container[str], text: str) -> str:
    """The text with each printed tensor as a cast of a list, so that a saved script reads it."""
    pieces, done, after_value = list[str](), 0, False
    for token in scan(text.replace(":", " ", 1) if text.startswith(":") else text):
        if token.start < done or token.kind in ("space", "comment"):
            continue
        begins = token.text == "[" or (token.kind == "name" and token.text not in variables)
        if begins and not after_value and (found := _tensor(text, token.start)):
            pieces += text[done : token.start], found[0]
            done, after_value = found[1], True
            continue
        ends = token.kind in ("name", "number", "string") or token.text in (")", "]", ".")
        after_value = ends and not (text.startswith(":") and token.start == 1)
    return "".join(pieces) + text[done:]


def _tensor(text: str, start: int) -> tuple[str, int] | None:
    """The translation of what is printed here, and where that ends."""
    if (scalar := _SCALAR.match(text, start)) and (scalar[1] or "bool") in BY_NAME:
        return f"{BY_NAME[scalar[1] or 'bool']}({scalar[2] or scalar[3]})", scalar.end()
    head = _HEAD.match(text, start)
    if not head or not (data := _items(text, head.end())):
        return None
    items, end = data
    if not head[1]:
        return (_listed(items), end) if "," not in items and _needs_commas(items) else None
    keywords = {}
    while keyword := _KEYWORD.match(text, end):
        keywords[keyword[1]], end = keyword[2], keyword.end()
    if not (closer := _CLOSER.match(text, end)):
        return None
    if keywords.get("device") == "'meta'":
        raise TensorshError("a tensor on PyTorch's meta device has no values")
    values = _listed(items)
    name = keywords.pop("dtype", None) or _unstated_dtype(head[1], items)
    dtype = BY_NAME.get(re.sub(r"^(torch\.|dtype\()|[')]", "", name))
    shape = keywords.pop("shape", None) or keywords.pop("size", None)
    unknown = [name] if dtype is None else sorted(keywords.keys() - _NOT_ABOUT_VALUES)
    if unknown and head[1] == "array":  # The language has an `array` of its own.
        return None
    if unknown:
        raise TensorshError(f"a printed tensor with `{unknown[0]}` cannot be read")
    return f"{dtype}({values})" + f".reshape({shape})" * bool(shape), closer.end()


def _items(text: str, at: int) -> tuple[list[str], int] | None:
    """The brackets, commas and values of one value or one nested list, and where it ends."""
    items, depth = list[str](), 0
    while (match := _ITEM.match(text, at)) and depth <= limits.RANK:
        space, item = match.groups()
        if items and _are_neighbours(items[-1], item) and not space:  # As in `[1-2]`.
            return None
        items.append(item)
        at, depth = match.end(), depth + (item == "[") - (item == "]")
        if depth <= 0:
            return (items, at) if depth == 0 and item != "," else None
    return None


def _are_neighbours(left: str, right: str) -> bool:
    """Whether a comma belongs between them."""
    return left not in ("[", ",") and right not in ("]", ",")


def _needs_commas(items: list[str]) -> bool:
    return any(map(_are_neighbours, items, items[1:]))


def _listed(items: list[str]) -> str:
    if "..." in items:
        raise TensorshError("this is an excerpt of a tensor: its `...` leaves values out", _IN_FULL)
    items = [item for item in items if item != ","]
    commas = ["", *(", " * _are_neighbours(*pair) for pair in pairwise(items))]
    # ml_dtypes prints whole numbers without a point, and the integer -0 has no sign.
    return "".join(c + ("-0.0" if x == "-0" else x) for c, x in zip(commas, items, strict=True))


def _unstated_dtype(function: str, items: list[str]) -> str:
    values = [item for item in items if item not in ("[", "]", ",")]
    if values and all(value in ("True", "False") for value in values):
        return "bool"
    if values and all(value.lstrip("+-").isdigit() for value in values):
        return "int64"
    if any(value.endswith("j") for value in values):
        return "complex128" if function == "array" else "complex64"
    return "float64" if function == "array" else "float32"
