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


@pytest.mark.parametrize(
    "expression",
    [
        "sum(f32(exp(x)))",
        "f64(exp(x))",
        "f32(x * 3) / 7",
        "f32(f8e4m3(x))",
        "stack([f32(exp(x)), f32(x)])",
        "x == 0.1",
    ],
)
def test_ordinary_rounding_has_no_culprit_in_a_finer_dtype(session, expression):
    report = session.eval(f"x = bf16(randn(1000)); x[0] = 0.1\n:explain {expression}")
    assert (report.culprit, report.unmeasured) == ("", "")
    assert report.rel_l2 < 0.07


def test_a_coarse_step_does_not_excuse_a_loss_in_a_fine_one(session):
    report = session.eval(":explain (f32(1e5) + 0.004 - 1e5) * 1e4 + f32(bf16(0.01))")
    assert report.culprit == "f32(1e5) + 0.004 - 1e5"


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("(f64(1e16) + 1) - 1e16", "nothing is wider than f64"),
        ("f32((f64(1e16) + 1) - 1e16)", "nothing is wider than f64"),
        ("sin(f64(1e22) / 3)", "nothing is wider than f64"),
        ("i64(2**62) * 4 // 2**60", "nothing is wider than i64"),
        ("bitcast(f16(300) * 300, u16)", "`bitcast` cannot run in f64"),
        ("f32(1) * (2 if f16(2048) + 1 > 2048 else 3)", "through a condition"),
        ("f32(1) * int(f16(2048) + 1)", "through a condition, an integer"),
    ],
)
def test_it_says_what_it_cannot_measure(session, expression, reason):
    report = session.eval(f":explain {expression}")
    assert reason in report.unmeasured and reason in " ".join(repr(report).split())
    assert "harm" not in repr(report) and math.isnan(report.rel_l2)


@pytest.mark.parametrize(
    ("expression", "true"),
    [
        ("i64(2**63 - 1) + 1 - 1", 2**63 - 1),
        ("u64(0) - 1 + 2", 1),
        ("i8(127) + 1 - 1", 127),
        ("i64(2**63 - 1) + 2 - 1", 2**63),
        ("i64(2**62) * 4 + 2**40", 2**64 + 2**40),
        ("i64(i8(127) + 1) * 2**53 + 1", 2**60 + 1),
        ("~(u8(200) + 100)", -45),
    ],
)
def test_a_wrap_is_at_fault_unless_another_undoes_it(session, expression, true):
    report = session.eval(f":explain {expression}")
    assert report.rel_l2 == pytest.approx(abs(report.value.item() - true) / abs(true))
    assert (report.hazard, bool(report.culprit)) == ("wrap", report.value.item() != true)


def test_a_tiled_sum_is_followed_through_its_updates(session):
    session.eval("def f(x):\n    o = zeros(1, bf16)\n    for v in x: o[0] += v\n    return o")
    report = session.eval("explain(f, ones(400, bf16))")
    assert (report.culprit, report.hazard, report.path) == ("o[0] += v", "absorb", "f > v #256")
    assert (report.value.item(), report.trace[-1].shadow) == (256, 400)


def test_the_bad_tile_of_a_kernel_is_named(session):
    session.eval(
        "def f(x):\n    y = zeros(x.shape, f16)\n"
        "    for i in range(0, 16, 4): y[i : i + 4] = f16(x[i : i + 4]) * 100\n    return y"
    )
    report = session.eval("x = f32(randn(16)); x[9] = 1000; explain(f, x)")
    assert (report.culprit, report.path) == ("f16(x[i : i + 4]) * 100", "f > i = 8")


@pytest.mark.parametrize(("overwritten", "culprit"), [(0, "f16(x)"), (1, "")])
def test_an_inf_counts_unless_it_is_overwritten(session, overwritten, culprit):
    session.eval(f"def f(x):\n    y = f16(x); y[{overwritten}] = 0\n    return y")
    report = session.eval("explain(f, f32([1, 1e5]))")
    assert (report.culprit, "harm" in repr(report)) == (culprit, not culprit)


@pytest.mark.parametrize(
    "expression",
    [
        "(big + 1).item()  - 2048",
        "f32(2) * ((big + 1).item() - 2048)",
        "f32([float(big + 1 - big), 1])",
        "dequantize(quantize(stack([big + 1 - big, f16(0.5)]), i8))",
        "dequantize(i8([1, 2]), scale=big + 1 - big)",
        "nan_to_num(big + 1) - big",
        "(big + 1).reshape(1, 1).T[0] - big",
        "1 / (big + 1 - big)",
    ],
)
def test_an_error_is_followed_wherever_it_goes(session, expression):
    report = session.eval(f"big = f16(2048)\n:explain {expression}")
    assert (report.culprit, report.hazard, report.unmeasured) == ("big + 1", "absorb", "")


@pytest.mark.parametrize(
    ("expression", "culprit"),
    [
        ("x / sqrt(mean(x * x, axis=1, keepdims=True))", "x * x"),
        ("nan_to_num(x * 6e4 * 2)", "x * 6e4 * 2"),
        ("1 / (x * 6e4 * 2 + 1) * 1e4 * (x > 0.9)", "x * 6e4 * 2"),
        ("softmax(mask + x * 6e4 * 2)", "x * 6e4 * 2"),
        ("softmax(mask + (x + 300 - 300))", "x + 300 - 300"),
        ("softmax(f16([0, 0, -1e4]) + (x + 300 - 300))", "x + 300 - 300"),
        ("softmax(mask + x)", ""),
        ("(x * x)[1]", "x * x"),
    ],
)
def test_masks_and_lone_rows_do_not_mislead(session, expression, culprit):
    session.eval("x = f16([[0.6, 0.9, 1], [1e-4, 1e-5, 1e-4]])")
    session.eval(f"def f(x):\n    mask = f16([0, 0, -1e9])\n    return {expression}")
    assert session.eval("explain(f, x)").culprit == culprit


def test_an_overflow_in_the_backward_pass_is_put_down_to_the_forward_line(session):
    report = session.eval("f(x) = sum(log(x) * 100); explain(grad(f), f16([1, 1e-3]))")
    assert (report.culprit, report.hazard) == ("log(x)", "inf")
    assert "the derivative of this overflows" in repr(report)


def test_an_emulated_sum_is_not_its_own_reference(session):
    session.eval("narrow = arithmetic(accumulate=bf16); x = ones(300, bf16)")
    report = session.eval(":explain dot(x, x, arithmetic=narrow)")
    assert (report.value.item(), report.trace[-1].shadow) == (256, 300)
    session.arithmetic = session.eval("narrow")
    assert session.eval(":explain x @ x").rel_l2 == pytest.approx(44 / 300)
