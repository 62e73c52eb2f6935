"""A model: the nodes and weights of a file, as a function like any other."""

from __future__ import annotations

import re
from collections import Counter, namedtuple
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from fnmatch import fnmatchcase
from functools import cached_property, partial
from typing import Any, NamedTuple

from tensorsh.bridges.models.casting import COMPUTED, Retyping
from tensorsh.bridges.models.execution import Execution, Operation, Visit, Weights, flattened
from tensorsh.bridges.models.replay import Replays
from tensorsh.core import dim
from tensorsh.core.dtypes import DType, bool_, f32, f64
from tensorsh.core.errors import TensorshError
from tensorsh.core.phrases import counted, did_you_mean
from tensorsh.core.shown import Container, Report
from tensorsh.core.tracebacks import entry_point
from tensorsh.files.entry import Entry
from tensorsh.ir import ambient
from tensorsh.ir.tensor import Tensor
from tensorsh.runtime.context import Context
from tensorsh.runtime.values import Function, describe


class Port(NamedTuple):
    """An input or an output. A size is a number, a name, or "?". None is what is not stated."""

    name: str
    dtype: DType | None
    shape: tuple[int | str, ...] | None

    @property
    def type(self) -> str:
        sizes = "..." if self.shape is None else ", ".join(map(str, self.shape))
        return f"{self.dtype or ''}[{sizes}]"

    def __str__(self) -> str:
        return f"{self.name}: {self.type}"


