"""Where an expression can run, and how a user names that: `torch.compile:cuda`."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Mapping
from importlib import import_module, util
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from tensorsh.core import arithmetic
from tensorsh.core.errors import TensorshError
from tensorsh.core.phrases import did_you_mean
from tensorsh.kernels import available_devices

TENSORSH = "tensorsh"
FRAMEWORKS = ("numpy", "torch", "jax", "onnxruntime", "openvino", "mindspore")

_ALIASES = {"pytorch": "torch", "xla": "jax", "ort": "onnxruntime"}
_OWN_MODES = {"pynative": True, "graph": True}
_DEFAULT_SECONDS = 60.0
_MOST_SECONDS = 1e6


class Target(NamedTuple):
    framework: str
    mode: str  # Empty for a framework that has only one.
    device: str
    arithmetic: str = ""  # With one, such as a card's, it is tensorsh under that name.

    def __str__(self) -> str:
        if self.arithmetic:
            return self.arithmetic
        mode = f".{self.mode}" if self.mode else ""
        return self.framework + mode + (f":{self.device}" if self.device != "cpu" else "")


class Settings(NamedTuple):
    """A command's options. What they leave open comes from the environment."""

    pythons: Mapping[str, str] = {}
    timeout: str | None = None

    @property
    def seconds(self) -> float:
        text = self.timeout or os.environ.get("TENSORSH_FRAMEWORK_TIMEOUT")
        try:
            seconds = float(text or _DEFAULT_SECONDS)
        except ValueError:
            seconds = math.nan
        if not 0 < seconds <= _MOST_SECONDS:
            raise TensorshError(
                f"the time limit must be over 0 and at most {_MOST_SECONDS:,.0f} s, not `{text}`",
                "set it with `--timeout` or TENSORSH_FRAMEWORK_TIMEOUT",
            )
        return seconds

    def python(self, framework: str) -> str | None:
        """The interpreter that has the framework, or None if none is known to."""
        named = self.pythons.get(framework) or os.environ.get(variable_for(framework))
        if not named:
            return sys.executable if util.find_spec(adapter_of(framework).PACKAGE) else None
        # Not resolved: an environment's interpreter is often a link to one outside it.
        path = Path(os.path.abspath(os.path.expanduser(named)))
        return str(path / "bin/python" if os.path.isdir(path) else path)


def variable_for(framework: str) -> str:
    return f"TENSORSH_{framework.upper()}_PYTHON"


def adapter_of(framework: str) -> ModuleType:
    return import_module(f"tensorsh.bridges.adapters.on_{framework}")


def takes_onnx(framework: str) -> bool:
    """Whether it runs an ONNX model. The others run Python source, which needs `IMPORTS`."""
    return not hasattr(adapter_of(framework), "IMPORTS")


def framework_named(
    name: str, choices: tuple[str, ...] = FRAMEWORKS, others: tuple[str, ...] = ()
) -> str:
    framework = _ALIASES.get(name.lower(), name.lower())
    if framework not in choices:
        hint = did_you_mean(name, (*choices, *others)) or f"the frameworks are {', '.join(choices)}"
        raise TensorshError(f"unknown framework `{name}`", hint)
    return framework


def targets_named(text: str) -> list[Target]:
    """The targets of `framework[.mode][:device]`. With no mode, that is each usual one."""
    if text.strip().lower() in arithmetic.NAMES:
        return [Target(TENSORSH, "graph", "cpu", text.strip().lower())]
    head, _, device = text.strip().partition(":")
    name, _, mode = head.partition(".")
    framework = framework_named(name, (TENSORSH, *FRAMEWORKS), arithmetic.NAMES)
    known = _OWN_MODES if framework == TENSORSH else adapter_of(framework).MODES
    if mode and mode not in known:
        hint = f"its modes are {' and '.join(known)}" if any(known) else "it has only one"
        raise TensorshError(f"{framework} has no mode `{mode}`", hint)
    if not device.isprintable():
        raise TensorshError(f"`{device}` cannot be the name of a device")
    modes = [mode] if mode else [mode for mode, usual in known.items() if usual]
    devices = [device] if device else available_devices() if framework == TENSORSH else ["cpu"]
    return [Target(framework, mode, device) for device in devices for mode in modes]
