"""Reverse-mode differentiation: from the graph of a function to the graph of its gradients.

The function is traced, the ops' derivatives are traced onto the same graph from last to first, and
what the gradients need of it goes to the interpreter in force. So whatever works on a function
works on its gradient, another differentiation included.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dim import same
from tensorsh.core.dtypes import bool_, complex_of, f32
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.arguments import leaves, replaced
from tensorsh.ir.composites import decompose
from tensorsh.ir.graph import Apply, Graph
from tensorsh.ir.interpreter import NOWHERE, Site
from tensorsh.ir.op import AnyOp, Definition
from tensorsh.ir.tensor import Tensor, tensors_of
from tensorsh.ir.value import Value
from tensorsh.ops.conversions import array
from tensorsh.ops.gradients import detach
from tensorsh.runtime.context import Context
from tensorsh.runtime.runtime import Runtime
from tensorsh.runtime.tracing import Tracer

# From the inputs, it gives each output with its cotangent: the gradient that arrives there.
Seeded = Callable[[list[Tensor]], Sequence[tuple[Tensor, Tensor]]]


def is_differentiable(x: Any) -> bool:
    return isinstance(x, Tensor) and not x.dtype.is_integer and x.dtype is not bool_


def gradients(context: Context, function: Seeded, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The vector-Jacobian product for each input, in that input's shape and dtype."""
    tape = _Tape(context.runtime)
    with context.using(tape):
        watched = [tape.watch(x) for x in inputs]
        pairs = zip(watched, tape.pull_back(function(watched), watched), strict=True)
        found = [ops.zeros_like(x) if gradient is None else gradient for x, gradient in pairs]
    given = {x.value: original for x, original in zip(watched, inputs, strict=True)}
    graph = Graph([x.value for x in found], lambda x: x in given or tape.is_outside(x))
    return graph.run(context.interpreter, given)


