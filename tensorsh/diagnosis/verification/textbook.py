"""Fused ops as kernels compute them.

Our own `gelu` or `layernorm` is nearly exact. A sound kernel takes the textbook's steps, in f32,
and may cancel on the way. So the rounding that it is allowed is that of those steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import DType, bf16, f32, f64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.arguments import leaves, replaced
from tensorsh.ir.composites import decompose
from tensorsh.ir.graph import Graph
from tensorsh.ir.interpreter import NOWHERE, Site
from tensorsh.ir.lowering import lower
from tensorsh.ir.op import AnyOp
from tensorsh.ir.tensor import Tensor
from tensorsh.ops import arithmetic, conversions, elementary, networks, normalization, reductions
from tensorsh.ops.axes import check_axes
from tensorsh.ops.products import matmul
from tensorsh.runtime.context import Context
from tensorsh.runtime.runtime import Runtime
from tensorsh.runtime.tracing import Tracer


def in_textbook_steps(context: Context, graph: Graph) -> Graph:
    floats = [x.dtype for x in graph.inputs if x.dtype.is_float and x.dtype.bits > 8]
    written = [
        x.dtype for at in graph.applies if not at.site.derivative for x in at.lowered.outputs
    ]
    states_f64 = any(x.part is f64 for x in (*written, *(x.dtype for x in graph.inputs)))
    tracer = _Expander(context.runtime, max(floats, key=lambda x: x.eps, default=f32), states_f64)
    with context.using(tracer):
        return tracer.graph(graph.run(tracer))


class _Expander(Tracer):
    _narrow: DType | None = None  # The narrow operand dtype of the enclosing composite.
    _depth = 0  # Of composites.

    def __init__(self, runtime: Runtime, storage: DType, states_f64: bool) -> None:
        super().__init__(runtime)
        self._storage = storage  # The dtype in which a kernel would store its results.
        self._states_f64 = states_f64

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        """Where our `groupnorm` or `interpolate` goes through f64, a kernel stays in f32."""
        result = self._expanded(op, arguments, site)
        if self._states_f64 or not (type(result) is Tensor and result.dtype is f64):
            return result
        return super().apply(conversions.array, (result, f32))

    def _expanded(self, op: AnyOp, arguments: Sequence[Any], site: Site) -> Any:
        if op.kind == "foreign":
            raise TensorshError(
                f"`{op.name}` is a black box, so it cannot be part of the formula",
                "write the formula with tensorsh's ops, and give the kernel as `got`",
            )
        if site.derivative and op in _BACKWARD_FORMULAS:
            return _BACKWARD_FORMULAS[op](self._storage, *arguments)
        if op in _FORMULAS:
            lowered, _ = lower(op, arguments, self.runtime.device, self.runtime.arithmetic)
            dtype = lowered.outputs[0].dtype
            positional, keywords = op.spread(replaced(list(arguments), WeakScalars, _plain))
            result = _FORMULAS[op](dtype, *positional, **keywords)
            if result is not None:
                return ops.cast(result, dtype)
        if op is normalization.expectation:
            return _from_the_output(self._storage, decompose(op, arguments, self), *arguments[:3])
        if op.is_composite:
            return self._decomposed(op, arguments)
        if op is arithmetic.subtract and (self._depth or site.derivative) and _centres(*arguments):
            return _centred(*arguments)
        if op is matmul and self._narrow:
            return self._on_a_matrix_unit(arguments, self._narrow, site)
        return super().apply(op, arguments, site)

    def _decomposed(self, op: AnyOp, arguments: Sequence[Any]) -> Any:
        outer, self._narrow = self._narrow, self._narrow or _operand_dtype(op, arguments)
        self._depth += 1
        result = decompose(op, arguments, self)
        self._narrow, self._depth = outer, self._depth - 1
        return result

    def _on_a_matrix_unit(self, arguments: Sequence[Any], narrow: DType, site: Site) -> Any:
        """Where our `attention` keeps scores and weights in f32, a kernel may round them."""
        factors = [x if x.dtype.is_narrow else ops.cast(x, narrow) for x in arguments[:2]]
        product = super().apply(matmul, [*factors, *arguments[2:]], site)
        return ops.cast(ops.cast(product, narrow), product.dtype) if narrow.bits > 8 else product


def _operand_dtype(op: AnyOp, arguments: Sequence[Any]) -> DType | None:
    """The narrow dtype in which a kernel would feed this composite's products."""
    dtypes = [x.dtype for x in leaves(list(arguments), Tensor)]
    if op.name == "exact_matmul":  # A quantised factor is restored to the other's dtype, or bf16.
        plain = [x for x in arguments[:2] if type(x) is Tensor and x.dtype.bits > 8]
        dtypes = [x.dtype for x in plain] or [bf16]
    return next((x for x in dtypes if x.is_narrow), None)


