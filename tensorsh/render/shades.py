"""The colours of values: orange above zero and blue below, the more opaque the larger."""

from __future__ import annotations

import math

Color = tuple[int, int, int]

POSITIVE: Color = (240, 130, 20)
NEGATIVE: Color = (50, 130, 245)
NAN: Color = (255, 23, 68)
INF: Color = (192, 38, 255)
GREY: Color = (125, 125, 125)  # As legible on white as on black.

_DEEPEST = 0.42  # Any more, and light text on a dark page loses its contrast.


def background(value: float, largest: float) -> str:
    """The background of a value's text, among values up to the magnitude `largest`."""
    if not math.isfinite(value):
        return _css(NAN if math.isnan(value) else INF, 0.14)
    # The root keeps the sign of a small value visible beside a large one.
    return _css(of_sign(value), _DEEPEST * math.sqrt(abs(value) / largest) if value else 0)


def of_sign(value: float) -> Color:
    return NEGATIVE if value < 0 else POSITIVE


def _css(color: Color, opacity: float) -> str:
    return f"rgba({','.join(map(str, color))},{round(opacity, 2):g})"
