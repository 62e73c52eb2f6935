"""One number as text."""

from __future__ import annotations

import math

from tensorsh.core.dtypes import DType, f64
from tensorsh.render.layout import Display, Piece


def element(value: complex, dtype: DType, display: Display) -> Piece:
    """A value of the dtype, styled by what it is."""
    if isinstance(value, complex):
        return _complex(value, dtype.part, display)
    if not isinstance(value, float):
        return Piece(str(value))
    if not math.isfinite(value):
        return Piece(str(value), "nan" if math.isnan(value) else "inf")
    if display.floats == "hex":
        text = hexadecimal(value)
    else:
        text = (
            exact(value)
            if display.floats == "exact"
            else shortest(value, dtype.part, display.digits)
        )
    return Piece(text, "subnormal" if 0 < abs(value) < dtype.smallest_normal else "")


def _complex(value: complex, dtype: DType, display: Display) -> Piece:
    """As source. `inf`, `nan` and hexadecimal take no `j`."""
    real, imag = (element(part, dtype, display) for part in (value.real, value.imag))
    style = "nan" if imag.style == "nan" else real.style or imag.style
    if not math.isfinite(value.imag) or display.floats == "hex":
        return Piece(f"complex({real.text}, {imag.text})", style)
    return Piece(f"{real.text}{'+' * (imag.text[0] != '-')}{imag.text}j", style)


def comparable(value: complex, dtype: DType, display: Display) -> Piece:
    """A value of the dtype, or a wider one beside it, to a few more digits than the dtype has.

    The shortest text of an fp8 1.25 is 1.2, which would look nearer to 1.1875 than it is.
    """
    enough = max(7, math.ceil((dtype.fraction_bits + 1) * math.log10(2)) + 1)
    most = display.digits or (enough if dtype.is_inexact and dtype.part is not f64 else None)
    return element(value, f64, display._replace(digits=most))


def shortest(value: float, dtype: DType, most_digits: int | None = None) -> str:
    """The fewest digits that read back to a finite value in its own dtype.

    No digit before the point is dropped, since the zero in its place would be made up.
    """
    magnitude = abs(value)
    if magnitude == 0 or (dtype is f64 and most_digits is None):
        return repr(value)
    fewest = len(str(int(magnitude))) if magnitude < 1e16 else 1
    for digits in range(fewest, 18):
        nearest = f"{magnitude:.{digits - 1}e}"
        mantissa, _, exponent = nearest.replace(".", "").partition("e")
        # At a power of two the gap above is the wider one, so the next decimal up may do instead.
        for candidate in (
            float(nearest),
            float(f"{int(mantissa) + 1}e{int(exponent) - digits + 1}"),
        ):
            made_up = digits == fewest and 1 <= magnitude < 1e16 and candidate != magnitude
            enough = most_digits is not None and digits >= most_digits
            if enough or (_rounds_to(candidate, magnitude, dtype) and not made_up):
                return repr(math.copysign(candidate, value))
    return repr(value)


def _rounds_to(candidate: float, magnitude: float, dtype: DType) -> bool:
    gap = dtype.spacing(magnitude if candidate > magnitude else math.nextafter(magnitude, 0))
    distance = abs(candidate - magnitude)
    even = dtype.fraction_bits > 0 and magnitude / dtype.spacing(magnitude) % 2 == 0
    return distance == 0 or distance < gap / 2 or (distance == gap / 2 and even)


def exact(value: float) -> str:
    """Every decimal digit of a finite float."""
    from decimal import Decimal

    text = str(Decimal(value)).lower()
    return text if "." in text or "e" in text else text + ".0"


def hexadecimal(value: float) -> str:
    mantissa, _, exponent = value.hex().partition("p")
    return f"{mantissa.rstrip('0').rstrip('.')}p{int(exponent)}"


def brief(value: float) -> str:
    """A statistic, to four significant digits or, up to a million, all before the point."""
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e6 else f"{value:.4g}"


def size_in_bytes(count: int) -> str:
    power = min(6, max(0, count.bit_length() - 1) // 10)
    return f"{count / 1024**power:.4g} {'BKMGTPE'[power]}{'iB' * (power > 0)}"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    value = seconds * scale
    return f"{value:.{(value < 100) + (value < 10)}f} {unit}"
