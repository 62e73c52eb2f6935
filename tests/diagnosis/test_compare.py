import math

import numpy as np
import pytest

from tensorsh import TensorshError
from tensorsh.diagnosis.measures import scanning


@pytest.mark.parametrize("shape", [(7,), (64, 64), (3, 50, 101)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("compiled", [False, True])
def test_figures_agree_with_numpy(session, monkeypatch, shape, dtype, compiled):
    if compiled:
        monkeypatch.setattr(scanning, "_WORTH_COMPILING", 4096)
    generator = np.random.default_rng(1)
    want = generator.normal(size=shape)
    got = (want + generator.normal(size=shape) * 1e-3).astype(dtype)
    session["got"], session["want"] = got, want
    report = session.eval("compare(got, want, by=-1)")

    error = np.abs(got - want)
    binades = np.floor(np.log2(np.maximum(np.abs(want), np.finfo(dtype).tiny)))
    ulps = error / (2.0**binades * float(np.finfo(dtype).eps))
    rel_l2 = np.linalg.norm(error) / np.linalg.norm(want)
    assert (report.equal, report.mismatches, report.cause) == (False, got.size, "")
    assert (report.max_abs, report.max_ulp) == (error.max(), ulps.max())
    assert (report.rel_l2, report.sqnr) == pytest.approx((rel_l2, -20 * math.log10(rel_l2)))
    assert report.worst == np.unravel_index(error.argmax(), shape)
    assert report.worst_ulp == np.unravel_index(ulps.argmax(), shape)
    ranks = np.percentile(ulps, [50, 90, 99, 99.9], method="inverted_cdf")
    assert report.ulp_percentiles == pytest.approx(ranks, rel=1e-6)
    np.testing.assert_array_equal(session.eval("ulp(got, want)"), ulps)
    others = tuple(range(len(shape) - 1))
    along = np.sqrt((error**2).sum(others) / (want**2).sum(others))
    np.testing.assert_allclose(report.by.rel_l2, along)
    np.testing.assert_array_equal(report.by.max_abs, error.max(others))
    assert report.by.worst == along.argmax()


def test_nan_inf_and_zero_are_counted_apart_and_pass_no_bound(session):
    session.eval("got = f32([9, nan, nan, 1, inf, inf, 2, -0.0, 4])")
    report = session.eval("compare(got, [3, 1, nan, nan, inf, -inf, inf, 0, 4])")
    assert (report.mismatches, report.nans, report.infs, report.zero_signs) == (6, 2, 2, 1)
    assert report.rel_l2 == report.max_abs == report.max_ulp == math.inf
    assert (report.finite.rel_l2, report.finite.max_abs) == (pytest.approx(6 / 5), 6)
    assert report.worst == (1,)


@pytest.mark.parametrize(
    "arguments",
    ["zeros((0, 3)), zeros((0, 3)), by=1", "f16([nan, nan]), f32([nan, nan])", "1, 1.0"],
)
def test_nothing_to_tell_apart(session, arguments):
    report = session.eval(f"compare({arguments})")
    assert (report.equal, report.rel_l2, report.max_ulp, report.worst) == (True, 0, 0, None)
    assert repr(report).startswith("equal")


@pytest.mark.parametrize("scale", ["1e300", "1e-300", "2**-1070"])
def test_the_ends_of_f64_neither_overflow_nor_vanish(session, scale):
    report = session.eval(f"compare(f64([3, 5]) * {scale}, f64([3, 4]) * {scale})")
    assert report.rel_l2 == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("arguments", "distance"),
    [
        ("i64(2**63 - 1), i64(2**63 - 2)", 1),
        ("i64(-2**63), i64(3 - 2**63)", 3),
        ("u64(2**63), i64(2**63 - 1)", 1),
        ("i64(2**53 + 1), f64(2**53)", 1),
        ("u64(2**64 - 1), i64(-1)", 2.0**64),
        ("i8(-128), i8(127)", 255),
        ("bool(True), bool(False)", 1),
    ],
)
def test_integers_are_exact(session, arguments, distance):
    report = session.eval(f"compare({arguments})")
    assert (report.mismatches, report.max_abs, report.max_ulp) == (1, distance, distance)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("f16(1), 1 + 2**-12", 0.25),
        ("f16(1), 1 - 2**-11", 1),
        ("f16(1 - 2**-11), 1", 0.5),
        ("f16(2**-24), 0", 1),
        ("f32(1), 1 + 2**-7, dtype=bf16", 1),
        ("1 + 2**-7, bf16(1)", 1),
        ("f64(5e-324), -5e-324", 2),
        ("f16(nan), nan", 0),
        ("f16(nan), 1", math.inf),
        ("f16(inf), 65520", 0),
        ("f16(inf), 65519", math.inf),
        ("f16(-inf), 1e9", math.inf),
        ("f8e4m3(nan), 465", 0),
        ("f8e4m3(nan), 464", math.inf),
        ("i32(5), 7.5", 2.5),
    ],
)
def test_ulp(session, arguments, expected):
    assert float(session.eval(f"ulp({arguments})")) == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("f32(bf16(x)), x", "got is exactly want rounded through bf16"),
        ("f32(bf16(0.1)), f32(0.1)", "got is exactly want rounded through bf16"),
        ("f32(f8e4m3(x)), x", "got is exactly want rounded through f8e4m3"),
        ("f64(f32(f64(x) / 3)), f64(x) / 3", "got is exactly want rounded through f32"),
        ("f16(x), x", "got is exactly want rounded to f16"),
        ("x, f16(x)", "want is exactly got rounded to f16"),
        ("bitcast(bitcast(x, u32) >> 16 << 16, f32), x", "want truncated through bf16"),
        ("bitcast(bitcast(x * 1e9, u32) >> 13 << 13, f32), x * 1e9", "truncated through tf32"),
        ("bitcast(bitcast(x + 9, u32) >> 13 << 13, f32), x + 9", "truncated through f16 or tf32"),
        ("f32(bf16(x + noise)), x", "got was rounded through bf16"),
        ("where(abs(h) < 2**-14, 0, h), h", "flushed to zero, being subnormal in f16"),
        ("where(abs(h) < 2**-14, 0, f32(h)), f32(h)", "flushed to zero, being subnormal in f16"),
        ("f32([1, 0]), f32([1, 1e-40])", "1 flushed to zero, being subnormal in f32"),
        ("cast(x * 300, f8e4m3, True), x * 300", "saturated at f8e4m3's largest value, 448"),
        ("clip(x * 4e4, -65504, 65504), x * 4e4", "saturated at f16's largest value"),
        ("f16(x * 4e4), x * 4e4", "overflowed f16's largest value"),
        ("minimum(x, 1.5), x", "got is want saturated at 1.5"),
        ("i8(x * 100), i32(x * 100)", "got is want saturated at -128 and 127"),
        ("i8(i32(x * 100)), i32(x * 100)", "got is want wrapped to i8"),
        ("x.T, x", "got is want transposed"),
        ("f32([[1, 3], [2, 4]]), [[1, 2], [3, 4]]", "got is want transposed"),
        ("x.T + noise, x", "got is want transposed, apart from noise"),
        ("swapaxes(c, 0, 2), c", "transposed (axes 0 and 2)"),
        ("x[:8].T.reshape(8, 64), x[:8]", "transposed and then reshaped back"),
        ("x[:8].reshape(64, 8).T, x[:8]", "reshaped to (64, 8) and then transposed"),
        ("x / 8, x", "got is want scaled by 0.125 (1/8)"),
        ("bf16(x * 1.7), x", "got is want scaled by 1.7"),
        ("f32([2, 4, 6]), [1, 2, 3]", "got is want scaled by 2"),
        ("noise - x, x", "got is want scaled by -1, apart from noise"),
        ("x - 0.5, x", "got is want minus 0.5"),
        ("zeros_like(x), x", "got is 0 everywhere"),
        ("roll(x, 1), x", "same values as want, reordered"),
    ],
)
def test_a_proven_cause_is_named(session, arguments, cause):
    session.eval("x = f32(randn(64, 64)); noise = f32(randn(64, 64)) / 300; h = f16(x / 2000)")
    session.eval("c = x.reshape(8, 64, 8)")
    report = session.eval(f"compare({arguments})")
    assert cause in report.cause
    assert cause in " ".join(repr(report).split())


