"""Packages that come with an optional extra."""

from importlib import import_module
from typing import Any

from tensorsh.core.errors import TensorshError


def extra(module: str, name: str, purpose: str) -> Any:
    """A module that comes with the optional extra of this name."""
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise TensorshError(
            f"{purpose} needs the {package} package",
            f"run `pip install {package}`, or install tensorsh with its `{name}` extra",
        ) from None
