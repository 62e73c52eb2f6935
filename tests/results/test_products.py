"""Products are the exact value rounded once, whatever the shape, layout, tile or device."""

import tracemalloc

import numpy as np
import pytest
from exact_products import EVERY_PATH, KINDS, exact_einsum, exact_matmul, operands, scattered
from oracle import assert_same, rounded, sample, wide

import tensorsh
from tensorsh.kernels import open_device
from tensorsh.kernels.matmul import exact, tiling

SHAPES = [((5, 19), (19, 6)), ((2, 1, 3, 9), (2, 9, 3)), ((2, 70), (70, 3)), ((2, 4, 3), (3, 5))]


def run(session, source, **values):
    for name, value in values.items():
        session[name] = value
    return np.asarray(session.eval(source))


@pytest.fixture(autouse=True)
def never_hot(monkeypatch):
    """Small products stay on the path that both devices share, and compile only where asked to."""
    monkeypatch.setattr("tensorsh.kernels.cpu.device.HOT_WORK", np.inf)
    monkeypatch.setattr("tensorsh.kernels.cpu.gemm.HOT_CALLS", np.inf)


@pytest.fixture
def one(device):
    """A session in one mode, as the primitive is the same in both."""
    return tensorsh.Session(device)


@pytest.fixture
def tiny_tiles(device, monkeypatch):
    monkeypatch.setattr(type(open_device(device)), "tile_side", 4)
    for module in (exact, tiling):
        monkeypatch.setattr(module, "RUN", 8)
    monkeypatch.setattr(exact, "SHORT_RUN", 4)


@pytest.mark.parametrize("name", ["f32", "bf16", "f16"])
@pytest.mark.parametrize("kind", KINDS)
class TestAgainstFractions:
    def check(self, session, kind, name, seed):
        """A narrow dtype changes only the first and last steps, so it takes the shapes in turns."""
        for left, right in SHAPES if name == "f32" else [SHAPES[(seed + KINDS.index(kind)) % 4]]:
            a, b = operands(kind, name, left, right, seed)
            assert_same(run(session, "a @ b", a=a, b=b), exact_matmul(a, b, name))

    def test_in_one_tile(self, one, kind, name):
        self.check(one, kind, name, 1)

    def test_in_many_tiles(self, one, tiny_tiles, kind, name):
        self.check(one, kind, name, 2)

    def test_redoing_results_one_by_one(self, one, monkeypatch, kind, name):
        monkeypatch.setattr(exact, "_are_many", lambda xp, x, *_: x.shape[-2:] == (1, 1))
        self.check(one, kind, name, 3)


def test_in_compiled_kernels(one, monkeypatch):
    monkeypatch.setattr("tensorsh.kernels.cpu.device.COMPILED_ELEMENTS", 8)
    for kind, name in EVERY_PATH:
        a, b = operands(kind, name, *SHAPES[0])
        assert_same(run(one, "a @ b", a=a, b=b), exact_matmul(a, b, name))


@pytest.mark.parametrize("terms", [1, 33])
@pytest.mark.parametrize("rows", [1, 5])
def test_a_run_of_one_term(one, monkeypatch, rows, terms):
    monkeypatch.setattr("tensorsh.kernels.cpu.device.COMPILED_ELEMENTS", 2)
    monkeypatch.setattr(tiling, "RUN", 32)
    for kind in ("normal", "one tie"):
        a, b = operands(kind, "f32", (rows, terms), (terms, 4))
        assert_same(run(one, "a @ b", a=a, b=b), exact_matmul(a, b, "f32"))


@pytest.mark.parametrize("kind", ["normal", "tying"])
@pytest.mark.parametrize("rows", [1, 3])
def test_a_long_sum(one, kind, rows):
    a, b = operands(kind, "f32", (rows, 1901), (1901, 3))
    assert_same(run(one, "a @ b", a=a, b=b), exact_matmul(a, b, "f32"))


