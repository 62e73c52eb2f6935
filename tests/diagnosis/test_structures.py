"""Tuples, dicts and collections are checked item by item."""

import numpy as np
import pytest

import tensorsh
from tensorsh import TensorshError


@pytest.fixture
def run(session, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    session.run("""
big = full((4, 8), 1000, f32); small = f32([1, 2, 3]); off = small * 1.5
save("want.npz", big=big, small=small); save("got.npz", small=off, big=big)
want = load("want.npz"); got = load("got.npz")
""")
    return session.eval


def test_a_small_item_is_not_hidden_by_a_large_one(run):
    report = run("compare((big, None, [off, 7]), (big, None, [small, 7]))")
    assert report.names == ("[0]", "[2][0]", "[2][1]")
    assert [item.rel_l2 for item in report.items] == pytest.approx([0, 0.5, 0])
    assert (report.equal, report.mismatches, report.worst, report.max_abs) == (False, 3, 1, 1.5)
    assert report.rel_l2 == pytest.approx(0.5)
    assert "the worst is item [2][0]" in repr(report)
    assert run("compare((big, small), [big, small]).equal")


def test_the_worst_of_many_items_is_listed(run):
    text = repr(run("compare((*(small,) * 30, off), (small,) * 31)"))
    assert "\n[30] " in text
    assert "and 11 more" in text


def test_each_item_has_its_own_dtypes_tolerance(run):
    run("x = f32([1.001]); assert_close(((bf16(x), x),), ((x, x),))")
    with pytest.raises(TensorshError, match=r"item \[0\]\[1\]: not close"):
        run("assert_close(((bf16(x), f32(bf16(x))),), ((x, x),))")


def test_numbers_are_one_tensor(run):
    assert run("compare(((1, 2), (3, 4)), [[1, 2], [3, 5]]).worst") == (1, 1)


@pytest.mark.parametrize("check", ["assert_close", "assert_equal"])
def test_collections_go_by_name(run, check):
    run(f"{check}(want, want)")
    with pytest.raises(TensorshError, match=r"item \['small'\]: not .*got 4\.5, want 3"):
        run(f"{check}(got, want)")


def test_dicts_go_by_name():
    x, y = np.array([1.0, 2]), np.array([1.0, 4])
    got, want = {"b": (y,), "a": x}, {"a": x, "b": (x,)}
    assert tensorsh.compare(got, want).damaged == ("b.0",)
    report = tensorsh.compare(got, want, dtype=tensorsh.f16)
    assert report.names[report.worst] == "['b.0']"
    assert report.rel_l2 == pytest.approx(2 / np.sqrt(5))
    with pytest.raises(TensorshError, match="nothing to compare"):
        tensorsh.assert_close({}, {})


@pytest.mark.parametrize("check", ["compare", "assert_close", "assert_equal"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("(big, small), (big,)", "lengths differ: got 2, want 1"),
        ("(big, small), (big, big)", r"item \[1\]: the shapes differ"),
        ("(big, None), (big, small)", r"item \[1\]: .*None"),
        ("(None,), (None,)", "nothing to compare"),
        ("(want[['big']],), (want,)", r"item \[0\]: the names differ: got lacks 'small'"),
        ("(big, small), want", "got a tuple, want a collection"),
    ],
)
def test_structures_must_match(run, check, arguments, message):
    with pytest.raises(TensorshError, match=message):
        run(f"{check}({arguments})")


def test_a_dicts_numbers_count_against_a_file(tmp_path):
    state = {"w": np.ones(2), "step": 1}
    tensorsh.save(tmp_path / "m.npz", state)
    assert tensorsh.compare(state, tmp_path / "m.npz").equal
    (tmp_path / "config.json").write_text('{"step": 1, "eps": 0.5}')
    config = tensorsh.load(tmp_path / "config.json")
    assert tensorsh.compare({"step": 2}, config).damaged == ("step",)
    assert not tensorsh.compare(state | {"step": 2}, tmp_path / "m.npz").equal


def test_a_list_of_complex_numbers_reaches_python_as_a_tensor():
    assert tensorsh.evaluate("[1, 2.j]").tolist() == [1, 2j]
