"""The text of an f-string's fields."""

from __future__ import annotations

import operator
import re
from contextlib import suppress
from typing import Any

from tensorsh.core import limits
from tensorsh.core.dim import Dim
from tensorsh.core.errors import TensorshError
from tensorsh.ir.tensor import Tensor
from tensorsh.render import to_text
from tensorsh.runtime.values import describe


def formatted(value: Any, spec: str, quoted: bool) -> str:
    """As Python's `format`. Without a spec, it is what `print` would show."""
    for size in re.findall(r"\d+", spec):
        check_length(float(size))
    subject = value = operator.index(value) if type(value) is Dim else value
    if quoted or not (spec and isinstance(value, Tensor | int | float | complex)):
        subject = value if isinstance(value, str) and not quoted else to_text(value)
    elif isinstance(value, Tensor):
        subject = value.item() if value.size == 1 else None
    with suppress(ValueError, TypeError, OverflowError):
        return format(subject, spec)
    hint = "a format applies to one element" if subject is None else None
    raise TensorshError(f"cannot format {describe(value)} as `{spec:.40}`", hint)


def check_length(characters: float) -> None:
    if characters > limits.SEQUENCE_LENGTH:
        raise TensorshError(
            f"this string is past the limit of {limits.SEQUENCE_LENGTH:,} characters"
        )
