"""Products"""

from __future__ import annotations

from typing import Literal

from tensorsh.core.arithmetic import Arithmetic
from tensorsh.core.dtypes import DType, f32
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import host


@host("sum(ones(3000, f16), arithmetic=arithmetic(accumulate=f16))")
def arithmetic(
    context: Context,
    card: str | None = None,
    accumulate: DType = f32,
    order: Literal["serial", "pairwise"] | int = "serial",
    fma: bool = True,
    ftz: bool = False,
    promote: int | None = None,
) -> Arithmetic:
    """A way for sums and products to add up: on a card's matrix unit, or one multiply-add at a
    time. A number as `order` is the block size of split-K. `promote` adds the partial sum to an
    f32 total after so many terms. `ftz` flushes subnormals to zero in every op."""
    return Arithmetic(card, accumulate, order, fma, ftz, promote)
