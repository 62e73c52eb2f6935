"""Dicts and collections, reports as data, and failed checks as pytest shows them."""

import json
import subprocess
import sys
from collections.abc import Mapping

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tensorsh as ts
from tensorsh.core.shown import Report
from tensorsh.language.builtins import table

W = np.eye(2, dtype=np.float32)


def test_a_collection_is_a_mapping(tmp_path):
    save_file({"fc.w": W, "fc.b": W[0]}, tmp_path / "m.safetensors")
    loaded = ts.load(tmp_path / "m.safetensors")
    assert isinstance(loaded, Mapping) and len(loaded) == 2 and loaded.get("x") is None
    assert {k: x.tolist() for k, x in loaded["fc"].items()} == {"w": W.tolist(), "b": [1, 0]}
    assert ts.bf16(loaded)["fc.w"].dtype is ts.bf16
    assert "fc.w" in repr(loaded)


def test_a_dict_is_a_collection(session, tmp_path):
    session["d"] = given = {"layers": [{"w": W}, {"w": 2 * W}], "step": 3}
    assert session.eval('sum(d["layers.1.w"]) * d["step"]') == 12
    assert session["d"]["layers"][1]["w"].tolist() == (2 * W).tolist()
    ts.save(tmp_path / "d.safetensors", given)
    saved = load_file(tmp_path / "d.safetensors")
    assert (sorted(saved), saved["step"]) == (["layers.0.w", "layers.1.w", "step"], 3)


@pytest.mark.parametrize("form", ["dict", "path", "collection"])
def test_a_dict_is_checked_by_name(form, tmp_path):
    path = tmp_path / "m.safetensors"
    save_file({"a": W, "b": W}, path, {"format": "pt"})
    want = {"dict": {"a": W, "b": W}, "path": path, "collection": ts.load(path)}[form]
    assert ts.compare({"b": W, "a": W}, want).equal
    ts.assert_equal({"b": W, "a": W}, want)
    assert ts.compare({"a": W, "b": W + 1}, want).damaged == ("b",)
    assert ts.compare({"a": W}, want).missing == ("b",)
    for got in ({"a": W, "b": W + 1}, {"a": W}, {"a": W, "b": W, "c": 1}):
        with pytest.raises(ts.AssertionFailure):
            ts.assert_close(got, want)


def test_a_dicts_numbers_are_checked():
    got, want = {"w": W, "loss": 1.0}, {"w": W, "loss": 1.5}
    assert not ts.compare(got, want) and ts.compare(got, want, atol=1)
    with pytest.raises(AssertionError, match="loss"):
        ts.assert_close(got, want)
    ts.assert_close(got | {"name": "x"}, want | {"name": "x"}, atol=1)


def test_what_cannot_be_a_collection_is_refused():
    endless = {}
    endless["again"] = endless
    for value, message in [
        (endless, "nest past the limit"),
        ({"a.b": W, "a": {"b": W}}, "two tensors named"),
        ({(1, 2): W}, "keys must be"),
        ({"f": print}, "cannot be the function"),
    ]:
        with pytest.raises(ts.TensorshError, match=message):
            ts.ls(value)


@pytest.mark.parametrize(
    "call",
    [
        *(ts.hist, ts.heat, ts.plot, ts.bits, ts.stats),
        lambda x: ts.plot(x, x),
        lambda x: ts.compare(x, x + 1),
        lambda x: ts.explain(lambda t: t[::2], x),
        lambda x: ts.f16({"x": x})["x"],
    ],
)
def test_a_report_does_not_follow_the_array_it_came_from(call):
    x = np.arange(8, dtype=np.float64)
    want, report = repr(call(x.copy())), call(x)
    x[:] = 7
    assert repr(report) == want


def test_to_dict():
    data = ts.compare((ts.f16([1, 2]), W), (ts.f16([1, 4]), W)).to_dict()
    assert (data["items"][0]["max_abs"], data["items"][0]["worst"]) == (2, [1])
    assert Report(t=ts.i8([1]), big=ts.zeros(5000), dtype=ts.f16, _hidden=1).to_dict() == {
        "t": {"dtype": "i8", "shape": [1], "values": [1]},
        "big": {"dtype": "f64", "shape": [5000]},
        "dtype": "f16",
    }


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, builtin in table.everything().items()
        if name == builtin.name and not builtin.op and name not in ("print", "plot")
    ],
)
def test_every_report_shows_itself_and_is_json(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = ts.evaluate(table.find(name).definition.example)
    assert repr(result)
    if isinstance(result, Report):
        assert json.loads(json.dumps(result.to_dict())).keys() == result.fields().keys()


@pytest.mark.parametrize(
    "source",
    [
        "assert 1 > 2",
        "assert_close(f32(1), 2)",
        "assert_close(ones(2), ones(3))",
        "assert_close(nan, nan, equal_nan=False)",
        "assert_equal(f32(1), f16(1))",
        "assert_equal((ones(1),), (ones(1), ones(1)))",
    ],
)
def test_a_failed_check_is_both_kinds_of_error(source):
    with pytest.raises(AssertionError) as caught:
        ts.evaluate(source)
    assert isinstance(caught.value, ts.TensorshError)


def test_a_misused_check_is_no_failed_one():
    with pytest.raises(ts.TensorshError) as caught:
        ts.assert_close(W, W, rtol=-1)
    assert not isinstance(caught.value, AssertionError)


def test_pytest_shows_the_report_under_the_users_line(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import tensorsh as ts\ndef test_it():\n    ts.assert_close(ts.f32([1, 2]), [1, 3])\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload"]
    shown = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    lines = shown.splitlines()
    at = next(number for number, line in enumerate(lines) if line.startswith(">"))
    assert "ts.assert_close" in lines[at] and "not close" in lines[at + 1]
    assert "relative L2" in shown and "tensorsh/" not in shown
