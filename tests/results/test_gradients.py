"""Gradients against finite differences and mpmath. PyTorch judges them in frameworks/test_op_db."""

import mpmath
import numpy as np
import pytest
from oracle import every_value, ulps, wide

import tensorsh
from tensorsh import TensorshError
from tensorsh.ir.op import op
from tensorsh.kernels.node import Node
from tensorsh.language.builtins import table

# Of x, which is (3, 4), and of w, which is (4,). Both are between 0.1 and 0.9.
FORMULAS = """
x + w; x - w; x * w; -x; +x; x / w; 2 / x; x % w; fmod(x, w); x // w; div(x, w); x ** w; x ** 3
2 ** x; (x - 1) ** 2; sqrt(x); exp(x); exp2(x); expm1(x); log(x); log2(x); log10(x); log1p(x)
sin(x); cos(x); tan(x); asin(x); acos(x); atan(x); sinh(x); cosh(x); tanh(x); asinh(x); atanh(x)
acosh(x + 1); abs(x - w); sign(x) * x; square(x); reciprocal(x); rsqrt(x); atan2(x, -w); erf(x)
erfc(x); hypot(x, w); logaddexp(x, w); relu(x - w); leaky_relu(x - w, 0.2); elu(x - w, 2)
sigmoid(x); silu(x - w); softplus(x); mish(x - w); gelu(x - w); gelu(x - w, "tanh"); maximum(x, w)
minimum(x, w); fmax(x, w); fmin(x, 0.5); clip(x, w - 0.2, w); clip(x, max=0.5); floor(x * 9) * x
where(x > w, x * x, w); copysign(x - 0.5, w - 0.5); nan_to_num(x); x * [1, 2, 3, 4]; array(x)
full((2, 4), w); full_like(x, w); ones_like(x) * w; softmax(x * w); softmax(x, 0); log_softmax(x)
logsumexp(x); logsumexp(x, 1); rmsnorm(x, w); rmsnorm(x, eps=0.1); layernorm(x, w, w * w); sum(x)
sum(x, 0, keepdims=True); prod(x); prod(x, 0); prod(x - x[1, 1] * (x == x[1, 1]), 1); nansum(x, 1)
cumsum(x); cumsum(x, 0); cumprod(x, 1); cumprod(x); mean(x, 1); nanmean(x); var(x, 1, ddof=1)
std(x); std(x, 0); norm(x); norm(x, 3, 1); norm(x, 1, 0); norm(x, inf, 1); norm(x, 1); norm(x, inf)
norm(w, -1.5); max(x); min(x, 0); nanmax(x, 1); sort(x); sort(x, None, True); topk(x, 2, 0).values
cummax(x, 1).values; cummin(x, 0)[0]; median(x, 1); quantile(x, [0.3, 0.8], 0); x[1]; x[::-1, 1:]
quantile(x, w, 1)
x[[0, 0, 2]]; x[[0, 0], [1, 1]]; x[:, [3, 3]]; x[x > 0.5]; take(x, [[1, 1], [5, 0]])
x[None, ..., 2]; fma(x, w, x * x); ldexp(x, [1, -2, 0, 3]); frexp(x * 9).mantissa
take(x, [1, 1], 1); take_along_axis(x, [[0], [3], [3]], 1); x.reshape(2, 6); flatten(x); x.T; x.mT
transpose(x[None], (2, 0, 1)); squeeze(x[:1]); expand_dims(x, 1); broadcast_to(w, (2, 4)); flip(x)
concatenate([x, w[None], [[1, 2, 3, 4]]]); concatenate([x, w], None); stack([w, x[0], w], 1)
split(x, 2, 1)[1]; split(w, [3, 1])[2]; repeat(x, 2); repeat(x, 3, 0); repeat(w, [1, 0, 2, 3])
tile(w, (2, 2)); roll(x, 1); roll(x, (1, 2), (0, 1)); pad(x, 1); pad(x, [[0, 1], [2, 3]], "reflect")
tril(x); triu(w, 1); x @ w; w @ x.T; w @ w; x.T @ x; stack([x, x * w]) @ x.T; x @ stack([x.T, x.T])
w @ stack([x.T, x.T]); dot(x, w); dot(x, stack([x.T, x.T])); dot(w[0], x); outer(x, w); trace(x)
einsum("ij,j->i", x, w); einsum("ij->", x); einsum("ii,j", x[:, 1:], w); diag(w, -1); diag(x, 1)
einsum("...j,kj,j->...k", x, x, w); einsum("ij,ij->j", x, w[None]); diagonal(x, -1); unique(x)
scatter(x, 0, [[2, 2, 0], [2, 1, 0]], x * w); scatter(x, 1, [[0, 0, 3]], x * w, "add")
scatter(x, 1, [[0, 0, 3]], x * w, "multiply"); scatter(x, 0, [[2, 2], [2, 1]], x[::-1] + w, "max")
scatter(x, 1, [[1]], w[0], "min"); index_add(x, 0, [2, 2], w); put(x, w); bincount([1, 1, 0, 4], w)
conv1d(x, (x * w).reshape(2, 3, 2), w[:2], 2, [(1, 2)]); linear(x, x * w, w[1:]); kl_div(x, x * w)
conv_transpose1d(x, (x * w).reshape(3, 2, 2), w[:2], 2, 1, 1, 1, 3); max_pool1d(x * w, 2, 1, 1)
avg_pool2d(x[None], 2, 2, 1, True, False); adaptive_avg_pool1d(x, 3); adaptive_max_pool1d(x, 3)
interpolate(x[None], 7, mode="bicubic"); attention(x, x * w, x * x, w[:3], causal=True)
batchnorm(x, None, None, w, w, True); groupnorm(x, 2, w, w); cross_entropy(x, [0, 3, 1], w)
solve(x[:, 1:] + eye(3), w[1:]); solve(x @ x.T + eye(3), x * w); inv(x[:, 1:] + eye(3))
det(x[:, 1:]); det(eye(4) + outer(w, w)); cholesky(x @ x.T + eye(3)); qr(x).Q; qr(x * w).R
qr(x.T).Q; qr(x.T, "r"); svd(x).S; svd(x, False).Vh; svd(x.T, False).U; svd(x, compute_uv=False)
eigh(x @ x.T).eigenvectors; abs(fft(x, 6)); imag(ifft(x + w * 1j, 3, 0))
abs(rfft(x, 3, norm="ortho")); irfft(x * polar(w, x), 5); irfft(x + 1j * w, axis=0)
abs(stft(x, 4, 1, window=w)); angle(complex(x, w) / (x - 2j)); real(x * 1j)
imag(exp(complex(x, w)) ** 3); real(sqrt(x - 1j * w) * log(conj(x + 1j))); abs((x + 1j) ** (w * 1j))
real(polar(x, w) @ (x.T - 1j)); norm(polar(x, w) + 1)
imag(det(x[:, 1:] + 1j * outer(w, w)[1:, 1:]))
"""
PUT = "def put(x, w):\n  x[0] = w * w\n  x[[1, 1], [2, 2]] = w[:2]\n  x[:, 1] += w[3]\n  return x"


