"""Cosine similarity, logits, and the axis that `compare` finds by itself."""

import math

import ml_dtypes
import mpmath
import numpy as np
import pytest

import tensorsh


def compared(got, want, options=""):
    session = tensorsh.Session()
    session["got"], session["want"] = got, want
    return session.eval(f"compare(got, want{options})")


@pytest.mark.parametrize("scales", [(1, 1), (1e300, 1e-300), (-1e-200, 1)])
def test_cosine(scales):
    got, want = np.array([3.0, 4]) * scales[0], np.array([4.0, 3]) * scales[1]
    assert compared(got, want).cosine == pytest.approx(math.copysign(24 / 25, scales[0]))


@pytest.mark.parametrize("got", [[0.0, 0], [1, math.nan], [1, math.inf]])
def test_a_cosine_that_does_not_exist_passes_no_bound(got):
    assert math.isnan(compared(np.array(got), np.ones(2)).cosine)


def test_a_cosine_near_one_is_not_shown_as_one():
    assert "0.99999950" in repr(compared(np.array([1, 1e-3]), np.array([1.0, 0])))


def divergence(got, want):
    with mpmath.workdps(50):
        q, p = ([mpmath.exp(x) for x in row.tolist()] for row in (got, want))
        terms = (b * mpmath.log(b / sum(p) / (a / sum(q))) for a, b in zip(q, p, strict=True) if b)
        return float(sum(terms) / sum(p))


@pytest.mark.parametrize("noise", [1e-7, 0.3, 500])
def test_logits(noise):
    rng = np.random.default_rng(0)
    want = rng.normal(size=(2, 4, 20))
    want[..., 3] = -math.inf
    got = want + rng.normal(size=want.shape) * noise
    report = compared(got, want, ", logits=True")
    rows = list(zip(got.reshape(8, 20), want.reshape(8, 20), strict=True))
    kl = [divergence(*row) for row in rows]
    assert (report.kl, report.max_kl) == pytest.approx((np.mean(kl), max(kl)), rel=1e-6, abs=0)
    assert report.top1 == np.mean(got.argmax(-1) == want.argmax(-1))
    shared = [len({*a.argsort()[-5:]} & {*b.argsort()[-5:]}) for a, b in rows]
    assert report.top5 == pytest.approx(np.mean(shared) / 5)
    assert "top-5" in repr(report)


def test_awkward_logits():
    want = np.array([[1.0, 1, 0], [2, 1, 0]])
    report = compared(np.array([[1, 1, -math.inf], [2, 1, math.nan]]), want, ", logits=True")
    assert (report.kl, report.top1, report.top5) == (math.inf, 0.5, 0.5)
    assert compared(want + 8, want, ", logits=True").kl == 0
    assert compared(want + 8, want).kl is None
    with pytest.raises(tensorsh.TensorshError, match="at least one row"):
        compared(np.ones(()), np.ones(()), ", logits=True")


NOISES = {
    "normal": lambda rng, x: x + rng.normal(size=x.shape) / 1000,
    "heavy tails": lambda rng, x: x + rng.standard_cauchy(size=x.shape) / 1000,
    "sparse": lambda rng, x: x + (rng.uniform(size=x.shape) < 0.01),
    "relative": lambda rng, x: x * (1 + rng.normal(size=x.shape) / 1000),
    "rounding": lambda rng, x: x.astype(ml_dtypes.bfloat16),
    "stray NaN": lambda rng, x: np.where(rng.uniform(size=x.shape) < 0.02, np.nan, x),
}
SHAPES = [(4, 4), (4, 300), (64, 64), (2, 8, 5, 16)]


def noisy_pair(noise, seed):
    """`want` may have channels of very different sizes, or a causal mask."""
    rng = np.random.default_rng(seed)
    want = rng.normal(size=SHAPES[seed % 4])
    if seed % 3 == 1:
        want *= rng.lognormal(sigma=2, size=want.shape[-1])
    if seed % 3 == 2:
        want = np.tril(want)
    return NOISES[noise](rng, want), want


@pytest.mark.parametrize("noise", NOISES)
def test_no_axis_stands_out_of_noise(noise):
    assert [seed for seed in range(24) if compared(*noisy_pair(noise, seed)).by] == []


@pytest.mark.parametrize(
    ("axis", "where", "fault"),
    [
        (0, 1, 0.1),
        (1, 5, 0.02),
        (2, slice(30, None), 1),
        (3, slice(0, None, 2), 0.1),
        (2, 7, np.nan),
        (2, 9, 0.005),
    ],
)
def test_the_axis_of_a_fault_is_found(axis, where, fault):
    rng = np.random.default_rng(axis)
    want = rng.normal(size=(2, 8, 33, 16))
    got = NOISES["normal"](rng, want)
    part = np.moveaxis(got, axis, 0)[where]
    part += fault * rng.normal(size=part.shape)
    report = compared(got, want)
    assert report.by.axis == axis
    assert report.by.worst in np.atleast_1d(np.arange(want.shape[axis])[where])
    assert f"uneven along axis {axis}" in repr(report)