class _Tape(Tracer):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._active = set[Value]()  # The values that depend on a watched one.
        self._results: dict[Apply | None, list[Value]] = {}  # All, as a derivative may read any.
        self._untraced: dict[Value, str] = {}  # Results of host functions, with their names.
        self._site: Site | None = None  # The site of the op whose derivative is being traced.

    def watch(self, x: Tensor) -> Tensor:
        """An identity op on `x`, so that this use of it gets a gradient of its own."""
        watched: Tensor = self.apply(array, (x, None))
        self._active.add(watched.value)
        return watched

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        result = super().apply(op, arguments, self._site or site)
        if op is not detach and self._depends(arguments):
            values = [x.value for x in tensors_of(result)]
            self._results[values[0].source] = values
            self._active.update(x.value for x in tensors_of(result) if is_differentiable(x))
        return result

    def call_host(
        self, function: Definition[..., Any], arguments: Sequence[Any], run: Callable[[], Any]
    ) -> Any:
        result = run()
        if self._depends(arguments):
            for x in filter(is_differentiable, leaves(result)):
                if x.value.source is None and not any(x is y for y in leaves(arguments)):
                    self._active.add(x.value)
                    self._untraced[x.value] = function.name
        return result

    def escapes(self, value: Value) -> None:
        if value in self._active:
            raise TensorshError(
                "the gradient cannot follow this tensor into another library",
                "use tensorsh's ops; to treat it as a constant, hand over `detach(x)`",
            )

    def _depends(self, arguments: Sequence[Any]) -> bool:
        return any(x.value in self._active for x in leaves(list(arguments), Tensor))

    def pull_back(
        self, seeds: Sequence[tuple[Tensor, Tensor]], inputs: Sequence[Tensor]
    ) -> list[Tensor | None]:
        cotangents: dict[Value, Tensor] = {}

        def add(x: Value, gradient: Tensor) -> None:
            if x in self._untraced:
                raise _no_derivative(self._untraced[x])
            gradient = _fitted(gradient, x)
            cotangents[x] = cotangents[x] + gradient if x in cotangents else gradient

        for output, cotangent in seeds:
            if output.value in self._active:
                add(output.value, cotangent)
        ends = {x.value for x in inputs}
        graph = Graph(list(cotangents), lambda x: x in ends or x not in self._active)
        outer = self._site
        for apply in reversed(graph.applies):
            results = graph.results[apply]
            arrived = {at: cotangents.pop(x) for at, x in results.items() if x in cotangents}
            if arrived:
                self._site = apply.site._replace(derivative=True)
                with apply.site.blamed():
                    for operand, gradient in self._through(apply, arrived):
                        add(operand, gradient)
        self._site = outer
        return [cotangents.get(x.value) for x in inputs]

    def _through(self, apply: Apply, arrived: dict[int, Tensor]) -> Iterator[tuple[Value, Tensor]]:
        """The gradient that one op sends to each of its active operands."""
        op, operands = apply.op, [Tensor.holding(x) for x in apply.operands]
        if op.derivative:
            found = self._by_derivative(apply, operands, arrived)
        elif op.is_composite:
            found = self._by_decomposition(apply, operands, arrived)
        else:
            raise _no_derivative(op.name)
        for operand, gradient in zip(apply.operands, found, strict=True):
            if operand in self._active and gradient is NotImplemented:
                raise _no_derivative(op.name, " with respect to one of these arguments")
            if operand in self._active and gradient is not None:
                yield operand, gradient

    def _by_decomposition(
        self, apply: Apply, operands: list[Tensor], arrived: dict[int, Tensor]
    ) -> list[Tensor | None]:
        operands = [self.watch(x) if x.value in self._active else x for x in operands]
        outputs = tensors_of(decompose(apply.op, apply.arguments(operands), self))
        return self.pull_back([(outputs[at], dy) for at, dy in arrived.items()], operands)

    def _by_derivative(
        self, apply: Apply, operands: list[Tensor], arrived: dict[int, Tensor]
    ) -> list[Any]:
        op, outputs = apply.op, [Tensor.holding(x) for x in self._results[apply]]
        assert op.derivative
        dys = [arrived[at] if at in arrived else ops.zeros_like(y) for at, y in enumerate(outputs)]
        arguments = apply.arguments(operands)
        if op.kind in ("elementwise", "reduction") and any(x.dtype.is_narrow for x in operands):
            # Like the op itself, its derivative computes in f32 and is rounded once.
            dys, arguments = replaced([dys, arguments], Tensor, _widened)
            outputs = list(tensors_of(self.apply(op, arguments)))

        def plain(numbers: WeakScalars) -> Any:
            own = numbers.default_dtype
            dtype = (
                dys[0].dtype
                if own.is_float
                else complex_of(dys[0].dtype)
                if own.is_complex
                else None
            )
            return ops.array(numbers, dtype) if numbers.shape else numbers.values[0]

        positional, keywords = op.spread(replaced(arguments, WeakScalars, plain))
        pack = apply.lowered.pack
        # As in PyTorch, a complex gradient is `dy` times the conjugate of the derivative.
        conjugates = op.holomorphic and dys[0].dtype.is_complex
        dys = [ops.conj(dy) for dy in dys] if conjugates else dys
        found = op.derivative(pack(dys), pack(outputs), *positional, **keywords)
        found = replaced(found, Tensor, ops.conj) if conjugates else found
        positional, keywords = op.spread(arguments)
        found = found if type(found) is tuple else (found,)
        return list(_aligned([*positional, *keywords.values()], found))


def _aligned(argument: Any, gradient: Any) -> Iterator[Any]:
    """The gradient of each tensor in an argument, or NotImplemented where none was given."""
    if isinstance(argument, Tensor):
        yield gradient
    elif type(argument) in (list, tuple):
        given = gradient if isinstance(gradient, list | tuple) else ()
        for at, item in enumerate(argument):
            yield from _aligned(item, given[at] if at < len(given) else NotImplemented)


def _widened(x: Tensor) -> Tensor:
    return ops.cast(x, f32) if x.dtype.is_narrow else x


def _fitted(gradient: Tensor, x: Value) -> Tensor:
    """Undo an op's broadcasting and promotion of `x`, and spread a reduction's gradient over it."""
    if gradient.dtype.is_complex and not x.dtype.is_complex:
        gradient = ops.real(gradient)
    added = gradient.ndim - x.ndim
    sizes = (1,) * added + x.shape[max(0, -added) :]
    grown = (k for k, n in enumerate(gradient.shape) if not (same(n, 1) or same(n, sizes[k])))
    axes = tuple(k for k in grown if sizes[k] == 1)
    if axes:
        gradient = ops.sum(gradient, axes, keepdims=True)
    if added > 0:
        gradient = ops.reshape(gradient, gradient.shape[added:])
    if gradient.dtype is not x.dtype:
        gradient = ops.cast(gradient, x.dtype)
    return gradient if same(gradient.shape, x.shape) else ops.broadcast_to(gradient, x.shape)


def _no_derivative(name: str, detail: str = "") -> TensorshError:
    return TensorshError(
        f"`{name}` has no derivative{detail}", "to treat a value as a constant, use `detach(x)`"
    )
