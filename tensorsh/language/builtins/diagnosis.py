"""Finding out why a number is wrong"""

from __future__ import annotations

import math
from typing import Any

from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Container, Report
from tensorsh.ir.tensor import Tensor
from tensorsh.ops.axes import check_axis
from tensorsh.ops.distance import own_dtype
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import for_collections, host
from tensorsh.runtime.values import Function

_MOST_BITS_ROWS = 1 << 16


@host("bits(0.1, f32, bf16, f8e4m3)")
def bits(context: Context, x: Any, *dtypes: DType) -> Report:
    """The sign, exponent and fraction of each element, as it is or cast to each of the dtypes.

    With them come its hex, its exact decimal value, its class and the spacing there.
    """
    from tensorsh.diagnosis.bits import bit_fields
    from tensorsh.language.builtins.support import pairs

    side = pairs.side(context, x)
    if math.prod(side.shape) > _MOST_BITS_ROWS:
        raise TensorshError(
            f"`bits` takes at most {_MOST_BITS_ROWS:,} elements, not shape {side.shape}",
            "index the tensor; `bitcast` gives the bits of all of it",
        )
    if isinstance(side, WeakScalars):
        sources, dtypes = side.values, dtypes or (own_dtype(side),)
    else:
        sources = side.values().ravel().tolist()
    return bit_fields([context.apply("cast", x, t) for t in dtypes] or [side], sources)


@host(
    "x = f32(randn(4, 64)); compare(f32(bf16(x)), x)",
    overload=for_collections("compare_collection"),
    takes_complex=True,
)
def compare(
    context: Context,
    got: Any,
    want: Any,
    by: int | None = None,
    dtype: DType | None = None,
    logits: bool = False,
) -> Report:
    """How two tensors differ: by how much, where, and why, if the data proves a cause.

    `by` gives the error along an axis, by default one that stands out. ULP are of `dtype`, or else
    of `got`'s. `logits` adds the KL divergence and the top-1 and top-5 agreement.
    Tuples go item by item, and collections and paths by name.
    """
    from tensorsh.diagnosis.comparison import comparison
    from tensorsh.language.builtins.support import pairs, structures

    plain = by is None and dtype is None and not logits
    if plain and isinstance(got, Tensor) and isinstance(want, Container | str):
        of_files: Report = context.apply("compare_collection", got, want)
        return of_files

    def of_pair(got: Any, want: Any) -> comparison.Comparison:
        a, b = pairs.matched(context, pairs.side(context, got), pairs.side(context, want), True)
        axis = None if by is None else check_axis(by, a.shape)
        return comparison.compare(context.runtime, a, b, dtype, axis, logits)

    if not structures.have_items(got, want):
        return of_pair(got, want)
    return comparison.combined(structures.each_pair(context, got, want, of_pair))


@host("naive(x) = x * tanh(log(1 + exp(x))); sweep(naive, f16, ref=mish)")
def sweep(
    context: Context,
    f: Function,
    dtype: DType,
    ref: Function | None = None,
    exhaustive: bool = False,
    low: float = -math.inf,
    high: float = math.inf,
    on: str | None = None,
) -> Report:
    """The error of `f` on every finite input from `low` to `high`, against `ref` or itself in f64.

    A dtype of 32 or 64 bits gets a sample of every binade; `exhaustive` tries all of 32 bits.
    `on` names a framework, such as "torch", to run `f` on.
    """
    from tensorsh.language.builtins.support.sweeping import Sweeper

    return Sweeper(context, f, ref, on).over(dtype, exhaustive, low, high)


@host("rms(x) = x / sqrt(mean(x * x)); explain(rms, f16([25984, 1]))", takes_complex=True)
def explain(
    context: Context, /, f: Function, *inputs: Any, depth: int | None = None, **named: Any
) -> Report:
    """Run `f` on the inputs, each step beside the same step in f64, and name the one at fault.

    Long runs are folded by call, loop and module; `depth` says how many levels to open.
    """
    from tensorsh.language.builtins.support.explaining import explained
    from tensorsh.runtime.interop import PythonFunction

    given = (*inputs, *named.values()) if isinstance(f, PythonFunction) else ()
    watched = [x for x in given if isinstance(x, Tensor) and x.dtype.is_inexact]
    return explained(context, lambda: context.call(f, *inputs, **named), depth, watched)
