"""The parameters of NVIDIA's matrix units. docs/arithmetic.md has the algorithm and its sources."""

from __future__ import annotations

from typing import NamedTuple

from tensorsh.core.dtypes import DType, bf16, f4e2m1, f6e2m3, f6e3m2, f8e4m3, f8e5m2, f16, f32, tf32
from tensorsh.core.errors import TensorshError


class Unit(NamedTuple):
    """How a card adds up the products of one family of dtypes."""

    terms: int  # The products that it adds in one step.
    kept_bits: int  # The fraction bits that each term keeps, below the largest exponent.
    floors: tuple[int, int]  # That exponent's lower bound, for an f32 and an f16 total.
    on_f16_unit: bool = False  # fp8 `mma.sync` is two steps of the f16 unit, and an addition.


_FP8 = (f8e4m3, f8e5m2)
_SMALL = (*_FP8, f6e3m2, f6e2m3, f4e2m1)
_VOLTA, _AMPERE, _HOPPER = (-126, -19), (-132, -20), (-133, -21)

Card = dict[tuple[DType, ...], Unit]  # The dtypes of a family may be mixed in one product.

_A100: Card = {
    (f16,): Unit(8, 24, _AMPERE),
    (bf16,): Unit(8, 24, _AMPERE),
    (tf32, f32): Unit(4, 24, _AMPERE),
}
_H100: Card = {
    (f16,): Unit(16, 25, _HOPPER),
    (bf16,): Unit(16, 25, _HOPPER),
    (tf32, f32): Unit(8, 25, _HOPPER),
}
_SYNC: Card = _H100 | {_FP8: Unit(32, 25, _HOPPER, on_f16_unit=True)}

CARDS: dict[str, Card] = {
    "v100": {(f16,): Unit(4, 23, _VOLTA)},
    "a100": _A100,
    "ada": _A100 | {_FP8: Unit(16, 13, _AMPERE)},
    "h100": _H100 | {_FP8: Unit(32, 13, _HOPPER)},
    "b200": _H100 | {_SMALL: Unit(32, 25, _HOPPER)},
    "h100-sync": _SYNC,
    "b200-sync": _SYNC,
}
ALIASES = {"l40s": "ada", "h200": "h100"}


def unit_for(card: str, left: DType, right: DType, accumulate: DType) -> Unit:
    families = CARDS[card]
    taken = [dtype for family in families for dtype in family]
    for dtype in (left, right):
        if dtype not in taken:
            raise TensorshError(
                f"{card} arithmetic has no product of {dtype}",
                f"its matrix unit takes {', '.join(map(str, taken))}; "
                'cast the operands, or give this product `arithmetic="exact"`',
            )
    family = next(family for family in families if left in family)
    if right not in family:
        raise TensorshError(
            f"{card} arithmetic cannot multiply {left} by {right}", "cast both to one dtype"
        )
    if accumulate is f16 and not (left is f16 or left.bits <= 8):
        raise TensorshError(f"{card} adds up products of {left} only in f32, not in f16")
    return families[family]
