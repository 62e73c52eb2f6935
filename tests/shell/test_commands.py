import os
import sys
from pathlib import Path

import pytest

from tensorsh import TensorshError
from tensorsh.language.commands import all_commands
from tensorsh.language.commands.help import topics
from tensorsh.render import to_text
from tensorsh.render.layout import Display


@pytest.mark.parametrize(
    ("setting", "shown"),
    [
        ("floats exact", "f16(0.0999755859375)"),  # 1638 / 2**14
        ("floats=hex  # why", "f16(0x1.998p-4)"),
        ("floats default", "f16(0.1)"),
    ],
)
def test_set_floats(run, setting, shown):
    assert run(f":set {setting}\nf16(0.1)") == shown


def test_set_digits_and_how_much_is_shown(run):
    assert run(":set digits 3\npi\n:set digits auto\npi") == "3.14\n3.141592653589793"
    assert "…" in run("arange(300)")
    assert "…" not in run(":set elements 1_000\narange(300)")
    assert max(map(len, run(":set width 40\narange(300)").splitlines())) <= 40
    assert run(":set elements").split()[:2] == ["elements", "1000"]


@pytest.mark.parametrize(
    ("argument", "said"),
    [
        ("digits 0", "1 to 17"),
        ("digits ²", "1 to 17"),
        ("edge 3 4", "1 to 100"),
        ("floats big", "shortest, exact, hex"),
        ("hex", ":set floats hex"),
        ("digit 3", "did you mean `digits`"),
        ("mode graph", "`:mode`"),
    ],
)
def test_a_bad_setting_is_explained(run, argument, said):
    with pytest.raises(TensorshError, match=said):
        run(f":set {argument}")
    assert run.session.display == Display()


def test_vars_and_reset(run):
    run(":mode graph\nfirst = rand(); w = ones((4, 8), bf16); f(x, k=2) = x; n = 3; two = w, w")
    assert run(":vars").splitlines()[1:] == [
        "w      bf16[4, 8]  # 64 B",
        "f      f(x, k=2)",
        "n      3",
        "two    a tuple of 2 items",
    ]
    first = run("first")
    assert run(":reset\n:vars\n:mode\nrand()") == f"# no variables yet\ngraph\n{first}"


def test_help_lists_every_command_and_topic_within_the_width(run):
    run(":set width 70")
    page = run(":help")
    assert all(f":{name}" in page for name in all_commands())
    for subject in ["", "syntax", "keys", "functions", *topics()]:
        assert subject in page
        assert max(map(len, run(f":help {subject}").splitlines())) <= 70


def test_help_runs_the_example_apart_from_the_user(run, fresh):
    run("load = 5")
    assert "f16([1.0, 2.0])" in run(":help load\n:help randn")
    assert os.listdir() == []
    assert run("rand()") == fresh("rand()")


@pytest.mark.parametrize(
    ("subject", "said"),
    [
        ("arctan", "atan(x)"),
        ("f16", "65504"),
        (":mode", ":mode [pynative | graph]"),
        ("standard deviation", "std"),
        ("mine", "def mine(x):\n    return x"),
    ],
)
def test_help_by_name(run, subject, said):
    assert said in run(f"def mine(x):\n\treturn x\n:help {subject}")


def test_help_on_a_function_whose_package_is_missing(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    page = run(":help export")
    assert page.startswith("export(")
    assert "pip install" in page


def test_help_on_a_misspelt_name(run):
    with pytest.raises(TensorshError, match="did you mean `softmax`"):
        run(":help sofmax")


@pytest.mark.parametrize("written", ["my lib.tsh", '"my lib.tsh"  # why', "~/my lib.tsh "])
def test_run(run, written, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("my lib.tsh").write_bytes(b"\xef\xbb\xbfy = x + 1\r\ny\r\n")
    assert run(f"x = 1\n:run {written}\ny * 2") == "2\n4"


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("x = 2\n:set digits 2\n:reset\noops", r"(?s)a\.tsh:4:1: error.*called from <input>:1:6"),
        ("x = 2\n:run ./a.tsh", "runs itself"),
        ("x = 2\n:run absent.tsh", "cannot read absent.tsh"),
    ],
)
def test_a_script_that_fails_changes_nothing(run, script, said):
    Path("a.tsh").write_text(script)
    run("x = 1")
    with pytest.raises(TensorshError, match=said):
        run(":run a.tsh")
    assert (run("x"), run.session.display) == ("1", Display())
    run(":save saved.tsh")
    assert Path("saved.tsh").read_text() == "x = 1\nx\n"


def state_of(run):
    values = {name: to_text(value) for name, value in run.session.variables.values.items()}
    return values, run.session.mode, run.session.display, run("rand()")


def test_a_saved_session_replays_to_the_same_state(run, fresh):
    Path("lib.tsh").write_text("gain = 2\nboost(x) = gain * x")
    for typed in [
        ":set floats hex\ngone = rand(3)\n:reset",
        ":run lib.tsh",
        "a = randn(2, dtype=f16); oops; b = 1",
        "for i in range(3):\n  a += rand()\n  assert i < 2",
        '  if gain > 5:\n     text = 1\n  else:\n\n     text = """x\n   y"""\n  # note\n  z = 1',
        ":mode graph\nboost(\n  a)  # the remark\n:vars\nlast = _",
    ]:
        try:
            run(typed)
        except TensorshError as error:
            assert "oops" in str(error) or "assertion" in str(error)
    assert run(":save lib.tsh --force") == "# saved 9 statements to lib.tsh"
    script = Path("lib.tsh").read_text()
    assert "# the remark" in script
    assert "gone" not in script
    fresh(script)
    assert state_of(fresh) == state_of(run)


def test_save_replaces_only_what_it_would_not_lose(run):
    Path("mine.tsh").write_text("precious")
    with pytest.raises(TensorshError, match="--force"):
        run("x = 1\n:save mine.tsh")
    assert Path("mine.tsh").read_text() == "precious"
    run(":save new.tsh\ny = 2\n:save new.tsh")
    assert Path("new.tsh").read_text() == "x = 1\ny = 2\n"
    with pytest.raises(TensorshError, match="exists"):
        run(":reset\nz = 3\n:save new.tsh")


def test_a_save_that_fails_leaves_the_old_file(run, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    Path("old.tsh").write_text("precious")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(TensorshError, match="No space left"):
        run("x = 1\n:save --force old.tsh")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"old.tsh": "precious"}


def test_save_names_what_came_from_outside(run):
    with run.session.borrowing({"batch": 4}):
        run("f(x: f32[n]) = x.sum() / n\nfor i, j in [(1, 2)]: y = batch * i + pi")
    assert run(":save s.tsh").endswith("\n# it reads, and does not define, batch")


def test_a_keyword_may_repeat_a_positional_name_where_any_keyword_goes(run):
    assert run('save("a.npz", path=u8(3)); load("a.npz")["path"]') == "u8(3)"
