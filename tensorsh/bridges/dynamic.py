"""Trace a function whose parameters have sizes that are not known yet.

The function is traced at sample sizes from 0 to millions, which shows the dimensions that vary. In
the last trace each of those is an `int` object of its own, so it is known by its identity wherever
the function carries it, and arithmetic on it is recorded. Any other use of a size, and any number
that varies without being known so, is refused. For what no sample shows, see `assumptions`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from tensorsh.bridges.assumptions import Sizes, assumed
from tensorsh.bridges.recipe import Recipe, Size, leaves, mapped
from tensorsh.bridges.tracing import Tracer, outputs_of
from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.ir.lowering import Lowered, Lowering, lower
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.device import Array, Device
from tensorsh.kernels.node import Shape

if TYPE_CHECKING:
    from tensorsh.runtime.context import Context

# A parameter's dtype and sizes. What is no integer is dynamic, and equal ones must agree.
Stated = tuple[DType, Sequence[Hashable]]

ARITHMETIC = {
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "power", "negative"),
    *("sqrt", "rsqrt", "reciprocal", "square", "exp", "log", "log2", "floor", "ceil", "abs"),
    *("minimum", "maximum", "int", "float"),
}
_HARMLESS = {"print", "len"}
_SHARED_INTS = range(-5, 257)  # Python keeps one object for each of these.
# Samples are multiples of a unit, so that they split into heads and blocks. The larger units are
# for a function that cuts them finer than the smaller allow.
_UNITS = (24, 3 << 8, 3 << 14)
_STATE_IT = "state the size as a number in the parameter's annotation"


class Traced(NamedTuple):
    recipe: Recipe
    value: Any
    parameters: dict[str, Tensor]
    sizes: Sizes  # Of every tensor that is no constant.


class _Boundless:
    """Stands for the device in inference: no memory has to hold a sample."""

    capacity = math.inf


class _Refusal(TensorshError):
    """No other samples would do better."""


class _Origin(NamedTuple):
    """Stands for a tensor that an op gave, in a form that is the same in every trace."""

    event: int
    result: int


class _Event(NamedTuple):
    name: str
    parts: list[Any]
    types: Sequence[tuple[DType, Shape]] = ()  # Of the tensors that it gave.
    number: Any = None  # What it gave, if it is no op.

    @property
    def outline(self) -> tuple[Any, ...]:
        return self.name, len(self.parts), [(dtype, len(shape)) for dtype, shape in self.types]


def trace_function(
    context: Context, stated: Mapping[str, Stated], call: Callable[[dict[str, Tensor]], Any]
) -> Traced:
    names = list(
        dict.fromkeys(x for _, sizes in stated.values() for x in sizes if type(x) is not int)
    )

    def run(tracer: _Sample, sizes: Sequence[int]) -> None:
        tracer.run(stated, dict(zip(names, sizes, strict=True)), call)

    if not names:
        run(last := _Follower(context), [])
        return last.traced()
    failures: list[tuple[tuple[bool, int], TensorshError]] = []
    # Sizes are first taken to differ. But `a + b` needs its two `?` to be equal.
    for unit, gap in [(unit, gap) for unit in _UNITS for gap in (2, 0)[: len(names)]]:
        larger, usual = ([unit * (base + gap * k) for k in range(len(names))] for base in (13, 11))
        latest = first = _Sample(context)
        try:
            run(first, larger)
            earlier = [first]
            for sizes in dict.fromkeys(_probes(usual)):
                probe = _Sample(context, [first])
                try:
                    run(probe, sizes)
                except _Refusal:
                    pass  # It took another way. The last trace finds the place that chose it.
                except TensorshError:
                    continue  # The function need not take every size.
                earlier.append(probe)
            latest = last = _Follower(context, earlier)
            run(last, usual)
            return last.traced()
        except _Refusal:
            raise
        except TensorshError as error:
            failures.append(((latest is not first, len(latest.events)), error))
    (followed, _), furthest = max(failures, key=lambda failure: failure[0])
    if not followed and any(error.cause != furthest.cause for _, error in failures):
        furthest.hint = f"dynamic sizes are traced at samples; if only some will do, {_STATE_IT}"
    raise furthest


def _probes(usual: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Sizes on each side of the bounds that a function may set: all together, then one by one."""
    yield from ((size,) * len(usual) for size in (0, 1, 2, 3, 8))
    yield from (tuple(size * factor for size in usual) for factor in (3, 1 << 16))
    for at, size in enumerate(usual):
        yield from ((*usual[:at], other, *usual[at + 1 :]) for other in (1, size << 8))


