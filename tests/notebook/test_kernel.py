"""The notebook as Jupyter runs it: in a real kernel, through its messages."""

import html
import re
import sys
from pathlib import Path

import nbformat
import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbconvert import HTMLExporter

ROOT = Path(__file__).parents[2]


class ThisPython(KernelManager):
    """Whatever kernels the user has installed, it starts the Python that runs the tests."""

    kernel_spec = KernelSpec(argv=[sys.executable, "-m", "ipykernel", "-f", "{connection_file}"])


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    manager = ThisPython(connection_file=str(folder / "connection.json"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(folder))
        manager.start_kernel(cwd=folder)
    yield manager
    manager.shutdown_kernel(now=True)


@pytest.fixture
def client(kernel):
    client = kernel.blocking_client()
    client.start_channels()
    client.wait_for_ready(timeout=60)
    setup = "%reset -f\n%reload_ext tensorsh\n%tensor :reset\n%tensor :set digits auto"
    assert client.execute_interactive(setup, timeout=60)["content"]["status"] == "ok"
    yield client
    client.stop_channels()


def notebook_of(*sources):
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(text) for text in sources])


def run_all(kernel, notebook):
    runner = NotebookClient(notebook, km=kernel, timeout=120)
    try:
        runner.execute()
    finally:
        runner.kc.stop_channels()
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


def test_values_arrive_in_order_as_text_and_html(kernel, client):
    _, cell, line, python = run_all(
        kernel,
        notebook_of(
            "import numpy as np\nx = np.float32([1, 2])",
            "%%tensor -o y --mode graph\nprint('first')\ny = x * 2\ny\nprint('last')",
            "%tensor y + 1",
            "np.asarray(y)",
        ),
    )
    first, shown, last = cell
    assert (first.text, last.text) == ("first\n", "last\n")
    assert shown.data["text/plain"] == "f32([2.0, 4.0])"
    assert "[1] = 4.0\n0 10000001 " in shown.data["text/html"]
    assert [output.output_type for output in line] == ["execute_result"]
    assert (
        line[0].data["text/plain"] == "f32([3.0, 5.0])" and "[1] = 5.0" in line[0].data["text/html"]
    )
    assert python[0].data["text/plain"] == "array([2., 4.], dtype=float32)"


def test_an_error_is_short_and_stops_run_all(kernel, client):
    notebook = notebook_of("%%tensor\nx = ones(2)\nx + ones(3)", "print('too far')")
    with pytest.raises(CellExecutionError):
        run_all(kernel, notebook)
    [error], rest = (cell.outputs for cell in notebook.cells)
    assert (error.ename, rest) == ("TensorshError", [])
    lines = "\n".join(error.traceback).splitlines()
    assert re.match(r"In\[\d+\]:3:1: error: .*\(2,\).*\(3,\)", lines[0])
    assert lines[1:3] == ["  x + ones(3)", "  ^^^^^^^^^^^"] and len(lines) <= 4


def test_tab(client):
    source = "%%tensor\nx = 1\ny = 2 * softpl"
    reply = client.complete(source, reply=True, timeout=60)["content"]
    assert [source[: reply["cursor_start"]] + text for text in reply["matches"]] == [f"{source}us"]


def test_tab_with_no_match_opens_no_menu(client):
    assert client.complete("%%tensor\nisinstan", reply=True, timeout=60)["content"]["matches"] == []


@pytest.mark.parametrize(
    ("marked", "start"),
    [
        ("%%tensor\ngelu(|", "gelu(x"),
        ("%%tensor\n1\nsum(|)", "sum(x"),
        ("%%tensor\nsum(ge|lu(1))", "gelu(x"),
        ("%%tensor\nsum(gelu(1), axi|", "sum(x"),
        ("%%tensor\nsum(f16(|", "f16(x) is a cast"),
        ("a = 1\ny = %tensor --mode graph w.softmax(|", "softmax(x"),
        ("%tensor twice(w|", "twice(x) = 2 * x"),
        ("%tensor w|", "f32[3]"),
        ("%tensor :ex|plain 1", ":explain"),
        ("%%tensor --mo|", "Run tensorsh code"),
        ("%tensor mish(|", "My own"),
        ("sum(|", "iterable"),
        ("%%tensor\nisinstance(|", None),
    ],
)
def test_shift_tab(client, marked, start):
    setup = "%tensor w = ones(3, f32); twice(x) = 2 * x\ndef mish(x): 'My own.'"
    client.execute_interactive(setup, timeout=60)
    code, cursor = marked.replace("|", ""), marked.index("|")
    reply = client.inspect(code, cursor, reply=True, timeout=60)["content"]
    assert start in reply["data"]["text/plain"] if start else not reply["found"]


