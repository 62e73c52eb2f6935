"""What the markup says. How it looks is for test_browser.py."""

import base64
import io
import re
import subprocess
import sys
from fractions import Fraction
from itertools import groupby
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from tensorsh import Session
from tensorsh.core import dtypes
from tensorsh.render import to_html, to_text
from tensorsh.render.layout import Display, Line, Rich, Stack, Table
from tensorsh.render.values import Page


@pytest.fixture
def session(device):
    """A value looks the same whichever mode made it."""
    return Session(device)


def parsed(value, **display):
    """It is well-formed XML too, so a stray tag or quote fails here."""
    page = to_html(value, Display(**display))
    assert len(page.encode()) < 200_000
    return ElementTree.fromstring(page)


def text_of(element):
    return "".join(element.itertext())


def grids(page):
    """The words of each line, in each block that has cells."""
    blocks = (pre for pre in page.iter("pre") if hovers(pre))
    return [[line.split() for line in text_of(pre).strip("\n").split("\n")] for pre in blocks]


def hovers(page):
    """The parser turns an attribute's line breaks into spaces."""
    return [element.get("title") for element in page.iter() if element.get("title")]


def panels(page):
    """The pixels inside the heat map's frame, and those above the histogram's axis."""
    data = base64.b64decode(page.find(".//img").get("src").partition(",")[2])
    pixels = np.asarray(Image.open(io.BytesIO(data)).convert("RGBA"))[::2, ::2]
    grey = (pixels == (125, 125, 125, 255)).all(-1)
    height, width = (np.argmin(np.append(edge, False)) for edge in (grey[:, 0], grey[0]))
    axis = np.argmax(grey[:, width:].sum(1))
    return pixels[1 : height - 1, 1 : width - 1], pixels[:axis, width:][:, grey[axis, width:]]


def test_slices_are_labelled_and_hold_their_values(session):
    assert grids(parsed(session.eval("arange(8).reshape(2, 1, 2, 2).mT"))) == [
        [["[0,", "0,", ":,", ":]"], ["0", "1"], ["0", "0", "2"], ["1", "1", "3"]],
        [["[1,", "0,", ":,", ":]"], ["0", "1"], ["0", "4", "6"], ["1", "5", "7"]],
    ]


def test_a_wide_matrix_is_cut_into_bands_that_fit(session):
    page = parsed(session.eval("arange(1000, 1080).reshape(2, 40)"), width=60)
    assert max(map(len, "\n".join(map(text_of, page.iter("pre"))).split("\n"))) <= 60
    [lines] = grids(page)
    columns = [
        tuple(map(int, column))
        for header, first, second in zip(lines[::3], lines[1::3], lines[2::3], strict=True)
        for column in zip(header, first[1:], second[1:], strict=True)
    ]
    assert columns == [(at, 1000 + at, 1040 + at) for at in range(40)]


def test_a_long_vector_wraps_under_its_offsets(session):
    [(header, *body)] = grids(parsed(session.eval("arange(1000, 1043)")))
    found = {
        int(row[0]) + int(offset): int(text)
        for row in body
        for offset, text in zip(header, row[1:], strict=False)
    }
    assert len(body) > 1 and found == {at: 1000 + at for at in range(43)}


@pytest.mark.parametrize(
    ("source", "hover"),
    [
        ("f16([0.1])", "0.0999755859375 0 01011 1001100110 0x2e66"),
        ("bf16([-0.0])", "-0.0 1 00000000 0000000 0x8000"),
        ("f32([-inf])", f"-inf 1 11111111 {'0' * 23} 0xff800000"),
        ("bitcast(u16([0x7e01]), f16)", "nan 0 11111 1000000001 0x7e01"),
        ("f8e4m3([2**-9])", "0.001953125 (subnormal) 0 0000 001 0x01"),
        ("f4e2m1([-6])", "-6.0 1 11 1 0x0f"),
        ("f8e8m0([2])", "2.0 10000000 0x80"),
        ("i16([-2])", "-2 11111111 11111110 0xfffe"),
        ("u64([2**64 - 1])", f"{2**64 - 1} {'11111111 ' * 8}0x{'f' * 16}"),
        ("bool([True])", "True"),
    ],
)
def test_hover_gives_the_exact_value_and_the_bits(session, source, hover):
    assert hovers(parsed(session.eval(source))) == [f"[0] = {hover}"]
    assert hovers(parsed(session.eval(f"{source}[0]"))) == [hover]


def test_every_digit_of_an_f32_is_there_and_an_f64_keeps_its_magnitude(session):
    [hover] = hovers(parsed(session.eval("bitcast(u32([0x007fffff]), f32)")))
    assert Fraction(hover.split()[2]) == Fraction(0x7FFFFF, 2**149)
    [hover] = hovers(parsed(session.eval("f64([2.0**1000])")))
    assert re.match(r"\[0\] = 1\.0715086071862673\d+…e\+301 ", hover)


