"""What a session promises: values stay values, and a failed statement changes nothing."""

import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import assert_same

import tensorsh
from tensorsh import TensorshError
from tensorsh.ir import ambient


def test_arrays_are_copied_in_and_read_only_out(session):
    x = np.ones(8, np.float32)
    session["x"] = x
    x[0] = 5
    result = np.asarray(session.eval("y = atan(x); x * 2"))
    assert_same(result, np.full(8, 2, np.float32))
    with pytest.raises(ValueError, match="read-only"):
        result[0] = 0
    assert_same(pickle.loads(pickle.dumps(session["x"])), np.ones(8, np.float32))


def test_handing_out_does_not_copy():
    tensor = tensorsh.evaluate("ones(100, bf16)")
    assert np.shares_memory(np.asarray(tensor), np.asarray(tensor))


@pytest.mark.parametrize("source", ["a", "a[1:]", "a.T", "(a, 1)[0]", "f32(a)", "f(b=a) = b; f()"])
def test_nothing_kept_shares_borrowed_memory(session, source):
    a = np.ones((3, 2), np.float32)
    with session.borrowing({"a": a}):
        session.eval(source.replace("; ", "; kept = ") if ";" in source else f"kept = {source}")
    result = tensorsh.evaluate(source, a=a)
    a[:] = 0
    assert np.all(np.asarray(session["kept"]) == 1)
    assert np.all(np.asarray(result) == 1)
    assert "a" not in session


def test_borrowing_neither_copies_nor_writes():
    a = np.ones(2_000_000)
    tensorsh.evaluate("a[0]", a=a[:5])
    assert peak_bytes(lambda: tensorsh.evaluate("a[5] + 1", a=a)) < a.nbytes / 10
    assert float(tensorsh.evaluate("a[0] = 7; a[1] = 8; sum(a[:2])", a=a)) == 15
    assert a[0] == 1


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


FAILING_LOOP = """
for i in range(3):
    y[i] = 7
    fresh = randn(2)
    :mode {other}
    print(i)
    assert i < 1
"""


def test_a_failed_statement_is_undone_but_earlier_ones_stand(session):
    mode, shown = session.mode, []
    session.output = shown.append
    other = "graph" if mode == "pynative" else "pynative"
    with pytest.raises(TensorshError, match="assertion failed"):
        session.run("y = zeros(3); y[0] = 1" + FAILING_LOOP.format(other=other))
    assert_same(session["y"], np.array([1.0, 0, 0]))
    assert (session.mode, "fresh" in session, "i" in session, len(shown)) == (mode, False, False, 2)
    assert_same(session.eval("randn(2)"), np.random.default_rng(0).standard_normal(2))


def test_an_interrupted_statement_is_undone(session):
    def interrupt(value):
        raise KeyboardInterrupt

    session.output = interrupt
    with pytest.raises(KeyboardInterrupt):
        session.run("x = ones(2)\nfor i in range(2):\n  x = x + 1\n  print(x)")
    assert_same(session["x"], np.ones(2))


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = y[i - 1] + 1",
        "y[i] += 1",
        "y[i][0] = 1",
        "a = y[i]; y[i] = y[0] * len(y); y[0] = a",
        "a = y[0]; y[i] = a + 1",
        "y[i, 0] = y.T[1][i]",
        "y = y if i > 1 else [y, 0]; y[0][i] = 1",
    ],
)
@pytest.mark.parametrize("around", ["{}", "def f(y):\n  {}\n  return y\ny = f(y)"])
def test_a_loop_of_indexed_assignments_copies_once(session, monkeypatch, body, around):
    sizes, copy = [], type(session.runtime.device).copy
    monkeypatch.setattr(
        type(session.runtime.device), "copy", lambda self, x: sizes.append(x.size) or copy(self, x)
    )
    session.eval("y = zeros((50, 2))\n" + around.format(f"for i in range(1, 50): {body}"))
    assert sizes.count(100) == 1


@pytest.mark.parametrize(
    "keep",
    [
        *("y", "y[:]", "y[:1]", "y[:4]", "y.reshape(2, 4)", "(y,)[0]", "y * 1", "f64(y)", "+y"),
        *("print(y)", "bitcast(bitcast(y, i64), f64)", "broadcast_to(y, (2, 8))", "full(8, y)"),
        *("concatenate([y])", "stack([y])", "split(y, 2)[0]", "flip(flip(y))", "max(y[None], 0)"),
        *("einsum('i->i', y)", "tile(y, 1)", "pad(y, 0)", "roll(y, 0)", "repeat(y, 1)"),
    ],
)
def test_assignment_in_place_never_shows_through(session, keep):
    session.output = lambda value: None
    source = f"""
def f():
    y = zeros(8)
    y[0] = 1
    kept = {keep}
    y[0] = 2
    return kept.flatten()[0], y[0]
f()
"""
    assert [float(x) for x in session.eval(source)] == [1, 2]


def test_assignment_never_writes_to_an_array_that_python_holds(session):
    session.eval("y = zeros(8); y[0] = 1")
    held = np.asarray(session["y"])
    session.eval("for i in range(8): y[i] = 5")
    assert held.tolist() == [1, *[0] * 7]


