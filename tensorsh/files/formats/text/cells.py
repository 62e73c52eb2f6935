"""Classify and normalise the cells of a text file."""

from __future__ import annotations

import re

BLANK = " \t\r\n\xa0\u202f\u200b\ufeff\x1a"
BOOLS = {"true": 1, "false": 0}
MISSING = {"", "na", "n/a", "#n/a", "#na", "<na>", "null", "none", "#num!", "#div/0!"}

_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "∞": "inf"})
_NAN = re.compile(r"[-+]?([qs]?nan[qs]?(\(\w*\))?|1[.,]#([qs]nan|ind)0*)")
_INF = re.compile(r"([-+]?)(inf|infinity|1[.,]#inf0*)")
_HEX = re.compile(r"[-+]?0x[\da-f]+(\.[\da-f]*)?(p[-+]?\d{1,4})?", re.ASCII)
_COMMENT = re.compile(rf"[{BLANK}]*(```|#(?!n/?a\b|[a-z/0]+[!?]))", re.IGNORECASE)
_FORMS = {
    mark: re.compile(
        rf"([-+]?)(?=\{mark}?\d)(\d*|[1-9]\d{{0,2}}(?:[{other}'\u2019 \xa0\u202f]\d{{3}})+)"
        rf"(?:\{mark}(\d{tail}))?(?:[ed]([-+]?\d+))?",
        re.ASCII,
    )
    for mark, other, tail in ((".", ",", "*"), (",", ".", "+"))
}


def plain(cell: str, mark: str) -> str | None:
    """The cell in Python's syntax, if it is a number with this decimal mark."""
    cell = cell.strip(BLANK).lower().translate(_SIGNS)
    if found := _FORMS[mark].fullmatch(cell):
        sign, whole, fraction, exponent = found.groups()
        literal = sign + (whole if whole.isdigit() else re.sub(r"\D", "", whole))
        literal += "" if fraction is None else f".{fraction}"
        return literal + ("" if exponent is None else f"e{exponent}")
    if cell in MISSING or _NAN.fullmatch(cell):
        return "nan"
    if found := _INF.fullmatch(cell):
        return f"{found[1]}inf"
    if cell in BOOLS:
        return str(BOOLS[cell])
    if (found := _HEX.fullmatch(cell)) and len(cell) < 100:
        try:
            return repr(float.fromhex(cell) if any(found.groups()) else int(cell, 16))
        except OverflowError:
            return None
    return None


def is_value(cell: str) -> bool:
    return plain(cell, ".") is not None or plain(cell, ",") is not None


def is_blank(cell: str) -> bool:
    return not cell.strip(BLANK)


def is_missing(cell: str) -> bool:
    return cell.strip(BLANK).lower() in MISSING


def is_comment(line: str) -> bool:
    """Also the fence of a Markdown block. A spreadsheet's #N/A and #DIV/0! are data."""
    return bool(_COMMENT.match(line))
