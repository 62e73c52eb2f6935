"""Every elementwise function is accurate, and has the same bits however it is computed.

The references are NumPy's and SciPy's f64, and mpmath wherever f64 is too close to a tie to tell.
"""

import math
import shutil
from contextlib import nullcontext
from fractions import Fraction

import ml_dtypes
import mpmath
import numpy as np
import pytest
from gpu.emulator import emulating
from oracle import NUMPY, assert_same, rounded, sample, ulps, wide
from scipy import special

import tensorsh
from tensorsh.kernels.cpu import device as cpu
from tensorsh.kernels.cpu import native


def gated(gate):
    """`x * gate(x)`, with its limit at -inf."""
    return lambda x: np.where(x == -np.inf, -0.0, x * gate(x))


def logistic(x):
    return 1 / (1 + mpmath.exp(-x))


def softplus(x):
    return mpmath.log1p(mpmath.exp(x))


def tanh_gate(x):
    return logistic(mpmath.sqrt(8 / mpmath.pi) * (x + mpmath.mpf("0.044715") * x**3))


SAME_NAME = "sqrt exp expm1 log log10 log1p sin cos tan sinh cosh tanh asin acos atan"
# Each function in f64, and in mpmath unless f64 is exact.
UNARY = {
    **{
        f"{name}(x)": (getattr(np, name), getattr(mpmath, name))
        for name in f"{SAME_NAME} asinh acosh atanh".split()
    },
    **{
        f"{name}(x)": (getattr(np, name), None)
        for name in "abs sign square floor ceil round trunc negative".split()
    },
    "exp2(x)": (np.exp2, lambda x: 2**x),
    "log2(x)": (np.log2, lambda x: mpmath.log(x, 2)),
    "reciprocal(x)": (np.reciprocal, lambda x: 1 / x),
    "rsqrt(x)": (lambda x: 1 / np.sqrt(x), lambda x: 1 / mpmath.sqrt(x)),
    "erf(x)": (special.erf, mpmath.erf),
    "erfc(x)": (special.erfc, mpmath.erfc),
    "relu(x)": (lambda x: np.where(x == 0, 0.0, np.maximum(x, 0)), None),
    "leaky_relu(x)": (lambda x: np.where(x >= 0, x, x / 100), lambda x: max(x, x / 100)),
    "elu(x)": (lambda x: np.where(x > 0, x, np.expm1(x)), lambda x: max(x, 0) or mpmath.expm1(x)),
    "sigmoid(x)": (special.expit, logistic),
    "silu(x)": (gated(special.expit), lambda x: x * logistic(x)),
    "softplus(x)": (lambda x: np.logaddexp(x, 0), softplus),
    "mish(x)": (
        gated(lambda x: np.tanh(np.logaddexp(x, 0))),
        lambda x: x * mpmath.tanh(softplus(x)),
    ),
    "gelu(x)": (gated(special.ndtr), lambda x: x * mpmath.ncdf(x)),
    'gelu(x, approximate="tanh")': (
        gated(lambda x: special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3))),
        lambda x: x * tanh_gate(x),
    ),
}
BINARY = {
    "a + b": np.add,
    "a - b": np.subtract,
    "a * b": np.multiply,
    "a / b": np.divide,
    "a % b": np.remainder,
    "a // b": np.floor_divide,
    'div(a, b, rounding="trunc")': lambda a, b: np.trunc(a / b),
    "a ** b": np.power,
    **{f"{f}(a, b)": getattr(np, f) for f in ("atan2", "hypot", "fmod", "logaddexp")},
}
NARROW = [
    np.dtype(getattr(ml_dtypes, name, name))
    for name in """float16 bfloat16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz
    float6_e2m3fn float6_e3m2fn float4_e2m1fn""".split()
]


@pytest.fixture
def card(device):
    """The card under test, or else an emulated one."""
    if device == "cpu" and not shutil.which("g++"):
        pytest.skip("the emulator needs g++")
    with emulating() if device == "cpu" else nullcontext():
        yield "gpu" if device == "cpu" else device


def evaluate(sources, device="cpu", mode="pynative", **values):
    session = tensorsh.Session(device, mode)
    for name, value in values.items():
        session[name] = value
    return [np.asarray(result) for result in session.eval(f"({', '.join(sources)},)")]


def interpreted(sources, **values):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu, "COMPILED_ELEMENTS", math.inf)
        patch.setattr(cpu, "HOT_WORK", math.inf)
        return evaluate(sources, **values)