def _centres(x: Any, shift: Any) -> bool:
    floats = all(type(side) is Tensor and side.dtype in (f32, f64) for side in (x, shift))
    return floats and shift.size < x.size


def _plain(numbers: WeakScalars) -> Any:
    return ops.array(numbers) if numbers.shape else numbers.values[0]


def _inner(x: Any, dtype: DType) -> Any:
    return ops.cast(x, f32 if dtype.is_narrow else dtype)


def _count(x: Tensor, axis: Any) -> int:
    return math.prod(x.shape[k] for k in check_axes(axis, x.shape))


def _mean(dtype: DType, x: Any, axis: Any, _: Any, keepdims: bool, **options: Any) -> Any:
    return ops.sum(_inner(x, dtype), axis, keepdims=keepdims) / _count(x, axis)


def _var(dtype: DType, x: Any, axis: Any, _: Any, ddof: float, keepdims: bool) -> Any:
    x = _inner(x, dtype)
    squares = ops.square(x - ops.mean(x, axis, keepdims=True))
    return ops.sum(squares, axis, keepdims=keepdims) / max(0, _count(x, axis) - ddof)


def _norm(dtype: DType, x: Any, ord: Any, axis: Any, keepdims: bool) -> Any:
    if ord not in (None, "fro", 2):
        return None
    return ops.sqrt(ops.sum(ops.square(_inner(x, dtype)), axis, keepdims=keepdims))


def _rmsnorm(dtype: DType, x: Any, weight: Any, eps: float) -> Any:
    x = _inner(x, dtype)
    unit = x * ops.rsqrt(ops.mean(x * x, -1, keepdims=True) + eps)
    return unit if weight is None else ops.cast(unit, dtype) * weight


def _layernorm(dtype: DType, x: Any, weight: Any, bias: Any, eps: float) -> Any:
    x = _inner(x, dtype)
    scaled = _rmsnorm(dtype, _centred(x, ops.mean(x, -1, keepdims=True)), weight, eps)
    return scaled if bias is None else scaled + bias


def _shifted(dtype: DType, x: Any, axis: Any) -> tuple[Any, Any, Any]:
    """Each row less its largest value, that value, and the sum of the exponentials."""
    x = _inner(x, dtype)
    top = ops.max(x, axis, keepdims=True)
    top = ops.where(ops.isinf(top), 0, top)
    shifted = x - top
    return shifted, top, ops.sum(ops.exp(shifted), axis, keepdims=True)


def _softmax(dtype: DType, x: Any, axis: Any) -> Any:
    shifted, _, total = _shifted(dtype, x, axis)
    return ops.exp(shifted) / total


def _log_softmax(dtype: DType, x: Any, axis: Any) -> Any:
    _, top, total = _shifted(dtype, x, axis)
    return _inner(x, dtype) - (top + ops.log(total))


def _logsumexp(dtype: DType, x: Any, axis: Any, keepdims: bool) -> Any:
    _, top, total = _shifted(dtype, x, axis)
    return ops.max(top + ops.log(total), axis, keepdims=keepdims)


