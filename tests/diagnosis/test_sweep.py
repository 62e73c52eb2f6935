import math

import numpy as np
import pytest

from tensorsh import TensorshError
from tensorsh.core import dtypes
from tensorsh.diagnosis.sweeps import domain


def inputs_of(session, arguments):
    """Every input that a sweep passes to its function."""
    seen = []
    session.output = lambda printed: seen.append(printed.values[0].values())
    report = session.eval(f"same(x) = x; sweep(print, {arguments}, ref=same)")
    assert (report.max_ulp, report.inputs) == (0, sum(map(len, seen)))
    assert f"{report.inputs:,} {report.dtype} inputs" in repr(report)
    return np.concatenate(seen)


def test_the_naive_mish_agrees_with_numpy(session):
    report = session.eval("naive(x) = x*tanh(log(1 + exp(x))); sweep(naive, f16, ref=mish)")
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    x = x[np.isfinite(x)]
    wide = x.astype(float)
    with np.errstate(over="ignore"):
        got = np.exp(wide).astype(np.float16) + np.float16(1)
        for function in (np.log, np.tanh):
            got = function(got.astype(float)).astype(np.float16)
    want = wide * np.tanh(np.logaddexp(0, wide))
    ulps = abs(x * got - want) / 2.0 ** (np.floor(np.log2(np.maximum(abs(want), 2**-14))) - 10)
    assert report.worst == x[ulps.argmax()] == -10.6875
    assert report.max_ulp == pytest.approx(ulps.max())
    # An f32 `exp` or `log` may round a near tie the other way.
    assert report.over_1ulp == pytest.approx((ulps > 1).sum(), abs=10)
    assert sum(part.over_1ulp for part in report.ranges) == report.over_1ulp
    assert (report.ranges[0].low, report.ranges[-1].high) == (x[ulps > 1].min(), x[ulps > 1].max())
    assert ":explain naive(f16(-10.6875))" in repr(report)


@pytest.mark.parametrize("dtype", [t for t in dtypes.ALL if t.bits <= 16], ids=str)
def test_every_finite_value_is_tried_once_in_order(session, dtype):
    tried = inputs_of(session, dtype.name)
    every = [False, True]
    if dtype is not dtypes.bool_:
        every = session.eval(f"bitcast(u{8 * dtype.itemsize}(arange({1 << dtype.bits})), {dtype})")
        every = np.sort(every.values()[np.isfinite(every.values())])
    np.testing.assert_array_equal(tried, every)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sample_has_both_ends_of_every_binade(session, dtype):
    info = np.finfo(dtype)
    tried = inputs_of(session, info.dtype.name)
    powers = np.ldexp(dtype(1), np.arange(info.minexp - info.nmant, info.maxexp))
    ends = np.r_[powers, np.nextafter(powers, dtype(0)), info.max].astype(dtype)
    assert np.isin(np.r_[ends, -ends], tried).all()
    assert np.isfinite(tried).all() and (tried[1:] >= tried[:-1]).all()
    assert len(np.unique(tried.view(f"u{info.bits // 8}") % 256)) == 256


@pytest.mark.parametrize("dtype", ["i32", "u32", "i64", "u64"])
def test_a_sample_of_integers_reaches_their_limits(session, dtype):
    tried, info = inputs_of(session, dtype), dtypes.named(dtype)
    assert (tried[0], tried[-1]) == (info.min, info.max)


def test_exhaustive_skips_nothing_between_batches(session, monkeypatch):
    monkeypatch.setattr(domain, "_BATCH", 1 << 12)
    mode = session.mode
    tried = inputs_of(session, "f32, exhaustive=True, low=-5000 * 2**-149, high=7000 * 2**-149")
    np.testing.assert_array_equal(tried.astype(float) * 2.0**149, np.r_[-5000:1, 0:7001])
    assert session.mode == mode


def test_exhaustive_finds_the_one_bad_input(session, monkeypatch):
    monkeypatch.setattr(domain, "_BATCH", 1 << 14)
    session.eval("bad = f32(1.00777); f(x) = where(x == bad, x + 3 * 2**-23, x)")
    report = session.eval("sweep(f, f32, ref=positive, exhaustive=True, low=1, high=1.01)")
    assert (report.over_1ulp, report.max_ulp, report.worst) == (1, 3, np.float32(1.00777))
    assert report.ranges[0][:3] == (report.worst, report.worst, 1)


def test_an_overflow_is_wrong_only_if_the_true_result_fits(session):
    assert session.eval("sweep(exp, f16)").max_ulp < 1
    report = session.eval("f(x) = x * x / 1024; sweep(f, f16)")
    assert report.max_ulp == math.inf
    assert [part[:2] for part in report.ranges if part.broken] == [(-8188, -256), (256, 8188)]


