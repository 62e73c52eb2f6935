"""What `locate` finds, as data."""

from __future__ import annotations

import os
from collections.abc import Callable

from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Report
from tensorsh.core.tracebacks import entry_point
from tensorsh.diagnosis.verification.verdict import Outcome, Verdict
from tensorsh.ir.value import Value
from tensorsh.kernels.node import Shape


class Row(Report):
    """A matched tensor, and the subgraph of nodes that leads to it from earlier ones."""

    name: str  # The node that computes it.
    op: str
    nodes: tuple[str, ...]  # The subgraph's nodes that no earlier row has cleared.
    got: str  # The tensor's name there.
    matched: str  # By "name", "position" or "value".
    dtype: DType
    shape: Shape
    verdict: Outcome
    own: float  # Relative L2 error, against what the subgraph gives for got's inputs.
    inherited: float  # The error of what the subgraph gives, against want's own tensor.
    cost: float | None  # The output error from this row's own error alone. None for rounding.
    cause: str  # Empty unless it is proven.
    _value: Value
    _verdict: Verdict | None


class Untouched(Report):
    """A runtime's outputs where it is asked for no other tensor, and so is free to fuse."""

    same: bool  # Whether they have the bits that it gives when asked for every tensor.
    rel_l2: float  # Against those.
    verdict: Outcome | None  # None if a node was already found wrong.


class Location(Report):
    """True if something was compared, and rounding explains every own error."""

    ok: bool
    verdict: Outcome
    first: str
    rows: tuple[Row, ...]
    ranking: tuple[Row, ...]  # The rows that are not rounding, with the costliest first.
    rel_l2: float | None  # For the worst output. None if none was matched.
    nodes: int  # The nodes of want that compute a tensor.
    unchecked: tuple[str, ...]  # The nodes that no verdict covers.
    tensors: int  # The tensors of got.
    unmatched: tuple[str, ...]  # The tensors that were not compared.
    quantized: bool
    untouched: Untouched | None
    notes: tuple[str, ...]
    _is_blank: bool  # Whether the outputs of want are empty or all NaN.
    _first: Row | None
    _save: Callable[[str], list[str]] | None

    def __bool__(self) -> bool:
        return self.ok

    @entry_point
    def save(self, path: str | os.PathLike[str]) -> list[str]:
        """Write the first wrong subgraph as an ONNX model, with its inputs and got's result beside
        it. It gives the paths written."""
        if self._save is None:
            raise TensorshError("no node was found wrong, so there is none to save")
        return self._save(os.fsdecode(path))
