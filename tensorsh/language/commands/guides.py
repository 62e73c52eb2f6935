"""The pages of `:help` that no record supplies."""

from __future__ import annotations

from tensorsh.core import dtypes
from tensorsh.render.layout import Layout, Line, Piece, Table

SYNTAX = {
    "x = f32([[1, -2], [3, 4]])": "A dtype's name is a cast.",
    "y = x.atan() / 2": "x.f(a) is f(x, a), for any function.",
    "y[0, 1:]; y[y > 0] = 0": "NumPy's indexing. An assignment changes y alone.",
    "x.shape, x.dtype, x.T": "Also ndim, size, nbytes, device and mT.",
    "swish(x) = x * sigmoid(x)": "A one-line function.",
    "def rms(x: f32[..., n]):": "A function. A stated dtype and shape are checked at each call.",
    "for t in (f16, bf16):": "Blocks as in Python, also with if, elif and else.",
    'assert all(x < 9), "why"': "A condition needs one element.",
    "0x1.8p3, 1e-3, nan, inf": "A number has no dtype until it meets a tensor.",
    "_": "The last value shown.",
}
KEYS = {
    "Tab": "Complete, or indent.",
    "Enter": "Run the input, or go on with an unfinished one. An empty line ends a block.",
    "Alt-Enter": "Run the input as it stands.",
    "Up, Down": "Go through the earlier inputs that start with what is typed.",
    "Right": "Take the grey suggestion from the history.",
    "Ctrl-R": "Search the history.",
    "F2": "Edit the input in $VISUAL or $EDITOR. Ctrl-X Ctrl-E also runs it afterwards.",
    "Ctrl-C": "Clear the input, or stop a computation and keep the variables.",
    "Ctrl-L": "Clear the screen.",
    "Ctrl-D": "Leave, as `exit` and `quit` do.",
}


def terms(meanings: dict[str, str]) -> Table:
    return Table([[Piece(term, "name"), meaning] for term, meaning in meanings.items()])


def dtype_table(chosen: dtypes.DType | None = None) -> Layout:
    rows = []
    for dtype in [chosen] if chosen else dict.fromkeys(dtypes.BY_NAME.values()):
        row: list[str | Piece | Line] = [Piece(dtype.name, "dtype"), dtype.long_name]
        if dtype.is_inexact:
            row += (f"{x:.6g}" for x in (dtype.max, dtype.eps, dtype.smallest_subnormal))
            row.append(", ".join(["inf"] * dtype.has_inf + ["NaN"] * dtype.has_nan))
        else:
            row.append(
                str(dtype.max) if dtype.bits <= 32 else f"2**{int(dtype.max).bit_length()}-1"
            )
        rows.append(row)
    header = ("dtype", "alias", "max", "eps", "smallest", "has")
    return Table(rows, header[: max(map(len, rows))], "<<>>>")
