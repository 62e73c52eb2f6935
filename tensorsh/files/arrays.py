"""The entries whose data is not in a file, and computing on pieces."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.files.buffers import Download, pieces_of
from tensorsh.files.entry import PIECE, Entry
from tensorsh.kernels import open_device
from tensorsh.kernels.device import Array, Device
from tensorsh.kernels.narrow import HostArray

if TYPE_CHECKING:
    from tensorsh.ir.lowering import Lowering
    from tensorsh.ir.tensor import Tensor


class InMemory(Entry):
    """An array on the host, or on a device, from which it comes piece by piece."""

    def __init__(self, name: str, dtype: DType, array: Array, device: Device | None = None) -> None:
        super().__init__(name, dtype, array.shape)
        self.array = array
        self.download: Download = device.download if device else np.asarray

    def pieces(self) -> Iterator[HostArray]:
        return pieces_of(self.array, PIECE, self.download)

    def read(self) -> HostArray:
        return self.download(self.array)


class Converted(Entry):
    def __init__(self, original: Entry, dtype: DType, saturate: bool) -> None:
        super().__init__(original.name, dtype, original.shape)
        self.original, self.saturate = original, saturate

    def pieces(self) -> Iterator[HostArray]:
        from tensorsh.compiler.casts import cast

        for piece in self.original.pieces():
            operand = on_host(piece, self.original.dtype)
            try:
                converted = compute(cast, operand, self.dtype, self.saturate)
            except TensorshError as error:
                raise TensorshError(f"in `{self.name}`: {error.cause}", error.hint) from None
            yield converted.stored()


def on_host(stored: HostArray, dtype: DType) -> Tensor:
    from tensorsh.ir.tensor import Tensor

    return Tensor.of(stored, dtype, open_device("cpu"))


def compute(function: Lowering, *arguments: Any) -> Any:
    """Run a function of nodes on one thread, since each core works on a tensor of its own."""
    from tensorsh.runtime.runtime import Runtime

    return Runtime(open_device("cpu"), threads=1).compute(function, *arguments)