@pytest.mark.parametrize(
    "source",
    [
        "compare(f32(randn(200, 200)), x)",
        "compare(x + f32(randn(200, 200)) / 1000, x)",
        "compare(f32([1, 2]), f32([1, 2.1]))",
        "compare(f32([1, 2]), f32([1, 2.0001]))",
        "compare(f32([1, 2, 3]), f32([1, 2, 5]))",
        "compare(f32([1, 0]), f32([1, 0.01]))",
        "compare(f32([1, inf]), f32([1, 1000]))",
        "x[7, 7] = 1e6; y = x; y[7, 7] = 2e6; compare(y, x)",
        "y = x * 2; y[100:] = x[100:]; compare(y, x)",
        "y = f32(bf16(x)); y[77, 3] = x[77, 3] + 1e-5; compare(y, x)",
        "y = x; y[5] = 0; compare(y, x)",
    ],
)
def test_no_cause_is_guessed(session, source):
    session.eval("x = f32(randn(200, 200))")
    assert session.eval(source).cause == ""


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("bf16(x.T), x", "got is want transposed: they agree after `got.transpose(1, 0)`"),
        ("x.reshape(5, 3), x", "they agree after `got.reshape((3, 5))`"),
        ("x[:1], x", "nothing is broadcast"),
    ],
)
def test_shapes_that_differ(session, arguments, hint):
    with pytest.raises(TensorshError, match=r"got \(.*\), want \(3, 5\)") as caught:
        session.eval(f"x = randn(3, 5); compare({arguments})")
    assert hint in caught.value.hint


def test_the_report_leads_with_relative_l2_and_shows_where_the_error_lives(session):
    session.eval("x = ones((4, 64)); y = x; y[1, 32:] = arange(32) + 2")
    lines = repr(session.eval("compare(y, x, by=1)")).splitlines()
    assert lines[1].startswith("relative L2")
    assert "# relative L2 along axis 1, which differs only at 32:64" in lines
    assert session.eval("y[compare(y, x).worst]").item() == 33


@pytest.mark.parametrize(
    "source",
    [
        "compare(round(w * 8) / 8, w)",
        "compare(sign(w), w)",
        "compare(f32([-inf, 0]), f32([finfo(f32).min, 0]))",
    ],
)
def test_a_format_is_not_blamed_for_what_it_does_not_explain(session, source):
    assert session.eval(f"w = randn(64, 128, dtype=f32); {source}").cause == ""


def test_a_rounding_does_not_explain_away_a_fault_beside_it(session):
    source = "w = randn(64, 128, dtype=f32); g = f32(bf16(w)); g[0, :4] = 0; compare(g, w).cause"
    assert "only part of the error" in session.eval(source)


def test_a_report_is_no_verdict_in_python_either(session):
    with pytest.raises(TensorshError, match="neither true nor false"):
        bool(session.eval("compare(1, 2)"))
