"""How sums and products accumulate."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Literal

from tensorsh.core.dtypes import DType, f16, f32
from tensorsh.core.errors import TensorshError
from tensorsh.core.phrases import did_you_mean
from tensorsh.core.tensor_cores import ALIASES, CARDS

NAMES = ("exact", "native", *CARDS, *ALIASES)
Order = Literal["serial", "pairwise"] | int


@dataclass(frozen=True, repr=False)
class Arithmetic:
    """A way to accumulate. It is part of every cache key."""

    name: str | None = None  # "exact", "native" or a card. None is one multiply-add at a time.
    accumulate: DType = f32
    order: Order = "serial"  # A number is the block size of split-K.
    fma: bool = True
    ftz: bool = False
    promote: int | None = None  # Add the partial sum to an f32 total after this many terms.

    def __post_init__(self) -> None:
        if self.name is not None and self.name not in NAMES:
            hint = did_you_mean(self.name, NAMES) or f"the names are {', '.join(NAMES)}"
            raise TensorshError(f"there is no arithmetic `{self.name[:40]}`", hint)
        object.__setattr__(self, "name", ALIASES.get(self.name or "", self.name))
        if not self.is_emulated and (options := self._options.keys() - {"ftz"}):
            raise TensorshError(
                f"`{self.name}` arithmetic has no option `{min(options)}`",
                "name a card, or leave the name out",
            )
        wide = self.accumulate
        if not (wide.is_float and wide.has_nan) or wide.specials == "scale":
            raise TensorshError(f"`accumulate` must be a signed float that has NaN, not {wide}")
        if self.card and wide not in (f32, f16):
            raise TensorshError(f"{self.card} accumulates in f32 or f16, not in {wide}")
        if self.card and not self.fma:
            raise TensorshError(f"{self.card} never rounds a product, so it has no `fma=False`")
        for option, terms in (("order", self.order), ("promote", self.promote)):
            if isinstance(terms, int) and terms < 1:
                raise TensorshError(f"`{option}` must be at least 1 term, not {terms}")

    @property
    def is_emulated(self) -> bool:
        """Whether it fixes the order and the rounding of every step."""
        return self.name not in ("exact", "native")

    @property
    def card(self) -> str | None:
        return self.name if self.is_emulated else None

    @property
    def total_dtype(self) -> DType:
        """The dtype of an emulated sum before its final cast."""
        return f32 if self.promote else self.accumulate

    @property
    def _options(self) -> dict[str, object]:
        values = ((field, getattr(self, field.name)) for field in fields(self)[1:])
        return {field.name: value for field, value in values if value != field.default}

    @property
    def expression(self) -> str:
        """The call in the language that makes this arithmetic."""
        arguments = [repr(self.name)] * bool(self.name)
        arguments += [f"{option}={value!r}" for option, value in self._options.items()]
        return f"arithmetic({', '.join(arguments)})".replace("'", '"')

    def __repr__(self) -> str:
        return self.name if self.name and not self._options else self.expression


EXACT = Arithmetic("exact")
NATIVE = Arithmetic("native")
