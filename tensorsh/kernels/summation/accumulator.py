"""Sums with no error, in a long fixed-point accumulator.

Each term is cut into digits, counted down from the top of its row's largest term. The digits are
so short that those of one place add up in f64 exactly, in any order. These totals are then
carried, divided and rounded. A row has only as many places as its terms span.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from tensorsh.core.dtypes import DType, f64, i64, u64
from tensorsh.kernels.device import Array
from tensorsh.kernels.node import Node, apply, literal, maximum, minimum, select
from tensorsh.kernels.program import Program
from tensorsh.kernels.summation import bits
from tensorsh.kernels.summation.bits import F64_PRECISION
from tensorsh.kernels.summation.space import Space, fold, operand, scan

BLOCK_RESULTS = 1 << 19  # The results that are computed at once,
_BLOCK_DIGITS = 1 << 22  # unless they would have more digits than this.
_PLACES_PER_PASS = 10
_PLACES_PER_SCALING = 16  # The bits of many more would underflow when a term is scaled.
_LOWEST_EXPONENT = -1074
_WIDEST_SPAN = f64.bias + 1 - _LOWEST_EXPONENT
_KEPT_BITS = 62  # The bits of a result before it is rounded. They fit an i64, with a carry.


def row_sums(space: Space, terms: Program, precision: int) -> Array:
    """Each row's sum of the first output of `terms`, over the second if there is one."""
    count, width = len(space.operands), _digit_width(space.length)
    survey = _survey(terms)
    span, *facts = space.run(survey, (False,) * len(survey.outputs))
    places, result = _places(space, span, width), span  # The result reuses `span`'s memory.
    rounding = _rounding(places, precision, _fraction_places(width) * (len(terms.outputs) - 1))
    kept = [axis for axis in range(len(space.shape)) if axis not in space.axes]
    for block in space.blocks(kept, _block_results(places)):
        part = space.given(*facts).cut(block)
        totals = _digits_of(part, terms, count, places, width, summed=True)
        (values,) = part.map(rounding, [*totals, np.int64(width), *part.operands[count:]])
        space.device.assign(result, block, values)
    return result


def running_sums(space: Space, dtype: DType) -> Array:
    """The sum of each prefix of each row. The one operand and the result have `dtype`."""
    terms, width = Program.of([operand(0, dtype)]), _digit_width(space.length)
    span, top, special = space.run(_survey(terms), (False,) * 3)
    places = _places(space, span, width)
    if places < space.most_scans:
        program = _scanned(dtype, places, bool(space.device.download(special).any()))
        return space.given(top, np.int64(width)).run(program, (True,))[0]
    (axis,), device = space.axes, space.device
    rounding = _rounding(places, bits.precision_for(dtype), 0, dtype)
    result = device.allocate(space.shape, dtype)
    # The blocks of a row follow one another, and each starts from the totals of the one before.
    others = [k for k in range(len(space.shape)) if k != axis]
    first, last = ((*(slice(None),) * axis, end) for end in (slice(1), slice(-1, None)))
    before: list[Array] = []
    for block in space.blocks([*others, axis], _block_results(places)):
        part = space.given(top).cut(block)
        columns = _digits_of(part, terms, 1, places, width, summed=False)
        columns += part.run(_specials(terms), (True,))
        for at, column in enumerate(columns):
            if block[axis].start:
                device.assign(column, first, part.map(_ADD, [column[first], before[at]])[0])
            columns[at] = device.run(Node("cumsum", (), f64, part.shape, axis), [column])
        before = [device.copy(column[last]) for column in columns]
        operands = [*columns[:-1], np.int64(width), part.operands[1], columns[-1]]
        device.assign(result, block, part.map(rounding, operands)[0])
    return result


@lru_cache(maxsize=256)
def _scanned(dtype: DType, places: int, has_specials: bool) -> Program:
    """`running_sums` as one kernel, of the terms, each row's top and the digits' width."""
    top, width = operand(1, i64), operand(2, i64)
    x, special, _ = _split_off_specials(Program.of([operand(0, dtype)]))
    totals = [scan(digit) for digit in _cut(x, top, width, places)]
    value = _value(totals, width, top, bits.precision_for(dtype))
    if has_specials:
        value = select(scan(special).eq(0), value, scan(special))
    return Program.of([value.convert(dtype)])


_ADD = Program.of([operand(0, f64) + operand(1, f64)])


