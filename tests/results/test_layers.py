"""The layers against loops over their definitions, with fractions where results are exact."""

import math
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from exact_products import sum_of_products
from oracle import assert_same, nearest, rounded, ulps, wide

import tensorsh
from tensorsh.core.errors import TensorshError
from tensorsh.kernels import open_device
from tensorsh.kernels.node import topological
from tensorsh.kernels.primitives import LIBRARY
from tensorsh.language.builtins import table
from tensorsh.runtime.tracing import Tracer

inf, nan = math.inf, math.nan


def run(session, source, **values):
    for name, value in values.items():
        session[name] = value
    result = session.eval(source)
    return [np.asarray(x) for x in result] if isinstance(result, tuple) else np.asarray(result)


def normal(name, *shapes):
    rng = np.random.default_rng(0)
    return [rounded(rng.standard_normal(shape), name) for shape in shapes]


@pytest.fixture
def tile_side(device, monkeypatch):
    return lambda side: monkeypatch.setattr(type(open_device(device)), "tile_side", side)


def connections(x, w, y, stride, before, dilation, groups):
    """The places in `x`, `w` and `y` of each term of a convolution of these shapes."""
    for n, out, *place in np.ndindex(y):
        for channel, *tap in np.ndindex(w[1:]):
            at = np.multiply(place, stride) + np.multiply(tap, dilation) - before
            if np.all((at >= 0) & (at < x[2:])):
                first = out // (w[0] // groups) * w[1]
                yield (n, first + channel, *at), (out, channel, *tap), (n, out, *place)


def exact_sums(shape, name, terms):
    sums = {at: [] for at in np.ndindex(shape)}
    for at, a, b in terms:
        sums[at].append((a, b))
    return rounded(np.reshape([sum_of_products(x, name) for x in sums.values()], shape), name)


# The shapes of x, w and y, then the stride, padding, dilation and groups.
CONVOLUTIONS = [
    ((2, 2, 7), (3, 2, 3), (2, 3, 8), (1,), [(2, 1)], (1,), 1),
    ((1, 4, 6, 5), (4, 2, 3, 2), (1, 4, 3, 2), (2, 3), [(1, 1), (0, 2)], (1, 2), 2),
    ((2, 2, 11), (2, 1, 3), (2, 2, 2), (4,), [(0, 1)], (2,), 2),
    ((1, 1, 3, 2, 4), (2, 1, 2, 1, 1), (1, 2, 2, 2, 2), (1, 1, 2), [(0, 0)] * 3, (1, 1, 1), 1),
    ((1, 2, 5, 7), (2, 1, 2, 5), (1, 2, 2, 2), (3, 3), [(0, 0), (1, 0)], (1, 1), 2),
    ((1, 1, 1), (1, 1, 1), (1, 1, 1), (5,), [(2, 0)], (1,), 1),
]


@pytest.mark.parametrize(("name", "side"), [("f32", 1024), ("bf16", 3)])
@pytest.mark.parametrize("case", CONVOLUTIONS, ids=str)
def test_convolutions_and_their_gradients_are_rounded_once(session, tile_side, name, side, case):
    tile_side(side)
    *shapes, stride, padding, dilation, groups = case
    x, w, dy, b = normal(name, *shapes, shapes[1][0])
    source = f"f(x, w, b) = conv(x, w, b, {stride}, {padding}, {dilation}, {groups})"
    got = run(session, f"{source}\n(f(x, w, b), *vjp(f, dy, x, w, b))", x=x, w=w, b=b, dy=dy)
    x, w, dy, b = map(wide, (x, w, dy, b))
    links = list(connections(*shapes, stride, [pair[0] for pair in padding], dilation, groups))
    starts = [(k, b[k[1]], 1.0) for k in np.ndindex(dy.shape)]
    assert_same(got[0], exact_sums(dy.shape, name, starts + [(k, x[i], w[j]) for i, j, k in links]))
    assert_same(got[1], exact_sums(x.shape, name, [(i, dy[k], w[j]) for i, j, k in links]))
    assert_same(got[2], exact_sums(w.shape, name, [(j, dy[k], x[i]) for i, j, k in links]))
    assert_same(got[3], exact_sums(b.shape, name, [(k[1:2], dy[k], 1.0) for k, *_ in starts]))


