"""The work on one tensor of a checkpoint, or on a batch of small ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from tensorsh.core.progress import Advance

if TYPE_CHECKING:
    from tensorsh.kernels.narrow import HostArray

Result = TypeVar("Result")


class Job(NamedTuple, Generic[Result]):
    run: Callable[[Advance], Result]  # Picklable. It reports its progress in values.
    size: int


def watched(pieces: Iterable[HostArray], advance: Advance, passes: int = 1) -> Iterator[HostArray]:
    for piece in pieces:
        yield piece
        advance(piece.size // passes)
