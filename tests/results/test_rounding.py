"""Custom floats, rounding modes, `fma`, `frexp`, `ldexp` and flushing, as a user meets them."""

import math
import pickle
from fractions import Fraction

import gfloat
import numpy as np
import pytest
from gfloat import formats
from oracle import NUMPY, assert_same, every_value, rounded, sample, wide
from results.test_formats import MODES, by_gfloat, described, inputs_for

import tensorsh
from tensorsh import TensorshError

FORMATS = {
    "f32": formats.format_info_binary32,
    "tf32": described(8, 10),
    "f16": formats.format_info_binary16,
    "bf16": formats.format_info_bfloat16,
    "f8e4m3": formats.format_info_ocp_e4m3,
    "f8e5m2": formats.format_info_ocp_e5m2,
    "f6e2m3": formats.format_info_ocp_e2m3,
    "f4e2m1": formats.format_info_ocp_e2m1,
    "fp(3, 4, bias=5, nan=False)": described(3, 4, 5, nan=False),
}


def to_grid(value, unit, mode):
    """A fraction, rounded to a multiple of `unit`."""
    units = Fraction(value) / unit
    low, high = math.floor(units), math.ceil(units)
    nearest_away = math.floor(abs(units) + Fraction(1, 2)) * (-1 if units < 0 else 1)
    choices = {"even": round(units), "away": nearest_away, "zero": int(units), "up": high}
    return unit * (choices | {"down": low, "odd": low if low % 2 else high})[mode]


def nearest(value, dtype):
    """A fraction, rounded once. A zero is +0 unless the value was negative."""
    info = gfloat.formats.format_info_binary64 if dtype == "f64" else FORMATS[dtype]
    binade = value.numerator.bit_length() - value.denominator.bit_length()
    binade -= abs(value) < Fraction(2) ** binade
    unit = Fraction(2) ** (max(binade, 1 - info.bias) - info.precision + 1)
    size = abs(to_grid(value, unit, "even"))
    return (math.inf if size > info.max else float(size)) * (-1 if value < 0 else 1)


@pytest.mark.parametrize("dtype", FORMATS)
def test_a_cast_rounds_as_gfloat_does(session, dtype):
    info = FORMATS[dtype]
    for source in (np.float32, np.float64):
        x = session["x"] = inputs_for(info, source)
        numbers = session["numbers"] = x[::50].tolist()
        for mode in MODES:
            got = session.eval(f'f64(cast(x, {dtype}, rounding="{mode}"))')
            assert_same(got, by_gfloat(info, x, mode))
            got = session.eval(f'f64(cast(numbers, {dtype}, rounding="{mode}"))')
            assert_same(got, by_gfloat(info, np.array(numbers), mode))
            got = session.eval(f'f64(cast(x, {dtype}, saturate=True, rounding="{mode}"))')
            with np.errstate(over="ignore"):
                assert_same(got, gfloat.round_ndarray(info, wide(x), MODES[mode], sat=True))


@pytest.mark.parametrize("mode_name", [*MODES, "odd"])
def test_integers_round_in_every_mode(session, mode_name):
    steps = [0, 1, 2, 3, 511, 512, 513, 1024, 1536, 2047]
    sizes = [2**k + (n << shift) for k in (20, 53, 54, 62) for n in steps for shift in (0, 30)]
    signed, unsigned = [*sizes, *(-n for n in sizes), -(2**63), 0], [*sizes, 2**64 - 1, 2**63 + 1]
    for dtype, bits in (("bf16", 8), ("f32", 24), ("f64", 53)):
        huge = [2**100 + 1, -(2**90) - 1] * (dtype != "f64")
        for values, source in ((signed, "i64(x)"), (unsigned, "u64(x)"), (signed + huge, "x")):
            session["x"] = values
            got = session.eval(f'cast({source}, {dtype}, rounding="{mode_name}")').tolist()
            units = [2 ** max(0, abs(n).bit_length() - bits) for n in values]
            assert got == [to_grid(*pair, mode_name) for pair in zip(values, units, strict=True)]
    x = session["x"] = np.r_[np.arange(-14, 15) / 4, 1e-30, -1e-30, 127.4, -128.6, 1e30]
    want = [max(-128, min(127, to_grid(value, 1, mode_name))) for value in x.tolist()]
    assert session.eval(f'cast(x, i8, rounding="{mode_name}")').tolist() == want


def splitmix64(state, count):
    for _ in range(count):
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


