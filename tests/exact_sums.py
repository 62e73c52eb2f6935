"""Check every kind of sum against `fractions.Fraction`."""

from fractions import Fraction
from itertools import accumulate

import numpy as np
from oracle import NUMPY, assert_same, nearest, rounded, wide


def _running(row, name, skip_nan):
    finite = accumulate(Fraction(x) if np.isfinite(x) else 0 for x in row)
    special = accumulate(0 if np.isfinite(x) or (skip_nan and x != x) else x for x in row)
    return [other or nearest(Fraction(x), name) for x, other in zip(finite, special, strict=True)]


def _total(row, name, skip_nan, averaged):
    row = [x for x in row if x == x or not skip_nan]
    if special := sum(x for x in row if not np.isfinite(x)):
        return [special]
    count = len(row) if averaged else 1
    return [nearest(sum(map(Fraction, row), Fraction()) / count, name) if count else np.nan]


def expected(function, rows):
    """`function` along the last axis of a matrix, which it keeps."""
    name = next(name for name, dtype in NUMPY.items() if dtype == rows.dtype)
    skip_nan = function.startswith("nan")
    results = [
        _running(row, name, skip_nan)
        if "cumsum" in function
        else _total(row, name, skip_nan, "mean" in function)
        for row in wide(rows).tolist()
    ]
    return rounded(results, name)


def check(session, function, rows, axis=1, copies=1):
    """With the rows along `axis` of a matrix, and each of them there so many times."""
    want = np.tile(expected(function, rows), (copies, 1))
    session["x"] = np.moveaxis(np.tile(rows, (copies, 1)), 1, axis).copy()
    kept = "" if "cumsum" in function else ", keepdims=True"
    assert_same(session.eval(f"{function}(x, {axis}{kept})"), np.moveaxis(want, 1, axis))


def with_specials(rows, seed=0):
    """Some rows get an infinity or a NaN, or several."""
    rng = np.random.default_rng(seed)
    specials = rounded(rng.choice([np.inf, -np.inf, np.nan, np.nan], rows.shape), "f64")
    with np.errstate(all="ignore"):
        return np.where(
            rng.random(rows.shape) * rows.shape[1] < 1, specials.astype(rows.dtype), rows
        )