@pytest.mark.parametrize("formula", FORMULAS.strip().replace("\n", "; ").split("; "))
def test_first_and_second_derivatives(device, formula):
    """Each is checked along a random direction, by the central difference of the one below."""
    session, rng = tensorsh.Session(device), np.random.default_rng(0)
    session.eval(f"{PUT}\nf(x, w) = {formula}")
    x, w, session["u"], session["v"] = (rng.uniform(0.1, 0.9, n) for n in [(3, 4), 4] * 2)
    session["x"], session["w"] = x, w
    session["c"] = rng.uniform(1, 2, session.eval("f(x, w).shape"))
    session.eval("""
loss(x, w) = sum(sin(f(x, w)) * c)
along(g) = sum(g[0] * u) + sum(g[1] * v)
slope(x, w) = along(grad(loss, (0, 1))(x, w))
curvature(x, w) = along(grad(slope, (0, 1))(x, w))
change(g, h=1e-6) = (g(x + h * u, w + h * v) - g(x - h * u, w - h * v)) / (2 * h)
""")
    got = session.eval("slope(x, w), curvature(x, w)")
    want = session.eval("change(loss), change(slope)")
    np.testing.assert_allclose([*map(float, got)], [*map(float, want)], rtol=1e-5, atol=1e-6)


