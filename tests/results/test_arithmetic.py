"""Custom arithmetics, against sums that round every step of a `Fraction`."""

from fractions import Fraction
from functools import reduce

import numpy as np
import pytest
from exact_products import nearest, operands
from oracle import NUMPY, assert_same, rounded, wide

import tensorsh
from tensorsh.kernels.cpu import recurrence
from tensorsh.kernels.matmul import emulated

OPTIONS = [
    {},
    {"fma": False},
    {"accumulate": "f16"},
    {"accumulate": "bf16", "fma": False},
    {"accumulate": "f64"},
    {"order": "pairwise"},
    {"order": "pairwise", "accumulate": "bf16"},
    {"order": 8},
    {"order": 1, "accumulate": "f16"},
    {"order": 100},
    {"promote": 8, "accumulate": "bf16"},
    {"promote": 4, "order": 10, "accumulate": "f16"},
    {"promote": 4, "order": "pairwise", "accumulate": "f16"},
]


def spelt(options):
    return f"arithmetic({', '.join(f'{name}={value!r}' for name, value in options.items())})"


def modelled(terms, start, accumulate="f32", order="serial", fma=True, promote=None):
    total_dtype = "f32" if promote else accumulate

    def fit(value, name):
        return Fraction(nearest(Fraction(value), name))

    def add(x, y):
        return fit(x + y, total_dtype)

    def blocks(items, size):
        return [items[at : at + size] for at in range(0, len(items), size)]

    def serial(items, total=0):
        for term in items:
            total = fit(total + (term if fma else fit(term, accumulate)), accumulate)
        return total

    def promoted(items, total=0):
        return (
            reduce(add, map(serial, blocks(items, promote)), total)
            if promote
            else serial(items, total)
        )

    start = fit(start, total_dtype)
    if order == "serial":
        return promoted(terms, start)
    level = [
        promoted(block) for block in blocks(terms, promote or 1 if order == "pairwise" else order)
    ]
    while order == "pairwise" and len(level) > 1:
        level = [reduce(add, pair) for pair in blocks(level, 2)]
    return reduce(add, level, start)


def modelled_product(a, b, c, options):
    rows, columns = np.broadcast_arrays(wide(a)[..., None, :], wide(b).mT[..., None, :, :])
    starts, result = np.broadcast_to(c, rows.shape[:-1]), np.empty(rows.shape[:-1])
    for at in np.ndindex(result.shape):
        terms = [Fraction(x) * Fraction(y) for x, y in zip(rows[at], columns[at], strict=True)]
        result[at] = modelled(terms, float(starts[at]), **options)
    return result


def evaluate(device, source, mode="pynative", **values):
    return np.asarray(tensorsh.evaluate(source, device=device, mode=mode, **values))


@pytest.mark.parametrize("options", OPTIONS, ids=spelt)
@pytest.mark.parametrize("terms", [3, 32, 53])
def test_a_product_rounds_every_step(device, options, terms):
    a, b = operands("normal", "f32", (2, 1, terms), (terms, 3))
    c = np.float32([0, 0.3, -7])
    got = evaluate(
        device, f"matmul(a, b, add=c, dtype=f64, arithmetic={spelt(options)})", a=a, b=b, c=c
    )
    assert_same(got, modelled_product(a, b, c, options))


@pytest.mark.parametrize("options", [OPTIONS[0], OPTIONS[5], OPTIONS[-2]], ids=spelt)
def test_vectors_tiles_tasks_and_layouts_change_no_bit(monkeypatch, options):
    monkeypatch.setattr(recurrence, "VECTORISED_TERMS", 0)
    monkeypatch.setattr(recurrence, "TASK_TERMS", 128)
    monkeypatch.setattr(emulated, "_PARTIAL_SUMS", 6144)
    a, b = operands("normal", "f16", (2, 21), (21, 37))
    want = modelled_product(a, b, 0, options)
    for pair, expected in {"a, b": want, "b.T, a.T": want.T, "a[::-1], w.T": want[::-1]}.items():
        source = f"matmul({pair}, dtype=f64, arithmetic={spelt(options)})"
        assert_same(evaluate("cpu", source, a=a, b=b, w=b.T.copy()), expected)


