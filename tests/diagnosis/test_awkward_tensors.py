"""Every tool gives a report that can be shown, or a TensorshError, whatever it is given."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorsh
from tensorsh.core import dtypes
from tensorsh.render import to_text
from tensorsh.render.layout import Display

NUMBERS = ["0", "-0.0", "1", "-1", "0.1", "3", "255", "65504", "1e-7", "1e-40", "3e38", "2**63"]
NUMBERS += ["1.7976931348623157e308", "-1.7976931348623157e308", "5e-324", "nan", "inf", "-inf"]
CALLS = [
    "compare(a, b)",
    "compare(a, b, by=-1)",
    "assert_close(a, b, ulp=1)",
    "assert_equal(a, b)",
    "ulp(a, b)",
    "bits(a)",
    "bits(a, b.dtype, f16)",
    "hist(a)",
    "hist(a, bins=3, log=True)",
    "hist(a, logx=True)",
    "hist(a, low=0.5)",
    "heat(a)",
    "heat(a, log=True)",
    "plot(a, b)",
    "plot(a, b, a, logx=True, logy=True)",
    "dequantize(quantize(a, b.dtype))",
    'quantize(a, "mxfp4")',
    ":explain a * b - a",
    ":explain sum(cast(a, b.dtype) + b)",
]


@st.composite
def pairs(draw):
    shape, size = draw(st.sampled_from([("()", 1), ("(0, 2)", 0), ("(3,)", 3), ("(2, 2)", 4)]))
    sides = []
    for _ in "ab":
        values = draw(st.lists(st.sampled_from(NUMBERS), min_size=size, max_size=size))
        dtype = draw(st.sampled_from([*dtypes.ALL, *[dtypes.f64] * 6]))
        kept = "" if dtype.has_nan else "nan_to_num"
        sides.append(f"{dtype}({kept}(f64([{', '.join(values)}]))).reshape({shape})")
    return ", ".join(sides)


@pytest.mark.filterwarnings("error")
@settings(max_examples=12)
@given(pairs(), st.sampled_from([Display(), Display(width=20, color=True)]))
def test_no_traceback(device, mode, source, display):
    session = tensorsh.Session(device, mode)
    session.eval(f"a, b = {source}")
    assert session.eval("compare(a, a)").equal
    for call in CALLS:
        with suppress(tensorsh.TensorshError):
            assert to_text(session.eval(call), display)