def test_the_bound_covers_errors_that_all_fall_one_way(one):
    """Added in order, each small term is lost, and together they pass the midpoint."""
    a = np.full((8, 500), 2.0**-54, np.float32)
    a[:, :3] = 1, 2.0**-24, -400 * 2.0**-54
    b = np.ones((500, 8), np.float32)
    assert_same(run(one, "a @ b", a=a, b=b), np.full((8, 8), 1 + 2.0**-23, np.float32))


@pytest.mark.parametrize("name", ["f32", "bf16"])
def test_no_batch_or_layout_changes_a_bit(session, name):
    a, b = operands("normal", name, (3, 70, 1100), (1100, 90))
    whole = run(session, "a @ b", a=a, b=b, w=b.T.copy())
    assert_same(whole[1, :1, :4], exact_matmul(a[1, :1], b[:, :4], name))
    for source, want in {
        "a[2, 3] @ b": whole[2, 3],
        "dot(a[2, 3], b[:, 5])": whole[2, 3, 5],
        "a @ w.T": whole,
        "(w @ a.mT).mT": whole,
        "a[::-1, ::3, ::-1] @ b[::-1]": whole[::-1, ::3],
        "a[::-1][:1] @ b": whole[2:],
        "a @ stack([b, b, b])": whole,
        'einsum("bik,jk->jbi", a, w)': whole.transpose(2, 0, 1),
    }.items():
        assert_same(run(session, source), want)


@pytest.mark.parametrize(
    ("left", "right"), [("f8e4m3",) * 2, ("f8e4m3", "f8e5m2"), ("f8e5m2", "i8")]
)
def test_8_bit_floats_give_f32(session, left, right):
    a, b = sample(left, (6, 5), 1), sample(right, (5, 7), 2)
    want = exact_matmul(a, b, "f32")
    assert_same(run(session, "a @ b", a=a, b=b), want)
    assert_same(run(session, 'einsum("ik,kj->ij", a, b)'), want)


EQUATIONS = ["ij,jk->i", "i,j->", "aij,jkb->ik", "ij,ij->", "iij,k->j", "bij,bjk->kb"]
SIZES = dict(zip("ijkab", (3, 15, 14, 13, 2), strict=True))


@pytest.mark.parametrize("name", ["f32", "bf16", "f16"])
@pytest.mark.parametrize("equation", EQUATIONS)
def test_einsum_of_two_operands(one, equation, name):
    rng = np.random.default_rng(0)
    shapes = [[SIZES[k] for k in labels] for labels in equation.split("->")[0].split(",")]
    a, b = (scattered(rng, name, shape, 0.1, 0.7) for shape in shapes)
    b[..., 1] = scattered(rng, name, shapes[1][:-1], 0.9, 1)
    b[..., 0] = -b[..., 1]
    a, b = rounded(a, name), rounded(b, name)
    got = run(one, f'einsum("{equation}", a, b)', a=a, b=b)
    assert_same(got, exact_einsum(equation, (a, b), name))


@pytest.mark.parametrize("name", ["f64", "f32", "bf16"])
@pytest.mark.parametrize("equation", ["ni,nj->n", "nij,njk->ni", "ni,nij,nj->n", "ni,nj,nj,n->n"])
def test_einsum_hides_no_nan(session, equation, name):
    rng = np.random.default_rng(0)
    values, odds = [1, 2, -1, 0, np.inf, -np.inf, np.nan], [0.45, 0.3, 0.08, 0.05, 0.08, 0.03, 0.01]
    arrays = [
        rounded(rng.choice(values, [60] + [2] * (len(labels) - 1), p=odds), name)
        for labels in equation.split("->")[0].split(",")
    ]
    want = exact_einsum(equation, arrays, name)
    assert all(test(wide(want)).any() for test in (np.isnan, np.isinf, np.isfinite))
    named = dict(zip("abcd", arrays, strict=False))
    assert_same(run(session, f'einsum("{equation}", {", ".join(named)})', **named), want)


def test_einsum_of_three_rounds_each_exact_product_to_f32(session):
    a, b = operands("normal", "bf16", (4, 50), (50, 30))
    c = operands("normal", "bf16", (30, 40), (1, 1), 1)[0]
    want = exact_matmul(exact_matmul(a, b, "f32"), c, "bf16")
    assert_same(run(session, 'einsum("ij,jk,kl->il", a, b, c)', a=a, b=b, c=c), want)


