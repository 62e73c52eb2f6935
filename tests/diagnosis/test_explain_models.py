"""`explain` on a whole model: a T5 encoder written as a script, and steps that have names."""

import re
import tracemalloc

import numpy as np
import pytest

import tensorsh
from tensorsh.core import progress
from tensorsh.core.dtypes import f16
from tensorsh.ir.interpreter import Site
from tensorsh.ops.arithmetic import add, multiply
from tensorsh.render import to_html
from tensorsh.runtime.values import Function

T5 = """
n, d, heads = 8, 32, 4
def norm(x):
    h = f32(x)
    return cast(h * rsqrt(mean(h * h, axis=-1, keepdims=True) + 1e-6), x.dtype)
def attention(x, w, mask):
    q, k, v = split(x @ w[:, : 3 * d], 3, axis=-1)
    by_head(t) = t.reshape(n, heads, -1).transpose(1, 0, 2)
    p = softmax(by_head(q) @ by_head(k).mT + mask)
    return (p @ by_head(v)).transpose(1, 0, 2).reshape(n, d) @ w[:, 3 * d :]
feed_forward(x, wi, wo) = (gelu(x @ wi[0]) * (x @ wi[1])) @ wo
def encoder(x, att, wi, wo):
    mask = cast(where(arange(n) < 6, 0, -1e9), x.dtype)
    for block in range(len(att)):
        x = x + attention(norm(x), att[block], mask)
        x = x + feed_forward(norm(x), wi[block], wo[block])
    return norm(x)
x, att = randn(n, d, dtype=f16), f16(randn(8, d, 4 * d) / 8)
wi, wo = f16(randn(8, 2, d, 64) / 6), f16(randn(8, 64, d) / 8)
bad = wo; bad[6] *= 60000
"""


@pytest.fixture(scope="module")
def t5():
    session = tensorsh.Session()
    session.eval(T5)
    return session


@pytest.fixture(scope="module")
def report(t5):
    return t5.eval("explain(encoder, x, att, wi, bad)")


def test_it_leads_with_the_block_that_overflows(report):
    assert report.culprit == "(gelu(x @ wi[0]) * (x @ wi[1])) @ wo"
    assert (report.hazard, report.path) == ("inf", "encoder > block = 6 > feed_forward")
    lines = repr(report).splitlines()
    assert "overflows" in lines[0] and "in encoder > block = 6 > feed_forward" in lines[:6]
    assert len(lines) < 60 and any(line.strip().startswith(report.culprit) for line in lines)


def test_the_picture_shows_where_the_error_begins(report):
    lines = repr(report).splitlines()
    at = next(at for at, line in enumerate(lines) if line.startswith("rel L2"))
    errors, ranges, numbers = lines[at : at + 3]
    assert numbers.index("5") < errors.index("!") == ranges.index("!") <= numbers.index("6")


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
def test_a_sound_model_has_no_culprit(t5, dtype):
    inputs = [f"{dtype}({name})" for name in ("x", "att", "wi", "wo")]
    report = t5.eval(f"explain(encoder, {', '.join(inputs)})")
    wide = tensorsh.Session()
    wide.eval(T5.replace("f32(x)", "x"))
    true = wide.eval(f"encoder({', '.join(f'f64({x})' for x in inputs)})").values()
    error = np.linalg.norm(report.value.values() - true) / np.linalg.norm(true)
    assert (report.culprit, report.unmeasured) == ("", "")
    assert report.rel_l2 == pytest.approx(error, rel=1e-6)
    assert repr(report).startswith("the result has a relative L2 error")


def test_every_step_is_data_and_no_view_is_one(t5, report):
    assert [step.number for step in report.trace] == list(range(report.steps))
    assert not {step.op for step in report.trace} & {"index", "reshape", "transpose", "split"}
    first = next(step for step in report.trace if step.op == "matmul")
    true = t5.eval("h = f64(x); h * rsqrt(mean(h * h, -1, keepdims=True) + 1e-6) @ att[0][:, :96]")
    assert first.headroom == pytest.approx(65504 / abs(true.values()).max())
    assert [report.trace[at].op for at in first.operands] == ["cast"]
    path = t5.eval(f"explain(encoder, x, att[:1], wi, wo).trace[{first.number}].path")
    assert path == "encoder > block = 0 > attention"