@pytest.mark.parametrize("arithmetic", ['"h100"', "arithmetic(accumulate=f16)"])
def test_a_convolution_adds_its_terms_in_the_order_of_its_weights(session, tile_side, arithmetic):
    tile_side(8)
    x, w, b = normal("f16", (1, 12, 9), (2, 12, 3), 2)
    columns = np.lib.stride_tricks.sliding_window_view(x[0], 3, 1).transpose(0, 2, 1).reshape(36, 7)
    source = f"""a = {arithmetic}
conv1d(x, w, b, arithmetic=a)[0], matmul(w.reshape(2, 36), c, add=b[:, None], arithmetic=a)"""
    assert_same(*run(session, source, x=x, w=w, b=b, c=columns))


@pytest.mark.parametrize(
    "source",
    [
        'vjp(attention, x, x, x, x, x[0], arithmetic="exact")',
        'vjp(conv1d, x[..., :1], x[:, :1], x[0, :, None], x[0, 0], arithmetic="exact")',
        "cross_entropy(x, abs(x)), kl_div(x, abs(x)), adaptive_avg_pool1d(x, 1), avg_pool1d(x, 9)",
        "interpolate(x, 2, mode='linear', antialias=True), grad(avg_pool1d)(x * x, 9, 1)",
    ],
)
def test_the_sessions_arithmetic_reaches_only_products_that_name_none(device, source):
    (x,) = normal("f32", (2, 12, 12))
    sessions = [tensorsh.Session(device) for _ in range(2)]
    sessions[1].eval(":arithmetic arithmetic(accumulate=bf16)")
    for got, want in zip(*(run(session, source, x=x) for session in sessions), strict=True):
        assert_same(got, want)


def test_pools_against_loops(session):
    (x,) = normal("f16", (2, 2, 6, 7))
    x[0, 0, :3, :3] = 1
    windows = "x, (3, 2), 2, [(1, 0), (0, 1)], ceil_mode=True, dilation=(1, 2)"
    top, places, padded, plain = run(
        session,
        f"(*max_pool2d({windows}, return_indices=True), avg_pool2d({windows}),"
        f" avg_pool2d({windows}, count_include_pad=False))",
        x=x,
    )
    assert top.shape == (2, 2, 3, 4)
    for at in np.ndindex(top.shape):
        taps = [(2 * at[2] + i - 1, 2 * at[3] + j) for i in (0, 1, 2) for j in (0, 2)]
        inside = {i * 7 + j: float(x[*at[:2], i, j]) for i, j in taps if 0 <= i < 6 and j < 7}
        total = sum(map(Fraction, inside.values()))
        assert (top[at], places[at]) == (max(inside.values()), max(inside, key=inside.get))
        assert plain[at] == nearest(total / len(inside), "f16")
        assert padded[at] == nearest(total / sum(j < 8 for _, j in taps), "f16")


