import math
import statistics
from bisect import bisect_right
from collections import Counter
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tensorsh.core import dtypes
from tensorsh.files.entry import PIECE

TARGETS = [t for t in dtypes.FLOATS if t is not dtypes.f64]


def numpy_type(dtype):
    return getattr(ml_dtypes, dtype.long_name, None) or np.dtype(dtype.long_name).type


def any_values(dtype, size):
    random = np.random.default_rng(size)
    top = 2 if dtype is dtypes.bool_ else 1 << dtype.bits
    return random.integers(0, top, size, dtypes.unsigned(dtype).storage).view(numpy_type(dtype))


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_against_exact_arithmetic(run, dtype):
    x = any_values(dtype, 1000)
    with np.errstate(invalid="ignore"):
        values = x.astype(float if dtype.is_float else object).tolist()
    finite = [Fraction(value) for value in values if math.isfinite(value)]
    low, high = min(finite), max(finite)
    found = run("stats(x)", x=x)
    assert (found.min, found.max, found.size) == (low, high, 1000)
    assert found.mean == pytest.approx(float(statistics.mean(finite)), abs=float(high) * 1e-14)
    assert found.std == pytest.approx(statistics.pstdev(finite), rel=1e-12)
    assert (found.nans, found.infs) == (sum(map(math.isnan, values)), sum(map(math.isinf, values)))
    assert found.zeros == finite.count(0)
    tiny = float(ml_dtypes.finfo(x.dtype).smallest_normal) if dtype.is_float else 0
    assert found.subnormals == sum(0 < abs(value) < tiny for value in finite)
    edges = [low + (high - low) * k / 12 for k in range(1, 12)]
    bins = Counter(bisect_right(edges, value) for value in finite)
    assert found.histogram == tuple(bins[k] for k in range(12))


@pytest.mark.parametrize("dtype", [dtypes.bf16, dtypes.f32, dtypes.i16], ids=str)
def test_across_pieces_with_a_large_offset(run, dtype):
    x = np.linspace(1000, 1100, PIECE + 77).astype(numpy_type(dtype))
    wide = x.astype(float)
    found = run("stats(x)", x=x)
    assert (found.mean, found.std) == pytest.approx((wide.mean(), wide.std()), rel=1e-12)
    assert found.histogram == tuple(np.histogram(wide, 12)[0])


def test_tensors_with_little_in_them(run):
    assert math.isnan(run("stats(zeros(0)).mean"))
    assert run("s = stats([nan, inf]); (s.nans, s.infs, s.histogram)") == (1, 1, (0,) * 12)
    assert run("s = stats(full(7, 0.1)); (s.mean, s.std)") == (0.1, 0)
    assert run("stats([5e-324, 1.5e-323]).std") == 5e-324
    assert all(repr(run(f"stats({x})")) for x in ("zeros(0)", "nan", "True", "[1, inf]"))


def test_totals_of_a_collection(run):
    run('save("m.safetensors", a=bf16([1, 2, nan]), b=[30, 0], c=zeros(0), d=f16([inf]))')
    found = run('stats("m.safetensors")')
    assert (found.min, found.max, found.nans, found.infs, found.zeros) == (0, 30, 1, 1, 1)
    assert (found.mean, found.std) == pytest.approx((8.25, np.std([1, 2, 30, 0])))
    assert "NaN or inf in a, d" in repr(found)


@pytest.mark.parametrize("target", TARGETS, ids=str)
@pytest.mark.parametrize("source", [dtypes.bf16, dtypes.f16, dtypes.f32], ids=str)
def test_fits_counts_what_a_cast_does(run, source, target):
    x = np.arange(1 << 16, dtype="u2").view(
        ml_dtypes.bfloat16 if source.bits > 16 else numpy_type(source)
    )
    with np.errstate(all="ignore"):
        x = x.astype(numpy_type(source))
        before, after = x.astype(float), x.astype(numpy_type(target)).astype(float)
    info = ml_dtypes.finfo(numpy_type(target))
    if target.has_nan:
        overflows = ~np.isnan(before) & ~np.isfinite(after) & (before != after)
    else:  # It saturates, from the tie between its largest value and the next that it lacks.
        overflows = abs(before) >= float(info.max) + 2.0 ** (info.maxexp - 2 - info.nmant)
    found = run(f"fits(x, {target})", x=x)
    assert found.overflows == overflows.sum()
    assert found.flushes == ((after == 0) & (abs(before) > 0)).sum()
    assert found.subnormals == ((after != 0) & (abs(after) < float(info.smallest_normal))).sum()


def test_fits_in_integers(run):
    found = run("fits([127.9, 128, -128.9, -129, 0.5, 0, inf, nan], i8)")
    assert (found.overflows, found.flushes) == (3, 1)
    assert run("fits(u64([2**63 - 1, 2**63]), i64, u8).i64.overflows") == 1
    assert run("fits([-1, 5], u8, f16).f16.ok")


def test_fits_ranks_the_worst_tensors(run):
    run('save("m.npz", fine=[1.0], tiny=[1e-9, 1], some=[1e9, 1], all=[1e9], ids=[10**9])')
    found = run('fits("m.npz", f16, bf16)')
    assert [fit.name for fit in found.f16.worst] == ["all", "some", "tiny"]
    assert (found.ok, found.bf16.ok, found.f16.overflows, found.f16.flushes) == (False, True, 2, 1)
