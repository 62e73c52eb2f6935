"""Every way to choose an arithmetic."""

import pytest

import tensorsh as ts
from tensorsh import Session, TensorshError, cli
from tensorsh.shell.status import status

SUM = "sum(ones(3000, f16))"  # It stops at 2048 in f16, and at 256 in bf16.
HALF = "arithmetic(accumulate=f16)"
PRODUCT = "matmul(f16([4096, 1]), f16([4096, 1]), add=-2**24, dtype=f32)"  # A V100 drops the 1.


def test_the_command_takes_a_name_or_an_expression(session):
    shown = []
    session.output = lambda page: shown.append(repr(page))
    session.eval(f"mine = {HALF}; h100 = mine")
    for text in (
        "h200",
        "h100-sync  # fp8",
        "h100",
        "mine",
        '"native"',
        'arithmetic("ada", order=8)',
    ):
        session.run(f":arithmetic {text}\n:arithmetic")
    assert shown == ["h100", "h100-sync", "h100", HALF, "native", 'arithmetic("ada", order=8)']


@pytest.mark.parametrize(("text", "cause"), [("h10", "no arithmetic `h10`"), ("1 + 1", "number 2")])
def test_a_wrong_arithmetic_changes_nothing(text, cause):
    session = Session(arithmetic="native")
    with pytest.raises(TensorshError, match=cause):
        session.eval(f":arithmetic {text}")
    assert repr(session.arithmetic) == "native"


def test_no_cache_outlives_a_switch(session):
    session.eval("x = ones(3000, f16); total(x) = sum(x * 1)")
    for arithmetic, want in [("exact", 3000), (HALF, 2048), ("exact", 3000)]:
        session.arithmetic = arithmetic
        assert [session.eval("total(x)").item() for _ in range(4)] == [want] * 4


def test_an_ops_own_arithmetic_wins():
    assert ts.evaluate('sum(ones(3000, f16), arithmetic="exact")', arithmetic=HALF).item() == 3000


def test_python():
    session, x = Session(arithmetic=HALF), ts.ones(3000, ts.f16)
    with session.using(arithmetic=ts.arithmetic(accumulate=ts.bf16)):
        assert session.eval(SUM).item() == 256
    assert session.eval(SUM).item() == 2048
    with ts.using(mode="graph", arithmetic=session.arithmetic):
        recorded = x.sum()
    assert (recorded.item(), x.sum().item()) == (2048, 3000)
    with ts.using(arithmetic="v100"), pytest.raises(TensorshError, match="no product of bf16"):
        ts.bf16(x) @ ts.bf16(x)


def test_the_command_line_and_the_script_that_it_saves(tmp_path, capsys):
    saved = tmp_path / "s.tsh"
    assert cli.main(["--arithmetic", HALF, "-c", f"x = 1\n:reset\n{SUM}\n:save {saved}"]) == 0
    capsys.readouterr()
    assert cli.main([str(saved)]) == 0
    assert capsys.readouterr().out == "f16(2048.0)\n"


def test_the_status_bar():
    assert status(Session(arithmetic="h100"), "", None, 80) == [("", " cpu · pynative · h100 ")]


def test_across_takes_cards():
    rows = Session().eval(f":across {PRODUCT} --on v100,h100,exact").rows
    assert [(row.on, row.value.item()) for row in rows] == [("v100", 0), ("h100", 1), ("exact", 1)]


def test_a_card_that_lacks_a_dtype_is_one_failed_row():
    old, new = Session().eval(":across bf16([3]) @ bf16([4]) --on v100,a100").rows
    assert ("no product of bf16" in old.failure, new.value.item()) == (True, 12)


def test_an_emulated_product_is_not_exported(tmp_path):
    source = 'f(x: f16[4]) = dot(x, x, arithmetic="h100"); export(f, path)'
    with pytest.raises(TensorshError, match="only tensorsh can compute in `h100`"):
        ts.evaluate(source, path=tmp_path / "f.onnx")