@pytest.mark.parametrize("size", [1, 2, 4, 9])
def test_adaptive_pools_against_loops(session, size):
    (x,) = normal("f32", (1, 6))
    source = f"adaptive_avg_pool1d(x, {size}), *adaptive_max_pool1d(x, {size}, True)"
    mean, top, places = run(session, f"({source})", x=x)
    for i in range(size):
        part = wide(x)[0, i * 6 // size : math.ceil((i + 1) * 6 / size)]
        assert mean[0, i] == nearest(sum(map(Fraction, part)) / len(part), "f32")
        assert top[0, i] == part.max() == x[0, places[0, i]]


def attention_in_f64(q, k, v, dy, mask, causal):
    """The result and the four gradients, for two heads of queries to each of keys."""
    q, k, v, dy = wide(q), wide(k).repeat(2, 1), wide(v).repeat(2, 1), wide(dy)
    scores = q @ k.mT * 0.5 + wide(mask)
    weights = np.exp(scores) * (np.tri(*scores.shape[-2:]) if causal else 1)
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    dweights = dy @ v.mT
    dscores = weights * (dweights - (weights * dweights).sum(-1, keepdims=True))
    dk, dv = (x[:, ::2] + x[:, 1::2] for x in (dscores.mT @ q * 0.5, weights.mT @ dy))
    return weights @ v, dscores @ k * 0.5, dk, dv, dscores.sum((0, 1))


def attention_operands(name, queries, keys):
    heads = [(2, 4, queries, 4), (2, 2, keys, 4), (2, 2, keys, 3), (2, 4, queries, 3)]
    operands = dict(zip("q k v dy m".split(), normal(name, *heads, (queries, keys)), strict=True))
    operands["m"][1] = operands["m"][2, 0] = -inf
    return operands


BOTH_WAYS = """f(q, k, v, m) = attention(q, k, v, m, causal={})
(f(q, k, v, m), *vjp(f, dy, q, k, v, m))"""


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("name", ["f64", "bf16"])
def test_attention_and_its_gradients(session, name, causal):
    operands = attention_operands(name, 5, 6)
    got = run(session, BOTH_WAYS.format(causal), **operands)
    for mine, want in zip(got, attention_in_f64(*operands.values(), causal), strict=True):
        np.testing.assert_allclose(
            wide(mine), want, *((1e-12, 1e-14), (2**-8, 1e-6))[name != "f64"]
        )
    assert not got[0][:, :, 1].any()


@pytest.mark.parametrize(
    ("causal", "queries", "keys", "spoilt"),
    [(False, 5, 6, ""), (True, 3, 5, ""), (True, 5, 3, ""), (True, 3, 3, "v"), (True, 3, 3, "dy")],
)
def test_no_bit_of_attention_depends_on_its_tiles(device, tile_side, causal, queries, keys, spoilt):
    operands = attention_operands("f32", queries, keys)
    if spoilt:
        operands[spoilt][0, 0, -(spoilt == "v"), 0] = inf
    whole = run(tensorsh.Session(device), BOTH_WAYS.format(causal), **operands)
    tile_side(6)
    tiled = run(tensorsh.Session(device, "graph"), BOTH_WAYS.format(causal), **operands)
    for got, want in zip(tiled, whole, strict=True):
        assert_same(got, want)


def test_attention_has_the_bits_of_its_formula(session):
    q, k, v = normal("f16", *[(2, 9, 8)] * 3)
    formula = "matmul(softmax(matmul(q, k.mT, dtype=f32) * 0.3), v, dtype=f16)"
    assert_same(*run(session, f"attention(q, k, v, scale=0.3), {formula}", q=q, k=k, v=v))


@pytest.mark.parametrize(
    ("source", "shapes", "whole"),
    [
        ("conv1d(a, b)", [(1, 1, 4000), (1, 1, 1000)], 3000 * 1000),
        ("attention(a, b, b)", [(1500, 2), (1500, 2)], 1500 * 1500),
    ],
)
def test_neither_pass_holds_a_whole_matrix(source, shapes, whole, monkeypatch):
    monkeypatch.setattr(type(open_device("cpu")), "tile_side", 256)
    monkeypatch.setattr("tensorsh.kernels.cpu.memory.RECYCLED_BYTES", range(0))
    monkeypatch.setattr("tensorsh.kernels.cpu.device.COMPILED_ELEMENTS", inf)
    session = tensorsh.Session()
    session["a"], session["b"] = normal("f64", *shapes)
    tracemalloc.start()
    try:
        run(session, f"f(a, b) = {source}\nvjp(f, f(a, b), a, b)")
        assert tracemalloc.get_traced_memory()[1] < whole * 8 / 2
    finally:
        tracemalloc.stop()


def test_norms_and_losses_are_rounded_once(session):
    x, w, b = normal("bf16", (3, 4, 5), 4, 4)
    got = run(
        session,
        "batchnorm(x, b, w * w, w, b), batchnorm(x, None, None, w, b, True), groupnorm(x, 2, w, b),"
        " cross_entropy(x[..., 0], [3, -100, 0], abs(w)), kl_div(x, abs(x), reduction='batchmean')",
        x=x,
        w=w,
        b=b,
    )
    variance, (x, w, b) = wide(w * w)[:, None], (wide(x), wide(w)[:, None], wide(b)[:, None])

    def unit(x, axes):
        return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)

    losses = (np.log(np.exp(x).sum(1, keepdims=True)) - x)[[0, 2], [3, 0], 0]
    wanted = [
        (x - b) / np.sqrt(variance + 1e-5) * w + b,
        unit(x, (0, 2)) * w + b,
        unit(x.reshape(3, 2, 10), 2).reshape(x.shape) * w + b,
        np.average(losses, weights=abs(w[[3, 0], 0])),
        (abs(x) * (np.log(abs(x)) - x)).sum() / 3,
    ]
    assert max(ulps(mine, want).max() for mine, want in zip(got, wanted, strict=True)) <= 0.5


