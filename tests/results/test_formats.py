"""The rounding routine against gfloat, in any format and mode, and each fast path against it."""

import pickle

import gfloat
import numpy as np
import pytest
from gfloat import Domain, RoundMode
from oracle import assert_same

from tensorsh import TensorshError
from tensorsh.compiler.plan import Plan
from tensorsh.core import dtypes
from tensorsh.core.dtypes import f32, f64, fp
from tensorsh.kernels import narrow, open_device, rounding
from tensorsh.kernels.device import Options
from tensorsh.kernels.node import Node

pytestmark = pytest.mark.usefixtures("tiny_blocks")

PARAMETERS = [
    {"exponent_bits": 8, "fraction_bits": 10},
    {"exponent_bits": 8, "fraction_bits": 22},
    {"exponent_bits": 7, "fraction_bits": 23},
    {"exponent_bits": 8, "fraction_bits": 3, "bias": 147},
    {"exponent_bits": 8, "fraction_bits": 5},
    {"exponent_bits": 3, "fraction_bits": 4},
    {"exponent_bits": 2, "fraction_bits": 13, "inf": False},
    {"exponent_bits": 1, "fraction_bits": 6, "bias": 1, "inf": False, "nan": False},
    {"exponent_bits": 4, "fraction_bits": 3, "nan": False},
    {"exponent_bits": 4, "fraction_bits": 3, "bias": 11, "inf": False, "negative_zero": False},
    {"exponent_bits": 3, "fraction_bits": 0, "inf": False},
    {"exponent_bits": 5, "fraction_bits": 0, "bias": 10, "nan": False},
]
MODES = {
    "even": RoundMode.TiesToEven,
    "away": RoundMode.TiesToAway,
    "zero": RoundMode.TowardZero,
    "up": RoundMode.TowardPositive,
    "down": RoundMode.TowardNegative,
}
each_format = pytest.mark.parametrize("parameters", PARAMETERS, ids=lambda p: fp(**p).name)


def described(exponent_bits, fraction_bits, bias=None, inf=True, nan=True, negative_zero=True):
    return gfloat.FormatInfo(
        "custom",
        1 + exponent_bits + fraction_bits,
        1 + fraction_bits,
        bias=bias or 2 ** (exponent_bits - 1) - 1,
        is_signed=True,
        domain=Domain.Extended if inf else Domain.Finite,
        has_nz=negative_zero,
        num_high_nans=(2**fraction_bits - 1 if inf else 1) * (nan and negative_zero),
        has_subnormals=True,
        is_twos_complement=False,
    )


def some_codes(bits):
    ends = np.r_[:40, 2 ** (bits - 1) - 40 : 2 ** (bits - 1) + 40, -40:0] % 2**bits
    return np.r_[ends, np.random.default_rng(0).integers(0, 2**bits, 1500)]


@np.errstate(all="ignore")
def hard_inputs(values, source):
    """Values, the ties above them, and the floats beside both. `values` has pairs of neighbours."""
    top = np.sort(np.unique(values[np.isfinite(values)]))[-2:]
    beyond = top[1] + (top[1] - top[0]) * np.array([0.5, 1, 2])
    x = np.r_[values[0], values.mean(0), beyond, 1e300, 5e-324, np.inf].astype(source)
    x = x[~np.isnan(x)]
    x = np.r_[x, np.nextafter(x, source(0)), np.nextafter(x, source(np.inf))]
    return np.r_[x, -x]


def inputs_for(info, source):
    codes = some_codes(info.k)
    return hard_inputs(gfloat.decode_ndarray(info, np.array([codes, codes | 1])), source)


@np.errstate(all="ignore")
def by_gfloat(info, x, mode):
    saturates = info.domain is Domain.Finite and not info.num_nans
    return gfloat.round_ndarray(info, x.astype(float), MODES[mode], sat=saturates)


@pytest.fixture
def run(device):
    """Evaluate a function of nodes on arrays, as native code or else by the interpreter."""

    def run(function, *arrays, compile=False):
        on = open_device(device)
        leaves = [Node("constant", (), dtypes.named(x.dtype.name), x.shape, x) for x in arrays]
        plan = Plan(function(*leaves), on)
        return [on.download(x) for x in plan.run([], Options(threads=1, compile=compile))]

    return run


