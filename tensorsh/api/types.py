"""What the API's functions take and give, for type checkers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from tensorsh.core.shown import Report


class Array(Protocol):
    """A tensor, or an array of NumPy, PyTorch, JAX or CuPy."""

    @property
    def shape(self) -> Any: ...

    @property
    def dtype(self) -> Any: ...


ArrayLike: TypeAlias = Array | float | Sequence["ArrayLike"]
DTypeLike: TypeAlias = Any  # Ours, another library's or a name: they have no type in common.
Path: TypeAlias = str | PathLike[str]
CollectionLike: TypeAlias = Mapping[Any, Any] | Path


class AnyReport(Report):
    """A report whose fields depend on the arguments."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
