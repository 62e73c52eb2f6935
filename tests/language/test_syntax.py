"""The parser against Python's own, and against any text at all."""

import ast

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorsh
from tensorsh.core.errors import IncompleteInput, TensorshError
from tensorsh.core.source import Source
from tensorsh.language.syntax import tree
from tensorsh.language.syntax.lexer import scan
from tensorsh.language.syntax.parser import parse

BINARY = ["+", "-", "*", "/", "//", "%", "**", "@", "&", "|", "^", "<<", ">>", "<", "<=", "=="]
BINARY += ["!=", "and", "or", "in", "not in", "is", "is not"]


def grow(inner):
    return st.one_of(
        st.tuples(inner, st.sampled_from(BINARY), inner).map(" ".join),
        st.tuples(st.sampled_from(["-", "+", "~", "not "]), inner).map("".join),
        st.tuples(inner, inner, inner).map(lambda x: "{} if {} else {}".format(*x)),
        inner.map("({})".format),
        inner.map("a[{}]".format),
        inner.map("a.f({})".format),
    )


def bracketed(node):
    """Python source with brackets that leave no doubt how the tree groups."""
    match node:
        case tree.Name():
            return node.name
        case tree.Unary():
            return f"({node.operator} {bracketed(node.operand)})"
        case tree.Arithmetic() | tree.Comparison():
            text, nests = bracketed(node.first), isinstance(node, tree.Arithmetic)
            for link in node.links:
                text = f"{text} {link.operator} {bracketed(link.operand)}"
                text = f"({text})" if nests else text
            return f"({text})"
        case tree.Logic():
            return f"({f' {node.operator} '.join(map(bracketed, node.operands))})"
        case tree.Conditional():
            return "({1} if {0} else {2})".format(*map(bracketed, node[1:]))
        case tree.Subscript():
            return f"{bracketed(node.owner)}[{bracketed(node.key)}]"
    return f"{bracketed(node.callee.owner)}.f({bracketed(node.arguments[0])})"


@settings(max_examples=600)
@given(st.recursive(st.sampled_from("abc"), grow, max_leaves=8))
def test_precedence_is_pythons(text):
    try:
        want = ast.dump(ast.parse(text))
    except SyntaxError:
        with pytest.raises(TensorshError):
            parse(Source(text))
        return
    (statement,) = parse(Source(text))
    assert ast.dump(ast.parse(bracketed(statement.value))) == want


PIECES = [
    *BINARY,
    *"()[],:;.=?#\\\"'\n\t ",
    "\n    ",
    "...",
    "->",
    "+=",
    "x",
    "f",
    "f32",
    "1",
    "0x",
    "1e",
]
PIECES += [
    "def ",
    "if ",
    "elif ",
    "else",
    "for ",
    "return ",
    "assert ",
    "break",
    "not ",
    ":mode",
    '"""',
]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(PIECES) | st.characters(), max_size=14).map("".join))
def test_any_text_parses_or_is_an_error_with_a_place(text):
    source = Source(text)
    assert "".join(token.text for token in scan(source.text)) == source.text
    try:
        parse(source)
    except TensorshError as error:
        assert str(error).startswith("<input>:")


SCRIPT = (
    'def f(x):\n    if x > 1:\n        return [x,\n  2]\n    return "é"\n\nf(2)[0] + len(f(0))\n'
)


@pytest.mark.parametrize(
    "text",
    [
        SCRIPT,
        "\ufeff" + SCRIPT.replace("\n", "\r\n"),
        SCRIPT.replace("\n", "\r"),
        SCRIPT.replace("    ", "\t"),
        SCRIPT.replace(" ", "\xa0"),
        SCRIPT.replace("\n", "  # note\n  \n"),
        "#!/usr/bin/env tensorsh\n" + SCRIPT.rstrip(),
        "".join(f"   {line}\n" for line in SCRIPT.splitlines()),
    ],
)
def test_a_script_runs_however_it_was_saved(text):
    assert tensorsh.evaluate(text) == 3


@pytest.mark.parametrize("text", ["f(1,", "x = [[1],\n[2]", "def f(x):", "if x:\n  for i in y:\n"])
def test_unfinished_input_is_told_from_wrong_input(text):
    with pytest.raises(IncompleteInput):
        parse(Source(text))
    with pytest.raises(TensorshError) as caught:
        parse(Source(f"{text}\n) )"))
    assert not isinstance(caught.value, IncompleteInput)