@pytest.mark.parametrize(
    ("dtype", "low", "count"),
    [("f32", 1, 1000), ("f64", -2, 1000), ("i64", -(2**62), 1025), ("u64", 2**63, 2049)],
)
def test_a_short_range_is_tried_in_full(session, dtype, low, count):
    expected = [np.dtype(dtypes.named(dtype).storage).type(low)]
    while len(expected) < count:
        last = expected[-1]
        expected.append(np.nextafter(last, math.inf) if dtype[0] == "f" else last + 1)
    tried = inputs_of(session, f"{dtype}, low={low}, high={expected[-1].item()}")
    assert tried.tolist() == [value.item() for value in expected]


def test_a_longer_range_gets_the_whole_sample(session):
    tried = inputs_of(session, "f64, low=1, high=1.001")
    assert (tried[0], tried[-1]) == (1, 1.001)
    assert np.diff(tried).max() < 1e-8


def test_casts_inside_a_function_do_not_reach_its_own_reference(session):
    session.eval("f(x) = f16(log(1 + f32(x))); exact(x) = log(1 + x)")
    own, given = (session.eval(f"sweep(f, f16, {ref})") for ref in ("", "ref=exact"))
    assert (own.max_ulp, own.worst, own.over_1ulp) == (given.max_ulp, given.worst, given.over_1ulp)
    assert own.max_ulp >= 1  # 1 + 2**-24 is 1 in f32.
    assert session.eval("sweep(bf16, f16)").max_ulp == 0.5
    assert session.eval("g(x) = i8(i32(x) * 2); sweep(g, i8)").over_1ulp == 128
    assert session.context.interpreter is session.runtime


def test_a_wrap_is_found(session):
    report = session.eval("sweep(abs, i8)")
    assert (report.worst, report.over_1ulp, report.got.item()) == (-128, 1, -128)


@pytest.mark.parametrize(
    ("body", "dtype", "wrong"),
    [
        ("~x", "u8", 0),
        ("~x", "u16", 0),
        ("~x", "i8", 0),
        ("~x", "bool", 0),
        ("~x >> 4", "u8", 0),
        ("~u8(x) // 2", "u8", 0),
        ("~(x + 6)", "u8", 6),
        ("x | ~x", "bool", 0),
        ("nan_to_num(1 / x)", "f16", 2 * 255),  # Below 256 * 2**-24, the reciprocal overflows.
    ],
)
def test_an_op_that_depends_on_the_dtype_keeps_its_meaning(session, body, dtype, wrong):
    assert session.eval(f"f(x) = {body}; sweep(f, {dtype})").over_1ulp == wrong


def test_a_stated_dtype_and_an_update_need_no_reference(session):
    session.eval("def f(x: f16[n]):\n    y = zeros(n, f16); y[:] = 1 + x\n    return y - 1")
    own, given = (session.eval(f"sweep(f, f16, {ref})") for ref in ("", "ref=positive"))
    assert (own.max_ulp, own.over_1ulp) == (given.max_ulp, given.over_1ulp)
    assert own.max_ulp > 1000


def test_both_results_are_printed_to_the_same_digits(session):
    report = session.eval("f(x) = x + 0.1875; sweep(f, f8e4m3, low=1, high=1)")
    assert "at 1.0: got 1.25, want 1.1875" in repr(report)


def test_f64_against_itself_says_that_it_shows_nothing(session):
    assert "give `ref=`" in repr(session.eval("sweep(exp, f64, low=1, high=2)"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("sweep(sum, f16)", "needs one result for each"),
        ("sweep(exp, f64, exhaustive=True)", "too many values"),
        ("sweep(exp, f16, low=2, high=1)", "no f16 input from 2 to 1"),
        ("f(x) = bitcast(f32(x), i32); sweep(f, f16)", "`bitcast` has no counterpart in 64 bits"),
        ("sweep(exp, f16, low=nan)", "no f16 input"),
        (
            "def f(x: f16[n]):\n    return x\nsweep(exp, f16, ref=f)",
            "the reference is called on f64",
        ),
    ],
)
def test_misuse(session, source, message):
    with pytest.raises(TensorshError, match=message):
        session.eval(source)


@pytest.mark.frameworks
def test_on_a_framework(session):
    import torch

    report = session.eval('f(x) = log(1 + x); sweep(f, f16, on="torch", low=0, high=1)')
    assert report.max_ulp > 1000
    assert report.got.item() == torch.log(1 + torch.tensor(report.worst, dtype=torch.half)).item()