def test_a_narrow_multiply_add_rounds_once(device):
    """The nearest f64 to this sum is a tie between two f16 values."""
    a = "f32([(2**23 + 1) * 2**-34]), f32([(2**24 - 2) * 2**-24])"  # 2**-11 - 2**-57
    source = f"matmul({a}, add=1 + 2**-10, arithmetic=arithmetic(accumulate=f16))"
    assert evaluate(device, source) == 1 + 2**-10


@pytest.mark.parametrize("options", OPTIONS, ids=spelt)
def test_a_sum_rounds_its_terms_and_every_step(session, options):
    session["x"] = x = np.random.default_rng(0).standard_normal((7, 2, 5))
    terms = wide(rounded(x, options.get("accumulate", "f32"))).transpose(1, 0, 2).reshape(2, -1)
    want = np.array([float(modelled(list(map(Fraction, row)), 0, **options)) for row in terms])
    session.eval(f":arithmetic {spelt(options)}")
    for source in ("sum(x, (0, 2))", "nansum(x, (0, 2))"):
        assert_same(session.eval(source), want)
    for source in ("mean(x, (0, 2))", "nanmean(x, (0, 2))"):
        assert_same(session.eval(source), want / 35)
    assert_same(session.eval('einsum("ijk->j", x)'), want)


@pytest.mark.parametrize("name", ["f16", "f32", "f64"])
@pytest.mark.parametrize("shape", [(9, 40), (3, 0), (300, 1000)])
def test_running_sums_are_numpys(session, name, shape):
    session["x"] = x = np.random.default_rng(0).standard_normal(shape).astype(NUMPY[name])
    for axis in (0, 1):
        got = session.eval(f"nancumsum(x, {axis}, arithmetic=arithmetic(accumulate={name}))")
        assert_same(got, np.add.accumulate(x, axis))


@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("sum(ones(2**24 + 100, f32), arithmetic=arithmetic())", 2**24),
        ("sum(ones(3000, f16), arithmetic=arithmetic(accumulate=f16))", 2048),
        ("dot(ones(3000, f16), ones(3000, f16), arithmetic=arithmetic(accumulate=bf16))", 256),
        ("sum(f16([6e4, 6e4, -6e4]), arithmetic=arithmetic(accumulate=f16))", np.inf),
        ("sum(zeros(0, f32), arithmetic=arithmetic())", 0),
        ("sum(full(3000, 127, i8), arithmetic=arithmetic(accumulate=f16))", 381000),
        ('sum(f32([2**25, 1, -2**25]), arithmetic="h100")', 1),
        ('sum(f32([2**25, 1, 1]) * 1, arithmetic="native") - 2**25', 0),
        ('mean(f16([6e4, 6e4]), arithmetic="native")', 6e4),
        ('cumsum(f16([2048, 1, 1]), arithmetic="native")[2]', 2050),
        ("dot(full(2, 2**-100, f32), full(2, 2**-27, f32), arithmetic=arithmetic())", 2.0**-126),
        ("dot(full(2, 2**-100, f32), full(2, 2**-27, f32), arithmetic=arithmetic(ftz=True))", 0),
        ("dot(f32([2**-130]), f32([2**100]), arithmetic=arithmetic(ftz=True))", 0),
        ("dot(f64([1 + 2**-40]), f64([1]), arithmetic=arithmetic())", 1),
        (
            "matmul([1 + 2**-40], [1 - 2**-40], add=-1, arithmetic=arithmetic(accumulate=f64))",
            -(2.0**-80),
        ),
    ],
)
def test_one_sum(session, source, want):
    assert session.eval(source).item() == want


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ('arithmetic("h1000")', "no arithmetic `h1000`"),
        ('sum(ones(2), arithmetic="fast")', "no arithmetic `fast`"),
        ("sum(ones(2), arithmetic=f16)", "must be an arithmetic"),
        ('arithmetic("exact", promote=128)', "no option `promote`"),
        ('arithmetic("h100", accumulate=bf16)', "f32 or f16"),
        ('arithmetic("h100", fma=False)', "never rounds a product"),
        ("arithmetic(accumulate=i32)", "must be a signed float"),
        ("arithmetic(order=0)", "at least 1"),
        ('arithmetic(order="tree")', '"serial" or "pairwise"'),
    ],
)
def test_an_arithmetic_that_does_not_exist(source, cause):
    with pytest.raises(tensorsh.TensorshError, match=cause):
        tensorsh.evaluate(source)
