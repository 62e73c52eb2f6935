from hypothesis import given
from hypothesis import strategies as st
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from tensorsh.language.syntax.highlight import TensorshLexer


def test_pygments_finds_the_lexer():
    assert isinstance(get_lexer_by_name("tsh"), TensorshLexer)
    assert isinstance(get_lexer_for_filename("model.tsh"), TensorshLexer)


def test_each_kind_of_token():
    source = 'if not x: print(bf16(0x1.8p3) @ nan, "a#")  # why\n:time exp(y)'
    kinds = {text: kind for kind, text in TensorshLexer().get_tokens(source)}
    expected = {
        "if": Keyword,
        "not": Operator.Word,
        "x": Name,
        "bf16": Keyword.Type,
        "0x1.8p3": Number,
        "@": Operator,
        "nan": Keyword.Constant,
        '"a#"': String,
        "# why": Comment.Single,
        ":time": Name.Decorator,
        "exp": Name.Function,
    }
    assert {text: kinds[text] for text in expected} == expected


@given(st.text(" \n:#\"'\\([x1.é$"))
def test_every_character_is_kept_in_its_place(text):
    tokens = list(TensorshLexer().get_tokens_unprocessed(text))
    assert "".join(part for _, _, part in tokens) == text
    assert all(text.startswith(part, at) for at, _, part in tokens)