@pytest.mark.parametrize(
    "code", ["topk(f32([1, 2, pi]), 2)", "pi", "pi, f16(pi)", "[ones(1), ones(2)]", "f16", "'a'"]
)
def test_a_line_shows_its_value_as_a_cell_does(kernel, client, code):
    cells = (
        "%tensor :set digits 3",
        f"%tensor {code}",
        f"%%tensor\n{code}",
        "np_pi = 3.14159\nnp_pi",
    )
    _, [line], [cell], [python] = run_all(kernel, notebook_of(*cells))
    assert line.data == cell.data and "3.141" not in line.data["text/plain"]
    assert python.data == {"text/plain": "3.14159"}


def test_a_tuple_of_tensors_is_shown_whole_in_a_later_cell(kernel, client):
    _, [later] = run_all(kernel, notebook_of("pair = %tensor i8([1]), i8([2])", "pair"))
    assert later.data["text/plain"] == "(i8([1]), i8([2]))" and "text/html" in later.data


def test_long_work_shows_a_bar_and_wipes_it(client):
    messages = []
    source = """from unittest.mock import patch
with patch("tensorsh.core.progress.QUIET_SECONDS", 0):
    report = %tensor sweep(abs, f32, exhaustive=True, low=1, high=2)"""
    reply = client.execute_interactive(source, output_hook=messages.append, timeout=60)
    assert reply["content"]["status"] == "ok"
    first, *_, last = (m for m in messages if m["msg_type"].endswith("display_data"))
    assert re.match(r"sweep abs: +\d+%", first["content"]["data"]["text/plain"])
    assert (last["msg_type"], last["content"]["data"]) == ("update_display_data", {})


def test_a_sanitised_export_keeps_pictures_and_columns_and_prints_no_markup(kernel, client):
    notebook = notebook_of(
        "%%tensor\nx = randn(64, 64)\nx\nhist(x)\ni8([[1, 20], [-3, 4]])\nquantize(x, i8)",
        "%tensor x, x",
        "y = %tensor plot(x[0])\ny",
    )
    run_all(kernel, notebook)
    page, _ = HTMLExporter(sanitize_html=True, exclude_input=True).from_notebook_node(notebook)
    body = page.partition("<main")[2].partition("</main>")[0]
    assert body.count('src="data:image/png') == 5
    text = html.unescape(re.sub(r"<[^>]*>", "", body.partition(">")[2]))
    assert not re.search(r"[<{}]|style", text)
    assert "0   1  20 \n1  -3   4" in text and re.search(r"bits each +8\S*  +\S+ KiB", text)


def test_the_stop_button_keeps_the_variables(kernel, client):
    def interrupt(message):
        if message["msg_type"] == "display_data":
            kernel.interrupt_kernel()

    source = "%%tensor\nn = 7\nn\nfor i in range(10**15): n += 1"
    reply = client.execute_interactive(source, output_hook=interrupt, timeout=60)["content"]
    assert (reply["ename"], len(reply["traceback"])) == ("KeyboardInterrupt", 1)
    assert run_all(kernel, notebook_of("%tensor n"))[0][0].data["text/plain"] == "7"


def test_the_example(kernel, client):
    notebook = nbformat.read(ROOT / "examples" / "notebook.ipynb", as_version=4)
    nbformat.validate(notebook)
    outputs = [output for cell in run_all(kernel, notebook) for output in cell]
    pages = [
        output.data["text/html"] for output in outputs if "text/html" in output.get("data", {})
    ]
    assert len(pages) > 5 and max(len(page.encode()) for page in pages) < 200_000
    assert not [output for output in outputs if output.get("name") == "stderr"]


def test_the_manual(kernel, client):
    cells = re.findall(r"```ipython\n(.*?)```", (ROOT / "docs" / "notebooks.md").read_text(), re.S)
    assert len(cells) > 5
    run_all(kernel, notebook_of(*cells))
