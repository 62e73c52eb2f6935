"""f-strings, unpacking, `zip` and `enumerate`, with Python as the reference."""

import pytest
from pygments import token

from tensorsh import TensorshError
from tensorsh.core.phrases import did_you_mean
from tensorsh.language.completion import complete
from tensorsh.language.syntax.highlight import TensorshLexer

SETUP = "x = 1234.5678; n = 3; s = 'ab'; shape = (2, 3, 4)"


@pytest.mark.parametrize(
    "source",
    [
        'f"{x} {x:.2f} {x:12,.1f} {x:+.2e} {n:03d} {n:#x} {s:*^6}|{x:.{n}f}|{n / 4:.0%}"',
        "f\"{{{n}}} {{}} {n != 3} {n == 3} {shape[1:]} {shape[-1]:>{n}} {'}:'} {n, n}\"",
        'f"{n=} { n + 1 = } {s=} {x=:.1f} {s!r:>6} {s!s}"',
        r'''f"a\t{n}" "{n}" rf"\t{n}" F'{f"{n:02}":>4}' f"" f"""{n}"!"""''',
        "(*shape, 1), [0, *shape[1:], *range(2)], (*s,), (*(), *[])",
        "*shape, n",
        "len(range(*shape[:2])), shape[::-1][0]",
        "[*zip(shape, s)], [*zip()], [*zip(range(10**12), shape, shape)]",
        "[*enumerate(s)], [*enumerate(shape, start=1)], [*zip(*zip(shape, shape), strict=True)]",
    ],
)
def test_an_expression(session, source):
    namespace = {}
    exec(SETUP, namespace)
    assert session.eval(f"{SETUP}; {source}") == eval(f"({source})", namespace)


def test_unpacking_into_names(session):
    assert session.eval("*lead, d = 2, 3, 4; a, *none, b = 5, 6; lead, d, none, b") == (
        (2, 3),
        4,
        (),
        6,
    )


def test_tensors(session):
    source = """
x = f32([[1, 2], [3, 4]]); text = ""
for i, (row, t) in enumerate(zip(x, (f16, bf16))):
    text += f"{i} {t:5}{t(row.sum() / 7):.4f} {row[:1]:.1f} {row};"
text, zeros((*x.shape, 1)).shape, x[*(1, 0)].item()
"""
    text = "0 f16  0.4285 1.0 f32([1.0, 2.0]);1 bf16 1.0000 3.0 f32([3.0, 4.0]);"
    got, *others = session.eval(source)
    assert (got.replace(f"  # on {session.device}", ""), *others) == (text, (2, 2, 1), 3)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        *((x, "braces") for x in ('f"{1"', 'f"1}"', 'f"{1!x}"', 'f"{1:{2:{3}}}"')),
        ('f"{ }"', "empty"),
        ('f"{1 2}"', "expected `}`"),
        ('f"{1.5:d}"', "cannot format"),
        ('f"{ones(2):.2f}"', "cannot format"),
        ('f"{1:99999999999}"', "limit"),
        ("(*(1, 2))", "unpacks only"),
        ("x = *(1, 2)", "unpacks only"),
        ("[*1]", "no items"),
        ("[*range(10**12)]", "limit"),
        ("enumerate(range(10**12))", "limit"),
        ("zip((1, 2), (1,), strict=True)", "lengths 2 and 1"),
        ("*a, *b = 1, 2", "only one"),
        ("a, *b, c = (1,)", "at least 2"),
    ],
)
def test_errors(session, source, message):
    with pytest.raises(TensorshError, match=message):
        session.eval(source)


def test_the_code_in_an_f_string_is_highlighted_at_every_keystroke():
    text = 'f"a {exp(1):.{n}f} {{b}}"'
    for end in range(len(text) + 1):
        found = list(TensorshLexer().get_tokens_unprocessed(text[:end]))
        assert "".join(word for _, _, word in found) == text[:end]
    code = [word for _, kind, word in found if kind is not token.String]
    assert code == ["exp", "(", "1", ")", "n"]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [('f"a {wei', True), ("zeros((*wei", True), ('f"{1:{wei', True), ('f"{1} wei', False)],
)
def test_completion(session, typed, offered):
    session.run("weights = 1")
    found = [(s.text, s.start) for s in complete(session, typed, len(typed))]
    assert found == [("weights", len(typed) - 3)] * offered


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        *(("sotfmax", "softmax"), ("sqr", "sqrt"), ("SUM", "sum"), ("trnaspoze", "transpose")),
        *((word, None) for word in ("grad", "sigma", "transform", "y", "softmin")),
    ],
)
def test_a_hint_is_a_likely_typo(typed, hint):
    names = ["rand", "softmax", "sqrt", "sum", "transpose", "sigmoid", "x"]
    assert did_you_mean(typed, names) == (hint and f"did you mean `{hint}`?")
