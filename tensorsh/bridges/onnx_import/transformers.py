"""Attention and its neighbours: ONNX's own ops, and the fused ones of ONNX Runtime."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Literal

from tensorsh.bridges.onnx_import.converter import NodeInfo, Number, along, as_dtype, imports
from tensorsh.bridges.onnx_import.quantization import scaled_product
from tensorsh.core import dim
from tensorsh.core.dtypes import bool_, i32, i64
from tensorsh.ir.ambient import ops
from tensorsh.ir.tensor import Tensor


def _heads(x: Tensor, count: int) -> Any:
    """(batch, length, hidden) as (batch, heads, length, features)."""
    if x.ndim == 4:
        return x
    return ops.swapaxes(ops.reshape(x, (*x.shape[:2], count, x.shape[2] // count)), 1, 2)


def _merged(x: Tensor) -> Any:
    return ops.flatten(ops.swapaxes(x, 1, 2), 2)


def _after(past: Tensor | None, x: Tensor) -> Any:
    return x if past is None else ops.concatenate([past, x], 2)


def _causal(q: Tensor, k: Tensor, offset: Any) -> Any:
    return ops.arange(k.shape[2]) <= ops.arange(q.shape[2])[:, None] + offset


def _both(mask: Tensor | None, seen: Tensor) -> Any:
    if mask is None:
        return seen
    return mask & seen if mask.dtype is bool_ else ops.where(seen, mask, -math.inf)


@imports("Attention")
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: Literal[0] = 0,
    softmax_precision: Literal[1] = 1,
    qk_matmul_output_mode: int = 0,
    call: NodeInfo,
) -> Any:
    """With any other input or attribute, it is expanded."""
    if call.wants(3) or (mask is not None and mask.dtype.is_integer):
        return NotImplemented
    queries = _heads(q, q_num_heads)
    k, v = _after(past_key, _heads(k, kv_num_heads)), _after(past_value, _heads(v, kv_num_heads))
    if mask is not None and dim.differ(mask.shape[-1], k.shape[2]):
        return NotImplemented
    if is_causal and past_key is not None:
        mask, is_causal = _both(mask, _causal(queries, k, past_key.shape[2])), 0
    y = ops.attention(queries, k, v, mask, causal=is_causal, scale=scale)
    return _merged(y) if q.ndim == 3 else y, k, v


def _padding_mask(mask: Tensor, batch: int, keys: int) -> Any:
    """ONNX Runtime's: the ends of the keys, their ends and then their starts, or 0 and 1."""
    if mask.ndim > 1:
        return (mask > 0)[:, None, None] if mask.ndim == 2 else (mask > 0)[:, None]
    places, bounds = ops.arange(keys), along(mask, 0, 4)
    if dim.same(mask.size, batch):
        return places < bounds
    return (places < bounds[:batch]) & (places >= bounds[batch:])


def _masked_attention(
    qkv: Sequence[Tensor], padding: Any, bias: Any, causal: int, scale: float, filter_value: float
) -> Any:
    """A padded key is not left out: its score is lowered by `filter_value`."""
    q, k, v = qkv
    if padding is not None:
        seen = _padding_mask(padding, q.shape[0], k.shape[2])
        lowered = ops.where(seen, ops.zeros((), q.dtype), filter_value)
        bias = lowered if bias is None else bias + lowered
    if causal and not dim.same(q.shape[2], k.shape[2]):
        bias, causal = _both(bias, _causal(q, k, k.shape[2] - q.shape[2])), 0
    return _merged(ops.attention(q, k, v, bias, causal=causal, scale=scale or None))


@imports("com.microsoft.Attention")
def _self_attention(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None = None,
    padding: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    unidirectional: int = 0,
    scale: float = 0,
    mask_filter_value: float = -10000.0,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
) -> Any:
    """Without a `weight`, `x` has been projected."""
    if padding is not None and padding.ndim > 3:
        return NotImplemented
    projected = x if weight is None else ops.matmul(x, weight, add=bias)
    parts = ops.split(projected, list(accumulate(qkv_hidden_sizes))[:2] or 3, 2)
    q, k, v = (_heads(part, num_heads) for part in parts)
    k, v = (k, v) if past is None else (_after(past[0], k), _after(past[1], v))
    options = unidirectional, scale, mask_filter_value
    y = _masked_attention((q, k, v), padding, attention_bias, *options)
    return (y, ops.stack([k, v])) if dim.same(k.shape, v.shape) else y


@imports("com.microsoft.QAttention", pinned=True)
def _quantized_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    padding: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
    **options: Any,
) -> Any:
    projected = scaled_product.function(x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention.function(projected, None, None, padding, past, **options)


@imports("com.microsoft.MultiHeadAttention")
def _multi_head_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    padding: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0,
    mask_filter_value: float = -10000.0,
) -> Any:
    parts, hidden = [q, k, v], q.shape[-1]
    if bias is not None:  # Keys and values that are already split into heads include it.
        biases = ops.split(bias, (hidden, 2 * hidden))
        parts = [x + b if x.ndim == 3 else x for x, b in zip(parts, biases, strict=True)]
    q, k, v = (_heads(x, num_heads) for x in parts)
    k, v = _after(past_key, k), _after(past_value, v)
    options = unidirectional, scale, mask_filter_value
    return _masked_attention((q, k, v), padding, attention_bias, *options), k, v


