"""A tensor's methods. As in the language, `x.f(a)` is `f(x, a)`. methods.pyi lists them."""

from __future__ import annotations

from functools import partial
from typing import Any

from tensorsh.core.services import service


class Methods:
    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        method = partial(service("method_named")(name), self)
        method.__doc__ = method.func.__doc__
        return method
