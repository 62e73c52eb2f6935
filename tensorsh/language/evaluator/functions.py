"""The user's functions: how a call's arguments become variables, and are checked."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorsh.core import dim, limits
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.core.phrases import counted, did_you_mean
from tensorsh.ir.interpreter import Frame
from tensorsh.ir.tensor import Tensor
from tensorsh.language.evaluator.scopes import Scope
from tensorsh.language.syntax import tree
from tensorsh.runtime.context import Context
from tensorsh.runtime.values import Function, describe


class UserFunction(Function):
    def __init__(
        self,
        definition: tree.Define,
        closure: Scope,
        defaults: dict[str, Any],
        stated_dtypes: dict[str, DType],  # By parameter; the result's is under "return".
        run: Callable[[Context, tree.Block, Scope], Any],
    ) -> None:
        self.name = definition.name
        self.definition = definition
        self.closure = closure
        self.defaults = defaults
        self.stated_dtypes = stated_dtypes
        self._run = run

    @property
    def signature(self) -> str:
        parameters = ", ".join(" ".join(p.span.text.split()) for p in self.definition.parameters)
        result = self.definition.result
        return f"{self.name}({parameters})" + (f" -> {result.span.text}" if result else "")

    @property
    def positional(self) -> Sequence[str]:
        return [parameter.name for parameter in self.definition.parameters]

    def call(self, context: Context, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if (
            len(context.frames) >= limits.CALL_DEPTH
            and len(context.site.calls) >= limits.CALL_DEPTH
        ):
            raise TensorshError(
                f"calls are nested past the limit of {limits.CALL_DEPTH}",
                f"does the recursion of `{self.name}` ever stop?",
            )
        scope, sizes = Scope(self.closure), dict[str, int]()
        scope.values = self._bind(arguments, keywords)
        for _, name, annotation, _ in self.definition.parameters:
            if annotation:
                scope.values[name] = self._checked(
                    context, name, scope.values[name], annotation, sizes
                )
        scope.values.update(sizes)
        site = context.span or self.definition.span
        outer, context.frames = context.frames, (*context.frames, Frame(self.name, site))
        try:
            result = self._run(context, self.definition.body, scope)
        except TensorshError as error:
            error.calls.append(site)
            raise
        finally:
            context.span, context.frames = site, outer
        stated = self.definition.result
        return self._checked(context, "return", result, stated, sizes) if stated else result

    def _bind(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        names = self.positional
        if len(arguments) > len(names):
            count = counted(len(names), "argument")
            raise self._misuse(f"takes {count}, but was given {len(arguments)}")
        bound = dict(zip(names, arguments, strict=False))
        for keyword in keywords:
            if keyword in bound:
                raise self._misuse(f"was given `{keyword}` twice")
            if keyword not in names:
                raise self._misuse(f"has no parameter `{keyword}`", did_you_mean(keyword, names))
        bound = {**self.defaults, **bound, **keywords}
        for name in names:
            if name not in bound:
                raise self._misuse(f"needs `{name}`")
        return bound

    def _misuse(self, what: str, hint: str | None = None) -> TensorshError:
        return TensorshError(f"`{self.name}` {what}", hint or f"it is {self.signature}")

    def _checked(
        self,
        context: Context,
        name: str,
        value: Any,
        stated: tree.Annotation,
        sizes: dict[str, int],
    ) -> Tensor:
        dtype = self.stated_dtypes[name]
        if isinstance(
            value, int | float | complex | list
        ):  # WeakScalars have no dtype until they meet one.
            value = context.apply("where", True, value, context.apply("zeros", (), dtype))
        if not (isinstance(value, Tensor) and value.dtype is dtype):
            hint = f"cast it: `{dtype}(x)`" if isinstance(value, Tensor) else None
        elif (hint := _shape_fault(stated.sizes, value.shape, sizes)) is None:
            return value
        what = "the result" if name == "return" else f"`{name}`"
        raise TensorshError(
            f"{what} of `{self.name}` must be {stated.span.text}, not {describe(value)}", hint
        )


def _shape_fault(
    stated: Sequence[int | str], shape: Sequence[int], sizes: dict[str, int]
) -> str | None:
    """Why a shape is not the stated one, if it is not. Names that are new are added to `sizes`."""
    wanted = list(stated)
    if "..." in wanted:
        at = wanted.index("...")
        wanted[at : at + 1] = ["?"] * (len(shape) - len(wanted) + 1)
    if len(wanted) != len(shape):
        return f"it needs {'at least ' * ('...' in stated)}{len(wanted)} axes"
    for axis, (size, found) in enumerate(zip(wanted, shape, strict=True)):
        if isinstance(size, int) and dim.differ(size, found):
            return f"axis {axis} must have size {size}"
        if (
            isinstance(size, str)
            and size != "?"
            and dim.differ(sizes.setdefault(size, found), found)
        ):
            return f"`{size}` is already {sizes[size]}, but axis {axis} has size {found}"
    return None