def test_an_element_does_not_keep_its_tensor_alive(session):
    tracemalloc.start()
    session.eval("t = ()\nfor i in range(40):\n  x = full(100_000, i, f64)\n  t += (x[0],)")
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [float(x) for x in session["t"]] == list(range(40))
    assert kept < 10 * 800_000


def test_a_list_is_handed_out_and_taken_in_as_a_copy(session):
    mine = [1, [2]]
    session["l"] = mine
    mine[1].append(3)
    session["l"].append(4)
    session["l"][1].append(5)
    session.eval("l")[1].append(6)
    assert session["l"] == [1, [2]]


def test_sessions_in_threads_leave_each_other_room_to_recurse():
    def recurse(_):
        session = tensorsh.Session()
        session.eval("f(n) = 0 if n == 0 else 1 + f(n - 1)")
        return [session.eval("f(190)") for _ in range(20)]

    limit, interval = sys.getrecursionlimit(), sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(recurse, range(3))) == [[190] * 20] * 3
    finally:
        sys.setswitchinterval(interval)
    assert sys.getrecursionlimit() == limit


def test_assignment_inside_a_list_never_shows_through(session):
    session.eval("held = [zeros(2), zeros(2)]; held[0][0] = 1; other = held; first = held[0]")
    with pytest.raises(tensorsh.TensorshError):
        session.eval("for i in range(3): held[0][i] = 7")
    session.eval("for i in range(2): held[0][i] = 9; kept = held[0]; held[0][0] = 8")
    values = session.eval("held[0], other[0], first, kept")
    assert [x.tolist() for x in values] == [[8, 9], [1, 0], [1, 0], [8, 9]]


def test_an_interrupt_as_a_statement_ends_leaves_later_ones_undoable(session, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tensorsh.language.session._Transaction, "__exit__", interrupted)
        session.eval("x = 1")
    with pytest.raises(tensorsh.TensorshError):
        session.eval("for i in range(2): x = 5; assert i == 0")
    assert session["x"] == 1
    assert ambient.caller() is not session.context


def test_a_borrowed_broadcast_is_kept_without_expanding_it(session):
    lent = np.ones(10**4, np.int8)
    with session.borrowing({"lent": lent}):
        session.eval("wide = broadcast_to(lent, (10**9, 10**4))")
    lent[0] = 5
    assert session.eval("wide[-1, 0]").item() == 1


def test_effects_keep_their_order_and_are_never_dropped(session):
    shown = []
    session.output = lambda value: shown.append(repr(value))
    source = """
def f(x):
    unused = print(x + 1)
    print(x + 1)
    dead = x // (x - 1)
    print("never")
    return x
f(i32(1))
"""
    with pytest.raises(TensorshError, match="division by zero"):
        session.run(source)
    assert [text[:6] for text in shown] == ["i32(2)", "i32(2)"]
    assert not session.eval("all(randn(3) == randn(3))")


def test_long_input_works(session):
    session["x"] = np.ones(3, np.float32)
    assert_same(session.eval(" + ".join(["x"] * 5000)), np.full(3, 5000, np.float32))
    assert session.eval(" + ".join(map(str, range(5000)))) == 4999 * 2500
    assert int(session.eval(f"sum(i32({list(range(100_000))}))")) == 99_999 * 50_000
    loop = "def f(x):\n  for i in range(5000): x = x + 1\n  return x\nf(x)"
    assert_same(session.eval(loop), np.full(3, 5001, np.float32))


def test_recursion_works_up_to_its_limit(session):
    session.eval("f(n) = 0 if n == 0 else 1 + f(n - 1)")
    assert session.eval("f(199)") == 199
    assert session.eval("(" * 90 + "1" + ")" * 90) == 1


@pytest.mark.parametrize(
    "source",
    [
        "(" * 10_000 + "1" + ")" * 10_000,
        "[" * 10_000,
        "-" * 10_000 + "1",
        "1" + "**1" * 10_000,
        "1" + " if 1 else 1" * 10_000,
        "ones(1)" + ".T" * 10_000,
        "".join(f"{' ' * depth}if 1:\n" for depth in range(500)),
        "f(x) = f(x) + f(x); f(1)",
        "9**9**9",
        "9" * 100_000,
        "x = 3\nfor i in range(99): x = x * x",
        "zeros((10**6, 10**6))",
        "randn(10**13)",
        "arange(10**15)",
        "sum(ones(10**6)[:, None] * ones(10**6))",
        "ones((10**6, 1)) @ ones((1, 10**6))",
        "tile(ones(1000), 10**10)",
        "ones((1,) * 40)",
        '"ab" * 10**10',
        "f32(range(10**12))",
        "a = [1]\nfor i in range(99): a = [a, a]\nf32(a)",
    ],
    ids=lambda source: source[:30],
)
def test_runaway_input_is_refused_against_a_limit(session, source):
    with pytest.raises(TensorshError, match="limit"):
        session.eval(source)