@pytest.mark.parametrize("name", ["i8", "i32", "u64"])
def test_integers_wrap_across_tiles(one, tiny_tiles, name):
    a, b = sample(name, (2, 5, 19), 1), sample(name, (19, 6), 2)
    want = a.astype(np.int32) @ b if name == "i8" else a @ b
    assert_same(run(one, "a @ b", a=a, b=b), want)


@pytest.mark.parametrize("name", ["f32", "bf16"])
@pytest.mark.parametrize(
    "source",
    [
        "x @ y",
        "zeros_like(x) @ y",
        "round(x * 30) @ round(y * 30)",
        "(x * (abs(x) > 2)) @ (y * (abs(y) > 2))",
        "triu(x) @ triu(y)",
        "(abs(x) > 2.5) @ y",
    ],
)
def test_ordinary_operands_stay_off_the_slow_path(one, monkeypatch, source, name):
    redone, redo_all = [], exact.ExactProduct._redo_all

    def counted(self, a, b, *rest):
        redone.append(np.prod(tiling.result_shape(a, b)))
        return redo_all(self, a, b, *rest)

    monkeypatch.setattr(exact.ExactProduct, "_redo_all", counted)
    monkeypatch.setattr("tensorsh.kernels.cpu.gemm.COMPILED_TERMS", np.inf)
    x, y = operands("normal", name, (200, 200), (200, 200))
    size = run(one, source, x=x, y=y).size
    assert sum(redone) < size / 200


@pytest.mark.parametrize("name", ["f32", "bf16"])
@pytest.mark.parametrize("rows", [1, 4, 70])
@pytest.mark.parametrize("source", ["x @ w.T", "(w @ x.T).T", "x[:, :9] @ w[:5, :9].T"])
def test_f64_times_a_narrower_float_adds_in_f64(one, source, rows, name):
    """The integers are exact in f64, and too long for f32."""
    rng = np.random.default_rng(rows)
    x, w = rng.integers(-(2**35), 2**35, (rows, 300)), rng.integers(-128, 128, (250, 300))
    got = run(one, f"x, w = f64(x), {name}(w)\n{source}", x=x, w=w)
    assert_same(got, eval(source).astype(float))


def test_a_narrow_weight_is_never_widened_whole():
    session = tensorsh.Session()
    session.eval("x = ones((1, 4096), bf16); w = ones((4096, 4096), bf16); x @ w[:1024].T")
    tracemalloc.start()
    got = run(session, "x @ w.T")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (wide(got) == 4096).all()
    assert peak < 4096 * 4096


@pytest.mark.parametrize("name", ["f32", "bf16", "f16"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("one_by_one", [False, True])
def test_an_addend_is_one_more_term(one, monkeypatch, kind, name, one_by_one):
    """Some addends cancel the product's leading bits, and the rest lie anywhere in the range."""
    if one_by_one:
        monkeypatch.setattr(exact, "_are_many", lambda xp, x, *_: x.shape[-2:] == (1, 1))
    rng, (a, b) = np.random.default_rng(4), operands(kind, name, (2, 4, 9), (9, 5), 4)
    c = np.where(rng.random((4, 5)) < 0.5, scattered(rng, "f32", (4, 5)), 0).astype(np.float32)
    c[:2] = -exact_matmul(a, b, "f32")[0, :2]
    for result in {name, "f32"}:
        got = run(one, f"matmul(a, b, add=c, dtype={result})", a=a, b=b, c=c)
        assert_same(got, exact_matmul(a, b, result, c))


@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("matmul(f16([2048, 1]), f16([1, 1]), dtype=f32)", "f32(2049.0)"),
        ("matmul(f16([2048, 1]), f16([1, 1]), add=f32(1))", "f32(2050.0)"),
        ("matmul(f32([1, 2**-40]), f32([1, 1]), add=-1, dtype=f64) * 2**40", "f64(1.0)"),
        ("matmul(f32([1, 2**-11, 2**-60]), [1, 1, 1], dtype=f16)", "f16(1.001)"),
        ("matmul(f32([2.5, 2**-60]), [1, 1], dtype=f4e2m1)", "f4e2m1(3.0)"),
        ("matmul(f32([1e30, -1e30, 1]), [1, 1, 1], dtype=f8e4m3fnuz)", "f8e4m3fnuz(1.0)"),
        ("matmul(i32([2**30]), i32([4]), add=2**40, dtype=i64) - 2**40 - 2**32", "i64(0)"),
        ("matmul(i8([100]), i8([100]), dtype=f32)", "f32(10000.0)"),
        ("matmul(ones((2, 0), f16), ones(0, f16), add=[1, 2])", "f16([1.0, 2.0])"),
        ("matmul(ones((2, 3), f16), ones(3, f16), add=[1, 2])", "f16([4.0, 5.0])"),
    ],
)
def test_the_dtype_of_a_result(session, source, want):
    assert repr(session.eval(source)).partition("  #")[0] == want


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("matmul(ones((2, 2)), ones(2), add=ones((2, 2)))", "does not broadcast"),
        ("matmul(ones(2), ones(2), dtype=i32)", "cannot give i32"),
        ("matmul(f32([nan]), [1], dtype=f4e2m1)", "has no NaN"),
        ("f8e8m0([1]) @ f8e8m0([1])", "only"),
    ],
)
def test_a_product_that_cannot_be_had(one, source, cause):
    with pytest.raises(tensorsh.TensorshError, match=cause):
        one.eval(source)


