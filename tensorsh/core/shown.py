"""The bases of the values that show themselves to Python and Jupyter."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from tensorsh.core.errors import TensorshError
from tensorsh.core.services import service
from tensorsh.core.source import Span


class Shown:
    __slots__ = ()

    def __repr__(self) -> str:
        text: str = service("to_text")(self)
        return text

    def _repr_html_(self) -> str:
        html: str = service("to_html")(self)
        return html

    def _as_data(self) -> Any:
        """What stands for it in a report's `to_dict`."""
        return repr(self)


class Report(Shown):
    """A result made of named fields, which a script reads as `report.name`.

    The fields are the public attributes. `render` has a layout for each subclass that needs
    more than a list of them.
    """

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def to_dict(self) -> dict[str, Any]:
        """The fields as dicts, lists, numbers and strings, which `json.dumps` takes."""
        return {name: _data(value) for name, value in self.fields().items()}

    def _as_data(self) -> Any:
        return self.to_dict()

    def no_verdict(self) -> TensorshError:
        hint = f"test one of its fields, such as {', '.join(list(self.fields())[:6])}"
        return TensorshError("a report is neither true nor false", hint)


class Findings(Report):
    """A report with no verdict, on which an `assert` would otherwise always pass."""

    def __bool__(self) -> bool:
        raise self.no_verdict()


class Encoded(Report):
    """A tensor in another form, such as a quantised one. It has `shape`, `T` and `mT`."""


class Container(Shown):
    """A value that a script can index, measure with `len` and loop over, such as a checkpoint."""

    def item(self, runtime: Any, key: Any) -> Any:
        """`value[key]`. A tensor is made through the runtime, so that it is on the right device."""
        raise NotImplementedError

    def items(self, runtime: Any) -> Iterable[Any]:
        """What `for` goes through."""
        raise NotImplementedError

    def names(self) -> Mapping[str, str]:
        """The string keys, each with a few words on its value, for completion. It reads no data."""
        return {}

    def _as_data(self) -> Any:
        return dict(self.names())

    def __contains__(self, key: Any) -> bool:
        raise NotImplementedError

    def __len__(self) -> int:
        raise NotImplementedError


def _data(value: Any) -> Any:
    if isinstance(value, Shown):
        return value._as_data()
    if isinstance(value, Span):
        return {"place": value.place, "text": value.text}
    if isinstance(value, Mapping) or hasattr(value, "_asdict"):
        items = value if isinstance(value, Mapping) else value._asdict()
        return {str(key): _data(item) for key, item in items.items()}
    if isinstance(value, list | tuple | range):
        return [_data(item) for item in value]
    if hasattr(value, "tolist"):
        value = value.tolist()
        return _data(value) if isinstance(value, list | complex) else value
    return value if isinstance(value, int | float | str | None) else str(value)