def test_every_op_from_floats_to_floats_has_a_derivative():
    without = {"ulp", "bitcast"}
    missing = []
    for function in set(table.everything().values()):
        op = function.op
        if op and not op.is_composite and not op.derivative and op.name not in without:
            takes_tensors = any("Node" in str(p) or "Operand" in str(p) for p in op.parameters)
            result = tensorsh.Session(output=lambda _: None).eval(op.example)
            if takes_tensors and isinstance(result, tensorsh.Tensor) and result.dtype.is_float:
                missing.append(op.name)
    assert not missing


def sigmoid(x):
    return 1 / (1 + mpmath.exp(-x))


def mish_slope(x):
    soft = mpmath.log1p(mpmath.exp(x))
    return mpmath.tanh(soft) + x * sigmoid(x) * mpmath.sech(soft) ** 2


SLOPES = {
    "softplus": sigmoid,
    "sigmoid": lambda x: sigmoid(x) * sigmoid(-x),
    "tanh": lambda x: mpmath.sech(x) ** 2,
    "atan": lambda x: 1 / (1 + x * x),
    "asinh": lambda x: 1 / mpmath.sqrt(1 + x * x),
    "expm1": mpmath.exp,
    "erf": lambda x: 2 / mpmath.sqrt(mpmath.pi) * mpmath.exp(-x * x),
    "silu": lambda x: sigmoid(x) * (1 + x * sigmoid(-x)),
    "mish": mish_slope,
    "gelu": lambda x: mpmath.ncdf(x) + x * mpmath.npdf(x),
}


@pytest.mark.parametrize("name", SLOPES)
def test_slopes_hold_over_the_whole_range(session, name):
    x = every_value("f16")[::61]
    session["x"] = x = x[np.isfinite(x)]
    want = np.array([float(SLOPES[name](mpmath.mpf(value))) for value in wide(x)])
    assert ulps(session.eval(f"grad({name})(x)"), want).max() < 0.6


@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("grad(softplus)(f16([-60000, 0, 60000]))", [0, 0.5, 1]),
        ("grad(gelu)(f32([-inf, -3e38, 3e38, inf]))", [0, 0, 1, 1]),
        ("grad(grad(tanh))(f32([-1e30, 0, 1e30]))", [0, 0, 0]),
        ("f(x) = where(x > 0, sqrt(x), 0)\ngrad(f)(f32([0, 4]))", [np.nan, 0.25]),
        ("grad(relu)(f32([-1, 0, 1]))", [0, 0, 1]),
        ("grad(max)(f32([1, 3, 3]))", [0, 0.5, 0.5]),
        ("grad(norm)(f32([0, 0]))", [0, 0]),
        ("grad(norm)(f32([3, 4]) * 2.0**100)", np.float32([0.6, 0.8])),
        ("grad(prod)(f32([2, 0, 5]))", [0, 10, 0]),
        ("f(x) = x ** 3\ngrad(grad(f))(2)", 12),
        ("f(x) = x + detach(round(x) - x)\ngrad(f)(f32([0.4]))", [1]),
        ("f(x) = x * x if x > 0 else -x\nstack([grad(f)(3), grad(f)(-3)])", [6, -1]),
        ("x = f32([3])\nf(y) = x * y\ngrad(f)(x)", [3]),
        ("f(x) = ones(2)\ngrad(f)(f32([3]))", [0]),
        ("f(x) = x[zeros(1000, i64)]\ngrad(f)(bf16([1, 2]))", [1000, 0]),
        ("f(x) = x + zeros(1000, bf16)\ngrad(f)(bf16([1]))", [1000]),
        ("f(i, x) = x * i, x + 1\nvjp(f, (f32([1, 2]), None), 3, f32([5, 6]))[0]", [3, 6]),
    ],
)
def test_cases(session, source, want):
    np.testing.assert_array_equal(wide(session.eval(source)), want)