@each_format
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_every_mode(run, parameters, source):
    dtype, info = fp(**parameters), described(**parameters)
    x = inputs_for(info, source)
    modes = [*MODES, "odd"]
    results = run(lambda x: [rounding.round_to(x, dtype, mode).convert(f64) for mode in modes], x)
    for mode, got in zip(MODES, results, strict=False):
        assert_same(got, by_gfloat(info, x, mode))
    # Rounding to odd gives the neighbour that has an odd code.
    inward, outward = by_gfloat(info, x, "zero"), np.where(x < 0, results[4], results[3])
    inside = abs(x.astype(float)) < info.max
    odd = gfloat.encode_ndarray(info, inward[inside]) % 2 == 1
    assert_same(results[-1][inside], np.where(odd, inward[inside], outward[inside]))


def test_stochastic_rounding(run):
    info, rng = described(4, 3), np.random.default_rng(0)
    x = np.round(rng.uniform(-300, 300, 5000) * 64) / 64 * rng.choice([1, 2**-4, 2**-12], 5000)
    drawn = rng.integers(0, 2**24, x.size)
    noise = 1 - (drawn + 1) / 2**24
    (got,) = run(lambda x, noise: [rounding.round_to(x, fp(4, 3), noise)], x, noise)
    assert_same(got, gfloat.round_ndarray(info, x, RoundMode.Stochastic, False, drawn, 24))


@each_format
@pytest.mark.parametrize("compile", [False, True])
def test_casts_and_codes(run, parameters, compile):
    dtype, info = fp(**parameters), described(**parameters)
    assert (dtype.max, dtype.smallest_subnormal) == (info.max, info.smallest)
    codes = some_codes(info.k).astype(dtype.storage)
    (values,) = run(lambda x: [x.bitcast(dtype).convert(f32)], codes, compile=compile)
    assert_same(values.astype(float), gfloat.decode_ndarray(info, codes.astype(int)))
    for source in (np.float32, np.float64):
        x = inputs_for(info, source)
        (words,) = run(lambda x: [x.convert(dtype)], x, compile=compile)
        assert_same(gfloat.decode_ndarray(info, words.astype(int)), by_gfloat(info, x, "even"))


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("dtype", [x for x in dtypes.ALL if x.is_narrow], ids=str)
def test_fast_paths_equal_the_routine(run, dtype, compile):
    codes = np.arange(2**dtype.bits, dtype=dtype.storage)
    (values,) = run(lambda x: [rounding.from_words(x, dtype)], codes)
    assert_same(run(lambda x: [x.bitcast(dtype).convert(f32)], codes, compile=compile)[0], values)
    for source in (np.float32, np.float64):
        x = hard_inputs(np.array([values[:-1], values[1:]], float), source)
        fast, routine = run(
            lambda x: [x.convert(dtype), rounding.round_to(x, dtype).convert(f32)],
            x,
            compile=compile,
        )
        assert_same(narrow.values_of(fast, dtype), routine)


def test_a_format_without_subnormals_has_nothing_between_zero_and_the_smallest_normal(run):
    dtype, tiny = fp(5, 10, subnormals=False), 2.0**-14
    x = np.array([1e-300, 0.5, 0.51, 1, 1 + 2**-10, -0.25]) * tiny
    even, up = run(lambda x: [rounding.round_to(x, dtype, mode) for mode in ("even", "up")], x)
    assert_same(even / tiny, [0, 0, 1, 1, 1 + 2**-10, -0.0])
    assert_same(up / tiny, [1, 1, 1, 1, 1 + 2**-10, -0.0])
    assert narrow.encode(x, dtype).tolist() == [0, 0, 0x400, 0x400, 0x401, 0x8000]
    assert narrow.decode(np.uint16([1, 0x3FF, 0x400]), dtype).tolist() == [0, 0, tiny]


def test_a_format_is_its_parameters():
    assert (fp(5, 10), fp(8, 23), fp(8, 10)) == (dtypes.f16, f32, dtypes.tf32)
    assert fp(4, 3, inf=False) is dtypes.f8e4m3
    assert fp(5, 2, inf=False, negative_zero=False) is dtypes.f8e5m2fnuz
    for dtype in (dtypes.tf32, *(fp(**parameters) for parameters in PARAMETERS)):
        assert pickle.loads(pickle.dumps(dtype)) is dtype
    assert dtypes.promote(dtypes.tf32, dtypes.f16) is dtypes.tf32
    assert dtypes.promote(fp(3, 4), dtypes.f8e5m2) is dtypes.f16


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((9, 3), "1 to 8 exponent bits"),
        ((8, 7, 100), "past the range"),
        ((8, 7, 144), "bias is from 1 to 143"),
        ((5, 0), "fraction bit"),
        ((1, 3, 1), "no normal value"),
    ],
)
def test_formats_that_cannot_be(arguments, words):
    with pytest.raises(TensorshError, match=words):
        fp(*arguments)
