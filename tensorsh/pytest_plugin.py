"""Collect `test_*.tsh` as pytest items, one for each device and mode.

pytest imports this in every run of every project, so NumPy waits until a script is found.
"""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from tensorsh.core.errors import TensorshError

if TYPE_CHECKING:
    from tensorsh.testing import Target

_TARGETS = pytest.StashKey[list["Target"]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("tensorsh").addoption
    add(
        "--tensorsh-device",
        action="append",
        default=[],
        metavar="DEVICE",
        help="run .tsh tests only on this device, which must be there; may be repeated",
    )
    add(
        "--tensorsh-mode",
        action="append",
        default=[],
        choices=["pynative", "eager", "graph"],
        help="run .tsh tests only in this mode",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "tensorsh: a .tsh script, on one device and in one mode")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    """Show in full a verdict that failed an `assert`, which pytest would cut to one line."""
    report = yield
    if report.failed and call.excinfo and call.excinfo.errisinstance(AssertionError):
        from tensorsh.core.shown import Report

        # pytest keeps the parts of a failed assertion among the frame's variables.
        values = call.excinfo.traceback[-1].locals.values()
        verdicts = {
            id(x): x for x in values if isinstance(x, Report) and not getattr(x, "ok", True)
        }
        report.sections += [("tensorsh", repr(x)) for x in verdicts.values()]
    return report


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> Script | None:
    if file_path.suffix.lower() != ".tsh":
        return None
    # As with Python files, one that is named on the command line needs no prefix.
    wanted = file_path.name.startswith("test_") or parent.session.isinitpath(file_path)
    return Script.from_parent(parent, path=file_path) if wanted else None


class Script(pytest.File):
    def collect(self) -> Iterator[Run]:
        for target in self._targets():
            item = Run.from_parent(self, name=f"{target.device}-{target.mode}", target=target)
            item.add_marker("tensorsh")
            if target.absent:
                item.add_marker(pytest.mark.skip(reason=target.absent))
            yield item

    def _targets(self) -> list[Target]:
        from tensorsh.testing import targets

        stash, option = self.config.stash, self.config.option
        if _TARGETS not in stash:
            try:
                stash[_TARGETS] = targets(option.tensorsh_device, option.tensorsh_mode)
            except TensorshError as error:
                raise self.CollectError(str(error)) from None
        return stash[_TARGETS]


class Run(pytest.Item):
    def __init__(self, *, target: Target, **node: Any) -> None:
        super().__init__(**node)
        self.target = target

    def runtest(self) -> None:
        from tensorsh.testing import run_test

        near = self.path.is_relative_to(os.getcwd())
        error, output = run_test(
            os.path.relpath(self.path) if near else str(self.path), self.target
        )
        if output:
            print(output)  # pytest captures it, and shows it with a failure or under -s.
        if error:
            pytest.fail(str(error), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.name} on {self.target.device} {self.target.mode}"