def test_stochastic_rounding_follows_the_seed(session, tiny_blocks):
    x = np.random.default_rng(0).integers(-(2**16), 2**16, (40, 50)) / 256
    session["x"] = x.T.copy()
    session.eval('seed(3); f(x) = cast(x.T, f8e4m3, rounding="stochastic")')
    keys = np.random.default_rng(3).integers(0, 2**64, 5, np.uint64).tolist()
    got = session.eval("out = zeros((5, 40, 50))\nfor k in range(5): out[k] = f(x)\nout")
    for key, result in zip(keys, np.asarray(got), strict=True):
        drawn = np.array([(2**64 - 1 - z) >> 40 for z in splitmix64(key, x.size)]).reshape(x.shape)
        stochastic = gfloat.RoundMode.Stochastic
        assert_same(
            result, gfloat.round_ndarray(FORMATS["f8e4m3"], x, stochastic, False, drawn, 24)
        )
    assert_same(session.eval(f'f64(cast(x.T, f8e4m3, False, "stochastic", {keys[4]}))'), result)


@pytest.mark.parametrize(
    ("value", "dtype"), [(1 + 2**-9, "bf16"), (-2.25, "i8"), (2**53 + 1, "f64")]
)
def test_stochastic_rounding_has_no_bias(session, value, dtype):
    got = session.eval(f'cast(full(40000, {value}), {dtype}, rounding="stochastic")').tolist()
    low, high = sorted(set(got))
    share = float((Fraction(value) - Fraction(low)) / Fraction(high - low))
    assert got.count(high) / len(got) == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ('cast(1.5, f16, rounding="nearest")', '"even" or "away"'),
        ('cast(1.5, bool, rounding="up")', "does not round"),
        ('cast(1.5, f16, rounding="up", key=1)', "only for"),
        ('cast(1.5, f16, rounding="stochastic", key=[1, 2])', "one integer"),
        ('cast(2**70 + 1, f64, rounding="up")', "cannot take"),
        ('cast(nan, f4e2m1, rounding="up")', "no NaN"),
        ("ldexp(f32(1), 0.5)", "must be an integer"),
        ("fp(9, 3)", "1 to 8 exponent bits"),
    ],
)
def test_misuse(session, source, words):
    with pytest.raises(TensorshError, match=words):
        session.eval(source)


@np.errstate(all="ignore")
def triples(dtype):
    """Any bits; sums that cancel; and products beside a tie, which a tiny addend decides."""
    rng, kind, count = np.random.default_rng(0), NUMPY[dtype], 400
    a, b, c = rng.integers(0, 256, (3, count * kind.itemsize), np.uint8).view(kind)
    info = gfloat.formats.format_info_binary64 if dtype == "f64" else FORMATS[dtype]
    half = info.precision // 2 + 1
    m, n = rng.integers(2 ** (half - 1), 2**half, (2, count)) * 2.0**-half
    tiny = rng.choice([-1, 0, 1], count) * info.smallest
    noise = 1 + rng.integers(-2, 3, count) * info.eps
    lowest = rng.integers(1, 9, count) * info.smallest
    parts = [
        (a, b, c),
        (a, b, -wide(a) * wide(b)),
        (m, n, tiny),
        (m * info.max, n + 1, np.full(count, -info.max)),
        (lowest, noise / 2, tiny),
        (m * info.smallest_normal * noise, n, tiny),
        [sample(dtype, 4 * count, seed) for seed in range(3)],
        np.reshape(np.meshgrid(*[[0, -0.0, 1, -info.max, np.inf, np.nan]] * 3), (3, -1)),
    ]
    return np.concatenate([rounded(np.array(part), dtype) for part in parts], axis=1)


@pytest.mark.parametrize("dtype", ["f8e5m2", "f16", "bf16", "f32", "f64"])
def test_fma_rounds_once(session, tiny_blocks, dtype):
    def fma(a, b, c):
        if not (math.isfinite(a) and math.isfinite(b) and a and b):
            return a * b + c
        return nearest(Fraction(a) * Fraction(b) + Fraction(c), dtype) if math.isfinite(c) else c

    session["a"], session["b"], session["c"] = operands = triples(dtype)
    want = rounded([fma(*row) for row in wide(operands).T.tolist()], dtype)
    assert_same(session.eval("fma(a, b, c)"), want)


@pytest.mark.parametrize("dtype", ["f8e4m3", "f16", "bf16", "f32", "f64"])
def test_frexp_and_ldexp(session, tiny_blocks, dtype):
    rng = np.random.default_rng(0)
    anywhere = rng.integers(0, 256, 16000, np.uint8).view(NUMPY[dtype])
    x = session["x"] = np.concatenate([anywhere, sample(dtype, 500)])
    with np.errstate(all="ignore"):
        mantissa, exponent = np.frexp(wide(x))
        ends = rng.choice([-1074, -149, -133, -24, -9, 0, 16, 128, 1024, 2**31 - 2000], x.size)
        n = session["n"] = ends - exponent + rng.integers(-3, 4, x.size)
        assert_same(session.eval("ldexp(x, n)"), rounded(np.ldexp(wide(x), n), dtype))
    got = session.eval("frexp(x)")
    assert_same(got[0], rounded(mantissa, dtype))
    assert_same(got[1], exponent)


