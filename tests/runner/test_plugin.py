"""The plugin as users get it: through its entry point, in a pytest of their own."""

import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest


@pytest.fixture
def run_pytest(write):
    write("pytest.ini", "[pytest]\naddopts = --strict-markers\n")

    def run(*arguments):
        command = [sys.executable, "-m", "pytest", "-p", "tensorsh", "--junitxml=out.xml"]
        env = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        done = subprocess.run([*command, *arguments], capture_output=True, text=True, env=env)
        results = {
            f"{case.get('classname')}::{case.get('name')}": [child.tag for child in case]
            for case in ElementTree.parse("out.xml").iter("testcase")
        }
        return done, results

    return run


def test_one_item_for_each_device_and_mode(write, run_pytest):
    write("test_good.tsh", "assert f16(0.1) != f32(0.1)")
    write("test_bad.tsh", ":mode\nassert 1 == 2")
    write("library.tsh", "assert False")
    # A project's own options may have the names that come to mind first.
    write(
        "conftest.py",
        "def pytest_addoption(parser):\n for x in ('--device', '--mode'): parser.addoption(x)",
    )
    done, results = run_pytest("-rs")
    assert results == {
        f"test_{name}.tsh::{device}-{mode}": outcome if device == "cpu" else ["skipped"]
        for name, outcome in (("good", []), ("bad", ["failure"]))
        for device in ("cpu", "gpu")
        for mode in ("pynative", "graph")
    }
    assert "test_bad.tsh:2:8: error: assertion failed\n  assert 1 == 2\n" in done.stdout
    assert "-\npynative\n" in done.stdout and "-\ngraph\n" in done.stdout
    assert ".py" not in done.stdout
    skips = [line for line in done.stdout.splitlines() if line.startswith("SKIPPED")]
    assert skips and all(re.search("GPU|CUDA|CuPy", line) for line in skips)


def test_a_named_file_with_options_and_the_marker(write, run_pytest):
    write("check.tsh", "assert True")
    options = ["--tensorsh-device=cpu", "--tensorsh-mode=graph", "-m", "tensorsh"]
    done, results = run_pytest("check.tsh", *options)
    assert (done.returncode, results) == (0, {"check.tsh::cpu-graph": []})


def test_a_device_that_is_asked_for_is_not_skipped(write, run_pytest):
    write("test_a.tsh", "assert True")
    done, _ = run_pytest("--tensorsh-device=ascend")
    assert done.returncode == pytest.ExitCode.INTERRUPTED
    assert "unknown device `ascend`" in done.stdout
    assert ".py" not in done.stdout


def test_an_unrelated_run_imports_next_to_nothing(write, run_pytest):
    write(
        "test_other.py",
        """import sys
def test_modules():
    assert "numpy" not in sys.modules
    ours = {name for name in sys.modules if name.startswith("tensorsh")}
    core = {f"tensorsh.core.{name}" for name in ("errors", "services", "source", "text")}
    assert ours == {"tensorsh", "tensorsh.core", "tensorsh.pytest_plugin", *core}
""",
    )
    done, results = run_pytest()
    assert results == {"test_other::test_modules": []}, done.stdout


def test_a_failed_verdict_is_shown_in_full(write, run_pytest):
    write(
        "test_kernel.py",
        """import tensorsh as ts
def test_exp():
    x = ts.f32(ts.linspace(0, 1, 50))
    assert ts.verify(ts.exp(x) * 1.01, ts.exp, x)
""",
    )
    done, _ = run_pytest()
    assert re.search(r"- tensorsh -+\nbug: .*\nrelative L2 +0.01\n", done.stdout), done.stdout
