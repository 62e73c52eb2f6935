"""The table of built-in names: every record in the modules below."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import cache
from importlib import import_module

from tensorsh.ir.op import Definition
from tensorsh.kernels import open_device
from tensorsh.render import to_text
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import Builtin, builtin_of
from tensorsh.runtime.runtime import Runtime

# They are imported in this order until a name is found, which keeps start-up short. Those that end
# in the same name make one topic.
MODULES = (
    "ops.arithmetic",
    "ops.comparisons",
    "ops.creation",
    "ops.conversions",
    "language.builtins.basics",
    "ops.elementary",
    "ops.floats",
    "ops.reductions",
    "ops.indexing",
    "ops.shapes",
    "ops.networks",
    "ops.normalization",
    "ops.products",
    "ops.order",
    "ops.scatter",
    "ops.scans",
    "ops.diagonals",
    "ops.complex_numbers",
    "ops.gradients",
    "language.builtins.gradients",
    "language.builtins.floats",
    "language.builtins.indexing",
    "language.builtins.order",
    "language.builtins.products",
    "language.builtins.random",
    "language.builtins.files",
    "ops.checks",
    "language.builtins.checks",
    "language.builtins.verdicts",
    "language.builtins.diagnosis",
    "ops.layers.convolution",
    "ops.layers.pooling",
    "ops.layers.interpolation",
    "ops.layers.normalization",
    "ops.layers.attention",
    "ops.layers.losses",
    "language.builtins.losses",
    "ops.linear_algebra",
    "ops.fourier",
    "ops.quantization",
    "language.builtins.quantization",
    "language.builtins.plots",
    "language.builtins.frameworks",
    "language.builtins.models",
    "language.builtins.locating",
)

_found: dict[str, Builtin | None] = {}
_threads = threading.local()


@cache
def defined_in(module: str) -> dict[str, Builtin]:
    """A module's own built-ins, by each of their names."""
    home = import_module(f"tensorsh.{module}")
    return {
        name: builtin_of(record)
        for record in vars(home).values()
        if isinstance(record, Definition) and record.function.__module__ == home.__name__
        for name in (record.name, *record.aliases)
    }


def find(name: str) -> Builtin | None:
    if name not in _found:
        tables = map(defined_in, MODULES)
        _found[name] = next((table[name] for table in tables if name in table), None)
    return _found[name]


def everything() -> Mapping[str, Builtin]:
    """Every built-in that the language has a name for, by each of its names."""
    tables = map(defined_in, MODULES)
    return {name: x for table in tables for name, x in table.items() if x.definition.listed}


def topic_of(module: str) -> str:
    return module.rpartition(".")[2]


def default_context() -> Context:
    """Where this thread's Python code runs its ops, outside any session."""
    if not hasattr(_threads, "context"):
        runtime = Runtime(open_device("cpu"))
        _threads.context = Context(runtime, lambda value: print(to_text(value)), find)
    context: Context = _threads.context
    return context
