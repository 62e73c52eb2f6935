import sys
from typing import NamedTuple

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config


class Cell(NamedTuple):
    error: BaseException | None
    stdout: str
    stderr: str
    outputs: list[dict]

    @property
    def texts(self):
        return [bundle["text/plain"] for bundle in self.outputs]


@pytest.fixture
def shell(tmp_path, monkeypatch, device):
    """IPython in this process, with the extension loaded."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # IPython replaces it.
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.run_cell(
        f"import numpy as np\n%load_ext tensorsh\n%tensor :device {device}"
    ).raise_error()
    yield shell
    InteractiveShell.clear_instance()


@pytest.fixture
def attempt(shell):
    def attempt(source):
        with capture_output() as captured:
            done = shell.run_cell(source, store_history=True)
        outputs = [output.data for output in captured.outputs]
        error = done.error_before_exec or done.error_in_exec
        return Cell(error, captured.stdout, captured.stderr, outputs)

    return attempt


@pytest.fixture
def run(attempt):
    """Runs cells that must succeed, and gives the last."""

    def run(*sources):
        for source in sources:
            cell = attempt(source)
            assert cell.error is None, cell.stdout
        return cell

    return run


@pytest.fixture
def read(shell, run):
    """What tensorsh makes of an expression now, as Python's lists and numbers."""

    def read(expression):
        run(f"answer = %tensor {expression}")
        return np.asarray(shell.user_ns.pop("answer")).tolist()

    return read
