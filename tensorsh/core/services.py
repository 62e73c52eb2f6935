"""The few calls from a lower layer to a higher one, such as the one that renders a `repr`.

`tensorsh/__init__.py` names the module of each, which is imported on first use.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import Any, Literal

Service = Literal[
    "to_text",
    "to_html",
    "collection_from_dict",
    "default_context",
    "augmented",
    "enter",
    "call_from_python",
    "method_named",
    "method_names",
]

MODULES: dict[Service, str] = {}


@cache
def service(name: Service) -> Any:
    return getattr(import_module(MODULES[name]), name)
