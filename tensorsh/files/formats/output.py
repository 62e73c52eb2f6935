"""A file that is being saved."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from tensorsh.core.errors import TensorshError
from tensorsh.core.progress import Advance
from tensorsh.files.collection import Collection
from tensorsh.files.entry import Entry

if TYPE_CHECKING:
    from tensorsh.kernels.narrow import HostArray


class Output(NamedTuple):
    """What a format's `write` is given."""

    path: str
    file: BinaryIO
    advance: Advance

    def pieces(self, entry: Entry) -> Iterator[HostArray]:
        for piece in entry.pieces():
            yield piece
            self.advance(piece.nbytes)

    def only(self, collection: Collection) -> Entry:
        if len(collection) != 1:
            raise TensorshError(
                f"{self.path} can hold one tensor, not {len(collection):,}",
                ".safetensors and .npz files hold several",
            )
        return next(iter(collection))
