"""A statement that graph mode has met before gives what it would have given the first time."""

import gc
import weakref

import pytest

import tensorsh
from tensorsh.runtime.functions import Builtin

SETUP = """
x = f32([1, 2, 3]); y = x; flag = bool(True); n = i32([1, 2, 3]); k = 2; shape = (3, 1)
pair = (x, x); numbers = [1, 2, 3]
f(a) = a * k
g(a, b=x) = a - b
"""

# An expression, and a statement after which it has another value.
CHANGES = [
    ("x * 2 + y", "x = x * 5"),
    ("x - y", "y = y * 5"),
    ("x * 2", "x[0] = 9"),
    ("x * 2", "x = f16(x)"),
    ("x * 2", "x = x[1:]"),
    ("x * 2", "x = 3"),
    ("x * k", "k = 3"),
    ("n * k", "k = 2.0"),
    ("k / (x * k)", "k = -0.0"),
    ("f(x)", "k = 3"),
    ("f(x)", "f(a) = a + 7"),
    ("x.exp()", "exp(a) = -a"),
    ("x * pi", "pi = 3"),
    ("g(x)", "x = x * 5"),
    ("pair[0] - x", "x = x * 5"),
    ("x * numbers", "numbers[1] = 7"),
    ("x.reshape(shape)", "shape = (1, 3)"),
    ("x * 2 if flag else -x", "flag = bool(False)"),
    ("x * 2 if sum(x) > 0 else -x", "x = -x"),
    ("x[x > 1] * 2", "x = x * 5"),
    ("x * x[0].item()", "x = x * 5"),
    ("x + randn(3)", "pass"),
    ("print(x) + 1", "x = x * 5"),
    ("6 // n", "n = n - 1"),
    ("x[n - 1] * 2", "n = n + 1"),
]


def shown(device, mode, expression, change):
    values = []
    session = tensorsh.Session(device, mode, output=lambda value: values.append(repr(value)))
    session.run(SETUP)
    for source in [expression] * 5 + [change] + [expression] * 5:
        try:
            session.run(source)
        except tensorsh.TensorshError as error:
            values.append(error.cause)
    return values


@pytest.mark.parametrize(("expression", "change"), CHANGES)
def test_a_change_is_never_missed(device, expression, change):
    expected = shown(device, "pynative", expression, change)
    assert expected[0] != expected[-1]
    assert shown(device, "graph", expression, change) == expected


def test_a_loop_records_its_statement_only_at_first(device, monkeypatch):
    calls, call = [], Builtin.call
    monkeypatch.setattr(Builtin, "call", lambda f, *rest: calls.append(f.name) or call(f, *rest))
    session = tensorsh.Session(device, "graph")
    assert session.eval("x = i64([0, 1])\nfor _ in range(100): x = -x + 3\nx").tolist() == [0, 1]
    assert calls.count("negative") < 5


def test_a_plan_keeps_no_variable_alive():
    session = tensorsh.Session(mode="graph")
    session.eval("x = ones(3); pair = (x, x)\nfor _ in range(9): a = x * 2; b = pair[0] * 2")
    array = weakref.ref(session["x"].array)
    session.eval("x = pair = None")
    gc.collect()
    assert array() is None
