"""Tensor ops that are right on every edge, and tools that find out why a number is wrong."""

# Type checkers read __init__.pyi, which docs/make_stubs.py writes.

from importlib import import_module as _import

from tensorsh.core import services as _services
from tensorsh.core.errors import AssertionFailure, TensorshError

__version__ = "0.1.0"

_services.MODULES.update(
    {
        "to_text": "tensorsh.render",
        "to_html": "tensorsh.render",
        "collection_from_dict": "tensorsh.files.given",
        "default_context": "tensorsh.language.builtins.table",
        "augmented": "tensorsh.language.builtins.semantics.operators",
        "enter": "tensorsh.api.calls",
        "call_from_python": "tensorsh.api.calls",
        "method_names": "tensorsh.api.names",
        "method_named": "tensorsh.api.names",
    }
)

# These need NumPy, which `tensorsh ls` and the pytest plugin should not have to wait for.
_HOMES = {
    "Arithmetic": "core.arithmetic",
    "DType": "core.dtypes",
    "Report": "core.shown",
    "Session": "language.session",
    "Tensor": "ir.tensor",
    "Tensors": "runtime.interop",
    "evaluate": "language.session",
    "foreign": "api.extras",
    "load_ipython_extension": "magics",
    "using": "api.extras",
}

__all__ = ["AssertionFailure", "TensorshError", *_HOMES]


def __getattr__(name):
    if name in _HOMES:
        found = getattr(_import(f"tensorsh.{_HOMES[name]}"), name)
    elif name.startswith("_") or _is_module(name):  # `from tensorsh import files` asks here first.
        raise AttributeError(f"module 'tensorsh' has no attribute {name!r}")
    else:
        found = _import("tensorsh.api.names").named(name)
    globals()[name] = found
    return found


def __dir__():
    return [*__all__, "__version__", *_import("tensorsh.api.names").all_names()]


def _is_module(name):
    return _import("importlib.machinery").PathFinder.find_spec(name, __path__) is not None