class Model(Function, Report):
    """Calling it applies named ops through the context, each under the name of its node.

    `nodes` are in an order that can run. They read inputs, weights and each other's results by
    name. A weight is read from its file when it is first needed.
    """

    def __init__(
        self,
        name: str,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        nodes: Sequence[Operation],
        weights: Mapping[str, Entry],
        origin: str = "",
    ) -> None:
        self.name, self.origin = name, origin  # The origin is its format, as in "ONNX opset 17".
        self.inputs, self.outputs, self.nodes = tuple(inputs), tuple(outputs), tuple(nodes)
        self.weights = Weights(weights)
        self.onnx_file: str | None = None  # The one that has just these nodes, for a runtime.
        self.retypings: tuple[Retyping, ...] = ()  # What `astype` has asked for, in order.
        self._replays = Replays()
        self.help = f"A model: {origin}."

    __repr__ = Report.__repr__

    @property
    def signature(self) -> str:
        return f"{self.name}({', '.join(map(str, self.inputs))})"

    @property
    def positional(self) -> Sequence[str]:
        return [port.name for port in self.inputs]

    @property
    def ops(self) -> dict[str, int]:
        """How many nodes there are of each of the framework's ops."""
        return dict(Counter(node.op for node in flattened(self.nodes)).most_common())

    @property
    def dtype(self) -> DType:
        """The float that it computes in: that of most of its weights, or else of an input."""
        if self.retypings:
            return self.retypings[-1].dtype
        sizes = Counter(x.dtype for x in (*self.inputs, *self.outputs))
        for entry in self.weights.entries.values():
            sizes[entry.dtype] += entry.size
        return next((x for x, _ in sizes.most_common() if x in (*COMPUTED, f64)), f32)

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("name", "inputs", "outputs", "dtype")}

    def call(self, context: Context, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        inputs, walk = self.bind(context, arguments, keywords), partial(self.run, context)
        only_runs = context.interpreter is context.runtime
        results = self._replays.run(context, inputs, walk) if only_runs else walk(inputs)
        return results[0] if len(results) == 1 else self._tuple(*results)

    def run(
        self, context: Context, inputs: Mapping[str, Tensor], visit: Visit | None = None
    ) -> list[Tensor]:
        """The outputs, for inputs that `bind` has given.

        `visit(node, name, tensor)` sees each result of each node, under the file's name for it.
        A tensor that it returns takes that result's place.
        """
        execution = Execution(context, self.weights, self.retypings, visit)
        with context.using(context.interpreter):
            results = execution.run(self.nodes, dict(inputs), [x.name for x in self.outputs])
            return [execution.tensor(x) for x in results]

    def bind(
        self, context: Context, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> dict[str, Tensor]:
        """The inputs by name, checked. One collection may stand for them all."""
        names = [port.name for port in self.inputs]
        usage = f"it is {self.signature}"
        if len(arguments) == 1 and isinstance(held := arguments[0], Container):
            found = {name: held.item(context.runtime, name) for name in names if name in held}
            arguments, keywords = (), {**found, **keywords}
        if len(arguments) > len(names):
            count = counted(len(names), "input")
            raise TensorshError(f"`{self.name}` takes {count}, not {len(arguments)}", usage)
        given = dict(zip(names, arguments, strict=False))
        spellings = {_identifier(name): name for name in names} | {name: name for name in names}
        for keyword, value in keywords.items():
            if keyword not in spellings:
                hint = did_you_mean(keyword, names) or usage
                raise TensorshError(f"`{self.name}` has no input `{keyword}`", hint)
            if spellings[keyword] in given:
                raise TensorshError(f"`{self.name}` was given `{keyword}` twice", usage)
            given[spellings[keyword]] = value
        if missing := [f"`{port}`" for port in self.inputs if port.name not in given]:
            raise TensorshError(f"`{self.name}` needs {', '.join(missing)}")
        return {port.name: self._input(context, port, given[port.name]) for port in self.inputs}

    @entry_point
    def astype(self, dtype: Any, keep: str | Iterable[str] = ()) -> Model:
        """This model with its weights, inputs and activations in another float.

        Nodes whose names match a pattern of `keep` compute as before. A pattern is a glob, and
        may match any run of whole parts of a name: "wo" and "block.6" match "block.6.wo".
        """
        patterns = keep if isinstance(keep, str) else list(keep)
        result: Model = ambient.enter(
            lambda context, *given: context.apply("cast_model", self, *given), dtype, patterns
        )
        return result

    def retyped(self, dtype: DType, keep: Sequence[str]) -> Model:
        names = {node.name for node in flattened(self.nodes)}
        kept: set[str] = set()
        for pattern in keep:
            found = {pattern} & names or {x for x in names if _matches(x, pattern)}
            if not found:
                hint = did_you_mean(pattern, names)
                raise TensorshError(f'no node of `{self.name}` matches "{pattern}"', hint)
            kept |= found | {x for x in names if x.startswith(f"{pattern}.")}
        return self.keeping(dtype, kept)

    def keeping(self, dtype: DType, kept: Collection[str]) -> Model:
        """The model in another float, except these nodes and the inputs that they read."""
        if not dtype.is_float:
            raise TensorshError(f"a model can be cast only to a float, not to {dtype}")

        def port(x: Port) -> Port:
            return x._replace(dtype=dtype) if x.dtype in (*COMPUTED, self.dtype) else x

        given = {x.name for x in self.inputs}
        unchanged = (x for x in self.nodes if x.name in kept or x.pinned or x.dtype)
        wide = {name for node in unchanged for name in node.outputs}
        wide.update(
            name for x in self.nodes if x.name in kept for name in x.inputs if name in given
        )
        twin = copy(self)
        twin.onnx_file = None
        twin._replays = Replays()
        twin.retypings = (*self.retypings, Retyping(self.dtype, dtype, frozenset(kept)))
        twin.inputs = tuple(x if x.name in wide else port(x) for x in self.inputs)
        twin.outputs = tuple(x if x.name in wide else port(x) for x in self.outputs)
        return twin

    @cached_property
    def _tuple(self) -> Any:
        return namedtuple("Outputs", [_identifier(x.name) for x in self.outputs], rename=True)

    def _input(self, context: Context, port: Port, value: Any) -> Tensor:
        """Numbers take the input's dtype, and so does a tensor that is of the same kind."""
        if not isinstance(value, Tensor | list | tuple | range | int | float):
            raise TensorshError(f"`{port}` of `{self.name}` cannot be {describe(value)}")
        x = context.tensor(value)
        dtype = port.dtype or x.dtype
        if not _fits(x.shape, port.shape) or not _converts(x, dtype, x is value):
            raise TensorshError(f"`{port}` of `{self.name}` cannot be {describe(x)}")
        return x if x.dtype is dtype else context.apply("cast", value, dtype)


def _fits(shape: Sequence[Any], stated: Sequence[int | str] | None) -> bool:
    return stated is None or (
        len(shape) == len(stated)
        and all(isinstance(b, str) or dim.same(a, b) for a, b in zip(shape, stated, strict=True))
    )


def _converts(x: Tensor, dtype: DType, is_typed: bool) -> bool:
    """Floats may be rounded, but no integer may change."""
    if x.dtype is dtype or not x.size:
        return True
    if dtype.is_float or x.dtype.is_float:
        return dtype.is_float and (x.dtype.is_float or not is_typed)
    if dtype.min <= x.dtype.min and x.dtype.max <= dtype.max:
        return True
    if not is_typed and dtype is not bool_:  # The cast refuses a number that does not fit.
        return True
    return bool(dtype.min <= x.values().min() and x.values().max() <= dtype.max)


def _identifier(name: str) -> str:
    return re.sub(r"\W", "_", name)


def _matches(name: str, pattern: str) -> bool:
    name, pattern = (f".{text.replace('/', '.').strip('.')}." for text in (name, pattern))
    return fnmatchcase(name, f"*{pattern}*")
