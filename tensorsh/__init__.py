"""A shell, notebook magic and script runner for tensor ops."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tensorsh.core import services
from tensorsh.core.errors import TensorshError

if TYPE_CHECKING:
    from tensorsh.ir.tensor import Tensor
    from tensorsh.language.session import Session, evaluate
    from tensorsh.magics import load_ipython_extension

__all__ = ["Session", "Tensor", "TensorshError", "evaluate", "load_ipython_extension"]
__version__ = "0.1.0"

services.MODULES.update(
    {
        "to_text": "tensorsh.render",
        "to_html": "tensorsh.render",
        "default_context": "tensorsh.language.builtins.table",
    }
)

# These need NumPy, which `tensorsh ls` and the pytest plugin should not have to wait for.
_HOMES = {
    "Session": "language.session",
    "evaluate": "language.session",
    "Tensor": "ir.tensor",
    "load_ipython_extension": "magics",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tensorsh' has no attribute {name!r}")
    return getattr(import_module(f"tensorsh.{_HOMES[name]}"), name)