def _rotated(x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Any:
    """(batch, heads, length, features) at positions of the shape (batch, length)."""
    cos, sin = (ops.take(table, positions, 0)[:, None] for table in (cos, sin))
    half = cos.shape[-1]
    if interleaved:
        a, b = x[..., : 2 * half : 2], x[..., 1 : 2 * half : 2]
    else:
        a, b = x[..., :half], x[..., half : 2 * half]
    pair = ops.stack([a * cos - b * sin, b * cos + a * sin], -1 if interleaved else -2)
    y = ops.flatten(pair, -2)
    return y if dim.same(y.shape[-1], x.shape[-1]) else ops.concatenate([y, x[..., 2 * half :]], -1)


@imports("com.microsoft.RotaryEmbedding")
def _rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: Literal[1] = 1,
    is_packed_batching: Literal[0] = 0,
) -> Any:
    heads = _heads(x, num_heads or x.shape[-1] // (2 * cos.shape[1]))
    if positions.ndim < 2:  # Only the first token's position is given.
        positions = (positions + ops.arange(heads.shape[2]))[None]
    if rotary_embedding_dim:
        cos, sin = (table[:, : rotary_embedding_dim // 2] for table in (cos, sin))
    y = _rotated(heads, positions, cos, sin, interleaved)
    return _merged(y) if x.ndim == 3 else y


@imports("com.microsoft.GroupQueryAttention")
def _grouped_attention(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total: Number,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    softcap: float = 0,
    smooth_softmax: Literal[0, -1] = 0,
    qk_output: Literal[0] = 0,
) -> Any:
    """The cache may have spare room. A prompt starts at 0, and is padded at its end."""
    if k is None or v is None:
        cuts = num_heads, num_heads + kv_num_heads
        q, k, v = ops.split(_heads(q, num_heads + 2 * kv_num_heads), cuts, 1)
    assert k is not None and v is not None
    q, k, v = _heads(q, num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    length, ends = q.shape[2], ops.reshape(as_dtype(last_positions, i64), (-1, 1)) + 1
    starts = ops.maximum(ends - length, 0)
    positions = starts + ops.arange(length)
    if do_rotary and cos is not None and sin is not None:
        turns = positions if position_ids is None else position_ids
        q, k = (_rotated(x, turns, cos, sin, rotary_interleaved) for x in (q, k))
    room = total if past_key is None else dim.maximum(total, past_key.shape[2])
    keys, queries = ops.arange(room), positions[:, None, :, None]

    def cached(past: Tensor | None, new: Tensor) -> Any:
        cache = ops.zeros((*new.shape[:2], room, new.shape[3]), new.dtype)
        if past is not None:
            past = ops.pad(past, [(0, 0), (0, 0), (0, room - past.shape[2]), (0, 0)])
            cache = ops.where((keys < starts)[:, None, :, None], past, cache)
        return ops.scatter(cache, 2, ops.broadcast_to(queries, new.shape), new)

    k, v = cached(past_key, k), cached(past_value, v)
    seen = (keys <= queries) & (keys < ends[:, None, None])
    seen = seen & (keys > queries - local_window_size) if local_window_size >= 0 else seen
    if bias is not None:
        bias = ops.pad(bias, [(0, 0), (0, 0), (0, 0), (0, room - bias.shape[3])])
    if not softcap:
        return _merged(ops.attention(q, k, v, _both(bias, seen), scale=scale or None)), k, v
    all_keys, all_values = (ops.repeat(x, num_heads // kv_num_heads, 1) for x in (k, v))
    scores = ops.tanh(q @ all_keys.mT * ((scale or q.shape[3] ** -0.5) / softcap)) * softcap
    scores = _both(scores if bias is None else scores + bias, seen)
    return _merged(ops.softmax(scores) @ all_values), k, v


def _skipped(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    return x + skip if bias is None else x + skip + bias


@imports("com.microsoft.SkipLayerNormalization")
def _skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    call: NodeInfo,
) -> Any:
    total = _skipped(x, skip, bias)
    mean = ops.mean(total, -1, keepdims=True) if call.wants(1) else None
    scale = ops.rsqrt(ops.var(total, -1, keepdims=True) + epsilon) if call.wants(2) else None
    return ops.layernorm(total, gamma, beta, epsilon), mean, scale, total


@imports("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_rms_norm(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    call: NodeInfo,
) -> Any:
    if call.wants(1) or call.wants(2):
        return NotImplemented
    total = _skipped(x, skip, bias)
    return ops.rmsnorm(total, gamma, epsilon), None, None, total


@imports("com.microsoft.EmbedLayerNormalization")
def _embed_layer_norm(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Any:
    places = ops.arange(ids.shape[1]) if position_ids is None else position_ids
    total = ops.take(words, ids, 0) + ops.take(positions, places, 0)
    total = total if segment_ids is None else total + ops.take(segments, segment_ids, 0)
    lengths = ops.zeros(ids.shape[0], i32) if mask is None else ops.sum(mask == 1, 1, i32)
    return ops.layernorm(total, gamma, beta, epsilon), lengths, total


@imports("com.microsoft.Gelu com.microsoft.BiasGelu")
def _gelu(x: Tensor, bias: Tensor | None = None) -> Any:
    return ops.gelu(x if bias is None else x + bias)


@imports("com.microsoft.FastGelu")
def _fast_gelu(x: Tensor, bias: Tensor | None = None) -> Any:
    return ops.gelu(x if bias is None else x + bias, "tanh")


@imports("com.microsoft.QuickGelu")
def _quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Any:
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(alpha * x)


@imports("com.microsoft.FusedMatMul")
def _fused_product(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Any:
    def arranged(x: Tensor, batch_first: int, transposed: int) -> Any:
        x = ops.transpose(x, (*range(1, x.ndim - 1), 0, x.ndim - 1)) if batch_first else x
        return x.mT if transposed and x.ndim > 1 else x

    y = arranged(a, transBatchA, transA) @ arranged(b, transBatchB, transB)
    return y if alpha == 1 else y * alpha
