"""Random programs give the same dtypes, shapes, bits and errors in both modes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import NUMPY, assert_same, every_value, rounded, sample, wide

import tensorsh

UNARY = """
-{} abs({}) sqrt({}) exp({}) tanh({}) log1p({}) atan({}) floor({}) sign({}) gelu({}) sigmoid({})
mish({}) isnan({}) round({}) {}**2 {}**1.5 relu({}) sin({}) acos({})
""".split()
BINARY = """
{}+{} {}-{} {}*{} {}/{} {}//{} {}%{} {}<{} {}=={} maximum({},{}) fmin({},{}) atan2({},{})
where({0}>1,{0},{1}) nextafter({},{}) {}**{}
""".split()
VIEWS = """
flip({}) flip({},-1) {}.T.T {}[...,:1] {}[:1] {0}.flatten().reshape({0}.shape) {}[None][0]
{0}.T.reshape({0}.shape) tril({}) broadcast_to({},x.shape)
""".split()
REDUCTIONS = """
max({},AXIS,keepdims=True) min({},AXIS,keepdims=True) expand_dims(max({},AXIS),AXIS) max({})
argmax({},-1,keepdims=True) any({},AXIS,keepdims=True) sum(finite({}),AXIS,keepdims=True)
mean(finite({}),AXIS,keepdims=True) nansum({},AXIS,keepdims=True) nanmean({},AXIS,keepdims=True)
cumsum(finite({}),-1) cumsum({},0) std(finite({}),AXIS,keepdims=True) softmax(finite({}),AXIS)
norm(finite({}),axis=-1,keepdims=True) prod({},AXIS,keepdims=True) layernorm(finite({}))
""".split()
COMMON = ["f32", "bf16", "f16", "f8e4m3", "f8e5m2"]
# Or else nearly every long row would add up to NaN. The largest values stay, and cancel.
PRELUDE = "finite(v) = where(isfinite(v), v, ones_like(v))"


@st.composite
def programs(draw, shapes):
    """A function whose lines reuse one another, and the arrays that it reads."""
    shape = draw(shapes)
    dtype = draw(st.sampled_from(COMMON) | st.sampled_from(list(NUMPY)))
    part = tuple(size if draw(st.booleans()) else 1 for size in shape)
    arrays = {
        "x": sample(dtype, shape, 1),
        "y": sample(draw(st.sampled_from([dtype, dtype, *NUMPY])), shape[::-1], 2).T,
        "z": sample(dtype, part, 3),
    }
    axes = st.lists(st.integers(-len(shape), -1), min_size=1, unique=True).map(tuple)
    usual_axes = draw(axes)
    names, lines = list(arrays), []
    casts = [f"{name}({{}})" for name in NUMPY]
    for number in range(draw(st.integers(1, 8))):
        kind = draw(st.sampled_from([UNARY, BINARY, BINARY, VIEWS, REDUCTIONS, casts]))
        first = draw(st.sampled_from([names[-1] if lines else "x", *names]))
        second = draw(st.sampled_from([*names, *names, "3", "0.1", "(-2.5)"]))
        text = draw(st.sampled_from(kind)).format(first, second)
        text = text.replace("AXIS", str(draw(st.just(usual_axes) | axes)))
        names.append(f"v{number}")
        lines.append(f"    {names[-1]} = {text}")
    results = [names[-1], *draw(st.lists(st.sampled_from(names[3:]), max_size=2))]
    return "\n".join(
        [PRELUDE, "def f():", *lines, f"    return {', '.join(results)},", "f()"]
    ), arrays


def outcome(device, mode, source, arrays):
    session = tensorsh.Session(device, mode)
    try:
        with session.borrowing(arrays):  # Not copied, so that `y` stays transposed.
            return [np.asarray(result) for result in session.eval(source)]
    except tensorsh.TensorshError as error:
        return str(error)


def check(device, source, arrays):
    eager, graph = (outcome(device, mode, source, arrays) for mode in ("pynative", "graph"))
    if isinstance(eager, str) or isinstance(graph, str):
        assert graph == eager
        return
    for got, want in zip(graph, eager, strict=True):
        assert_same(got, want)


SIDES = st.sampled_from([1, 2, 3, 5, 31, 32, 33, 64, 70])
SMALL = st.lists(SIDES, min_size=1, max_size=4).map(tuple).filter(lambda s: np.prod(s) < 30_000)
# On both sides of a block, of compiling, of a task and of a row that fits in the cache.
THRESHOLDS = [(2**k + d,) for k in (16, 18, 19, 21) for d in (0, 1)]
THRESHOLDS += [(512, 512), (513, 512), (1024, 300), (1025, 300), (3, 2**18 + 1), (90_001, 3)]


class TestWithTinyBlocks:
    @settings(max_examples=500)
    @given(programs(SMALL))
    def test_random_programs(self, device, tiny_blocks, program):
        check(device, *program)


@settings(max_examples=40)
@given(programs(st.sampled_from(THRESHOLDS)))
def test_random_programs_at_the_real_thresholds(device, program):
    check(device, *program)


@pytest.mark.parametrize("dtype", ["bool", "u8", "bf16", "f32", "f64"])
@pytest.mark.parametrize("step", [-2, -1, 2, 3, 4, 5])
def test_spaced_views(device, dtype, step):
    session = tensorsh.Session(device, "graph")
    x = session["x"] = sample(dtype, (3, 2**19 + 77))
    assert_same(session.eval(f"where(True, x[:, ::{step}], x[0, 0])"), x[:, ::step])


@pytest.mark.parametrize("axis", [None, 0, 1, 2, (0, 2), (0, 1), (1, 2)])
@pytest.mark.parametrize("shape", [(70, 90, 100), (3, 2, 100_000), (100_000, 3, 2)])
def test_reductions_along_any_axis(session, shape, axis):
    x = session["x"] = np.random.default_rng(0).integers(-99, 99, shape).astype(np.float32)
    total, top, centred = session.eval(
        f"sum(x * x, {axis}), max(x.T.T, {axis}), x - min(x, {axis}, keepdims=True)"
    )
    assert_same(total, (wide(x) ** 2).sum(axis).astype(np.float32))
    assert_same(top, x.max(axis))
    assert_same(centred, x - x.min(axis, keepdims=True))


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize(
    "source",
    ["sum(x)", "mean(x, 0)", "cumsum(x, 1)", "var(x, 1)", "prod(x, 0)", "softmax(x.flatten())"],
)
def test_sums_depend_on_neither_the_mode_nor_the_threads(source, dtype):
    x = rounded(np.random.default_rng(0).standard_normal((1500, 1000)), dtype)
    x[0, 0], x[0, 1], x[1, 0], x[1, 1] = 1e30, -1e30, -1e30, 1e30
    results = []
    for mode, threads in [("pynative", 1), ("pynative", 3), ("graph", 1), ("graph", 7)]:
        session = tensorsh.Session(mode=mode, threads=threads)
        session["x"] = x
        results.append(np.asarray(session.eval(source)))
    for result in results[1:]:
        assert_same(result, results[0])


@pytest.mark.parametrize("op", "+*")
def test_compiled_bf16_rounds_ties_to_even(device, op):
    """Every value, beside operands that make ties, carries, overflows and subnormals."""
    session = tensorsh.Session(device, "graph")
    a = session["a"] = every_value("bf16")[:, None]
    b = session["b"] = rounded([1, 1.5, -3, 0.5, 0.75, 2**-8, 2**-133, 2**119, 129, 0], "bf16")
    with np.errstate(all="ignore"):
        want = rounded((np.add if op == "+" else np.multiply)(wide(a), wide(b)), "bf16")
    assert_same(session.eval(f"f32(a {op} b)"), want.astype(np.float32))


@pytest.mark.parametrize("dtype", ["bf16", "u16"])
def test_folded_words_keep_their_partners(device, dtype):
    session = tensorsh.Session(device, "graph")
    a, b = rounded(np.random.default_rng(0).integers(0, 16, (2, 600, 1001)), dtype)
    session["a"], session["b"] = a, b
    for source, want in {
        "a * b": wide(a) * wide(b),
        "a * flip(b, 1)": wide(a) * wide(b)[:, ::-1],
        "f32(a) * arange(1001)": wide(a) * np.arange(1001),
    }.items():
        assert_same(session.eval(f"sum(f64({source}), -1)"), want.sum(-1))


@pytest.mark.parametrize(
    "source",
    [
        "c = bf16(x[:37]); f32(c) @ f32(c).T",
        "(x * 2).T @ (x * 2)",
        "c = (x * 30)[:, ::2]; c.T @ x[:, :1]",
        "c = (x * 30).T[::2]; c @ x[:, 0]",
        "c = flip(x * 3); x[0] @ c.T",
        "x.T.reshape(-1).reshape(578, 600) @ x[:, 0]",
    ],
)
def test_blas_sees_the_same_layout_in_both_modes(device, source):
    x = np.random.default_rng(0).standard_normal((600, 578), np.float32)
    eager, graph = (
        tensorsh.evaluate(source, device=device, mode=mode, x=x) for mode in ("pynative", "graph")
    )
    assert_same(graph, eager)
