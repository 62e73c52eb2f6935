"""How far two tensors of logits agree as distributions along their last axis."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensorsh.core.errors import TensorshError
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.narrow import HostArray

_BLOCK = 1 << 18  # Elements in f64 at a time.


class Agreement(NamedTuple):
    kl: float  # KL(want || got) in nats, the mean over rows.
    max_kl: float
    top1: float  # The share of rows with the same likeliest class.
    top5: float  # The share of each row's five likeliest that the other side has too.


def agreement(got: Tensor, want: Tensor) -> Agreement:
    if got.dtype.is_complex or want.dtype.is_complex:
        raise TensorshError("logits cannot be complex")
    if not got.ndim or not got.size:
        raise TensorshError(
            f"logits need at least one row of classes along the last axis, not shape {got.shape}"
        )
    classes = got.shape[-1]
    a, b = (x.values().reshape(-1, classes) for x in (got, want))
    step = max(1, _BLOCK // classes)
    blocks = [_by_row(a[k : k + step], b[k : k + step]) for k in range(0, len(a), step)]
    kl, top1, top5 = np.concatenate(blocks, axis=1)
    return Agreement(float(kl.mean()), float(kl.max()), float(top1.mean()), float(top5.mean()))


@np.errstate(all="ignore")
def _by_row(got: HostArray, want: HostArray) -> HostArray:
    """A row whose softmax is NaN on either side diverges without bound, and agrees in nothing."""
    got, want = got.astype(np.float64), want.astype(np.float64)
    log_q, log_p = _log_softmax(got), _log_softmax(want)
    broken = np.isnan(log_q + log_p).any(axis=1)
    p, q, gap = np.exp(log_p), np.exp(log_q), log_q - log_p
    # With q - p, which sums to zero, no term is negative, so a tiny divergence does not cancel.
    terms = np.where(np.abs(gap) < 1, p * (np.expm1(gap) - gap), q - p - p * gap)
    terms = np.where(log_p == -math.inf, q, np.where(log_q == -math.inf, math.inf, terms))
    shared = [
        (_likeliest(got, k) & _likeliest(want, k)).sum(axis=1) / k * ~broken
        for k in (1, min(5, got.shape[1]))
    ]
    return np.stack([np.where(broken, math.inf, terms.sum(axis=1)), *shared])


def _log_softmax(x: HostArray) -> HostArray:
    x = x - x.max(axis=1, keepdims=True)
    result: HostArray = x - np.log(np.exp(x).sum(axis=1, keepdims=True))
    return result


def _likeliest(x: HostArray, k: int) -> HostArray:
    """A mask of each row's `k` largest. Ties go to the first, as in `argmax`."""
    least = np.partition(x, -k, axis=1)[:, -k, None]
    above, tied = x > least, x == least
    mask: HostArray = above | (tied & (tied.cumsum(axis=1) <= k - above.sum(1, keepdims=True)))
    return mask
