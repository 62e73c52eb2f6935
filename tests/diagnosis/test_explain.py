import math

import pytest

from tensorsh import TensorshError

DEFINITIONS = """
naive(x) = x*tanh(log(1 + exp(x)))
def rms(x, eps=1e-6):
    v = mean(x*x, axis=-1, keepdims=True)
    return x * rsqrt(v + eps)
outer(x) = 2 * rms(x)
def count(n):
    total = f8e4m3(0)
    for i in range(n):
        total += 1
    return total
"""


@pytest.mark.parametrize(
    ("expression", "hazard", "source"),
    [
        ("naive(f16(-10.6875))", "absorb", "1 + exp(x)"),
        ("rms(f16([25984, 1]))", "inf", "x*x"),
        ("outer(f16(full((3, 8), 25984.0)))", "inf", "x*x"),
        ("count(100)", "absorb", "total += 1"),
        ("log(f32([1, -1])) + 1", "nan", "log(f32([1, -1]))"),
        ("f32([nan, inf]) - inf", "nan", "f32([nan, inf]) - inf"),
        ("2 * (1 / f64([1, 0]))", "inf", "1 / f64([1, 0])"),
        ("f8e4m3(400) * 2", "nan", "f8e4m3(400) * 2"),
        ("f16(1e5) / 10", "inf", "f16(1e5)"),
        ("sum(full(100, 1000, f16))", "inf", "sum(full(100, 1000, f16))"),
        ("f16(1e-4) * 1e-4 * 1e4", "flush", "f16(1e-4) * 1e-4"),
        ("exp(f64(-800))", "flush", "exp(f64(-800))"),
        ("(i8(100) + 100) // 2", "wrap", "i8(100) + 100"),
        ("u8([1]) - 2", "wrap", "u8([1]) - 2"),
        ("u8(3) << 7", "wrap", "u8(3) << 7"),
        ("i64(2**62) * 4", "wrap", "i64(2**62) * 4"),
        ("i8(i32(128))", "wrap", "i8(i32(128))"),
        ("i8(f32(300))", "saturate", "i8(f32(300))"),
        ("f4e2m1(4) * 4", "saturate", "f4e2m1(4) * 4"),
        ("f32(1.0001) - 1", "cancel", "f32(1.0001) - 1"),
        ("(f64(1) + 1e-20) - 1", "absorb", "f64(1) + 1e-20"),
    ],
)
def test_the_first_hazard_is_marked(session, expression, hazard, source):
    session.eval(DEFINITIONS)
    report = session.eval(f":explain {expression}")
    assert (report.hazard, report.source) == (hazard, source)
    lines = repr(report).splitlines()
    marks = next(number for number, line in enumerate(lines) if line.strip().startswith("^"))
    under = zip(lines[marks - 1], lines[marks], strict=False)
    assert "".join(letter for letter, mark in under if mark == "^") == source


@pytest.mark.parametrize(
    "expression",
    [
        "mish(f16(-10.6875))",
        "rmsnorm(f16([25984, 1]))",
        "softmax(where(eye(3) > 0, f16(1), -inf)) @ f16(randn(3, 2))",
        "f32([nan, inf]) * 2",
        "full(2, inf, f16)",
        "f32(3) - 3 + 0",
        "bf16(randn(5000)) + bf16(randn(5000))",
        "i64(2**63 - 2) + 1",
        "i8(-127) - 1",
        "i8(f32(-128.5))",
        "i32(-7) // 2",
        "~u8(1) & 3",
        "bitcast(f16(1), u16) >> 10",
        "topk(f16([1, 3, 2])[[2, 1]], 1)",
        "einsum('i,i', f16([1, 2]), f16([3, 4]))",
        "zeros(0) + 1",
        "1 + 2",
    ],
)
def test_sound_work_is_not_marked(session, expression):
    report = session.eval(f":explain {expression}")
    assert (report.hazard, report.culprit) == ("", "")
    assert "^" not in repr(report)


def test_each_step_stands_beside_the_same_in_f64(session):
    session.eval(DEFINITIONS)
    report = session.eval("explain(naive, f16(-10.6875))")
    grown = math.exp(-10.6875)
    soft = math.log(1 + grown)
    shadows = [grown, 1 + grown, soft, math.tanh(soft), -10.6875 * math.tanh(soft)]
    assert [step.shadow for step in report.trace] == pytest.approx(shadows, rel=1e-9)
    assert (report.steps, report.value.item(), report.culprit) == (5, 0, "1 + exp(x)")
    assert "2,047 ULP off" in repr(report)


def test_a_harmless_loss_does_not_hide_the_one_that_matters(session):
    report = session.eval("x = f16(300)\n:explain sqrt((x + 1e-6) * x)")
    assert (report.hazard, report.source, report.culprit) == ("inf", *["(x + 1e-6) * x"] * 2)
    assert "overflows" in repr(report).splitlines()[0]
    assert session.eval(":explain x + 1e-6").culprit == ""


def test_an_error_that_is_only_magnified_is_traced_too(session):
    report = session.eval(":explain 2 * sin(f32(1e6) / 3)")
    assert (report.hazard, report.culprit) == ("", "sin(f32(1e6) / 3)")


def test_a_long_loop_fits_a_screen(session):
    session.eval(DEFINITIONS)
    assert len(repr(session.eval(":explain count(200)")).splitlines()) < 40


def test_it_leaves_the_session_as_it_was(session, mode):
    drawn = session.eval(":explain randn(3) + 0").value.tolist()
    with pytest.raises(TensorshError):
        session.eval(":explain i32(1) // 0")
    assert session.eval("randn(3)").tolist() == drawn
    assert (session.mode, session.context.interpreter) == (mode, session.runtime)
