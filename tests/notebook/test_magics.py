import numpy as np
import pytest

from tensorsh import Tensor, TensorshError

pytestmark = pytest.mark.usefixtures("shell")


def test_a_cell_shows_each_expression_as_text_and_html(run):
    cell = run("%%tensor\nx = 2\nx + 1\nNone\nf32\n'<b>'")
    assert cell.texts == ["3", "f32", "'<b>'"]
    assert all(bundle.keys() == {"text/plain", "text/html"} for bundle in cell.outputs)


def test_print_is_a_stream_unless_it_holds_a_report(run):
    cell = run("%%tensor\nfor i in range(2): print('row', i)\nprint(finfo(f16))")
    assert cell.stdout == "row 0\nrow 1\n"
    assert ["65504" in bundle["text/html"] for bundle in cell.outputs] == [True]


def test_a_line_gives_its_last_value_and_shows_the_others(shell, run):
    cell = run("y = %tensor 1; print(2); 3; f16([0.1])")
    assert (cell.texts, cell.stdout) == (["1", "3"], "2\n")
    assert np.asarray(shell.user_ns["y"]).tobytes() == np.float16([0.1]).tobytes()


def test_print_on_a_line_shows_once(run):
    cell = run("%tensor print(1)")
    assert (cell.outputs, cell.stdout) == ([], "1\n")


def test_a_line_is_not_expanded_as_python_or_taken_for_options(run, read):
    run("o = 3; a = 1")
    assert read('"$a {a}"') == "$a {a}"
    assert (read("-o"), read("--o"), read("[1, 2] * 2")) == (-3, 3, [2, 4])


@pytest.mark.parametrize("line", ["-o a,b", "-o a, b  # both", "-o a -o b", "-o=a,b --mode graph"])
def test_variables_are_handed_back(shell, run, line):
    run(f"%%tensor {line}\na = u8([1, 2])\nb = 0.5\nc = 1")
    a = shell.user_ns["a"]
    assert isinstance(a, Tensor) and np.asarray(a).dtype == np.uint8
    assert (a.tolist(), shell.user_ns["b"], "c" in shell.user_ns) == ([1, 2], 0.5, False)


@pytest.mark.parametrize("rest", ["", "\ntotal = 2\nassert False"])
def test_a_cell_that_fails_hands_nothing_back(shell, attempt, read, rest):
    assert attempt(f"%%tensor -o a,total\na = 1{rest}").error
    assert "a" not in shell.user_ns
    assert read("a") == 1


@pytest.mark.parametrize("quote", ["", "'"])
@pytest.mark.parametrize("arithmetic", ["h100-sync", 'arithmetic("ada", promote=128)'])
def test_an_arithmetic_for_one_cell(run, quote, arithmetic):
    cell = f"%%tensor --arithmetic {quote}{arithmetic}{quote} --mode graph\n:arithmetic"
    assert run(cell).texts == [arithmetic]
    assert run("%%tensor\n:arithmetic").texts == ["exact"]


def test_options_last_for_one_input_and_commands_for_good(run, attempt):
    assert run("%%tensor --mode graph --device cpu\n:mode\n:device").texts == ["graph", "cpu"]
    assert run("page = %tensor --mode=graph :mode", "display(page)").texts == ["graph"]
    assert attempt("%%tensor --mode graph\nassert False").error
    assert run("%%tensor\n:mode").texts == ["pynative"]
    assert run("%%tensor\n:mode graph", "%%tensor\n:mode").texts == ["graph"]


def test_set_applies_to_a_value_that_python_shows(run):
    cell = run("%tensor :set digits 3", "y = %tensor --device cpu f32([pi])", "display(y)")
    assert cell.texts[0].startswith("f32([3.14])")
    assert "> 3.14 <" in cell.outputs[0]["text/html"]


def test_save_writes_a_script_that_replays(run, attempt, session, tmp_path):
    run("%%tensor\nx = 20")
    attempt("%tensor x = nope")
    run("%tensor x += 1", "%tensor :save work.tsh")
    assert session.eval((tmp_path / "work.tsh").read_text() + "\nx") == 21


def test_a_terminal_gets_no_html(shell, run):
    shell.display_formatter.active_types = ["text/plain"]
    assert run("%%tensor\n1").outputs == [{"text/plain": "1"}]


def test_an_error_is_short_and_counts_lines_as_the_cell_does(run, attempt):
    run("%%tensor\nf(x) = x @ x")
    cell = attempt("%%tensor\n1\nf(ones((2, 3)))\n2")
    first, source, _, call, *_ = cell.stdout.splitlines()
    assert first.startswith("In[1]:2:8: error: ") and "(2, 3)" in first
    assert (source, call) == ("  f(x) = x @ x", "called from In[2]:3:1: f(ones((2, 3)))")
    assert cell.texts == ["1"]
    assert isinstance(cell.error, TensorshError)


@pytest.mark.parametrize(
    ("source", "cause", "hint"),
    [
        ("%tensor", "needs code", ":help"),
        ("%%tensor --devise cpu\n1", "unknown option `--devise`", "`--device`"),
        ("%%tensor --mode\n1", "`--mode` needs a value", "[--mode MODE]"),
        ("%%tensor -o\n1", "`-o` needs a value", "-o NAME"),
        ("%%tensor x = 1\nx", "only options", "next line"),
        ("%%tensor --mode fast\n1", "unknown mode `fast`", "pynative"),
        ("%%tensor --device ascend\n1", "unknown device `ascend`", "gpu"),
        ("%%tensor -o totl\ntotal = 1", "`totl`", "`total`"),
        ("%tensor np.exp(1)", "unknown name `np`", "no prefix"),
        ("%tensor weigths * 2", "unknown name `weigths`", "`weights`"),
        ("%tensor weights(2)", "unknown function `weights`", "cannot be called"),
        ("%tensor config", "unknown name `config`", "a Python set"),
        ("%tensor days", "datetime64", "f32"),
    ],
)
def test_mistakes_get_a_cause_and_a_hint(run, attempt, source, cause, hint):
    run("weights = np.ones(2); days = np.ones(2, 'M8[D]'); config = set()")
    cell = attempt(source)
    assert cause in cell.error.cause and hint in cell.error.hint
    assert "Traceback" not in cell.stdout and not cell.outputs


@pytest.mark.parametrize(
    ("source", "place"),
    [
        ("a = 1\nb = 2\n%tensor nope", "In[1]:3:"),
        ("\n\nif False:\n    %tensor nope\ny = %tensor nope", "In[1]:5:"),
        ("%tensor 1 + \\\n  2\n%tensor nope", "In[1]:3:"),
        ("%%time\na = 1\n%tensor nope", "In[1]:3:"),
        ("a = 1\n%tensor 1 +", "In[1]:2:"),
        ("\n%%tensor\n1\nnope", "In[1]:4:"),
        ("\n%%tensor --nope\n1", "In[1]:2:"),
    ],
)
def test_an_error_names_the_line_as_it_was_typed(attempt, source, place):
    assert attempt(source).error.span.place.startswith(place)


def test_an_error_in_a_python_function_names_the_cell_that_defines_it(run, attempt):
    run("def f():\n    %tensor nope")
    assert attempt("f()").error.span.place.startswith("In[1]:2:")


def test_a_bare_help_points_to_the_command(attempt):
    assert "`:help NAME`" in attempt("%%tensor\nhelp").error.hint
