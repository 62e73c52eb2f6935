"""Where the language follows NumPy, the same text gives the same result in both."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from oracle import INTEGERS, assert_same, sample

import tensorsh

RNG = np.random.default_rng(0)
# Small whole numbers, so that no order of addition can change a sum.
VARIABLES = {
    "t": RNG.integers(-9, 9, (2, 3, 4)).astype(np.float64),
    "m": RNG.integers(-9, 9, (4, 4)).astype(np.float64),
    "v": np.array([3.0, -1, 3, 0.5]),
    "i": RNG.integers(-5, 5, (3, 4)),
    "n": np.array([[1, np.nan, 4], [np.inf, 2, 0]]),
    "s": np.array(2.0),
    "e": np.zeros((0, 3)),
}
NAMES = {name: getattr(np, name) for name in dir(np) if not name.startswith("_")}
NAMES |= {"norm": np.linalg.norm, "f32": np.float32, "i32": np.int32, "u8": np.uint8}

SAME = """
sum(t); sum(t, 1); sum(t, (0, -1), keepdims=True); sum(e, 0); sum(e, 1); sum(s); sum(t, ())
sum(i, dtype=f32); prod(i, 0); prod(e, 0); mean(t, 2); mean(i, -1); var(m, 0); std(m, 1, ddof=2)
max(t, (0, 2)); amin(i, 0, keepdims=True); max(e, 1); argmax(t); argmin(t, 1); argmax(v)
argmax(t, keepdims=True); any(i > 3, 0); all(t, (1, 2)); any(e); all(e); count_nonzero(i, 1)
cumsum(t); cumsum(t, 1); cumsum(i > 0, 0); cumsum(s); nansum(n, 1); nanmean(n, 0); nanmax(n, 0)
nanmin(n); norm(v); norm(t); norm(m, "fro"); norm(m, 1); norm(m, inf); norm(m, -1); norm(v, 0)
norm(t, 1, 2); norm(t, inf, (2, 0), True); norm(v, -inf); norm(t, axis=1, keepdims=True)
median(t); median(t, 1); median(t, (0, 2), keepdims=True); median(i, 0); quantile(m, 0.25, 0)
quantile(t, [0, 0.5, 1], 2); quantile(t, [[0.25], [0.75]], (0, 1), keepdims=True)
quantile(i, 0.3, method="lower"); quantile(v, 0.3, method="higher")
quantile(v, 0.5, method="nearest"); quantile(v, 0.1, method="midpoint")
sort(t); sort(t, 0); sort(i, None); sort(n); sort(i > 0); sort(e); argsort(v); argsort(n, 0)
unique(i); unique(i, True, True, True); unique(v, return_counts=True); unique(e); nonzero(i)
unique(i % 2, True, True, True, axis=0); unique(t > 0, axis=-1, return_counts=True)
unique(e, axis=0); unique(e, axis=1); unique(i[:, :1], axis=1, return_index=True)
reshape(t, (4, -1)); t.reshape(6, 4); t.T.reshape(-1); ravel(t.T); t.flatten(); e.reshape(3, 0)
transpose(t); t.transpose(1, 2, 0); transpose(t, (0, -1, 1)); t.mT; swapaxes(t, 0, -1)
squeeze(t[:1, :, :1]); squeeze(t[:1], 0); expand_dims(m, (0, -1)); broadcast_to(v, (2, 3, 4))
concatenate([m, i]); concat((t, t), -1); concatenate([m, v], None); concatenate(t, 1)
stack([v, v], 1); stack(t, -1); split(t, 2, 2); split(v, [1, 3, 9]); repeat(m, 2); repeat(t, 0, 1)
repeat(t, [1, 0, 3], 1); tile(v, 2); tile(m, (2, 1, 3)); tile(t, 2); tile(s, 3); flip(t); flip(t, 1)
roll(t, 5); roll(t, -1, 2); roll(t, (1, 2), (0, 1)); roll(m, 1, (0, 1)); roll(e, 1, 0)
pad(m, 1); pad(m, (1, 2), constant_values=7); pad(m, ((0, 1), (2, 0)), constant_values=(5, 6))
pad(i, 9, "reflect"); pad(i, (5, 9), "symmetric"); pad(i, 7, "wrap"); pad(t, 2, mode="edge")
tril(t); triu(m, 1); tril(i, -1); triu(v); take(t, [5, -1]); take(t, [[0, 2]], 1); take(m, 1, 1)
take_along_axis(m, argsort(v)[None], 1); take_along_axis(t, array([1, 0]), None)
t @ m; v @ m; t @ v; v @ v; m @ t.mT; i @ i.T; e @ i; e.T @ e; (i > 0) @ (m > 0); dot(t, m)
dot(m, t.mT); dot(v, t.mT); dot(s, m); outer(v, i); einsum("ij->ji", i); einsum("ii", m)
einsum("ii->i", m); einsum("abc,cd->bda", t, m); einsum("...i,i", t, v); einsum("i,j", v, v)
einsum("a...,a...->...", t, t); einsum("ij,jk,k->i", i, m, v); einsum("ij,ij->ij", m, m[:1])
einsum("abc,ade->a", t, t); einsum("iij,j", m[:, :, None] * v, v); einsum("ba", i)
einsum(",i", s, v)
zeros(3); ones((2, 0), f32); full((2, 4), v); full(2, 7); zeros_like(i); full_like(i, 2.7); eye(3)
eye(2, 4, 1, i32); eye(3, k=-5); arange(5); arange(9, 1, -3); arange(0, 1, 0.1); arange(3, 1)
arange(2, 250, 60, u8); linspace(0, 1, 9); linspace(-1, 8, 6, False); linspace(0, 9, 4, dtype=i32)
linspace(2, 3, 1); round(t / 7, 2); round(t * 37, -1); round(v); where(i > 0, i, v); clip(t, -2, v)
sign(i); t // 2; t % -3; n // 0.3; n % 0.3; copysign(v, -m); signbit(v); nan_to_num(n); isinf(n)
isfinite(i); nextafter(n, 1); isclose(v, 3); logical_xor(i, m[:3]); t ** 2; 2 ** abs(i); -i; ~i
t[True]; t[:, False]; t[t > 0]; t[:, i > 0]; t[1, i[:, 0] > -9, 2]; t[[0, 1], :, [1, 2]]; t[[]]
t[0, :, [1, 2]]; t[..., None, [0]]; t[array(1)]; t[:, [0], ..., [1]]; t[::-1, 5:, -9:2]; s[()]
"""


def assert_alike(got, want):
    if isinstance(want, list | tuple):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_alike(*pair)
    else:
        got, want = np.asarray(got), np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("source", SAME.strip().replace("\n", "; ").split("; "))
def test_same_text(session, source):
    for name, value in VARIABLES.items():
        session[name] = value
    with np.errstate(all="ignore"):
        want = eval(source, NAMES | VARIABLES)
    assert_alike(session.eval(source), want)


@pytest.mark.parametrize("dtype", [*INTEGERS, "f32", "f64"])
def test_integer_and_floor_arithmetic(session, tiny_blocks, dtype):
    a, b = sample(dtype, 3000, 1), sample(dtype, 3000, 2)
    source = "a // b, a % b, fmod(a, b), a * b, a - b, abs(a), a < b, sign(a)"
    if dtype in INTEGERS:
        b[b == 0] = 3
        source += ", a << b, a >> b, a ^ b, maximum(a, b), a ** (b & 63)"
    session["a"], session["b"] = a, b
    with np.errstate(all="ignore"):
        wanted = eval(source, NAMES | {"a": a, "b": b})
    for got, want in zip(session.eval(source), wanted, strict=True):
        assert_same(got, want)


@st.composite
def keys(draw):
    shape = draw(hnp.array_shapes(max_dims=4, max_side=4))
    parts = []
    for size in shape[: draw(st.integers(0, len(shape)))]:
        integer = st.integers(-size, size - 1)
        mask = st.lists(st.booleans(), min_size=size, max_size=size)
        lists = st.lists(integer, min_size=2, max_size=2)
        parts += draw(st.lists(st.none(), max_size=1))
        parts.append(draw(integer | st.slices(size) | lists | lists.map(lambda x: [x]) | mask))
    if draw(st.booleans()):
        parts.insert(draw(st.integers(0, len(parts))), ...)
    text = [
        ":".join(str(x) for x in (p.start, p.stop, p.step)) if isinstance(p, slice) else repr(p)
        for p in parts
    ]
    return shape, tuple(parts), ", ".join(text).replace("Ellipsis", "...") or "()"


@settings(max_examples=400)
@given(keys())
def test_indexing_and_assignment(device, mode, drawn):
    shape, key, text = drawn
    session = tensorsh.Session(device, mode)
    x = session["x"] = np.arange(np.prod(shape)).reshape(shape)
    try:
        want = x[key]
    except IndexError:
        with pytest.raises(tensorsh.TensorshError):
            session.eval(f"x[{text}]")
        return
    assert_same(session.eval(f"(x + 0)[{text}]"), want)
    values = session["values"] = -np.arange(want.size).reshape(want.shape)
    x[key] = values
    assert_same(session.eval(f"x[{text}] = values; x"), x)


def test_random_numbers_are_numpys(session):
    rng = np.random.default_rng(0)
    assert_same(session.eval("randn(300, 1000)"), rng.standard_normal((300, 1000)))
    assert_same(session.eval("rand(4)"), rng.random(4))
    want = np.random.default_rng(5).standard_normal(6).astype(np.float16)
    assert_same(session.eval("seed(5); randn(6, dtype=f16)"), want)


@pytest.mark.parametrize("dtype", ["f8e5m2", "bf16", "f32"])
def test_rand_never_reaches_one(session, dtype):
    x = session.eval(f"rand(100000, dtype={dtype})").values()
    assert 0 <= x.min() < 0.01
    assert 0.8 < x.max() < 1
