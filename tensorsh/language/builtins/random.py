"""Random numbers"""

# They are drawn on the host and at once, so every device and mode gets the same numbers. The
# stream is that of NumPy's `default_rng(seed)`.

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorsh.core.dtypes import DType, f64, i64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.lowering import lower
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels import narrow
from tensorsh.kernels.cpu import memory
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Shape
from tensorsh.ops.creation import zeros
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import host

_CHUNK = 1 << 18


@host("seed(7); rand(2, dtype=f16)", "manual_seed")
def seed(context: Context, n: int) -> None:
    """Restart the random numbers. A fresh session starts at `seed(0)`."""
    if n < 0:
        raise TensorshError(f"a seed cannot be negative: {n}")
    context.random_state = np.random.PCG64(n).state


def _draw(
    context: Context,
    shape: Shape,
    dtype: DType,
    draw: Callable[[np.random.Generator, int], HostArray],
) -> Tensor:
    lower(zeros, (shape, dtype), context.runtime.device)  # Refuses what `zeros` would.
    generator = np.random.default_rng(0)
    if context.random_state:
        generator.bit_generator.state = context.random_state
    result = memory.allocate(shape, dtype)
    flat = result.reshape(-1)
    for start in range(0, flat.size, _CHUNK):
        values = draw(generator, min(_CHUNK, flat.size - start))
        flat[start : start + _CHUNK] = narrow.encode(values, dtype) if dtype.is_narrow else values
    context.random_state = generator.bit_generator.state
    return context.runtime.upload(result, dtype)


def _float_shape(sizes: tuple[Shape, ...], dtype: DType) -> Shape:
    if not dtype.is_float or dtype.specials == "scale":
        hint = "use `randint`" if not dtype.is_float else None
        raise TensorshError(f"cannot draw random floats of dtype {dtype}", hint)
    return sum(sizes, ())


@host("randn(2, 3, dtype=bf16)", takes_complex=True)
def randn(context: Context, *sizes: Shape, dtype: DType = f64) -> Tensor:
    """Standard normal values, drawn in f64 and rounded to the dtype.

    Each part of a complex value has half the variance, as in PyTorch.
    """
    draw = _complex_normal if dtype.is_complex else np.random.Generator.standard_normal
    return _draw(context, _float_shape(sizes, dtype.part), dtype, draw)


def _complex_normal(generator: np.random.Generator, count: int) -> HostArray:
    return generator.normal(0, np.sqrt(0.5), 2 * count).view(np.complex128)


@host("rand(3, dtype=f16)")
def rand(context: Context, *sizes: Shape, dtype: DType = f64) -> Tensor:
    """Uniform values from 0 up to, and never reaching, 1."""
    shape = _float_shape(sizes, dtype)
    step = dtype.spacing(0.5)  # The nearest value of the dtype could be 1.
    return _draw(context, shape, dtype, lambda rng, n: np.floor(rng.random(n) / step) * step)


@host("randint(0, 10, 5, u8)")
def randint(
    context: Context,
    low: int,
    high: int | None = None,
    size: Shape | None = None,
    dtype: DType = i64,
) -> Tensor:
    """Uniform integers from `low` up to, and without, `high`. With one bound, that is `high`."""
    start, stop = (0, low) if high is None else (low, high)
    if dtype.is_float:
        raise TensorshError(f"`randint` needs an integer dtype, not {dtype}", "cast its result")
    if not dtype.min <= start < stop <= dtype.max + 1:
        raise TensorshError(
            f"cannot draw {dtype} values from {start} up to {stop}",
            f"the range must not be empty, and {dtype} holds {dtype.min} to {dtype.max}",
        )
    wide = np.uint64 if stop > i64.max + 1 else np.int64
    return _draw(context, size or (), dtype, lambda rng, n: rng.integers(start, stop, n, wide))