def compiled(sources, **values):
    launches, launch = [], native.launch
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu, "COMPILED_ELEMENTS", 8)
        patch.setattr(native, "launch", lambda *args: launches.append(1) or launch(*args))
        results = evaluate(sources, mode="graph", **values)
    assert launches
    return results


def every_value(dtype):
    codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits)
    return codes.astype(f"u{dtype.itemsize}").view(dtype)


@np.errstate(all="ignore")
def correctly_rounded(source, x):
    """As f64. The dtype's own cast would round twice, through f32."""
    in_f64, in_mpmath = UNARY[source]
    info, exact = ml_dtypes.finfo(x.dtype), in_f64(wide(x))
    ulp = np.ldexp(float(info.eps), np.frexp(np.maximum(abs(exact), float(info.tiny)))[1] - 1)
    units = exact / ulp
    nearest = np.rint(units)
    if in_mpmath:
        with mpmath.workprec(400):
            for at in np.flatnonzero(abs(abs(units - nearest) - 0.5) < 1e-6):
                nearest[at] = mpmath.nint(in_mpmath(mpmath.mpf(float(x[at]))) / ulp[at])
    return np.copysign(nearest * ulp, exact)


def f32_inputs():
    rng = np.random.default_rng(0)
    anywhere = rng.integers(0, 2**32, 40_000).astype(np.uint32).view(np.float32)
    usual = [rng.uniform(-width, width, 15_000) for width in (1, 8, 110)]
    near_one = 1 + np.arange(-999, 999) * 2.0**-24
    quarter_turns = np.r_[1:999, rng.integers(0, 2**21, 9999)] * (np.pi / 2)
    # The f32 nearest to a multiple of pi/2, and others that are hard to reduce.
    hard = [16367173 * 2.0**72, 10741887 * 2.0**11, 16573937 * 2.0**-16, 2.0**20]
    parts = [*usual, near_one, -near_one, quarter_turns, hard]
    return np.concatenate([anywhere, np.concatenate(parts).astype("f4"), sample("f32", 1000)])


def pairs(name):
    """Any two values, special ones, and bases and exponents whose powers span the range."""
    rng, dtype = np.random.default_rng(0), NUMPY[name]
    words = rng.integers(0, 256**dtype.itemsize, (2, 20_000)).astype(f"u{dtype.itemsize}")
    sizes = np.array([0, 1e-45, 0.5, 1, 1.5, 2, 3, 2**24 - 1, 3e38, np.inf, np.nan])
    specials = np.reshape(np.meshgrid(*[np.r_[sizes, -sizes]] * 2), (2, -1))
    logs = rng.uniform(-1, 1, 20_000) * rng.choice([1e-5, 0.5, 20], 20_000)
    powers = np.array([np.exp2(logs), rng.uniform(-150, 128, logs.size) / logs])
    ordinary = np.array([sample(name, 10_000, seed) for seed in (1, 2)])
    parts = [words.view(dtype), ordinary, rounded(specials, name), rounded(powers, name)]
    return dict(zip("ab", np.concatenate(parts, axis=1), strict=True))


def assert_within(got, exact, limit):
    assert ulps(got, exact).max() <= limit
    zeros = (wide(got) == 0) & ~np.isnan(exact)
    assert_same(np.signbit(wide(got))[zeros], np.signbit(exact)[zeros])


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_narrow_functions_are_correctly_rounded_on_every_input(device, dtype):
    for source in UNARY:
        x = every_value(dtype)
        want = correctly_rounded(source, x)
        if ml_dtypes.finfo(dtype).bits < 8:  # It has no NaN.
            x, want = x[~np.isnan(want)], want[~np.isnan(want)]
        with np.errstate(all="ignore"):
            assert_same(evaluate([source], device, x=x)[0], want.astype(dtype))


@pytest.mark.parametrize("source", UNARY)
def test_f32_in_every_binade(device, source):
    x = f32_inputs()
    (got,) = evaluate([source], device, x=x)
    assert got.dtype == x.dtype
    with np.errstate(all="ignore"):
        assert_within(got, UNARY[source][0](wide(x)), 0.52)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f8e4m3", "f8e5m2", "f32"])
