"""The worker: `python adapters ADAPTER DEVICE` answers pickled requests until its input ends."""

from __future__ import annotations

import os
import pickle
import re
import resource
import sys
import threading
import time
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any

PROTOCOL = 4


def main(name: str, device: str) -> None:
    # Frameworks print. That goes to the log, and the real output is kept for answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash is an answer, not a core dump.

    def answer(kind: str, content: Any) -> None:
        pickle.dump((kind, content), answers, PROTOCOL)
        answers.flush()

    try:
        adapter = _import(name)
        answer("started", str(adapter.start(device)))
    except Exception as error:
        answer("error", _describe(error))
        return
    with suppress(EOFError):
        while True:
            answer(*_serve(adapter, device, **pickle.load(sys.stdin.buffer)))


def _import(name: str) -> ModuleType:
    """A module of this package, without tensorsh around it."""
    if "adapters" not in sys.modules:
        package = sys.modules["adapters"] = ModuleType("adapters")
        package.__path__ = [os.path.dirname(os.path.abspath(__file__))]
    return import_module(f"adapters.{name}")


def _serve(
    adapter: ModuleType, device: str, program: Any, inputs: list[Any], dtypes: list[str], mode: str
) -> tuple[str, Any]:
    try:
        for dtype in dtypes:
            if not adapter.has_dtype(dtype):
                return "no dtype", dtype
        arrays = [_import("common").Array(*x) for x in inputs]
        return "done", [tuple(x) for x in adapter.run(program, arrays, mode, device)]
    except Exception as error:
        return "error", _describe(error)


def _describe(error: BaseException) -> str:
    """The framework's message on one line, without the C++ places and stacks around it."""
    if isinstance(error, SystemError) and error.__cause__:  # An extension has mislaid the error.
        error = error.__cause__
    text = str(error).partition("- C++ Call Stack")[0].partition("Set TORCHDYNAMO_VERBOSE")[0]
    text = text.partition("- Framework Unexpected")[0] or text
    text = re.sub(
        r"(Exception from|Check '.*' failed at) \S+:\d+:|-{5,}|- Kernel select failed:", "", text
    )
    text = re.split("The supported data types are|, Please confirm whether", text)[0]
    text = re.sub(r"Non-zero status code .* Status Message: (\S+:\d+ \S+ )?", "", text)
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |/onnxruntime_src/\S+ .*?\) ", "", text)
    return f"{type(error).__name__}: {' '.join(text.split())}"


def _leave_with_parent() -> None:
    """A hung framework never reads that its input has ended."""
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
