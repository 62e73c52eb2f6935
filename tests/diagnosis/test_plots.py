import re
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import tensorsh
from tensorsh.diagnosis.pictures.heatmap import INF, NAN, shrink
from tensorsh.render import to_html, to_text
from tensorsh.render.layout import Display


@pytest.mark.parametrize("dtype", ["f64", "f32", "bf16", "f16", "f8e5m2", "i16", "i64"])
@pytest.mark.parametrize("options", ["", "bins=7", "low=-20, high=35.5", "logx=True"])
def test_counts_agree_with_numpy(session, dtype, options):
    x = session.eval(f"x = {dtype}(concatenate([randn(3000) * 30, [nan, inf, -inf, 0]])); x")
    report = session.eval(f"hist(x, {options})")
    values = x.values().astype(float)
    assert (report.nans, report.infs) == (np.isnan(values).sum(), np.isinf(values).sum())
    values = values[np.isfinite(values)]
    if "low" in options:
        values = values[(values >= -20) & (values <= 35.5)]
    if "logx" in options:
        values = abs(values[values != 0])
    np.testing.assert_array_equal(report.counts, np.histogram(values, np.asarray(report.edges))[0])
    assert np.sum(np.asarray(report.counts)) == values.size


def test_a_narrow_dtype_shows_no_comb(session):
    counts = np.asarray(session.eval("hist(bf16(linspace(1.01, 1.99, 100000)))").counts)[1:-1]
    assert counts.max() - counts.min() <= 1
    assert session.eval("hist(f4e2m1([-6, 0.5, 0.5, 4]))").edges.tolist()[:-1] == [-6, 0.5, 4]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("end", [1.7976931348623157e308, 1.5e-323])
def test_bins_reach_the_ends_of_f64(session, end):
    report = session.eval(f"hist([{-end}, 0, {end}], bins=3)")
    assert report.counts.tolist() == [1, 1, 1]
    assert report.edges.tolist() == pytest.approx([-end, -end / 3, end / 3, end], 1e-15, 0)


def test_the_gap_before_an_outlier_takes_one_row(session):
    _, *rows = repr(session.eval("hist([0.5, 1.5, 30.5])")).splitlines()
    assert [row.split()[:4] for row in rows] == [
        ["0", "to", "1", "1"],
        ["1", "to", "2", "1"],
        ["2", "…", "30", "0"],
        ["30", "to", "31", "1"],
    ]


def test_a_small_matrix_shows_every_row(session):
    rows = repr(session.eval("heat(eye(32))")).splitlines()[1:33]
    assert [row.index("█") for row in rows] == list(range(3, 67, 2))


def test_one_in_a_million_has_a_bar(session):
    text = repr(session.eval("x = f16(zeros(10**6)); x[5] = 9; x[6] = nan; hist(x)"))
    assert re.search(r"9\.0 +1  ▏", text) and re.search(r"NaN +1  ▏", text)


@pytest.mark.parametrize("shape", [(5,), (7, 9), (23, 101), (3, 11, 50)])
def test_blocks_hold_their_extremes(session, shape):
    x = np.random.default_rng(3).normal(size=shape).astype(np.float16)
    x.flat[[0, -1]] = np.nan, -np.inf
    session["x"] = x
    grid, matrix = shrink(session["x"], 8, 16), x.reshape(-1, shape[-1])
    down, across = -(-matrix.shape[0] // 8), -(-matrix.shape[1] // 16)
    for row, column in np.ndindex(grid.low.shape):
        block = matrix[row * down :, column * across :][:down, :across]
        finite = block[np.isfinite(block)]
        assert grid.low[row, column] == finite.min(initial=np.inf)
        assert grid.high[row, column] == finite.max(initial=-np.inf)
    assert (grid.special[0, 0], grid.special[-1, -1], np.count_nonzero(grid.special)) == (
        NAN,
        INF,
        2,
    )


@pytest.mark.parametrize(
    ("ground", "outlier", "shade"),
    [("randn(700, 900)", 40, "█"), ("randn(700, 900)", -40, "#"), ("9 + rand(700, 900)", 0, "·")],
)
def test_a_lone_outlier_stays_visible(session, ground, outlier, shade):
    session.eval(f"w = bf16({ground}); w[699, 450] = {outlier}; w[3, 3] = nan; w[300, 3] = inf")
    report = session.eval("heat(w)")
    caption, *rows, _, _ = repr(report).splitlines()
    assert "at [699, 450]" in caption
    assert ["".join(rows).count(mark) for mark in (shade, "N", "∞")] == [1, 1, 1]
    assert shade in rows[-1]


def test_a_spike_survives_thinning_and_gaps_are_marked(session):
    session.eval("y = zeros(10**5); y[31337] = 5; y[60000] = nan; y[90000] = inf")
    caption, top, *_, axis, _ = repr(session.eval("plot(y)")).splitlines()
    assert "1 NaN, 1 inf" in caption and axis.count("N") == axis.count("∞") == 1
    assert len(top.split()[-1]) == 1 and top.split()[-1] >= "\u2801"


def test_a_log_axis_says_what_it_leaves_out(session):
    assert "2 zero or negative" in repr(
        session.eval("plot([1, 2, 3, 4], [-1, 0, 1, 9], logy=True)")
    )


def test_colour_only_where_it_is_wanted(session):
    report = session.eval("heat(randn(100, 100))")
    assert "\x1b[38;5;" in to_text(report, Display(color=True))
    assert "\x1b" not in to_text(report)


def test_saving(tmp_path):
    session = tensorsh.Session()
    session["png"], session["svg"] = str(tmp_path / "w.png"), str(tmp_path / "w.svg")
    session.eval("w = zeros((900, 900)); w[450, 450] = 1; heat(w, path=png)")
    session.eval("save(svg, plot([1, 2, 3], exp, sin))")
    pixels = np.asarray(Image.open(tmp_path / "w.png").convert("RGB")).astype(int)
    middle = pixels[100:-100, 300:-300]
    assert (abs(middle - (253, 231, 37)).sum(-1) < 10).any(), "the top colour of viridis"
    assert ElementTree.parse(tmp_path / "w.svg").getroot().tag.endswith("svg")


def test_the_worst_picture_suits_a_notebook():
    html = to_html(tensorsh.evaluate("heat(rand(160, 256))"))
    assert '<img src="data:image/png' in html and len(html) < 180_000
    assert "<script" not in html and "http" not in html


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("hist([1], bins=0)", "from 1 to 1,000"),
        ("hist([1], low=2, high=1)", "in order"),
        ("hist([1], low=0, logx=True)", "positive"),
        ("heat(zeros((0, 2)))", "nothing to draw"),
        ("plot([1, 2], [1, 2, 3])", r"x is \(2,\), y1 is \(3,\)"),
        ('plot([1], "a.png")', "write `path="),
        ('hist([1], path="a.jpg")', "saved as .png or .svg"),
        ('hist([1], path="missing/a.png")', "cannot write"),
    ],
)
def test_misuse(session, source, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tensorsh.TensorshError, match=message):
        session.eval(source)
    assert not list(tmp_path.iterdir())
