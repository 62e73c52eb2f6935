"""The transcripts in tests/transcripts, the code in the manual, and the example scripts."""

import re
from pathlib import Path

import pytest
from transcript import FENCE, replayed, replayed_page

import tensorsh

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def each(paths):
    def marks(path):
        return [pytest.mark.frameworks] * ("\nimport torch" in path.read_text("utf-8"))

    return pytest.mark.parametrize(
        "path", [pytest.param(x, id=x.name, marks=marks(x)) for x in paths]
    )


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@each(sorted(ROOT.glob("tests/transcripts/*.txt")))
def test_transcript(path, mode):
    text = path.read_text("utf-8")
    assert "tsh> " in text
    assert replayed(tensorsh.Session(mode=mode), text) == text


def has_code(page):
    kinds = {kind for kind, _ in FENCE.findall(page.read_text("utf-8"))}
    return bool(kinds & {"tsh", "tsh-session", "python"})


@each([page for page in PAGES if has_code(page)])
def test_the_code_on_a_page(path):
    text = path.read_text("utf-8")
    assert replayed_page(tensorsh.Session(), text) == text


@each(PAGES)
def test_the_links_on_a_page(path):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+\.\w+)", path.read_text("utf-8"))
    assert [target for target in targets if not (path.parent / target).exists()] == []


@each(sorted(ROOT.glob("examples/*.tsh")))
def test_example(path, session):
    shown = []
    session.output = lambda value: shown.append(repr(value))
    session.run(path.read_text("utf-8"), path.name)
    assert shown
