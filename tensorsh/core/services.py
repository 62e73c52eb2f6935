"""The few things that a value asks of the layers above it, such as its own text.

The package's root says where each is, and it is imported when it is first wanted.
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