@pytest.mark.parametrize("shape", [(5000,), (300, 70), (3, 4, 50, 60), (70, 1, 1), (1, 300)])
def test_each_value_of_an_excerpt_stands_at_its_index(session, shape):
    session["x"] = x = np.arange(np.prod(shape)).reshape(shape)
    page, corners = parsed(session["x"]), set()
    titles = iter(hovers(page))
    for lines in grids(page):
        header, *body = lines[x.ndim > 2 :]
        for row in body:
            for label, text in zip(header, row[x.ndim > 1 :], strict=False):
                if text != "…":
                    index = tuple(map(int, next(titles)[1:].partition("]")[0].split(",")))
                    assert (*row[: x.ndim > 1], label) == tuple(map(str, index[-2:]))
                    assert int(text) == x[index]
                    corners.add(x[index])
    assert {0, x.size - 1} <= corners
    assert f"range 0 to {x.size - 1}" in text_of(page)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_dtype_small_and_large(session, dtype):
    for shape, pictures in (("()", 0), ("(0, 3)", 0), ("(2, 3)", 0), ("(30, 30)", 1)):
        page = parsed(session.eval(f"{dtype}(ones({shape}))"))
        assert dtype.name in text_of(page)
        assert len(page.findall(".//img")) == pictures


@pytest.mark.parametrize(
    ("planted", "color"),
    [
        ("1000", (240, 130, 20)),
        ("-1000", (50, 130, 245)),
        ("nan", (255, 23, 68)),
        ("-inf", (192, 38, 255)),
    ],
)
def test_a_lone_outlier_shows_where_it_is(session, planted, color):
    pixels, _ = panels(parsed(session.eval(f"x = rand(701, 903); x[700, 450] = {planted}; f16(x)")))
    block = np.argwhere(
        (pixels == (*color, 255)).all(-1) if "n" in planted else pixels[..., 3] == 255
    )
    assert np.ptp(block, axis=0).tolist() == [2, 2]
    row, column = block[-1]
    assert tuple(pixels[row, column, :3]) == color
    assert row == len(pixels) - 1 and abs(column / pixels.shape[1] - 0.5) < 0.02


def test_the_histogram_is_to_scale_and_a_lone_value_has_a_bar(session):
    _, bars = panels(parsed(session.eval("concatenate([zeros(900), ones(450), [2, nan, inf]])")))
    heights = [height for height, _ in groupby((bars[..., 3] > 0).sum(0)) if height]
    assert heights == pytest.approx([len(bars), len(bars) / 2, 2], abs=1)


@pytest.mark.parametrize(
    "source",
    [
        "full((20, 20), nan)",
        "zeros((20, 20))",
        "full(1000, -inf, f16)",
        "tile(f64([-1.7e308, 1.7e308]), 200)",
        "tile(f64([0, 5e-324]), 200)",
        "tile(f64([1, 1 + 2**-52]), 200)",
        "tile(i64([-2**63, 2**63 - 1]), 200)",
        "tile(u64([2**64 - 2, 2**64 - 1]), 200)",
        "broadcast_to(f32([1, 2]), (10**6, 10**6, 2))",
        "ones((2,) * 14)",
        "ones((300, 1))",
    ],
)
def test_awkward_tensors_have_an_overview(session, source):
    assert panels(parsed(session.eval(source)))[0].size


@pytest.mark.parametrize(
    "shape",
    ["256", "20, 20", "400, 1, 1", "64, 6, 1", "1, " * 30 + "20, 20", "200, 200", "2, 99, 99"],
)
@pytest.mark.parametrize("floats", ["shortest", "exact"])
def test_the_longest_values_under_any_settings_stay_small(session, shape, floats):
    value = session.eval(f"-rand({shape}) * 1e-308")
    page = parsed(value, floats=floats, elements=2000, edge=40, width=1000)
    assert hovers(page)


@pytest.mark.parametrize(
    "block",
    [lambda texts: Stack(list(map(Line, texts))), lambda texts: Table([[x] for x in texts])],
)
def test_a_long_report_is_cut_and_says_so(block):
    page = parsed(Page(block([f"<é{n}>" for n in range(50_000)]), Line("end")))
    shown = re.findall(r"<é(\d+)>", text_of(page))
    assert shown == list(map(str, range(len(shown))))
    assert f"… {50_001 - len(shown):,} more lines" in text_of(page)


def test_a_picture_that_is_too_large_gives_way_to_its_text():
    page = parsed(Page(Rich(Line("words"), lambda: "x" * 300_000), Line("&" * 300_000)))
    assert text_of(page).split() == ["words", "&" * 2000 + "…"]


def test_a_table_keeps_its_header_and_alignment():
    page = parsed(Page(Table([["<a>", "1"], ["b"]], ["name", "nn"], "<>")))
    assert text_of(page) == "name  nn\n<a>    1\nb\n"


def test_tensors_in_a_tuple_are_grids_and_still_text(session):
    value = session.eval("i8([1]), i8([2])")
    assert [lines[1] for lines in grids(parsed(value))] == [["1"], ["2"]]
    assert to_text(value) == "(i8([1]), i8([2]))"


def test_text_needs_none_of_the_html_modules():
    code = """import sys, tensorsh
repr(tensorsh.evaluate("ones((99, 99)), ones(2)"))
print(*sys.modules)"""
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "tensorsh.render.tensors" in modules
    assert not re.search(r"render\.(html|grid|overview)|PIL|IPython", modules)
