from math import inf, nan
from pathlib import Path

import numpy as np
import pytest

from tensorsh.core import dtypes
from tensorsh.files.entry import PIECE

GRID = [[1.5, -2.0], [0.25, 1000.0]]


def load(call, text, options=""):
    Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return call(f'load("t.csv", {options})')


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n0.25,1e3",
        "\ufeff1.5,-2\r\n0.25,1000\r\n\r\n",
        "1.5,-2\r0.25,1000\r\x1a",
        "\n1.5, -2\n  \n0.25 , +1000.\n",
        "1.5\t-2\n.25\t1.0D+03\n",
        "  1.5   -2\n0.25 \t1000  \n",
        "1.5|-2\n0.25|1000\n",
        "1,5;-2\n0,25;1.000,0\n",
        "1,5;-2\n0,25;1 000\n",
        "1,5\t-2\n0,25\t1000\n",
        "1,5 -2,0\n0,25 1000,0\n",
        '"1,5","-2"\n"0,25","1000"\n',
        '1.5,\u22122\n0.25,"1,000.0"\n',
        "0x1.8p0,-0x2\n0x1p-2,1000\n",
    ],
)
def test_spellings_of_one_table(run, text):
    assert load(run, text).tolist() == GRID
    assert run.shown == []


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("a,b\n1.5,-2\n0.25,1000\n", "line 1 is a header: a, b"),
        ("Run 7 of 2024\n\nx y\n1.5 -2\n0.25 1000\n", "line 3 is a header"),
        ("sep=;\nLoss, by step;\n;\na;b\n1,5;-2\n0,25;1000\n", "line 2 is a header"),
        (b"\xb5m,b\n1.5,-2\n0.25,1000\n", "line 1 is a header"),
        ("# 3 4\n1.5,-2\n# later\n0.25,1000\n", "line 3 is a comment"),
        ("```csv\n1.5,-2\n0.25,1000\n```\n", "line 4 is a comment"),
        ("1.5,-2\n0.25,1000\n,\n", "line 3 is an empty row"),
        ("Report,\n,\n1.5,-2\n0.25,1000\n", "line 2 is an empty row"),
        ("1.5,-2,\n0.25,1000,\n", "empty columns"),
        (",0,1\n0,1.5,-2\n1,0.25,1000\n", "numbers the rows"),
        (",a,b\n0,1.5,-2\n1,0.25,1000\n", "numbers the rows"),
    ],
)
def test_what_is_passed_over_is_told(run, text, note):
    assert load(run, text).tolist() == GRID
    assert note in "".join(run.shown)


def test_nan_and_inf(run):
    text = "#N/A,NaN,-nan(ind),1.#QNAN,NA,\nInf,-Infinity,1.#INF,-∞,+inf,-0\n"
    got = load(run, text).values()
    np.testing.assert_array_equal(got, [[nan] * 6, [inf, -inf, inf, -inf, inf, 0]])
    assert np.signbit(got[1, 5])
    assert "missing values are read as NaN (3)" in run.shown[0]


