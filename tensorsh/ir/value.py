"""The values of a graph."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.kernels.device import Array, Device
from tensorsh.kernels.node import Shape

if TYPE_CHECKING:
    from tensorsh.ir.graph import Apply
    from tensorsh.ir.tensor import Tensor


class NoValues(TensorshError):
    """Something asked for the values of a placeholder, or of what follows from one."""

    def __init__(self) -> None:
        super().__init__(
            "this needs a tensor's values, which a trace does not have",
            "branches, masks and `item` cannot be traced; "
            "choose with `where`, or compute this part first, in a variable",
        )


class Buffer:
    """Memory whose users are tracked, because an update may reuse it or it is borrowed."""

    def __init__(self, private: bool) -> None:
        self.private = private  # Whether its array has never escaped to code outside a plan.
        # The values that lie in it, and the recorded ops that have yet to read them.
        self.users = weakref.WeakSet["Value | Apply"]()

    def holds(self, value: Value) -> None:
        value.buffer = self
        self.users.add(value)


class Value:
    """A tensor's data, or the applied op that will give it. With neither, it is a placeholder.

    Applied ops refer to values and never to tensors. So nobody can ask for a value whose tensor is
    gone, and the planner is free to fuse it away or to reuse its memory.
    """

    __slots__ = (
        *("__weakref__", "buffer", "data", "device", "dtype"),
        *("holder", "position", "shape", "source"),
    )

    def __init__(self, dtype: DType, shape: Shape, device: Device, data: Array = None) -> None:
        self.dtype = dtype
        self.shape = shape
        self.device = device
        self.data = data
        self.source: Apply | None = None
        self.position = 0  # Which of the source's results this is.
        self.holder: weakref.ref[Tensor] | None = None
        self.buffer: Buffer | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_held(self) -> bool:
        return self.holder is not None and self.holder() is not None

    @property
    def array(self) -> Array:
        """The data. Recorded work that it needs runs now."""
        if self.data is None:
            if self.source is None:
                raise NoValues
            self.source.interpreter.force(self)
        return self.data
