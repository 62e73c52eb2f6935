"""Sums with no error, in a long fixed-point accumulator.

Each term is cut into digits, counted down from the top of its row's largest term. The digits are
so short that those of one place add up in f64 exactly, in any order. Integer arithmetic on these
totals then carries, divides and rounds. A row has only as many places as its terms span.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from tensorsh.core.dtypes import f64, i64
from tensorsh.kernels.device import Array
from tensorsh.kernels.node import Node, apply, literal, maximum, minimum, select
from tensorsh.kernels.program import Program
from tensorsh.kernels.summation import bits
from tensorsh.kernels.summation.bits import F64_PRECISION
from tensorsh.kernels.summation.space import Space, fold, operand

BLOCK_RESULTS = 1 << 19  # So many are worked on at once,
_BLOCK_DIGITS = 1 << 22  # unless they would have more digits than this.
_PLACES_PER_PASS = 6
_LOWEST_EXPONENT = -1074
_KEPT_BITS = 62  # Of a result before it is rounded. They fit an i64 with room for a carry.


def row_sums(space: Space, terms: Program, precision: int) -> Array:
    """Each row's sum of the first output of `terms`, over the second if there is one."""
    count, width = len(space.operands), _digit_width(space.length)
    survey = _survey(terms)
    span, *facts = space.run(survey, (False,) * len(survey.outputs))
    places, result = _places(space, span, width), span  # The spans have served: reuse the memory.
    rounding = _rounding(places, precision, _fraction_places(width) * (len(terms.outputs) - 1))
    kept = [axis for axis in range(len(space.shape)) if axis not in space.axes]
    for block in space.blocks(kept, min(BLOCK_RESULTS, _BLOCK_DIGITS // places)):
        part = space.given(*facts).cut(block)
        totals = _digits_of(part, terms, count, places, width, summed=True)
        (values,) = part.map(rounding, [*totals, np.int64(width), *part.operands[count:]])
        space.device.assign(result, block, values)
    return result


def running_sums(space: Space, terms: Program, precision: int) -> Array:
    """The sum of each prefix of each row."""
    (axis,), device = space.axes, space.device
    count, width = len(space.operands), _digit_width(space.length)
    span, top, _ = space.run(_survey(terms), (False,) * 3)
    places = _places(space, span, width)
    rounding = _rounding(places, precision, 0)
    (result,) = space.run(Program.of([literal(0, f64)]), (True,))
    # The blocks of a row follow one another, and each starts from the totals of the one before.
    others = [k for k in range(len(space.shape)) if k != axis]
    last, before = (*(slice(None),) * axis, slice(-1, None)), []
    most = min(BLOCK_RESULTS, _BLOCK_DIGITS // places)
    for block in space.blocks([*others, axis], most):
        part = space.given(top).cut(block)
        columns = _digits_of(part, terms, count, places, width, summed=False)
        columns += part.run(_specials(terms), (True,))
        scan = Node("cumsum", (), f64, part.shape, axis)
        for at, column in enumerate(columns):
            if block[axis].start:
                first = (*last[:-1], slice(1))
                device.assign(column, first, part.map(_ADD, [column[first], before[at]])[0])
            columns[at] = device.run(scan, [column])
        before = [device.copy(column[last]) for column in columns]
        operands = [*columns[:-1], np.int64(width), part.operands[count], columns[-1]]
        device.assign(result, block, part.map(rounding, operands)[0])
    return result


_ADD = Program.of([operand(0, f64) + operand(1, f64)])


def _digit_width(length: int) -> int:
    return F64_PRECISION - length.bit_length()


def _fraction_places(width: int) -> int:
    """Places below a dividend's last, so that any quotient has two bits more than an f64."""
    return -(-(2 * F64_PRECISION + 2 - width) // width)


def _places(space: Space, span: Array, width: int) -> int:
    return max(1, math.ceil(space.device.download(span).max() / width))


def _split_off_specials(terms: Program) -> tuple[Node, Node, list[Node]]:
    """The term where it is finite, the term where it is not, and any divisor."""
    term, *divisor = terms.graph()
    x = bits.widened(term)
    finite = abs(x) < math.inf
    return select(finite, x, 0), select(finite, 0, x).convert(f64), divisor


@lru_cache(maxsize=256)
def _specials(terms: Program) -> Program:
    return Program.of([_split_off_specials(terms)[1]])


@lru_cache(maxsize=256)
def _survey(terms: Program) -> Program:
    """For each row: the bits that its terms span, the exponent of a power of two above them all,
    the sum of its infinities and NaNs, and any divisor."""
    x, special, divisor = _split_off_specials(terms)
    top = bits.exponent_field(bits.largest(abs(x))) - (f64.bias - 1)
    grain = bits.grain(abs(x))
    lowest = bits.exponent_field(grain) - f64.bias
    span = select(grain.eq(0), 0, top - select(lowest > -f64.bias, lowest, _LOWEST_EXPONENT))
    return Program.of([span.convert(f64), top, fold("sum", special), *divisor])


def _digits_of(
    space: Space, terms: Program, count: int, places: int, width: int, summed: bool
) -> list[Array]:
    """From the highest place down. The operand after the first `count` holds each row's top."""
    digits: list[Array] = []
    space = space._replace(operands=space.operands[: count + 1])
    for place in range(0, places, _PLACES_PER_PASS):
        now = min(places, _PLACES_PER_PASS)
        numbers = np.int64(place * width), np.float64(2.0**width)
        digits += space.given(*numbers).run(_digits(terms, count, now, summed), (not summed,) * now)
    return digits[:places]


@lru_cache(maxsize=256)
def _digits(terms: Program, count: int, places: int, summed: bool) -> Program:
    """So many signed digits of each term, starting some bits below its row's top."""
    top, skipped, radix = operand(count, i64), operand(count + 1, i64), operand(count + 2, f64)
    x = _scaled(bits.widened(terms.graph()[0]).convert(f64), skipped - top)
    x = select(abs(x) < 2.0**F64_PRECISION, x, 0)  # A larger one has no bits down here.
    whole, digits = apply("trunc", x), []
    for _ in range(places):
        x = (x - whole) * radix
        whole = apply("trunc", x)
        digits.append(fold("sum", whole) if summed else whole)
    return Program.of(digits)


def _scaled(x: Node, exponent: Node) -> Node:
    """`x * 2**exponent`. Two halves reach every exponent that matters."""
    exponent = minimum(maximum(exponent, -2 * (f64.bias - 1)), 2 * f64.bias)
    return x * bits.power_of_two(exponent >> 1) * bits.power_of_two(exponent - (exponent >> 1))


@lru_cache(maxsize=256)
def _rounding(places: int, precision: int, fraction_places: int) -> Program:
    """From the total of each place, the digits' width, the top, the sum of what is not finite and,
    if there are `fraction_places`, a divisor: the result."""
    totals = [operand(at, f64).convert(i64) for at in range(places)]
    width, top = operand(places, i64), operand(places + 1, i64)
    special, divisor = operand(places + 2, f64), operand(places + 3, f64)
    negative = _carried(totals, width)[0] < 0
    digits = _carried([select(negative, -total, total) for total in totals], width)
    if fraction_places:
        digits += [literal(0, i64)] * fraction_places
        *digits, lost = _divided(digits, maximum(divisor, 1).convert(i64), width)
        special /= divisor  # The mean of nothing is NaN.
    else:
        lost = literal(0, i64)
    significand, shift = _leading_bits(digits, lost, width)
    magnitude = _rounded(significand, top - shift, precision)
    return Program.of([select(special.eq(0), select(negative, -magnitude, magnitude), special)])


def _carried(totals: Sequence[Node], width: Node) -> list[Node]:
    """The last carry, which has the sign, and then digits from 0 up to the radix."""
    carry, digits = literal(0, i64), []
    for total in reversed(totals):
        digits.append((total + carry) & _mask(width))
        carry = (total + carry) >> width
    return [carry, *reversed(digits)]


def _divided(digits: Sequence[Node], divisor: Node, width: Node) -> list[Node]:
    """Long division: the quotient's digits, and then the remainder."""
    remainder, quotient = literal(0, i64), []
    for digit in digits:
        dividend = (remainder << width) + digit
        # Both are under 2**53, so their f64 quotient never rounds up to a whole number.
        quotient.append((dividend.convert(f64) / divisor.convert(f64)).convert(i64))
        remainder = dividend - quotient[-1] * divisor
    return [*quotient, remainder]


def _leading_bits(digits: Sequence[Node], lost: Node, width: Node) -> tuple[Node, Node]:
    """The first `_KEPT_BITS` significant bits, rounded to odd, and how far below the first digit
    they end. `lost` is not zero if anything follows the digits."""
    kept, shift = digits[0], literal(0, i64)
    for digit in digits[1:]:
        taken = minimum(_KEPT_BITS - _bit_length(kept), width)
        kept = (kept << taken) | (digit >> (width - taken))
        lost |= digit & _mask(width - taken)
        shift += taken
    return kept | lost.ne(0).convert(i64), shift


def _rounded(significand: Node, exponent: Node, precision: int) -> Node:
    """`significand * 2**exponent` to the nearest f64, or to odd at a lower precision."""
    dropped = maximum(_bit_length(significand) - precision, _LOWEST_EXPONENT - exponent)
    dropped = minimum(maximum(dropped, 0), _KEPT_BITS + 1)
    kept = significand >> dropped
    rest = significand - (kept << dropped)
    if precision < F64_PRECISION:
        kept |= rest.ne(0).convert(i64)
    else:
        half = literal(1, i64) << maximum(dropped - 1, 0)
        kept += (rest + (kept & 1) > half).convert(i64)
    return _scaled(kept.convert(f64), exponent + dropped)


def _mask(width: Node) -> Node:
    return (literal(1, i64) << width) - 1


def _bit_length(x: Node) -> Node:
    sparse = x & ~(x >> 1)  # No two neighbouring bits are set, so it cannot round up a binade.
    return maximum(bits.exponent_field(sparse.convert(f64)) - (f64.bias - 1), 0)