def test_a_gradient_has_the_dtype_of_its_input(session):
    da, db = session.eval("vjp(multiply, 1, f16([1, 2]), f64(3))")
    assert (str(da.dtype), da.tolist(), str(db.dtype), db.tolist()) == ("f16", [3, 3], "f64", 3)


def test_an_effect_happens_once(session):
    seen = []
    session.output = seen.append
    session.eval("def f(x):\n  print(x * 2)\n  return x * x\ng = grad(f)(f32([1]))")
    assert len(seen) == 1


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("f(x) = ulp(x, 9)\ngrad(f)(1.0)", "`ulp` has no derivative"),
        ("grad(exp)(i32([1]))", "with respect to a float tensor"),
        ("grad(argmax)(f32([1]))", "must give a float tensor"),
        ("grad(exp, 1)(1.0)", "needs argument number 1"),
        ("vjp(exp, ones(2), ones(3))", r"`dy` has shape \(2,\)"),
    ],
)
def test_errors(session, source, cause):
    with pytest.raises(TensorshError, match=cause):
        session.eval(source)


def test_a_dict_gets_a_dict_of_gradients():
    def loss(weights, x):
        return (x * weights["fc"]["w"] + weights["b"] ** weights["power"])[weights["rows"]]

    weights = {"fc": {"w": np.ones(2)}, "b": np.array([3.0, 4]), "rows": np.array([1]), "power": 2}
    found = tensorsh.grad(loss)(weights, np.array([5.0, 7]))
    assert {name: x.tolist() for name, x in found.items()} == {"fc.w": [0, 7], "b": [0, 8]}


def test_a_tuple_or_a_list_gets_one_of_gradients(session):
    session.eval("f(p, y) = p[0] * p[1] * p[2] * y; a, b, y = f32(2), f16(3), f32(5)")
    (da, db, dn), dy = session.eval("vjp(f, 1, (a, b, 7), y)")
    assert (da.item(), db.item(), db.dtype.name, dn, dy.item()) == (105, 70, "f16", None, 42)
    assert session.eval("grad(f)([a, b, y], y)[1]").item() == 50


def test_wrt_counts_named_arguments_too(session):
    session.eval("f(x, y) = x * y * y")
    assert session.eval("grad(f, 1)(y=3.0, x=2.0)").item() == 12
    assert session.eval("grad(grad(square))(x=3.0)").item() == 2


@pytest.mark.parametrize(
    "product",
    ["a @ b", 'einsum("ij,jk", a, b)', "conv1d(a, b[..., None])", "linear(a, b)"],
)
def test_a_cards_fp8_product_has_a_gradient(session, product):
    session.eval(f"f(a, b) = {product}; a, b = f8e4m3([[1, 2], [3, 4]]), f8e4m3([[1, 0], [2, 1]])")
    want = session.eval("vjp(f, 1, f64(a), f64(b))")
    with session.using(arithmetic="h100"):
        got = session.eval("vjp(f, 1, a, b)")
    assert [x.tolist() for x in got] == [x.tolist() for x in want]


def test_an_argument_that_a_derivative_leaves_out_is_an_error():
    @op("elementwise", "")
    def scaled(x: Node, by: Node) -> Node:
        return x * by

    scaled.defvjp(lambda dy, y, x, by: dy * by)
    x = tensorsh.f32([2])
    assert tensorsh.grad(lambda x: scaled(x, tensorsh.f32([3])))(x).tolist() == [3]
    with pytest.raises(TensorshError, match="`scaled` has no derivative with respect to"):
        tensorsh.grad(lambda x: scaled(x, x))(x)
