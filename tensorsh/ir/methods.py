"""A tensor's methods. As in the language, `x.f(a)` is `f(x, a)`. methods.pyi lists them."""

from __future__ import annotations

from typing import Any

from tensorsh.core.services import service


class Methods:
    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        # Later calls find it on the class, as they would any other method.
        setattr(Methods, name, service("method_named")(name))
        return getattr(self, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *service("method_names")()]