def test_frexp_and_ldexp_of_numbers_and_of_the_smallest_floats(session):
    assert session.eval("m, e = frexp(6); m, e, ldexp(m, e), ldexp(1, -(10**400))") == (
        0.75,
        3,
        6,
        0,
    )
    assert_same(session.eval("frexp(f4e2m1(6)).mantissa"), np.float32(0.75))


@pytest.mark.parametrize("dtype", ["f8e4m3", "f16", "bf16"])
def test_ftz_flushes_operands_and_results(device, mode, dtype):
    def flushed(x):
        return np.where(abs(wide(x)) < FORMATS[dtype].smallest_normal, wide(x) * 0, wide(x))

    session = tensorsh.Session(device, mode)
    session.eval(':arithmetic arithmetic("exact", ftz=True)')
    x = session["x"] = every_value(dtype)
    session["wide"] = wide(x)
    with np.errstate(all="ignore"):
        cases = {
            "x * 4": flushed(x) * 4,
            "x / 4": flushed(x) / 4,
            "sqrt(x)": np.sqrt(flushed(x)),
            "maximum(x, -1)": np.maximum(flushed(x), -1),
            "sum(stack([x, x]), 0)": flushed(x) * 2 + 0,
            f"{dtype}(wide)": wide(x),
        }
        for source, want in cases.items():
            assert_same(session.eval(source), rounded(flushed(rounded(want, dtype)), dtype))
    assert_same(session.eval("f64(x[::-1][arange(x.size)])"), wide(x)[::-1])
    assert session.eval("f32(1e30) * 1e-40, f64(1) * 1e-40")[0].item() == 0


@pytest.mark.parametrize("dtype", ["tf32", "fp(3, 4)", "fp(6, 9, inf=False, subnormals=False)"])
def test_a_custom_float_leaves_the_session_whole(session, dtype):
    x = session.eval(f"x = {dtype}([1.1, -0.3, 7]); x")
    assert str(x.dtype) == dtype
    for copy in (pickle.loads(pickle.dumps(x)), session.eval(repr(x))):
        assert (copy.dtype, copy.tolist()) == (x.dtype, x.tolist())
    assert_same(np.asarray(x), np.float32(x.tolist()))
    assert session.eval(f'zeros(1, "{dtype}").dtype') is x.dtype


@pytest.mark.parametrize("ending", ["safetensors", "npy", "npz", "bin"])
def test_a_file_format_refuses_a_float_that_it_lacks(session, tmp_path, ending):
    with pytest.raises(TensorshError, match=r"cannot hold.*tf32"):
        session.eval(f'x = tf32([1]); save("{tmp_path}/x.{ending}", x=x)')
    assert not list(tmp_path.iterdir())


def test_a_saved_session_replays(tmp_path):
    session, script = tensorsh.Session(), tmp_path / "session.tsh"
    session.history = []
    session.eval('x = cast(randn(50), fp(4, 0, inf=False), rounding="stochastic")')
    session.eval(f":save {script}")
    assert tensorsh.Session().eval(f"{script.read_text()}x").tolist() == session["x"].tolist()
    assert "0 0111  0x07" in repr(session.eval("bits(fp(4, 0, inf=False)(1))"))


@pytest.mark.parametrize("dtype", ["tf32", "fp(3, 4)", "fp(7, 20)", "fp(8, 3, bias=147)"])
def test_arithmetic_on_a_custom_float_rounds_once(session, tiny_blocks, dtype):
    info = FORMATS.get(dtype) or eval(dtype, {"fp": described})
    codes = np.random.default_rng(0).integers(0, 2**info.k, (2, 500))
    codes[1, ::2] = codes[0, ::2] ^ codes[1, ::2] % 2 ** (info.precision + 1)
    a, b = gfloat.decode_ndarray(info, codes)
    session["a"], session["b"] = a, b
    session.eval(f"a, b = {dtype}(a), {dtype}(b)")
    with np.errstate(all="ignore"):
        for source, exact in {"a + b": a + b, "a * b": a * b, "a / b": a / b}.items():
            assert_same(session.eval(f"f64({source})"), by_gfloat(info, exact, "even"))
        assert_same(session.eval("f64(sqrt(a))"), by_gfloat(info, np.sqrt(a), "even"))


def test_sweep_and_quantize_take_a_custom_float():
    session, info = tensorsh.Session(), described(3, 4)
    x = session["x"] = np.r_[np.random.default_rng(0).uniform(-60, 60, 99), 4 * info.max]
    assert_same(
        session.eval("dequantize(quantize(x, fp(3, 4)))"), 4 * by_gfloat(info, x / 4, "even")
    )
    assert "all 224 fp(3, 4) inputs" in repr(session.eval("sweep(exp, fp(3, 4))"))
