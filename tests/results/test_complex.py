"""Complex numbers, against NumPy in wider arithmetic and against exact fractions."""

import json
from fractions import Fraction

import mpmath
import numpy as np
import pytest

from tensorsh import TensorshError


def normal(*shape, dtype="c8", seed=0):
    return (
        np.random.default_rng(seed).standard_normal((*shape, 2)).view("c16")[..., 0].astype(dtype)
    )


SAME_IN_NUMPY = """
a + b; a - 2j; -a * b; a / b; 1 / a; a ** 3; a ** -2; a ** b; 2 ** a; exp(a); log(a); sqrt(a)
abs(a); angle(a); conj(a) * a.real; a + a.imag; sum(a, 0); mean(a); cumsum(a, 1); a @ b.T
dot(a[0], b[1]); outer(a, b); einsum("ij,ij->j", a, b); trace(a); where(a.real > 0, a, 1)
a[::-1, [2, 0]]; tril(a); concatenate([a, b.real]); pad(a, 1); tile(a, 2); roll(a, 1); diag(a[0])
a == a[0]; isclose(a, a[1])
"""


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_like_numpy(session, dtype):
    session["a"] = a = normal(3, 4, dtype=dtype)
    session["b"] = b = normal(3, 4, dtype=dtype, seed=1)
    for formula in SAME_IN_NUMPY.strip().replace("\n", "; ").split("; "):
        got = np.asarray(session.eval(formula))
        want = eval(formula, vars(np) | {"a": a.astype("c16"), "b": b.astype("c16")})
        assert got.dtype == eval(formula, vars(np) | {"a": a, "b": b}).dtype, formula
        np.testing.assert_allclose(got, want, 7e-8 if dtype == "c8" else 1e-14, err_msg=formula)


@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("1j ** 2", "-1.0+0.0j"),
        ("abs(3 + 4j)", "5.0"),
        ("f16([1]) * 2j", "c64([0.0+2.0j])"),
        ("i8([1]) + 1.5j", "c128([1.0+1.5j])"),
        ("c64([1j]) + f64(1)", "c128([1.0+1.0j])"),
        ("c64([1j]) + i64(1)", "c64([1.0+1.0j])"),
        ("c64(complex(inf, 1)) * 2", "c64(inf+2.0j)"),
        ("c64([1, 0]) / c64(0)", "c64([complex(inf, nan), complex(nan, nan)])"),
        ("c64(1 + 1j) / complex(inf, inf)", "c64(0.0+0.0j)"),
        ("sqrt(complex(f32(-4), [0.0, -0.0]))", "c64([0.0+2.0j, 0.0-2.0j])"),
        ("exp(c64([inf, -inf]))", "c64([inf+0.0j, 0.0+0.0j])"),
        ("c64(0) ** c64([0, 2])", "c64([1.0+0.0j, 0.0+0.0j])"),
        ("isfinite(c128([1.7e308 + 1.7e308j, complex(1, inf)]))", "bool([True, False])"),
        ("sum(c64([1e30j, 1 + 1j, -1e30j]))", "c64(1.0+1.0j)"),
        ("c64([1e30, 1, 1e30j]) @ c64([1, 1j, 1j])", "c64(0.0+1.0j)"),
        ("z = zeros(2, c128); z[1] = 2j; z += 1; z", "c128([1.0+0.0j, 1.0+2.0j])"),
    ],
)
def test_cases(session, source, want):
    *setup, last = source.split("; ")
    assert session.eval("; ".join([*setup, f"str({last})"])).partition("  #")[0] == want


