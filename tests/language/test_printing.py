"""Printed text reads back to the same bits, with the fewest digits, and fits the screen."""

from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from oracle import NARROW, NUMPY, assert_same, every_value, rounded, wide

import tensorsh
from tensorsh.core import dtypes
from tensorsh.render import Display, to_text
from tensorsh.render.digits import shortest


@st.composite
def small_arrays(draw):
    dtype = NUMPY[draw(st.sampled_from(list(NUMPY)))]
    shape = draw(
        hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3) | st.just((2, 17))
    )
    words = draw(hnp.arrays(bool if dtype.kind == "b" else f"u{dtype.itemsize}", shape))
    return words.view(dtype)


@settings(max_examples=300)
@given(small_arrays(), st.sampled_from(["shortest", "exact", "hex"]), st.integers(80, 120))
def test_small_tensors_read_back(device, array, floats, width):
    session = tensorsh.Session(device)
    session["x"] = array
    text = to_text((session["x"],), Display(width=width, floats=floats, elements=1000))
    assert_same(session.eval(text)[0], array)


@pytest.mark.parametrize("name", NARROW)
def test_every_narrow_value_has_the_fewest_digits_that_read_back(name):
    x = every_value(name)
    x = x[np.isfinite(wide(x)) & (wide(x) > 0)]
    texts = [shortest(value, dtypes.named(name)) for value in wide(x).tolist()]
    assert_same(rounded(np.array(texts, float), name), x)
    # Neither decimal on the next coarser grid reads back, unless that would drop a whole digit.
    shorter = []
    for text, value in zip(texts, wide(x).tolist(), strict=True):
        digits = Decimal(text).normalize().as_tuple()
        if "e" not in text and digits.exponent >= -1 and value >= 1:
            assert digits.exponent < 0 or float(text) == value
            shorter.append([0, 0])
        else:
            unit = Decimal(10) ** (digits.exponent + 1)
            below = Decimal(value) // unit * unit
            shorter.append([below, below + unit] if len(digits.digits) > 1 else [0, 0])
    assert not (wide(rounded(np.array(shorter, float), name)) == wide(x)[:, None]).any()


def test_f32_digits_are_numpys():
    words = np.random.default_rng(0).integers(0, 0x7F800000, 5000).astype(np.uint32)
    for x in np.concatenate([words, np.arange(1, 255, dtype=np.uint32) << 23]).view(np.float32):
        if not 2**24 <= x < 1e16:
            assert float(shortest(float(x), dtypes.f32)) == float(np.format_float_scientific(x))


@pytest.mark.parametrize("width", [64, 80, 200])
@pytest.mark.parametrize(
    "shape", [(10**5,), (300, 1), (1, 999), (40, 50), (3, 4, 50, 9), (2,) * 14]
)
def test_large_tensors_fit_a_screen_and_hide_nothing(device, shape, width):
    x = np.random.default_rng(0).standard_normal(shape)
    middle = x.size // 2
    x.flat[middle : middle + 4] = np.nan, np.inf, -np.inf, 77
    session = tensorsh.Session(device)
    session["x"] = x
    text = to_text(session["x"], Display(width=width))
    assert len(text.splitlines()) <= 24
    assert max(map(len, text.splitlines())) <= width
    finite = x[np.isfinite(x)]
    for fact in (
        "1 NaN",
        "2 inf",
        "to 77.0",
        f"mean {finite.mean():.4g}",
        f"std {finite.std():.4g}",
    ):
        assert fact in text


def test_statistics_of_extreme_and_enormous_tensors(session):
    assert "mean 1e+308, std 0," in repr(session.eval("full(1000, 1e308)"))
    assert "mean 2, std 1," in repr(session.eval("broadcast_to(f32([1, 3]), (10**12, 2))"))
    assert "1,000 NaN" in repr(session.eval("full(1000, nan, bf16)"))


def test_the_summary_s_mean_is_exact(session):
    shown = repr(session.eval("x = full(5000, 3, f32); x[0] = 1e30; x[-1] = -1e30; x"))
    assert "mean 2.999," in shown