@pytest.mark.parametrize(("depth", "calls", "products"), [(0, 0, 0), (1, 3, 0), (2, 3, 3)])
def test_depth_opens_so_many_levels(t5, depth, calls, products):
    text = repr(t5.eval(f"explain(encoder, x, att[:3], wi, wo, depth={depth})"))
    assert len(re.findall(r"^ +feed_forward  ", text, re.M)) == calls
    assert len(re.findall(r"^ +x @ wi\[1\]  ", text, re.M)) == products


def test_a_notebook_has_every_step_in_folds(report):
    html = to_html(report)
    assert html.count("<details>") == html.count("</details>") > 8 * 5
    assert html[html.index("<details>") :].count("  x @ wi[1]  ") == 8


@pytest.mark.frameworks
def test_a_sanitised_export_keeps_the_report_and_hides_the_folds(report):
    from bs4 import BeautifulSoup
    from nbconvert.filters import clean_html

    page = BeautifulSoup(clean_html(to_html(report)), "html.parser")
    page.select_one(".lm-Widget.lm-mod-hidden").decompose()
    assert "".join(page.get_text().split()) == "".join(repr(report).split())


class Model(Function):
    """As an importer gives it: steps with names, and no source."""

    name = "model"

    def __init__(self, name):
        self.pattern = name

    def call(self, context, arguments, keywords):
        x = keywords["x"]
        for block in range(20):
            for op, part in ((add, "bias"), (multiply, "<wo>")):
                site = Site(name=self.pattern.format(block, part))
                x = context.interpreter.apply(op, (x, x if op is add else arguments[0]), site)
        return x


@pytest.mark.parametrize("pattern", ["encoder.block.{}.{}", "/encoder/block.{}/{}/Mul"])
def test_a_model_is_folded_by_its_names(session, pattern):
    model, inputs = Model(pattern), {"x": session.eval("ones(2, f16)")}
    report = session.context.apply("explain", model, session.eval("f16(2)"), **inputs, depth=0)
    assert report.culprit == pattern.format(7, "<wo>")  # 4**8 is past f16's largest value.
    assert (report.path, report.trace[15].headroom) == ("encoder > block.7 > <wo>", f16.max / 4**8)
    assert repr(report).startswith(f"{report.culprit} overflows")
    assert len(re.findall(r"^block\.\d+ ", repr(report), re.M)) == 20
    assert "<wo>" not in to_html(report)


def test_memory_is_that_of_the_live_tensors():
    session = tensorsh.Session()
    session.eval("x = randn(50000, dtype=f32)")
    session.eval("def f(x, n):\n    for i in range(n): x = x * 1.001\n    return x")
    peaks = []
    for steps in (3, 3, 100):
        tracemalloc.start()
        session.eval(f"explain(f, x, {steps})")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 1e6  # All the steps and their shadows would take 60 MB.


def test_it_shows_progress(t5, monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    t5.eval("explain(norm, x)")
    assert re.search(r"explain: .* steps", capsys.readouterr().err)


@pytest.mark.parametrize(
    "source", ["linear(x, w)", "w @ x", "conv(x[None, :, None], w[..., None])"]
)
def test_a_weight_is_not_copied_to_f64(source):
    session, rng = tensorsh.Session("cpu"), np.random.default_rng(0)
    x, w = rng.standard_normal(1024, np.float32), rng.standard_normal((2048, 1024), np.float32)
    session["x"], session["w"] = x, w
    session.eval(f"f(x) = {source}\n_ = explain(f, x)")  # This compiles the kernels.
    tracemalloc.start()
    report = session.eval("explain(f, x)")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < w.nbytes / 2
    true = w.astype(float) @ x.astype(float)
    error = np.linalg.norm(np.ravel(report.value) - true) / np.linalg.norm(true)
    assert report.rel_l2 == pytest.approx(error, rel=1e-4)
