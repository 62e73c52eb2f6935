"""Linear layers and attention"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from tensorsh.compiler import views
from tensorsh.compiler.casts import widen
from tensorsh.core import dim, dtypes
from tensorsh.core.arithmetic import EXACT, Arithmetic
from tensorsh.core.dtypes import DType, bool_, f32, f64, i32, u8
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.arguments import leaves
from tensorsh.ir.op import composite, known_as
from tensorsh.ir.routines import Launcher
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, Shape, broadcast_shapes
from tensorsh.ops.axes import Axes, check_broadcasts_to
from tensorsh.ops.distance import is_finite
from tensorsh.ops.layers.arguments import TensorOrNumbers, beside
from tensorsh.ops.layers.tiling import Tile, Tiled, tiles

# In a tile, every tensor has the axes (*batch, heads of k, group, queries, keys, features), with
# size 1 on those that it does not vary along.
_KEYS = -2
_CAUSAL_STEPS = 8  # Causal tiles end at so many places, since each shape is planned anew.


@known_as(
    onnx="Gemm(x, weight, bias, transB=1) if x.ndim == len(weight.shape) == 2 and x.dtype.is_float",
    torch="F.linear(x, weight, bias)",
)
@composite("opaque", "linear(f32([1, 2]), [[1, 0], [1, 1]], [10, 20])", multiplies=True)
def linear(
    x: Tensor,
    weight: TensorOrNumbers,
    bias: TensorOrNumbers | None = None,
    *,
    arithmetic: Arithmetic | None = None,
) -> Tensor:
    """`x @ weight.T + bias`, as one sum that starts from `bias`."""
    if len(weight.shape) not in (1, 2) or x.shape[-1:] != weight.shape[-1:]:
        raise TensorshError(
            f"a weight of shape {weight.shape} does not fit an input of shape {x.shape}",
            "a weight is (outputs, inputs), and the inputs are the last axis of `x`",
        )
    return ops.matmul(x, beside(x, weight).T, add=bias, arithmetic=arithmetic)


def _is_grouped(q: Any, k: Any) -> bool:
    return bool(min(q.ndim, k.ndim) > 2 and q.shape[-3] not in (1, k.shape[-3]))


def _is_plain(q: Any, k: Any, v: Any, mask: Any) -> bool:
    """Whether ONNX's Attention takes these as they are. ONNX Runtime broadcasts no mask along the
    queries or the keys."""
    if not (q.ndim == k.ndim == 4 and q.shape[0] == k.shape[0] and k.shape == v.shape):
        return False
    is_added = isinstance(mask, Node) and mask.dtype is q.dtype
    return mask is None or (is_added and mask.shape[-2:] == (q.shape[2], k.shape[2]))


@known_as(
    onnx_nearest="Attention(q, k, v, mask, is_causal=causal, scale=scale)"
    " if _is_plain(q, k, v, mask)",
    torch="F.scaled_dot_product_attention(q, k, v, mask, scale=scale,"
    " enable_gqa=_is_grouped(q, k));"
    "F.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale,"
    " enable_gqa=_is_grouped(q, k))",
)
@composite("opaque", "x = f32([[1, 0], [0, 1]])\nattention(x, x, x, causal=True)")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: TensorOrNumbers | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    arithmetic: Arithmetic | None = None,
) -> Tensor:
    """`softmax(q @ k.mT * scale + mask) @ v` of (..., heads, length, features), in f32 or wider and
    rounded once. `k` and `v` may have fewer heads. A bool `mask` is True where a key is seen, and
    with `causal`, query `i` sees keys 0 to `i`. A query that sees none gives zeros."""
    scores, values, shape = _laid_out(q, k, v, mask, causal, scale, arithmetic)
    return ops.reshape(attended(values, *scores.arguments), shape)


@attention.defvjp
def _(dy: Tensor, y: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Any, **options: Any) -> Any:
    scores, values, shape = _laid_out(q, k, v, mask, **options)
    dy = ops.reshape(dy, (*scores.q.shape[:-1], shape[-1]))
    features = q.shape[-1]
    by_query = query_gradients(dy, values, *scores.arguments)
    rows = by_query[..., features:]
    by_key = key_gradients(rows, dy, values, *scores.arguments)
    key_heads = by_key.shape[:-4]
    dq = ops.reshape(by_query[..., :features], (*shape[:-1], features))
    dk = ops.reshape(by_key[..., :features], (*key_heads, *k.shape[-2:]))
    dv = ops.reshape(by_key[..., features:], (*key_heads, *v.shape[-2:]))
    if scores.mask is None or scores.mask.dtype is bool_:
        return dq, dk, dv, None
    return (
        dq,
        dk,
        dv,
        ops.reshape(mask_gradients(rows, dy, values, *scores.arguments), ops.array(mask).shape),
    )


class _Scores(NamedTuple):
    """What the scores of a tile are made from."""

    q: Tensor
    k: Tensor
    mask: Tensor | None
    queries: Tensor | None  # Their positions, if it is causal.
    keys: Tensor | None
    scale: float
    arithmetic: Arithmetic | None

    @staticmethod
    def of(operands: Any, arithmetic: Arithmetic | None) -> _Scores:
        return _Scores._make((*operands, arithmetic))

    @property
    def arguments(self) -> tuple[Any, Arithmetic | None]:
        """The last arguments of the tiled ops. `arithmetic` is separate, so that it can default."""
        return self[:-1], self.arithmetic

    @property
    def dtype(self) -> DType:
        return f64 if self.q.dtype is f64 else f32

    def product(self, a: Tensor, b: Tensor, dtype: DType | None = None) -> Tensor:
        if self.arithmetic and self.arithmetic.card:  # Its matrix unit takes factors of one dtype.
            a = ops.cast(a, b.dtype)
        return ops.matmul(a, b, dtype=dtype or self.dtype, arithmetic=self.arithmetic)

    @property
    def for_sums(self) -> Arithmetic | None:
        """An emulated arithmetic orders only the products, and leaves the softmax exact."""
        return EXACT if self.arithmetic and self.arithmetic.is_emulated else self.arithmetic

    def summed(self, x: Tensor, axes: Axes) -> Tensor:
        return ops.sum(x, axes, keepdims=True, arithmetic=self.for_sums)

    def dots(self, by_query: Tensor, by_key: Tensor) -> Tensor:
        """For each query and key, the sum of products over the features."""
        pairs = self.product(_matrix(by_query), _matrix(by_key).mT)
        return ops.reshape(pairs, (*by_query.shape[:_KEYS], by_key.shape[_KEYS], 1))

    def over_keys(self, pairs: Tensor, by_key: Tensor, dtype: DType | None = None) -> Tensor:
        total = self.product(_matrix(ops.swapaxes(pairs, _KEYS, -1)), _matrix(by_key), dtype)
        return ops.reshape(total, (*pairs.shape[:_KEYS], 1, by_key.shape[-1]))

    def over_queries(self, pairs: Tensor, by_query: Tensor) -> Tensor:
        total = self.product(_matrix(ops.swapaxes(pairs, _KEYS, -1)).mT, _matrix(by_query))
        return total[..., None, None, :, :]

    def unless_future(self, pairs: Tensor, fill: float = 0) -> Tensor:
        return pairs if self.queries is None else ops.where(self.keys <= self.queries, pairs, fill)

    def computed(self) -> Tensor:
        scores = self.dots(self.q, self.k) * self.scale
        if self.mask is not None and self.mask.dtype is bool_:
            scores = ops.where(self.mask, scores, -math.inf)
        elif self.mask is not None:
            scores = scores + ops.cast(self.mask, self.dtype)
        return self.unless_future(scores, -math.inf)

    def softmax(self) -> tuple[Tensor, Tensor, Tensor]:
        """The weights, with each query's largest score and its sum of exponentials."""
        scores = self.computed()
        top = (ops.max if scores.shape[_KEYS] else ops.sum)(
            ops.detach(scores), _KEYS, keepdims=True
        )
        top = ops.where(top == -math.inf, 0, top)
        terms = ops.exp(scores - top)
        total = self.summed(terms, _KEYS)
        total = ops.where(total == 0, 1, total)
        return terms / total, top, total

    def backward(self, rows: Tensor, dy: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """The weights and the scores' gradient, in a tile that holds only a part of each row."""
        top, total, mean = (rows[..., at : at + 1] for at in range(3))
        weights = self.unless_future(ops.exp(self.computed() - top) / total)
        return weights, self.unless_future(weights * (self.dots(dy, v) - mean))


def _matrix(x: Tensor) -> Tensor:
    """With one row for each query of a group of heads, or for each key."""
    return ops.reshape(x, (*x.shape[:-4], math.prod(x.shape[-4:-1]), x.shape[-1]))


def _laid_out(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Any,
    causal: bool,
    scale: float | None,
    arithmetic: Arithmetic | None,
) -> tuple[_Scores, Tensor, Shape]:
    """The operands on the axes of a tile, and the shape of the result."""
    shapes = f"`q` {q.shape}, `k` {k.shape} and `v` {v.shape}"
    rank = max(x.ndim for x in (q, k, v))
    if (
        min(x.ndim for x in (q, k, v)) < 2
        or q.shape[-1] != k.shape[-1]
        or k.shape[-2] != v.shape[-2]
    ):
        raise TensorshError(
            f"the shapes of {shapes} do not fit",
            "they are (..., queries, E), (..., keys, E) and (..., keys, features)",
        )
    if not all(x.dtype.is_float for x in (q, k, v)):
        raise TensorshError(f"`attention` takes floats, not {q.dtype}, {k.dtype} and {v.dtype}")
    (queries, features), keys = q.shape[-2:], k.shape[-2]
    try:
        *batch, heads = broadcast_shapes(k.shape[:-2], v.shape[:-2], (*q.shape[:-3], 1))
    except TensorshError:
        raise TensorshError(f"the batch axes of {shapes} do not broadcast") from None
    own = math.prod(q.shape[-3:-2])
    group = own // heads if own != 1 and heads else 1
    if own not in (1, heads * group):
        raise TensorshError(f"{own} heads of queries cannot share {heads} heads of keys: {shapes}")
    outer = (*batch, heads * group)
    if not q.dtype is k.dtype is v.dtype:
        dtype = dtypes.promote(dtypes.promote(q.dtype, k.dtype), v.dtype)
        q, k, v = (ops.cast(x, dtype) for x in (q, k, v))
    q = ops.broadcast_to(q, (*outer, queries, features))
    q = ops.reshape(q, (*batch, heads, group, queries, 1, features))
    k, v = (_with_rank(x, len(batch) + 3)[..., None, None, :, :] for x in (k, v))
    if mask is not None:
        mask = _mask_of(mask, (*outer, queries, keys)[-rank:])
        mask = _with_rank(mask, len(outer) + 2)
        split = (1, 1) if mask.shape[-3] == 1 else (heads, group)
        mask = ops.reshape(mask, (*mask.shape[:-3], *split, *mask.shape[-2:], 1))
    places = [
        _with_rank(ops.reshape(ops.arange(n, dtype=i32), (n, *ones)), q.ndim) if causal else None
        for n, ones in ((queries, (1, 1)), (keys, (1,)))
    ]
    scale = 1 / ops.sqrt(dim.maximum(features, 1)) if scale is None else scale
    shape = (*outer, queries, v.shape[-1])[-rank:]
    return _Scores(q, k, mask, places[0], places[1], scale, arithmetic), v, shape


def _mask_of(mask: TensorOrNumbers, shape: Shape) -> Tensor:
    tensor: Tensor = mask if isinstance(mask, Tensor) else ops.array(mask)
    if tensor.dtype.is_integer:
        raise TensorshError(
            f"a mask of {tensor.dtype} could mean either which keys are seen, or what to add",
            "give bools, as in `mask != 0`, or floats",
        )
    try:
        check_broadcasts_to(tensor.shape, shape)
    except TensorshError:
        cause = f"a mask of shape {tensor.shape} does not broadcast to the scores' shape, {shape}"
        raise TensorshError(cause) from None
    return tensor


def _with_rank(x: Tensor, rank: int) -> Tensor:
    return x if x.ndim == rank else ops.reshape(x, (1,) * (rank - x.ndim) + x.shape)


def _score_tiles(launcher: Launcher, shape: Shape, *arguments: Any) -> Iterator[Tile]:
    """A tile spans every axis that its results sum over, so no sum is split."""
    scores, side = _Scores.of(*arguments[-2:]), launcher.device.tile_side
    whole = broadcast_shapes(scores.q.shape[:-1], scores.k.shape[:-1])
    summed = math.prod(n for n, kept in zip(whole, shape, strict=False) if kept == 1)
    # A product of few rows is bound by memory, so a tile has some, however long they are.
    room = max(side * side // max(summed, 1), min(scores.q.shape[-1], side // 16))
    order = list(reversed(range(len(whole))))
    if not _can_skip(launcher, scores, whole, list(leaves(arguments, Tensor))):
        yield from tiles(shape[:-1], order, room)
        return
    queries = whole[-2]
    step, by_query = -(-queries // _CAUSAL_STEPS), shape[_KEYS] == 1
    line = len(whole) - (2 if by_query else 1)
    for start in range(0, shape[line], step):
        band = (*shape[:line], min(step, shape[line] - start), *shape[line + 1 : -1])
        for tile in tiles(band, order, room):
            first, last, _ = tile[line].indices(band[line])
            kept = slice(start + first, start + last)
            seen = slice(0, start + step) if by_query else slice(min(start, queries - 1), None)
            yield (*tile[:-2], kept, seen) if by_query else (*tile[:-2], seen, kept)


def _can_skip(launcher: Launcher, scores: _Scores, whole: Shape, operands: list[Tensor]) -> bool:
    """Whether leaving out a causal mask's zero weights saves time, and changes no bit.

    It would if one met inf or NaN, or if the arithmetic fixed the order of the terms.
    """
    side = launcher.device.tile_side
    if scores.queries is None or math.prod(whole) <= side * side or min(whole[-2:]) == 1:
        return False
    if scores.arithmetic and scores.arithmetic.is_emulated:
        return False
    factors = (x for x in operands if x is not scores.mask and x.dtype.is_float)
    return all(launcher.compute(_all_finite, x).item() for x in factors)


def _all_finite(x: Node) -> Node:
    return views.reduce("min", is_finite(widen(x)).convert(u8))


@composite("opaque", "", listed=False, lowering=Tiled(_score_tiles))
def attended(v: Tensor, operands: Any, arithmetic: Arithmetic | None = None) -> Tensor:
    """`attention`, on the axes of a tile."""
    scores = _Scores.of(operands, arithmetic)
    return scores.over_keys(scores.softmax()[0], v, v.dtype if v.dtype.bits > 8 else f32)


@composite("opaque", "", listed=False, lowering=Tiled(_score_tiles))
def query_gradients(
    dy: Tensor, v: Tensor, operands: Any, arithmetic: Arithmetic | None = None
) -> Tensor:
    """Each query's gradient, and after it the three numbers that `_Scores.backward` needs."""
    scores = _Scores.of(operands, arithmetic)
    weights, top, total = scores.softmax()
    dweights = scores.unless_future(scores.dots(dy, v))
    mean = ops.expectation(weights, dweights, _KEYS, scores.for_sums)
    dq = scores.over_keys(weights * (dweights - mean), scores.k) * scores.scale
    return ops.concatenate([dq, top, total, mean], -1)


@composite("opaque", "", listed=False, lowering=Tiled(_score_tiles))
def key_gradients(
    rows: Tensor, dy: Tensor, v: Tensor, operands: Any, arithmetic: Arithmetic | None = None
) -> Tensor:
    """Each key's gradient, and after it its value's."""
    scores = _Scores.of(operands, arithmetic)
    weights, dscores = scores.backward(rows, dy, v)
    dk = scores.over_queries(dscores, scores.q) * scores.scale
    return ops.concatenate([dk, scores.over_queries(weights, dy)], -1)


def _mask_tiles(launcher: Launcher, shape: Shape, *arguments: Any) -> Iterator[Tile]:
    """No part is skipped, since each is a result."""
    scores = _Scores.of(*arguments[-2:])._replace(queries=None)
    return _score_tiles(launcher, shape, *scores.arguments)


@composite("opaque", "", listed=False, lowering=Tiled(_mask_tiles))
def mask_gradients(
    rows: Tensor, dy: Tensor, v: Tensor, operands: Any, arithmetic: Arithmetic | None = None
) -> Tensor:
    """The gradient of the scores, summed along the axes that the mask is broadcast along."""
    scores = _Scores.of(operands, arithmetic)
    assert scores.mask is not None
    shared = tuple(axis for axis, size in enumerate(scores.mask.shape) if size == 1)
    return scores.summed(scores.backward(rows, dy, v)[1], shared)
