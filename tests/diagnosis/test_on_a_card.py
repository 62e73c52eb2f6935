"""On a GPU the tools give the CPU's answers, and the data stays where it is."""

import shutil

import pytest
from gpu.emulator import emulating, host_cupy

import tensorsh
from tensorsh.diagnosis.measures.counting import ranked

SIZE = 20_000


@pytest.fixture
def card():
    """The emulator's state, which counts the bytes that move."""
    if not shutil.which("g++"):
        pytest.skip("the emulator needs g++")
    with emulating():
        yield host_cupy.state


def sessions(source):
    pair = tensorsh.Session(), tensorsh.Session("gpu:1")
    for session in pair:
        session.eval(f"x = randn({SIZE}); x[7] = nan; x[8] = -inf; x[9] = 0; x = {source}")
    return pair


def test_a_histogram_is_counted_on_the_card(card):
    cases = [("f32(x)", ""), ("f32(x)", "logx=True, low=0.01"), ("f16(round(x))", "")]
    for source, options in cases:
        on_cpu, on_card = sessions(source)
        before, card.limit = card.downloaded, card.used + SIZE  # No room for a copy of x.
        try:
            text = repr(on_card.eval(f"hist(x, {options})"))
        finally:
            card.limit = 0
        assert card.downloaded - before < 1000
        assert text == repr(on_cpu.eval(f"hist(x, {options})"))


def test_ranks_are_found_on_the_card(card):
    _, on_card = sessions("u32(arange(1000)[::-1] * 3).reshape(10, 100)")
    before = card.downloaded
    assert ranked(on_card["x"], [0, 500, 999]).tolist() == [0, 1500, 2997]
    assert card.downloaded - before == 12