@pytest.mark.parametrize("source", BINARY)
def test_binary(device, source, dtype):
    operands = pairs(dtype)
    with np.errstate(all="ignore"):
        exact = BINARY[source](*map(wide, operands.values()))
    (got,) = evaluate([source], device, **operands)
    assert_within(got, exact, 0.52)
    if source in ("a + b", "a - b", "a * b", "a / b", "a % b", "fmod(a, b)"):
        assert_same(got, rounded(exact, dtype))


def cancelling_logs():
    """Logarithms of p and 1 - p: of many such pairs, those that cancel most."""
    a = -np.exp(np.random.default_rng(0).uniform(-80, -0.4, 400_000)).astype(np.float32)
    b = np.log(-np.expm1(wide(a))).astype(np.float32)
    order = np.argsort(abs(np.logaddexp(wide(a), wide(b)) / a))
    chosen = np.r_[order[:150], order[::2000]]
    return {"a": a[chosen], "b": b[chosen]}


def test_logaddexp_where_its_terms_cancel(device):
    operands = cancelling_logs()
    with mpmath.workprec(300):
        exact = [
            float(mpmath.log(mpmath.exp(a) + mpmath.exp(b)))
            for a, b in zip(*(x.tolist() for x in operands.values()), strict=True)
        ]
    assert_within(evaluate(["logaddexp(a, b)"], device, **operands)[0], np.array(exact), 0.52)


def test_a_power_that_ties_rounds_to_even(device):
    roots = {2: np.arange(4097, 5792), 3: np.arange(257, 322), 5: np.arange(27, 32), 15: [3]}
    base = np.concatenate(list(roots.values())).astype(np.float32)
    exponent = np.concatenate([np.full(len(x), n, np.float32) for n, x in roots.items()])
    for scale in (1, 2.0**-7):
        exact = [float(Fraction(a * scale) ** int(b)) for a, b in np.c_[base, exponent].tolist()]
        assert_same(evaluate(["a ** b"], device, a=base * scale, b=exponent)[0], np.float32(exact))


@pytest.mark.parametrize("dtype", ["f16", "f32", "f64"])
def test_an_integer_exponent_keeps_its_parity(device, dtype):
    n = np.array([2**k + odd for k in (11, 24, 53, 62) for odd in (0, 1)])
    n = np.r_[n, -n]
    for base in (-1, -0.0, -2, -np.inf):
        with np.errstate(all="ignore"):
            want = rounded(np.where(n % 2, -1, 1) * np.float64(abs(base)) ** n, dtype)
        for got in evaluate(["x ** n", f"x ** {n.tolist()}"], device, x=rounded(base, dtype), n=n):
            assert_same(got, want)


@pytest.mark.parametrize("dtype", ["bf16", "f32", "f64"])
def test_round_is_pythons(device, dtype):
    rng = np.random.default_rng(0)
    anywhere = rng.integers(0, 256, 2400, np.uint8).view(NUMPY[dtype])
    for decimals in (-400, -308, -30, -3, -1, 1, 2, 7, 15, 23, 40, 300, 400):
        digits = np.floor(rng.uniform(-1, 1, 600) * 2.0 ** rng.integers(1, 56, 600))
        ties = [float(f"{n:.0f}.5e{-decimals}") for n in digits]
        x = np.concatenate([anywhere, rounded([*ties, *digits], dtype), sample(dtype, 200)])
        x = x[~(abs(wide(x)) > 1.4e308) | np.isinf(x)]  # Python refuses to overflow.
        want = rounded([round(value, decimals) for value in wide(x).tolist()], dtype)
        assert_same(evaluate([f"round(x, {decimals})"], device, x=x)[0], want)


@pytest.mark.parametrize(
    ("start", "stop", "num", "dtype"),
    [
        *[(0, 30, 23, dtype) for dtype in ("i64", "f64")],
        *[(-0.7, 0.7, 99, dtype) for dtype in ("i8", "f32", "f64")],
        (127, -128, 52, "i8"),
        (-(2**63), 2**63 - 1, 256, "i64"),
        (2**64 - 1, 2**64 - 91, 61, "u64"),
        (-1.7e308, 1.6e308, 50, "f64"),
        (1e-300, 1e300, 7, "f64"),
        (0, 3e-305, 31, "f64"),
    ],
)
def test_linspace_rounds_the_exact_values(device, start, stop, num, dtype):
    exact = [
        Fraction(start) + (Fraction(stop) - Fraction(start)) * k / (num - 1) for k in range(num)
    ]
    want = np.array(list(map(float if dtype[0] == "f" else math.floor, exact)), NUMPY[dtype])
    assert_same(evaluate([f"linspace({start}, {stop}, {num}, dtype={dtype})"], device)[0], want)


