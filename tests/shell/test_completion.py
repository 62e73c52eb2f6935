"""Text in, suggestions out."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorsh
from tensorsh.language.completion import complete
from tensorsh.shell.status import status


@pytest.fixture(scope="module")
def workspace():
    session = tensorsh.Session()
    session.eval("sample = zeros((2, 3), bf16); top = topk(sample, 1)")
    session.eval("scaled(x: f32[n, 2], by=(1, 2), shift=0) = x")
    return session


def offers(session, text, **outside):
    return {s.text: s for s in complete(session, text, len(text), outside)}


@pytest.mark.parametrize(
    ("text", "completed", "kind", "detail"),
    [
        ("1 + sam", "1 + sample", "variable", "bf16[2, 3]"),
        ("softm", "softmax", "function", "softmax(x, axis=-1)  Exponentials"),
        ("sca", "scaled", "function", "scaled(x: f32[n, 2], by=(1, 2), shift=0)"),
        ("sample.sha", "sample.shape", "attribute", "(2, 3)"),
        ("(sample + 1).resh", "(sample + 1).reshape", "function", "reshape("),
        ("sample.sca", "sample.scaled", "function", ""),
        ("top.values.dt", "top.values.dtype", "attribute", "bfloat16"),
        ("top.ind", "top.indices", "attribute", "i64[2, 1]"),
        ("bflo", "bfloat16", "dtype", ""),
        ("def f():\n  ret", "def f():\n  return", "keyword", ""),
        ("def f(logits):\n  logit", "def f(logits):\n  logits", "variable", ""),
        ("sum(f16([1, 2]), keep", "sum(f16([1, 2]), keepdims=", "parameter", "False"),
        ('gelu(1, approximate="t', 'gelu(1, approximate="tanh', "choice", ""),
        ("x = 1\n:mo", "x = 1\n:mode", "command", "Show the mode"),
        (":mode g", ":mode graph", "choice", ""),
        (":set fl", ":set floats", "choice", ""),
        (":set floats h", ":set floats hex", "choice", ""),
        (":help netw", ":help networks", "choice", ""),
        (":time 2 * sam", ":time 2 * sample", "variable", ""),
        (":across exp(sample) --t", ":across exp(sample) --timeout", "choice", "SECONDS"),
        (":across --on numpy, torch.c", ":across --on numpy, torch.compile", "choice", ""),
        (":across 1 --python=mi", ":across 1 --python=mindspore=", "choice", ""),
        (":across --on jax --source sam", ":across --on jax --source sample", "variable", ""),
        (":save a.tsh --f", ":save a.tsh --force", "choice", ""),
    ],
)
def test_the_first_suggestion(workspace, text, completed, kind, detail):
    first = complete(workspace, text + " # rest", len(text))[0]
    assert (text[: first.start] + first.text, first.kind) == (completed, kind)
    assert detail in first.detail


@pytest.mark.parametrize(
    "text", ["# sam", "1e", "1.", 'print("sam', "def sam", ":nothing a", ":vars "]
)
def test_places_without_suggestions(workspace, text):
    assert not offers(workspace, text)


def test_a_parameter_is_offered_only_where_it_could_come(workspace):
    assert "axis=" in offers(workspace, "sum(sample, ")
    assert "axis=" not in offers(workspace, "sum(")
    assert "axis=" not in offers(workspace, "sample.sum(0, ")
    assert "axis=" not in offers(workspace, "sum(sample, axis=0, ")


def test_outside_data_is_offered_but_loses_to_the_session(workspace):
    found = offers(workspace, "sa", sample=1, samples=np.ones(4, "f4"), sandbox=np)
    assert found["samples"].detail == "float32[4]"
    assert "bf16" in found["sample"].detail
    assert "sandbox" not in found


def test_paths(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "my dumps").mkdir()
    for name in ("my dumps/a b.npy", "my dumps/.hidden"):
        (tmp_path / name).touch()
    assert list(offers(workspace, 'load("my')) == ["my dumps/"]
    for text in (
        'load("my dumps/',
        "load(path='~/my dumps/a ",
        ":run my dumps/",
        ':save "my dumps/',
    ):
        (found,) = offers(workspace, text).values()
        assert (text[: found.start] + found.text).endswith("my dumps/a b.npy")
    assert not offers(workspace, 'load("absent/')


def test_names_in_a_checkpoint(run):
    run("""save("m.safetensors", ("layer.0.q", f16([1])), ("layer.0.k", 2), ('a"\\nb', 3))""")
    run('m = load("m.safetensors")')
    assert set(offers(run.session, 'm["layer')) == {"layer.0.q", "layer.0.k"}
    (found,) = offers(run.session, 'm["0.q').values()
    assert (found.text, found.start, found.detail) == ("layer.0.q", 3, "f16[1]")
    (odd,) = offers(run.session, 'm["a')
    assert run(f'm["{odd}"]') == "i64(3)"


def test_names_in_a_checkpoint_that_is_not_loaded_yet(run, tmp_path):
    run('save("m.safetensors", query=f16([1]), key=u8([1, 2])); save("one.npy", ones(2))')
    (tmp_path / "broken.safetensors").write_text("no")
    found = offers(run.session, 'x = load("m.safetensors")["')
    assert {name: s.detail for name, s in found.items()} == {"query": "f16[1]", "key": "u8[2]"}
    for path in ("absent.gguf", "broken.safetensors", "one.npy", "\\x00.pt"):
        assert not offers(run.session, f'load("{path}")["')


@pytest.mark.parametrize(
    ("text", "current"),
    [
        ("scaled(", "x: f32[n, 2]"),
        ("scaled([1, 2], (3, ", "by=(1, 2)"),
        ("sample.scaled(", "by=(1, 2)"),
        ("scaled(exp(1), shift=", "shift=0"),
        ("scaled(1, exp(", "x"),
        ("scaled(1, 2, 3, ", None),
        ("randn(1, 2, 3, ", "*sizes"),
        (":time randn(1, dtype=", "dtype=f64"),
        ("scaled(1) ", None),
        ('load("a", f16, 3, ', None),
        ('load("a", f16, 3, offset=', "offset=None"),
    ],
)
def test_the_status_bar_marks_the_parameter_being_typed(workspace, text, current):
    marked = [part for style, part in status(workspace, text, None, 100) if "current" in style]
    assert marked == [current] * bool(current)


def test_a_late_parameter_stays_in_view(workspace):
    line = "".join(part for _, part in status(workspace, 'load("a", empty=', None, 60))
    assert "empty=None" in line[:60]


def test_a_long_signature_is_cut_between_parameters(workspace):
    line = "".join(part for _, part in status(workspace, "load(", None, 64))
    assert line.endswith("load(path, dtype=None, shape=None, *, …)")


PARTS = [*"()[],.=:\"'#\n \\/\0", "sample", "top", "sum", "load", ":time ", ":set ", ":run ", "1"]


@given(st.lists(st.sampled_from(PARTS), max_size=12))
def test_any_text_can_be_completed(workspace, parts):
    text = "".join(parts)
    assert all(0 <= found.start <= len(text) for found in complete(workspace, text, len(text)))
    assert status(workspace, text, 0.5, 20)[0][1] == " cpu · pynative · 500 ms "