@pytest.mark.parametrize("name", ["f32", "bf16"])
def test_native_arithmetic_adds_in_f32(session, name):
    """In whatever order, 2**25 swallows an odd number beside it, unless it has cancelled first."""
    rows = np.float32([np.roll([2**25, 1, -(2**25), 0], shift) for shift in range(4)])
    a = rounded(np.vstack([rows, rows[:, [1, 0, 2, 3]]]), name)
    for columns in (1, 8):
        got = run(session, f'matmul(a, ones((4, {columns}), a.dtype), arithmetic="native")', a=a)
        assert set(wide(got).flat) in ({0}, {0, 1})


@pytest.mark.parametrize("left", ["f32", "f16", "bf16", "f8e4m3"])
@pytest.mark.parametrize("right", ["f16", "bf16", "f8e5m2"])
def test_native_products_of_small_integers_are_right(one, tiny_tiles, left, right):
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-4, 5, shape) for shape in ((2, 1, 7, 150), (3, 150, 6), (6,)))
    options = 'add=f32(c), arithmetic="native"'
    one["a"], one["b"], one["c"] = rounded(a, left), rounded(b, right), c
    one["w"] = rounded(b[0].T.copy(), right)
    for pair, want in {"a, b": a @ b, "a[1, 0, 0], b": a[1, 0, 0] @ b, "a, w.T": a @ b[0]}.items():
        assert_same(run(one, f"matmul({pair}, {options})"), np.float32(want + c))


@pytest.mark.parametrize(
    "arithmetic", ["exact", "native", "a100", 'arithmetic(order="pairwise", promote=3)']
)
def test_every_shape_in_every_kind_of_arithmetic(one, arithmetic):
    """Small whole numbers have one sum, so NumPy's is the answer."""
    rng, one.arithmetic = np.random.default_rng(0), arithmetic

    def operand(batch, *sides):
        batch = [size if rng.random() < 0.7 else 1 for size in batch[rng.integers(3) :]]
        shape = [*batch, *sides] if rng.random() < 0.8 else [terms]
        x = rng.integers(-3, 4, shape).astype(np.float16)
        return x.T.copy().T if rng.random() < 0.5 else x

    for _ in range(60):
        *batch, rows, columns, terms = rng.choice([0, 1, 2, 3, 9], 5, p=[0.04, 0.3, 0.2, 0.2, 0.26])
        a, b = operand(batch, rows, terms), operand(batch, terms, columns)
        c = rng.integers(-3, 4, np.shape(a @ b)[rng.integers(3) :]).astype(np.float16)
        assert_same(run(one, "matmul(a, b, add=c)", a=a, b=b, c=c), np.asarray(a @ b + c))