def workloads(dtype):
    x = f32_inputs() if dtype == "f32" else every_value(NUMPY[dtype])
    yield list(UNARY), {"x": x}
    yield list(BINARY), pairs(dtype)
    if dtype == "f32":
        yield ["logaddexp(a, b)"], cancelling_logs()


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_native_code_gives_the_interpreters_bits(dtype):
    for sources, values in workloads(dtype):
        results = zip(compiled(sources, **values), interpreted(sources, **values), strict=True)
        for got, want in results:
            assert_same(got, want)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_card_gives_the_cpus_bits(card, dtype):
    for sources, values in workloads(dtype):
        # One checksum of all results keeps them in a few kernels. Each takes long to compile.
        words = f"u{8 * NUMPY[dtype].itemsize}"
        terms = [f"u32(bitcast(where(isnan({y}), 1, {y}), {words}))" for y in sources]
        checksum = [" + ".join(f"{term} * {2 * k + 1}" for k, term in enumerate(terms))]
        (got,) = evaluate(checksum, card, "graph", **values)
        assert_same(got, interpreted(checksum, **values)[0])


def exact_cases():
    """Operands and the result, for each function that is exact at more than 0, 1 and inf."""
    rng, exponents = np.random.default_rng(0), range(-1074, 1024)
    yield "exp2(a)", [(n, 0, Fraction(2) ** n) for n in exponents]
    yield "log2(a)", [(Fraction(2) ** n, 0, n) for n in exponents]
    yield "log10(a)", [(10**n, 0, n) for n in range(23)]
    roots = rng.integers(1, 2**26, (300, 2)).tolist()
    sides = [(m * m - n * n, 2 * m * n, m * m + n * n) for m, n in roots]
    scales = [Fraction(2) ** n for n in (0, -1074, -600, 970)]
    yield "hypot(a, b)", [[x * k for x in row] for row in [(3, 4, 5), *sides] for k in scales]
    powers = [(2, n, Fraction(2) ** n) for n in exponents]
    powers += [(Fraction(2) ** -1024, n / 1024, Fraction(2) ** -n) for n in range(-1023, 1075, 7)]
    powers += [(x, 1, x) for x in [3, 5e-324, 1.7e308, *rng.standard_normal(300).tolist()]]
    for root in [*range(3, 40), *rng.integers(40, 2**26, 200).tolist()]:
        most = int(53 / math.log2(root))
        powers += [(-root, n, (-root) ** n) for n in range(most + 1)]
        for degree in (d for d in (1, 2, 4, 8, 16, 32) if d <= most):
            for x in (Fraction(root), Fraction(root, 2**30)):
                powers += [(x**degree, n / degree, x**n) for n in range(1, most + 1)]
    yield "a ** b", powers


@pytest.mark.parametrize("where", ["interpreter", "native code", "card"])
def test_exact_results_of_f64_are_exact(request, where):
    for source, rows in exact_cases():
        a, b, want = np.array(rows, float).T.copy()
        if where == "card":
            (got,) = evaluate([source], request.getfixturevalue("card"), a=a, b=b)
        else:
            (got,) = (compiled if where == "native code" else interpreted)([source], a=a, b=b)
        assert_same(got, want)


def test_a_card_keeps_the_special_cases_of_f64(card):
    sizes = np.array([0, 5e-324, 0.3, 0.5, 1, 2, 3, 1024, 1e308, np.inf, np.nan])
    a, b = np.meshgrid(*[np.r_[sizes, -sizes]] * 2)
    sources = ["a ** b", "hypot(a, b)", "exp2(a)", "log2(a)", "log10(a)", "logaddexp(a, b)"]
    functions = [np.power, np.hypot, np.exp2, np.log2, np.log10, np.logaddexp]
    for got, function in zip(evaluate(sources, card, "graph", a=a, b=b), functions, strict=True):
        with np.errstate(all="ignore"):
            assert_within(got, function(*[a, b][: function.nin]), 3)


def test_the_emulator_does_not_hide_an_inexact_function(card, device):
    if device != "cpu":
        pytest.skip("a card's errors are its own")
    x = np.linspace(0.1, 3, 50)
    assert (evaluate(["exp(x)"], card, x=x)[0] != [math.exp(value) for value in x]).all()
