"""The values of number and string tokens."""

from __future__ import annotations

import math
import re

from tensorsh.core import limits
from tensorsh.core.errors import TensorshError

# An element as NumPy or PyTorch prints it, or the mark for those that they leave out.
_DECIMAL = r"(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?"
PRINTED_VALUE = rf"(?:\.\.\.|[-+]?(?:{_DECIMAL}(?: *[-+]{_DECIMAL}j)?|nan|inf)|True|False)"

_ESCAPE = re.compile(r"\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U000[\da-fA-F]{5}|[\s\S])")
_SHORT_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", '"': '"', "'": "'", "\n": ""}


def number_value(text: str) -> int | float | complex:
    lower = text.lower()
    try:
        if lower.endswith("j"):
            return complex(0, float(text[:-1]))
        if lower.startswith("0x") and "p" in lower:
            return float.fromhex(text.replace("_", ""))
        if not lower.startswith("0x") and ("." in lower or "e" in lower):
            return float(text)
        value = int(text, 0)
    except OverflowError:
        return math.inf
    except ValueError:
        if text.isdigit() and text[0] != "0":  # Python refuses to read so many digits.
            raise limits.integer_too_large() from None
        raise TensorshError(f"`{text[:40]}` is not a number", _number_hint(text)) from None
    if value.bit_length() > limits.INTEGER_BITS:
        raise limits.integer_too_large()
    return value


def _number_hint(text: str) -> str | None:
    if text.isdigit():
        return "drop the leading zero, or write octal as 0o17"
    if text[-1] in "fF":
        return f"a dtype's name is a cast: `f32({text[:-1]})`"
    return "a product needs `*`, as in `2*x`" if text[-1].isalpha() else None


def string_value(text: str) -> str:
    quoted = text.lstrip("rR")
    quotes = 3 if quoted[:3] in ('"""', "'''") else 1
    return unescaped(quoted[quotes:-quotes], text)


def unescaped(part: str, literal: str) -> str:
    """What part of a string literal stands for. As in Python, an unknown escape stays."""
    return part if literal.lstrip("fF")[0] in "rR" else _ESCAPE.sub(_unescape, part)


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _SHORT_ESCAPES.get(code, match[0])