@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("conv1d(f32([[1e8, 1, -1e8]]), [[[1, 1, 1]]])", [[1]]),
        ("conv1d(i8([[100, 100]]), i8([[[100, 100]]]))", [[20000]]),
        ("conv1d(f32([[1, 2, 3]]), [[[1, 10]]], stride=2, padding='same')", [[21, 3]]),
        ("conv1d(zeros((0, 1, 3), f32), [[[1, 10]]]).shape", [0, 1, 2]),
        ("conv1d(zeros((1, 0, 2), f32), zeros((1, 0, 1), f32), [7])", [[[7, 7]]]),
        ("conv_transpose1d(f32([[inf, 1]]), [[[1, 2, 3]]], stride=2)", [[inf, inf, inf, 2, 3]]),
        ("conv_transpose1d(f32([[1, 2]]), [[[1]]], [10], 3, 0, 1)", [[11, 10, 10, 12, 10]]),
        ("max_pool1d(f32([[nan, 1, nan, -inf, -inf, -inf]]), 3, return_indices=True)[1]", [[2, 3]]),
        ("max_pool1d(i8([[-128, -5]]), 2, 1, 1)", [[-128, -5, -5]]),
        ("max_pool1d(f8e4m3([[-448, -2]]), 2, 1, 1)", [[-448, -2, -2]]),
        ("max_pool1d([[True, False, False]], 2, 1, 1)", [[1, 1, 0, 0]]),
        ("grad(max_pool1d)(f32([[4]]), 1, 1, 1)", [[1]]),
        ("max_pool1d(f32([[4]]), 2, 1, 1, 2, return_indices=True)", [[[-inf]], [[-1]]]),
        ("avg_pool1d(f16([[60000, 60000]]), 2)", [[60000]]),
        ("avg_pool1d(f32([[1, 2]]), 2, divisor_override=-4)", [[-0.75]]),
        ("interpolate(f32([[[0, 4]]]), 4, mode='linear')", [[[0, 1, 3, 4]]]),
        ("interpolate(f32([[[1, inf]]]), 3, None, 'linear', True)", [[[1, inf, inf]]]),
        ("interpolate(f32([[[0, 8, 0, 0]]]), 2, mode='linear', antialias=True) * 7", [[[24, 8]]]),
        ("interpolate(f32([[[0, 32, 0, 0]]]), 8, mode='bicubic')[0, 0, 2]", 28.125),
        ("interpolate(arange(2)[None, None], 82)[0, 0, 40:42]", [0, 1]),
        ("interpolate(arange(40)[None, None], scale_factor=1.1)[0, 0, 33]", 30),
        ("interpolate(arange(4)[None, None], 2, mode='nearest-exact')", [[[1, 3]]]),
        ("linear(f32([1e8, 1]), [[1, 1]], [-1e8])", [1]),
        ("attention(f16([[300]]), f16([[300], [299]]), f16([[1], [2]]))", [[1]]),
        ("attention(ones((1, 1)), f64([[1], [nan]]), eye(2), [True, False])", [[1, 0]]),
        ("attention(ones((1, 2)), ones((0, 2)), ones((0, 1)))", [[0]]),
        ("cross_entropy(f32([[0, -inf]]), f32([[1, 0]]))", 0),
        ("cross_entropy(f32([[0, -inf]]), u8([0]))", 0),
        ("cross_entropy(f32([[nan, 1], [0, -inf]]), [-100, 0])", 0),
        ("kl_div(f32([0, -inf]), [1, 0])", 0),
        ("one_hot([2, 0])", [[0, 0, 1], [1, 0, 0]]),
    ],
)
def test_cases(session, source, want):
    np.testing.assert_allclose(wide(np.asarray(run(session, f"f64({source})"))), want, rtol=1e-7)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (
            "conv2d(ones((4, 4)), ones((1, 1, 3, 3)))",
            r"\(N, C, H, W\) or \(C, H, W\), not \(4, 4\)",
        ),
        ("conv2d(x, ones((2, 4, 3, 3)))", "takes 4 channels, and the input has 3"),
        ("conv2d(x, ones((2, 1, 3, 3)), groups=3)", r"\(2, 1, 3, 3\) does not split into 3"),
        ("conv2d(x, ones((2, 3, 3)))", "the same number of axes"),
        ("conv2d(x, w, dilation=3)", "spans 7 along an axis of 5"),
        ("conv2d(x, w, ones(2))", "each of 3 channels"),
        ("conv2d(x, w, stride=0)", "`stride` must be at least 1, not 0"),
        ("conv2d(x, w, padding=(1, 1, 1, 1))", r"4 values, for the spatial sizes \(5, 5\)"),
        ("conv2d(x, w, padding=-1)", "from 0 up"),
        ("conv2d(x, w, padding='full')", '"same" or "valid"'),
        ("conv2d(x, w, padding=10**8)", "limit"),
        ("conv_transpose2d(x, w, output_padding=1)", r"below the stride \(1, 1\)"),
        ("conv_transpose2d(x, w, padding=4)", r"sizes \(-1, -1\)"),
        ("max_pool2d(x, 6)", r"\(6, 6\) does not fit in the spatial sizes \(5, 5\)"),
        ("avg_pool2d(x, 2, divisor_override=0)", "cannot be zero"),
        ("adaptive_avg_pool2d(x, 0)", "from 1 up"),
        ("interpolate(x)", "one of `size` and `scale_factor`"),
        ("interpolate(x, scale_factor=0.1)", r"sizes \(0, 0\)"),
        ("interpolate(x, 3, mode='trilinear')", "needs 3 spatial axes"),
        ("interpolate(x, 3, align_corners=True)", "takes neither"),
        ("batchnorm(x)", "training=True"),
        ("groupnorm(x, 2)", "do not make 2 equal groups"),
        ("linear(x, ones((5, 2)))", r"\(5, 2\) does not fit"),
        ("attention(x, x[:, :2], x[:, :2])", "3 heads of queries cannot share 2"),
        ("attention(x, x, x[:, :, 1:])", "do not fit"),
        ("attention(x, x, x, ones((5, 4)))", r"\(5, 4\) does not broadcast"),
        ("attention(x, x, x, ones((5, 5), i64))", "mask != 0"),
        ("cross_entropy(ones((2, 3)), [0, -1])", "class -1 is out of range for 3 classes"),
        ("cross_entropy(ones((2, 7, 3)), zeros((2, 7), i64))", "the classes are axis 1"),
        ("one_hot([3], 3)", "class 3 is out of range"),
        ("one_hot([1.0])", "must be integers"),
    ],
)
def test_errors(source, cause):
    with pytest.raises(TensorshError, match=cause):
        tensorsh.Session().eval(f"x = ones((1, 3, 5, 5)); w = ones((3, 3, 3, 3))\n{source}")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cross_entropy", lambda x: ((x, x), {})),
        ("kl_div", lambda x: ((x, x), {})),
        ("interpolate", lambda x: ((x, 3), {"mode": "lanczos", "antialias": True})),
    ],
)
def test_an_f32_layer_uses_none_of_the_device_s_functions(name, options):
    context, x = table.default_context(), tensorsh.ones((1, 2, 4, 4), "f32")
    arguments, keywords = options(x)
    with context.using(Tracer(context.runtime)):
        result = context.apply(name, *arguments, **keywords)
    functions = [x for x in topological(result.value.source.lowered.outputs) if x.op in LIBRARY]
    assert functions
    assert all(x.accuracy for x in functions)