class _Sample(Tracer):
    """One trace. It must take the same way through the function as the earlier ones."""

    def __init__(self, context: Context, earlier: Sequence[_Sample] = ()) -> None:
        super().__init__(context.runtime.device)
        self.context, self.earlier = context, earlier
        self.events: list[_Event] = []
        self._origins: dict[Tensor, _Origin] = {}
        self._random_state = context.random_state

    def run(
        self,
        stated: Mapping[str, Stated],
        samples: Mapping[Hashable, int],
        call: Callable[[dict[str, Tensor]], Any],
    ) -> None:
        self.parameters = {}
        for name, (dtype, sizes) in stated.items():
            shape = tuple(samples.get(size, size) for size in sizes)
            self.parameters[name] = self.results(name, (), [(dtype, cast(Shape, shape))])[0]

        def evaluate() -> Any:
            value = call(self.parameters)
            self._log(_Event("return", self._parts(outputs_of(value))))
            return value

        self.value = self.trace(self.context, evaluate)

    def is_input(self, arguments: Sequence[Any]) -> bool:
        """What a size has made gets no values: at a large sample they might fill the memory."""
        parts = self._parts(arguments)
        return super().is_input(arguments) and all(
            len(other.parts) == len(parts) and all(map(_same, parts, other.parts))
            for other in self._counterparts()
        )

    def infer(self, function: Lowering, arguments: Sequence[Any]) -> Lowered:
        return lower(function, arguments, cast(Device, _Boundless))[0]

    def wrap(self, array: Array, dtype: DType) -> Tensor:
        if self.context.random_state is not self._random_state:
            hint = "draw them first, into a variable, or take them as a parameter"
            raise _Refusal("random numbers cannot be exported", hint)
        return super().wrap(array, dtype)

    def results(
        self, name: str, arguments: Sequence[Any], types: Sequence[tuple[DType, Shape]]
    ) -> list[Tensor]:
        tensors = [self.placeholder(dtype, tuple(map(_fresh, shape))) for dtype, shape in types]
        self.given(name, arguments, tensors)
        return tensors

    def given(self, name: str, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
        self._log(_Event(name, self._parts(arguments), [(x.dtype, x.shape) for x in results]))
        self._origins.update({x: _Origin(len(self.events), k) for k, x in enumerate(results)})

    def watch(self, name: str, arguments: Sequence[Any], result: Any) -> Any:
        if name not in _HARMLESS:
            self._log(_Event(name, self._parts(arguments), number=result))
        return result

    def _parts(self, arguments: Any) -> list[Any]:
        return [self._origins.get(x, x) if isinstance(x, Tensor) else x for x in leaves(arguments)]

    def _counterparts(self) -> list[_Event]:
        """What each earlier trace did next."""
        at = len(self.events)
        return [other.events[at] for other in self.earlier if at < len(other.events)]

    def _log(self, event: _Event) -> None:
        others = self._counterparts()
        self.events.append(event)
        if len(others) < len(self.earlier) or any(x.outline != event.outline for x in others):
            raise _Refusal("what is computed here depends on a dynamic size", _STATE_IT)


class _Follower(_Sample):
    """The last trace, which follows every number that differs in an earlier one."""

    def __init__(self, context: Context, earlier: Sequence[_Sample] = ()) -> None:
        super().__init__(context, earlier)
        self.sizes: dict[Tensor, list[int | Size]] = {}
        self._followed: dict[int, Size] = {}  # By the `id` of its sample, which it keeps alive.

    def traced(self) -> Traced:
        steps = [
            step._replace(arguments=mapped(self._symbolic, step.arguments)) for step in self.steps
        ]
        recipe = Recipe(steps, outputs_of(self.value) or [])
        computed = {*recipe.outputs, *(x for step in recipe.steps for x in step.operands)}
        for step in steps:
            if not computed.issuperset(assumed(step, self.sizes)):  # The model cannot check it.
                cause = "the length of this depends on a dynamic size, and cannot be exported"
                raise step.blamed(_Refusal(cause, _STATE_IT))
        return Traced(recipe, self.value, self.parameters, self.sizes)

    def is_input(self, arguments: Sequence[Any]) -> bool:
        return super().is_input(arguments) and not any(map(self._size_of, leaves(arguments)))

    def results(
        self, name: str, arguments: Sequence[Any], types: Sequence[tuple[DType, Shape]]
    ) -> list[Tensor]:
        others = self._counterparts()
        if name == "squeeze" and arguments[1] is None and self._is_dynamic(arguments[0]):
            hint = "name the axes, as in `squeeze(x, 0)`"
            raise _Refusal("which axes have size 1 depends on a dynamic size", hint)
        tensors = super().results(name, arguments, types)
        for number, tensor in enumerate(tensors):
            self.sizes[tensor] = [
                size
                if all(other.types[number][1][axis] == size for other in others)
                else self._follow(Size("dimension", (tensor, axis), size))
                for axis, size in enumerate(tensor.shape)
            ]
        return tensors

    def watch(self, name: str, arguments: Sequence[Any], result: Any) -> Any:
        others, parts = self._counterparts(), list(leaves(arguments))
        super().watch(name, arguments, result)
        if name in _HARMLESS or not any(map(self._size_of, parts)):
            return result
        if name not in ARITHMETIC:
            use = "in a condition" if type(result) in (bool, type(None)) else f"by `{name}`"
            raise _Refusal(f"a dynamic size cannot be exported where it is used {use}", _STATE_IT)
        size = self._follow(Size(name, [self._size_of(x) or x for x in parts], _fresh(result)))
        # A shape made of a number that no sample moves would be taken for a fixed one.
        if not self._size_of(size.sample) or all(x.number == result for x in others):
            raise TensorshError(
                f"this `{name}` of a dynamic size cannot be exported",
                f"its result must grow with the size; or {_STATE_IT}",
            )
        return size.sample

    def _log(self, event: _Event) -> None:
        others = self._counterparts()
        super()._log(event)
        for other in others:
            for ours, theirs in zip(event.parts, other.parts, strict=True):
                if not self._size_of(ours) and not _same(ours, theirs):
                    raise TensorshError(
                        "a value here depends on a dynamic size in a way that cannot be exported",
                        f"use a size's name or `x.shape[k]`, not `x.size`; or {_STATE_IT}",
                    )

    def _follow(self, size: Size) -> Size:
        if type(size.sample) is float or size.sample not in _SHARED_INTS:
            self._followed[id(size.sample)] = size
        return size

    def _size_of(self, value: Any) -> Size | None:
        return self._followed.get(id(value))

    def _is_dynamic(self, x: Tensor) -> bool:
        return any(isinstance(size, Size) for size in self.sizes.get(x, ()))

    def _symbolic(self, part: Any) -> Any:
        if not isinstance(part, WeakScalars):
            return self._size_of(part) or part
        sizes = [self._size_of(value) or value for value in part.values]
        if not any(isinstance(size, Size) for size in sizes):
            return part
        return Size("list", sizes, sum(part.values)) if part.shape else sizes[0]


def _same(ours: Any, theirs: Any) -> bool:
    if ours is theirs or type(ours) is not type(theirs):
        return ours is theirs
    if isinstance(ours, Tensor):
        alike: bool = ours.dtype is theirs.dtype and ours.shape == theirs.shape
        return alike and ours.stored().tobytes() == theirs.stored().tobytes()
    return not isinstance(ours, int | float | str | range | _Origin) or repr(ours) == repr(theirs)


def _fresh(number: Any) -> Any:
    """An equal number that is a new object, unless it is one of the shared integers."""
    return float.fromhex(number.hex()) if type(number) is float else number + 1 - 1