def test_each_part_of_a_c64_product_is_rounded_once(session):
    # Rounded to f64 first, the real part would land on a tie.
    a, b = complex(1 + 2**-12, 2**-40), complex(1 + 2**-12, -(2**-40))
    session["a"], session["b"] = np.complex64(a), np.complex64(b)
    exact = Fraction(a.real) * Fraction(b.real) - Fraction(a.imag) * Fraction(b.imag)
    assert abs(Fraction(session.eval("a * b").item().real) - exact) < Fraction(2**-24)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_nothing_overflows_or_vanishes_on_the_way(session, dtype):
    info = np.finfo(dtype)
    sizes = np.array([info.max / 4, info.max**0.6, 1, info.tiny**0.6, info.tiny * 64], info.dtype)
    session["a"] = a = normal(8, 5, dtype=dtype) * sizes
    session["b"] = b = normal(8, 5, dtype=dtype, seed=1) * sizes
    session["c"] = c = np.array([np.log(info.max) + 0.2 + 0.8j], dtype)
    for formula, function, *operands in (
        ("a / b", mpmath.fdiv, a, b),
        ("abs(a)", abs, a),
        ("sqrt(a)", mpmath.sqrt, a),
        ("log(a)", mpmath.log, a),
        ("exp(c)", mpmath.exp, c),
    ):
        got = np.ravel(session.eval(formula)).tolist()
        for mine, *items in zip(got, *(x.ravel().tolist() for x in operands), strict=True):
            want = function(*map(mpmath.mpc, items))
            assert abs(mine - want) <= 3 * float(info.eps) * abs(want), (formula, items)


REFUSED = """
f32(z); i8([1j]); z < 1; max(z); sin(z); z // 2; sort(z); var(z); prod(z); bitcast(z, u64)
float(z[0]); hist(z); bits(z); quantize(z, i8); rfft(z); full(2, 1j, f32); grad(exp)(z)
scatter(z, 0, [0], 1, "max"); max_pool1d(z[None], 2); compare(z, z, logits=True); sum(z, dtype=f32)
verify(f32([1, 2]), abs, z); verify(eye(2), inv, eye(2))
"""


@pytest.mark.parametrize("source", REFUSED.strip().replace("\n", "; ").split("; "))
def test_what_takes_no_complex_numbers_says_so(session, source):
    with pytest.raises(TensorshError, match=r"complex|no model of the rounding"):
        session.eval("z = c64([1, 2j])\n" + source)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_they_cross_to_files_and_back(session, dtype, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    z = normal(3, 5, dtype=dtype)
    np.save("theirs.npy", np.asfortranarray(z.astype(f">{dtype}")))
    session.eval('z = load("theirs.npy"); save("ours.npz", z=z.T)')
    np.testing.assert_array_equal(np.load("ours.npz")["z"], z.T, strict=True)
    np.testing.assert_array_equal(np.asarray(session.eval(repr(session["z"]))), z, strict=True)
    assert session.eval('stats("ours.npz").max') == abs(z).max()
    assert session.eval('save("copy.npz", z=z.T); compare("copy.npz", "ours.npz").equal')
    changed = session.eval('save("copy.npz", z=conj(z.T)); compare("copy.npz", "ours.npz")')
    assert not changed.equal and json.dumps(changed.to_dict())


def test_an_error_is_a_distance_in_the_plane(session):
    session["z"] = z = normal(64, dtype="c16")
    session["y"] = y = (z + normal(64, seed=1) * 1e-3).astype("c8")
    report = session.eval("compare(y, z)")
    assert report.rel_l2 == pytest.approx(np.linalg.norm(y - z) / np.linalg.norm(z))
    assert report.max_abs == pytest.approx(abs(y - z).max())
    assert report.cosine == pytest.approx(
        np.vdot(y, z).real / np.linalg.norm([y, z], axis=1).prod()
    )
    assert session.eval("compare(conj(z), z).cause") == "got is the conjugate of want"
    session.eval("assert_close(c64(1000 + 1e-3j), 1000)")
    for wrong in ("assert_close(c64(1 + 1e-3j), 1)", "assert_equal(conj(z), z)"):
        with pytest.raises(AssertionError):
            session.eval(wrong)


def test_explain_follows_complex_steps(session):
    report = session.eval("f(x) = abs(fft(x) * 1e30) / 1e30\nexplain(f, f32([1e10, 2, 3]))")
    assert (report.culprit, report.hazard) == ("fft(x) * 1e30", "inf")
