"""The HTML as Chromium draws it, on a light and on a dark page."""

import html
import json
import re
from pathlib import Path

import chromium
import pytest
from nbconvert.filters import clean_html

from tensorsh import Session
from tensorsh.render import to_html
from tensorsh.render.layout import Line, Piece, Style
from tensorsh.render.values import Page

pytestmark = pytest.mark.skipif(not chromium.PROGRAM, reason="chromium is not on PATH")

THEMES = {"light": ("#fff", "#212121"), "dark": ("#111", "#fff"), "grey": ("#1f1f1f", "#ccc")}

# The kinds of rule that notebooks have for whatever is in an output.
HOST = """
.output[id$=narrow] { width: 300px }
.output img { height: auto; max-width: 100% }
.output pre { margin: 1em 2em; background: #777; white-space: pre-wrap }
.output, .output pre { font-family: sans-serif }
.output code { font-family: monospace; background: #777; white-space: pre-wrap }
"""

MARKUP = "<script>document.write(1)</script><img src=x></pre></div> &amp; $a$"
SOURCES = {
    "specials": "f16([[1, -1, 0, -0.0], [nan, inf, -inf, 6e-8], [0.5, -0.25, 0.1, 1]])",
    "subnormals": "f16([1e-6, -1e-6])",
    "aligned": "f32([[100.5], [-2.125], [3]])",
    "slices": "arange(24).reshape(2, 3, 4)",
    "vector": "linspace(-1, 1, 50)",
    "wide": "randn(2, 40)",
    "large": "x = randn(4, 100, 200); x[1, 2, 3] = 40; x[2, 2, 2] = nan; x",
    "long": "arange(5000)",
    "pair": "topk(f32([3, 1, 2]), 2)",
    "report": "compare(bf16(linspace(0, 1, 100)), linspace(0, 1, 100))",
    "graph": ":graph exp(ones(3)) * 2",
    "markup": repr(MARKUP),
}


@pytest.fixture(scope="module")
def drawn(tmp_path_factory, device):
    values = {name: Session(device).eval(source) for name, source in SOURCES.items()}
    values["styles"] = Page(*(Line(Piece("text", style)) for style in Style.__args__))
    pages = {name: to_html(value) for name, value in values.items()}
    pages["narrow"] = pages["large"]
    pages["sanitised"] = clean_html(pages["aligned"])
    sections = (
        f'<section class="output" id="{theme} {name}" style="background:{paper};color:{ink}">'
        f"{page}</section>"
        for name, page in pages.items()
        for theme, (paper, ink) in THEMES.items()
    )
    folder = tmp_path_factory.mktemp("browser")
    policy = (
        "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'nonce-probe'"
    )
    page = (
        f'<!doctype html><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f'<script nonce="probe">{Path(__file__).with_name("probe.js").read_text()}</script>'
        f'<style>{HOST}</style><table id="outside"><tr><td>other</table>{"".join(sections)}'
    )
    dom = chromium.open_page(page, folder, "--window-size=1000,800", "--dump-dom").decode()
    return json.loads(html.unescape(re.search(r"<html>(.*)</html>", dom, re.S)[1]))


@pytest.fixture(params=THEMES)
def seen(request, drawn):
    return {name: drawn["values"][f"{request.param} {name}"] for name in [*SOURCES, "styles"]}


def contrast(a, b):
    """As WCAG 2 defines it."""

    def luminance(color):
        r, g, b = (c / 3294.6 if c <= 10 else ((c / 255 + 0.055) / 1.055) ** 2.4 for c in color)
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05

    return max(luminance(a), luminance(b)) / min(luminance(a), luminance(b))


def test_all_text_is_legible(seen):
    texts = [text for value in seen.values() for text in value["texts"]]
    assert len(texts) > 300
    assert [text for text in texts if contrast(text["ink"], text["paper"]) < 4.5] == []


def test_shades_tell_sign_and_magnitude(seen):
    paper = {text["text"]: text["paper"] for text in seen["specials"]["texts"]}
    distance = {text: contrast(color, paper["0.0"]) for text, color in paper.items()}
    assert distance["1.0"] > distance["0.5"] > distance["0.1"] > distance["-0.0"] == 1
    assert paper["1.0"][0] > paper["1.0"][2] and paper["-1.0"][0] < paper["-1.0"][2]
    ink = {text["text"]: tuple(text["ink"]) for text in seen["specials"]["texts"]}
    assert len({ink[text] for text in ("1.0", "nan", "inf")}) == 3


@pytest.mark.parametrize("name", ["aligned", "sanitised"])
def test_points_line_up(drawn, name):
    texts = drawn["values"][f"light {name}"]["texts"]
    points = [text["pointAt"] for text in texts if "." in text["text"]]
    assert len(points) == 3 and max(points) - min(points) < 0.5


def test_nothing_leaves_its_output_or_scrolls(seen):
    assert [name for name, value in seen.items() if value["overflows"] or value["scrolls"]] == []


def test_a_large_tensor_has_its_picture(seen):
    assert min(seen["large"]["images"]) > 100 and min(seen["long"]["images"]) > 20


def test_the_nan_count_is_in_sight_in_a_narrow_window(drawn):
    narrow = drawn["values"]["light narrow"]
    assert [text["inSight"] for text in narrow["texts"] if text["text"] == "1 NaN"] == [True]
    assert not narrow["overflows"]


def test_text_stays_text(seen):
    assert MARKUP in seen["markup"]["text"]
    assert set(seen["markup"]["tags"]) == {"div", "pre", "code"}


def test_nothing_is_fetched_run_or_restyled(drawn):
    assert drawn["refused"] == []
    assert not any("script" in value["tags"] for value in drawn["values"].values())
    assert drawn["outside"] == "1px"