def _block_results(places: int) -> int:
    return min(BLOCK_RESULTS, _BLOCK_DIGITS // places)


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
    each = math.ceil(places / math.ceil(places / _PLACES_PER_PASS))
    skips = summed and each < places  # Terms of very different sizes leave places empty.
    program, whole = _digits(terms, count, each, summed, skips), (not summed,) * (each + skips)
    while len(digits) < places:
        found = space.given(np.int64(len(digits) * width), np.int64(width)).run(program, whole)
        digits += found[:each]
        if skips:
            empty = int(space.device.download(found[-1]).min()) // width - len(digits)
            digits += [np.float64(0)] * empty
    return digits[:places]


@lru_cache(maxsize=256)
def _digits(terms: Program, count: int, places: int, summed: bool, skips: bool) -> Program:
    """`places` digits of each term, from a given offset below its row's top. With `skips`, a last
    output gives the offset at which the next non-zero bit may lie."""
    top, skipped, width = (operand(count + at, i64) for at in range(3))
    x = bits.widened(terms.graph()[0])
    digits = _cut(x, top - skipped, width, places)
    outputs = [fold("sum", digit) for digit in digits] if summed else digits
    if skips:
        end = top - skipped - width * places
        # Only a term that is smaller than this can have a bit below the digits.
        limit = _scaled(literal(1, f64), end + F64_PRECISION)
        magnitude = abs(x.convert(f64))
        rest = bits.largest(select(magnitude < limit, magnitude, 0))
        clear = top - (bits.exponent_field(rest) - (f64.bias - 1))
        outputs.append(select(rest.eq(0), _WIDEST_SPAN, clear))
    return Program.of(outputs)


def _cut(x: Node, top: Node, width: Node, places: int) -> list[Node]:
    """The first signed digits of `x` below `2**top`. Those of inf and NaN are zero."""
    digits = []
    for place in range(places):
        if place % _PLACES_PER_SCALING == 0:
            rest = _scaled(x.convert(f64), width * place - top)
            rest = select(abs(rest) < 2.0**F64_PRECISION, rest, 0)  # A larger one has no bits here.
            whole = apply("trunc", rest)
        rest = (rest - whole) * bits.power_of_two(width)
        whole = apply("trunc", rest)
        digits.append(whole)
    return digits


def _scaled(x: Node, exponent: Node) -> Node:
    """`x * 2**exponent`. Two halves reach every exponent that matters."""
    exponent = minimum(maximum(exponent, -2 * (f64.bias - 1)), 2 * f64.bias)
    return x * bits.power_of_two(exponent >> 1) * bits.power_of_two(exponent - (exponent >> 1))


@lru_cache(maxsize=256)
def _rounding(places: int, precision: int, fraction_places: int, dtype: DType = f64) -> Program:
    """From the total of each place, the digits' width, the top, the sum of what is not finite and,
    if there are `fraction_places`, a divisor: the result."""
    totals = [operand(at, f64) for at in range(places)]
    width, top = operand(places, i64), operand(places + 1, i64)
    special, divisor = operand(places + 2, f64), None
    if fraction_places:
        totals += [literal(0, f64)] * fraction_places
        divisor = operand(places + 3, f64)
        special /= divisor  # The mean of nothing is NaN.
    value = _value(totals, width, top, precision, divisor)
    return Program.of([select(special.eq(0), value, special).convert(dtype)])


def _value(
    totals: Sequence[Node], width: Node, top: Node, precision: int, divisor: Node | None = None
) -> Node:
    """The number with these totals in its places, over any divisor, rounded as `_rounded` says."""
    # Scaling these sums rounds nothing more: one that becomes subnormal has few enough bits.
    if not divisor and precision < F64_PRECISION and len(totals) <= _PLACES_PER_SCALING:
        return _scaled(bits.to_odd(_odd_sum(totals, width), precision), top - width)
    if not divisor and len(totals) <= 2:  # One addition is rounded correctly.
        low = totals[1] * bits.power_of_two(-width) if totals[1:] else 0
        return _scaled(totals[0] + 0 + low, top - width)
    whole = [total.convert(i64) for total in totals]
    negative = _carried(whole, width)[0] < 0
    digits = _carried([select(negative, -total, total) for total in whole], width)
    lost = literal(0, i64)
    if divisor:
        *digits, lost = _divided(digits, maximum(divisor, 1).convert(i64), width)
    significand, shift = _leading_bits(digits, lost, width)
    magnitude = _rounded(significand, top - shift, precision)
    return select(negative, -magnitude, magnitude)


def _odd_sum(totals: Sequence[Node], width: Node) -> Node:
    """In units of the first place, rounded to odd at 52 bits or more, with floats alone.

    Carries leave each digit within half of the radix, so that what follows a digit cannot cancel
    it. Rounding to odd from the last place up then loses nothing that a later rounding needs.
    """
    radix, inverse = bits.power_of_two(width), bits.power_of_two(-width)
    value = carry = literal(0, f64)
    for place, total in reversed(list(enumerate(totals))):
        digit, fraction = total + carry, value * inverse
        if place:
            carry = apply("rint", digit * inverse)
            digit -= carry * radix
        value = digit + fraction
        lost = fraction - (value - digit)
        toward_zero = value.bits - (value * lost < 0).convert(u64)
        value = (toward_zero | lost.ne(0).convert(u64)).bitcast(f64)
    return value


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