@pytest.mark.parametrize(
    ("text", "options", "dtype", "values"),
    [
        ("9007199254740993\n-1\n", "", "i64", [2**53 + 1, -1]),
        ("18446744073709551615\n0xff\n", "", "u64", [2**64 - 1, 255]),
        ("9007199254740993.0\n1e3\n", "i64", "i64", [2**53 + 1, 1000]),
        ("9007199254740993\n0.5\n", "f64", "f64", [2**53, 0.5]),
        ("1e23\n9007199254740994.0\n", "", "f64", [1e23, 2**53 + 2]),
        ("Run 7\n0.5\n1\n", "", "f64", [0.5, 1]),
        ("True,FALSE\n", "", "bool", [True, False]),
        ("0,1\n", "bool", "bool", [False, True]),
        ("0.1\n", "f16", "f16", float(np.float16(0.1))),
        ("1\n2\n", "shape=(-1, 1)", "i64", [[1], [2]]),
        ("1,5\n2,25\n", "", "i64", [[1, 5], [2, 25]]),
        ("1,5\n2\n", 'decimal="comma"', "f64", [1.5, 2]),
        ("1,234;2,345\n", "", "f64", [1.234, 2.345]),
        ("1.234;2\n", 'decimal="comma"', "i64", [1234, 2]),
        ("1:2\n", 'delimiter=":"', "i64", [1, 2]),
        ("op,t,n\nadd,1.5,2\nmul,2.5,3\n", 'columns=("n", 1)', "f64", [[2, 1.5], [3, 2.5]]),
        ("add 1\nmul 2\n", "columns=-1", "i64", [1, 2]),
        ("0,1\n0.5,1.5\n", "skip=1", "f64", [0.5, 1.5]),
        ("0,1\n0.5,1.5\n", "skip=0", "f64", [[0, 1], [0.5, 1.5]]),
        ("1;2\n;\n3;4\n", 'empty="skip"', "i64", [[1, 2], [3, 4]]),
        (",\n1,2\n,\n", 'empty="nan"', "f64", [[nan, nan], [1, 2], [nan, nan]]),
    ],
)
def test_dtypes_and_options(run, text, options, dtype, values):
    got = load(run, text, options)
    assert (got.dtype.name, repr(got.tolist())) == (
        dtype,
        repr(np.array(values, got.values().dtype).tolist()),
    )


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("1,2\n3\n4,5.5\n", "", "line 2: it has 1 cell"),
        ("1,2,3\n4,5,6,7\n", "", "line 2: it has 4 cells"),
        ("1,2\n3,4\nTotal,6\n", "", "line 3: `Total` is not a number"),
        ("1.O,2\n3,4\n", "", "line 1: `1.O` is not a number"),
        ("1.O\n3\n", "", "line 1: `1.O` is not a number"),
        ("a,b\nadd,1\n", "", "columns="),
        ("9007199254740993\n0.5\n", "", "line 1: f64 would round 9007199254740993"),
        ("-1\n18446744073709551615\n", "", "line 2: f64 would round"),
        ("1\n9007199254740993.0\n", "", "line 2: f64 would round 9007199254740993.0"),
        ("1\n9.007199254740993E+15\n", "", "dtype=i64"),
        ("loss\nabout 2.5\n1.5\n", "", "line 2: `about` is not a number"),
        ("about 2.5\n1.5\n", "", "line 1: `about` is not a number"),
        ("loss\n<0.001\n1.5\n", "", "line 2: `<0.001` is not a number"),
        ("a,b\n,\n3,4\n", "", "line 2: every cell is empty"),
        ("Report,\n,\n1,2\n,\n3,4\n", "", "line 4: every cell is empty"),
        ("1\n300\n", "u8", "line 2: `300` is not a value of u8"),
        ("1.5\n", "i32", "`1.5` is not a value of i32"),
        ("1e999999999\n", "i32", "is not a value of i32"),
        ("1,234\t2\n", "", "decimals or thousands"),
        ("1.234;2\n", "", "decimals or thousands"),
        ("0,5;2.5\n", "", "`2.5` is not a number"),
        ("loss\n1,5\n2,25\n", "", "decimal comma"),
        ("1,05\n2,25\n", "", "decimal comma"),
        ("0,1\n0.5,1.5\n", "", "numbers of the columns"),
        ("1,2\n,\n3,4\n", "", "line 2: every cell is empty"),
        ("a,b\n", "", "no numbers"),
        ("loss,b\n1,2\n", 'columns="los"', "did you mean `loss`"),
        ("1,2\n".encode("utf-16"), "", "UTF-16"),
        ("1,2\n", "offset=1", "does not apply"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(refusal, text, options, cause):
    assert cause in load(refusal, text, options)


def test_a_late_row_decides_the_dtype_and_is_named_in_errors(run, refusal):
    rows = "-0,1,2\n" * 7000
    got = load(run, rows + "0.5,1,2\n").values()
    assert (got.shape, got[-1, 0], np.signbit(got[0, 0])) == ((7001, 3), 0.5, True)
    assert "line 7001: `x`" in load(refusal, rows + "x,1,2\n")


@pytest.mark.parametrize("name", ["bf16", "f32", "f64", "f8e4m3", "i64", "u64", "bool"])
@pytest.mark.parametrize(("suffix", "delimiter"), [("csv", ","), ("tsv", "\t"), ("txt", " ")])
def test_saved_text_has_exact_values(run, name, suffix, delimiter):
    dtype = dtypes.named(name)
    words = np.random.default_rng(0).integers(0, 256, (20, 3 * dtype.itemsize), np.uint8)
    words = words.view(dtypes.unsigned(dtype).storage)
    x = run("x = w > 99; x" if name == "bool" else f"x = bitcast(w, {name}); x", w=words)
    run(f'save("x.{suffix}", x); assert_equal(load("x.{suffix}", {name}), x)')
    theirs = np.loadtxt(
        f"x.{suffix}",
        float if dtype.is_float else name[0] + "8" if name != "bool" else int,
        delimiter=delimiter,
    )
    np.testing.assert_array_equal(theirs, x.values())


def test_rows_that_straddle_pieces(run):
    x = (np.arange(PIECE // 3 * 3 + 6) % 10).astype("u1").reshape(-1, 3)
    run('save("x.csv", x)', x=x)
    assert np.array_equal(np.loadtxt("x.csv", "u1", delimiter=","), x)


def test_shapes_that_text_cannot_hold(refusal):
    assert "reshape" in refusal('save("x.csv", zeros((2, 2, 2)))')
    assert "(0,)" in refusal('save("x.csv", zeros(0))')
