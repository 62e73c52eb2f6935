"""`astype` for any model: an interpreter that changes the floats of each op on its way through."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import DType, bf16, f16, f32, f64
from tensorsh.ir.arguments import replaced
from tensorsh.ir.interpreter import NOWHERE, Interpreter, Site
from tensorsh.ir.op import AnyOp, Definition
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import Value
from tensorsh.ops.conversions import cast
from tensorsh.ops.indexing import take
from tensorsh.runtime.runtime import Runtime
from tensorsh.runtime.tracing import Tracer

# The floats that are cast beside the model's own. A smaller one is a quantised value. A model has
# f64 on purpose, and so has an importer, as for the coordinates of an interpolation.
COMPUTED = (f16, bf16, f32)


class Retyping(NamedTuple):
    source: DType
    dtype: DType
    kept: frozenset[str]  # The names of the nodes that stay in `source`.


class Constants:
    """The tensors that depend on no input, each with its cached casts."""

    def __init__(self) -> None:
        self.casts = WeakKeyDictionary[Value, dict[DType, Tensor]]()

    def add(self, x: Tensor) -> Tensor:
        self.casts.setdefault(x.value, {})
        return x


class Casting(Interpreter):
    """Gives each op its float operands and dtypes in one dtype.

    The largest finite value stands for "as large as can be", as in a mask. So in a constant it
    becomes the largest value of the new dtype, and not inf.
    """

    def __init__(
        self,
        outer: Interpreter,
        runtime: Runtime,
        retyping: Retyping,
        constants: Constants,
        changed: Sequence[DType] = COMPUTED,
    ) -> None:
        self.outer, self.runtime, self.constants = outer, runtime, constants
        self.retyping, self.changed = retyping, {*changed, retyping.source} - {retyping.dtype}
        self._casts = WeakKeyDictionary[Value, Tensor]()

    @cached_property
    def keeping(self) -> Casting:
        """For the nodes that stay as they were: it casts back what others have changed."""
        back = Retyping(self.retyping.dtype, self.retyping.source, frozenset())
        return Casting(self.outer, self.runtime, back, self.constants, ())

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        def changed(x: Tensor | DType | WeakScalars | float) -> Any:
            if isinstance(x, Tensor):
                return self._tensor(x, site) if x.dtype in self.changed else x
            if isinstance(x, DType):
                return self.retyping.dtype if x in self.changed else x
            if isinstance(x, WeakScalars):
                return WeakScalars([*map(self._number, x.values)], x.shape)
            return self._number(x)

        if op is take and self._is_measured(table := arguments[0]) and table.dtype in self.changed:
            # Cast after the gather, so that rows that are never read get no blame for an error.
            rows = self.outer.apply(op, (self._bounded(table), *arguments[1:]), site)
            return self._cast(self.outer, rows, site)
        given = replaced(list(arguments), Tensor | DType | WeakScalars | float, changed)
        if op is cast and type(given[0]) is Tensor and given[0].dtype is given[1] and not given[2]:
            return given[0]
        return self.outer.apply(op, given, site)

    def apply_to_numbers(
        self, op: AnyOp, arguments: Sequence[Any], site: Site, compute: Callable[..., Any]
    ) -> Any:
        return self.outer.apply_to_numbers(op, arguments, site, compute)

    def call_host(
        self, function: Definition[..., Any], arguments: Sequence[Any], run: Callable[[], Any]
    ) -> Any:
        return self.outer.call_host(function, arguments, run)

    def _number(self, x: Any) -> Any:
        source, dtype, _ = self.retyping
        is_largest = type(x) is float and abs(x) == source.max > dtype.max
        return (dtype.max if x > 0 else dtype.min) if is_largest else x

    def _is_measured(self, x: Tensor) -> bool:
        """Whether this is a constant, and the interpreter must see what its cast costs."""
        return x.value in self.constants.casts and not isinstance(self.outer, Runtime | Tracer)

    def _tensor(self, x: Tensor, site: Site) -> Tensor:
        """A weight is cast once for all calls, and any other tensor once for all its readers."""
        dtype, made = self.retyping.dtype, self.constants.casts.get(x.value)
        if made is not None and not self._is_measured(x):
            if dtype not in made:
                array = self._cast(self.runtime, self._bounded(x), site).array
                made[dtype] = self.runtime.wrap(array, dtype)
            return made[dtype]
        if x.value not in self._casts:
            source = x if made is None else self._bounded(x)
            self._casts[x.value] = self._cast(self.outer, source, site)
        return self._casts[x.value]

    def _cast(self, interpreter: Interpreter, x: Tensor, site: Site) -> Tensor:
        result: Tensor = interpreter.apply(cast, (x, self.retyping.dtype, False, None, None), site)
        return result

    def _bounded(self, x: Tensor) -> Tensor:
        if x.dtype.max <= self.retyping.dtype.max:
            return x
        values, largest = x.values(), self.retyping.dtype.max
        if -x.dtype.max < values.min(initial=0) and values.max(initial=0) < x.dtype.max:
            return x
        is_largest = np.abs(values) == x.dtype.max
        bounded = np.where(is_largest, np.copysign(largest, values), values).astype(values.dtype)
        return self.runtime.upload(bounded, f64 if x.dtype is f64 else f32)