def _gelu(dtype: DType, x: Any, approximate: str) -> Any:
    x = _inner(x, dtype)
    if approximate == "none":
        gate = 1 + ops.erf(x * math.sqrt(0.5))
    else:
        gate = 1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    return ops.where(x == -math.inf, 0, 0.5 * x * gate)


def _softplus(dtype: DType, x: Any) -> Any:
    x = _inner(x, dtype)
    return ops.relu(x) + ops.log(1 + ops.exp(-abs(x)))


def _elu(dtype: DType, x: Any, alpha: float) -> Any:
    x = _inner(x, dtype)
    return ops.where(x > 0, x, (ops.exp(ops.minimum(x, 0)) - 1) * alpha)


def _divide(dtype: DType, a: Any, b: Any) -> Any:
    """A divisor that serves many elements is inverted once."""
    if not isinstance(a, Tensor) or (isinstance(b, Tensor) and b.size >= a.size):
        return None
    return a * ops.reciprocal(ops.cast(b, dtype) if isinstance(b, Tensor) else b)


def _cast(dtype: DType, x: Any, _: DType, saturate: bool, rounding: Any, key: Any) -> Any:
    """Saturation is part of the formula, and no rounding. A kernel has its own random numbers, so
    a stochastic rounding is noise like any other."""
    is_random = rounding == "stochastic"
    if not ((saturate or is_random) and dtype.is_float and isinstance(x, Tensor)):
        return None
    x = ops.clip(x, dtype.min, dtype.max) if saturate else x
    return ops.cast(x, dtype, rounding=None if is_random else rounding)


def _both_tails(x: Tensor) -> Any:
    """`erfc`. The usual polynomial is 2 ULP of 1 off, as one of these two terms is at any `x`."""
    return 2 * ops.erfc(x) + (ops.erf(x) - 1)


def _centred(x: Tensor, mean: Tensor) -> Any:
    """A kernel may scale first, as in `x * s - mean * s`. Any scale that rounds will do."""
    return (x * 3 + mean * -3) / 3


def _from_the_output(storage: DType, mean: Tensor, weights: Tensor, x: Tensor, axis: Any) -> Any:
    """FlashAttention's backward pass takes each row's `sum(P * dP)` as `sum(O * dO)`, from the
    rounded output. So its error is an ULP of a typical row's, even where its own is small."""
    typical = ops.mean(x * x) * ops.sum(weights * weights, axis, keepdims=True)
    size = 2 * ops.sqrt(mean * mean + typical)
    return ops.cast(ops.cast(mean + size, storage), mean.dtype) - size


def _saved(storage: DType, y: Tensor) -> Any:
    return ops.cast(ops.cast(y, storage), y.dtype)


# A backward kernel starts from the saved output, and takes the slope of `sigmoid` as `y * (1 - y)`.
_BACKWARD_FORMULAS: dict[AnyOp, Callable[..., Any]] = {
    elementary.erfc: lambda storage, x: _both_tails(x),
    networks.sigmoid: lambda storage, x: 1 - _saved(storage, ops.sigmoid(-x)),
    normalization.log_softmax: lambda storage, *given: _saved(storage, ops.log_softmax(*given)),
}

# Each takes the result's dtype and the op's arguments. None leaves the op whole.
_FORMULAS: dict[AnyOp, Callable[..., Any]] = {
    conversions.cast: _cast,
    arithmetic.divide: _divide,
    networks.elu: _elu,
    networks.gelu: _gelu,
    normalization.layernorm: _layernorm,
    normalization.log_softmax: _log_softmax,
    normalization.logsumexp: _logsumexp,
    reductions.mean: _mean,
    reductions.norm: _norm,
    normalization.rmsnorm: _rmsnorm,
    normalization.softmax: _softmax,
    networks.softplus: _softplus,
    reductions.std: lambda *arguments: ops.sqrt(_var(*arguments)),
    reductions.var: _var,
}
