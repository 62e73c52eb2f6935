"""What the user says of a file that the file does not say of itself."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tensorsh.core import limits
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.files.entry import Shape


class Request(NamedTuple):
    dtype: DType | None = None
    shape: Shape | None = None
    format: str | None = None
    offset: int | None = None
    skip: int | None = None
    columns: tuple[int | str, ...] | None = None
    delimiter: str | None = None
    decimal: str | None = None
    empty: str | None = None

    def check(self, formats: Sequence[str]) -> None:
        if self.format not in (None, *formats):
            raise TensorshError(f"unknown format `{self.format}`", f"they are {' '.join(formats)}")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise TensorshError("a delimiter is one character, and not a quote or a line's end")
        if self.skip is not None and self.skip < 0:
            raise TensorshError(f"cannot skip {self.skip} lines")

    def refuse_all_but(self, allowed: Iterable[str], path: str) -> None:
        for option, value in self._asdict().items():
            if value is not None and option not in ("format", *allowed):
                hint = "cast it once it is loaded" if option == "dtype" else None
                raise TensorshError(f"`{option}` does not apply to {path}", hint)

    def shaped(self, found: Shape, path: str) -> Shape:
        """The shape that was asked for, which may hold one -1, if it fits what was found."""
        if self.shape is None:
            return found
        size, known = math.prod(found), math.prod(n for n in self.shape if n != -1)
        shape = tuple(size // known if n == -1 and known else n for n in self.shape)
        absurd = len(shape) > limits.RANK or math.prod(n or 1 for n in shape) >= 1 << 59
        if absurd or min(shape, default=0) < 0 or self.shape.count(-1) > 1:
            raise TensorshError(f"{self.shape} is not a shape that a tensor can have")
        if math.prod(shape) != size:
            raise TensorshError(
                f"{path} holds {size:,} values, which do not make the shape {self.shape}",
                "check the dtype too; one size may be -1, which is worked out",
            )
        return shape


def stem(path: str) -> str:
    """The name of a tensor that has none but its file's."""
    return os.path.splitext(os.path.basename(path))[0]
