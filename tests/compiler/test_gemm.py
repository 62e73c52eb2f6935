"""The CPU's blocked products, against integer arithmetic, at every edge of a vector and a block."""

import ctypes
import mmap
import platform

import llvmlite.binding as llvm
import numpy as np
import pytest
from exact_products import KINDS, exact_matmul, operands, scattered
from oracle import assert_same, rounded, wide

import tensorsh
from tensorsh.core.dtypes import bf16, f32
from tensorsh.kernels.cpu import device, gemm, jit
from tensorsh.kernels.cpu.gemm import compensated, implicit, launch, products
from tensorsh.kernels.device import Options
from tensorsh.kernels.matmul import exact
from tensorsh.kernels.matmul.runner import Runner, Typed
from tensorsh.ops.layers import convolution

NATIVE = 'arithmetic="native", dtype=f32'


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(gemm, "COMPILED_TERMS", 1)
    monkeypatch.setattr(launch, "SUMS_BYTES", 1 << 12)
    launch._Launcher.cache_clear()
    yield
    launch._Launcher.cache_clear()


def run(source, threads=2, **values):
    session = tensorsh.Session(threads=threads)
    for name, value in values.items():
        session[name] = value
    return np.asarray(session.eval(source))


def whole(name, *shape):
    return rounded(np.random.default_rng(shape).integers(-4, 5, shape), name)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("one_by_one", [False, True])
def test_hard_operands(monkeypatch, kind, one_by_one):
    monkeypatch.setattr(products, "WORTH_REDOING_ALL", int(one_by_one))
    for name, left, right in ("f32", (7, 131), (131, 18)), ("bf16", (1, 37), (37, 18)):
        a, b = operands(kind, name, left, right)
        assert_same(run("a @ b", a=a, b=b), exact_matmul(a, b, name))


@pytest.mark.parametrize("kind", ["normal", "whole", "sparse"])
@pytest.mark.parametrize("one_by_one", [False, True])
def test_an_addend_and_a_wider_result(monkeypatch, kind, one_by_one):
    """Some addends cancel the product's leading bits."""
    monkeypatch.setattr(products, "WORTH_REDOING_ALL", int(one_by_one))
    rng, (a, b) = np.random.default_rng(0), operands(kind, "bf16", (2, 5, 20), (2, 20, 17))
    c = np.float32(scattered(rng, "f32", (5, 17), 0.45, 0.55))
    c[:2] = -exact_matmul(a, b, "f32")[0, :2]
    assert_same(run("matmul(a, b, add=c)", a=a, b=b, c=c), exact_matmul(a, b, "f32", c))


@pytest.mark.parametrize(
    ("source", "terms", "apart"),
    [("a @ b", 128, 1), ("a[0] @ b", 4096, 8), ("a[0] @ w.T", 4096, 16)],
)
def test_the_bound_covers_errors_that_all_fall_one_way(source, terms, apart):
    """Small terms are lost one after another, in a run, across runs or in a lane. Together they
    pass the midpoint. Every other term is zero, which keeps the norms as small as can be."""
    places = np.arange(0, terms, apart)
    a, b = np.zeros((6, terms), np.float32), np.zeros((terms, 16), np.float32)
    a[:, places], b[places] = 2.0**-27, 2.0**-26
    a[:, places[:3]] = 1, 2.0**-12, -(len(places) - 10) * 2.0**-27
    b[places[:2]] = [[1], [2.0**-12]]
    assert (run(source, a=a, b=b, w=b.T.copy()) == 1 + 2.0**-23).all()


def test_the_compensated_bound_covers_its_own_roundings(monkeypatch):
    """The push past the midpoint is lost in the sum of the rounding errors."""
    monkeypatch.setattr(products, "WORTH_REDOING_ALL", 1)
    a = np.zeros((3, 80), np.float32)
    a[:, ::16] = 1, 2.0**-24, 2.0**-60, 2.0**-120, -(2.0**-60)
    assert (run("a @ ones((80, 16), f32)", a=a) == 1 + 2.0**-23).all()


LAYOUTS = {
    "a, b": lambda a, b: a @ b,
    "at.mT, bt.mT": lambda a, b: a @ b,
    "a[0, 0, 0], b": lambda a, b: a[0, 0, 0] @ b,
    "a[..., :1, :], bt.mT": lambda a, b: a[..., :1, :] @ b,
    "a, b[..., :2]": lambda a, b: a @ b[..., :2],
    "a[::-1, :, ::2, ::-2], b[:, ::2, ::-1]": lambda a, b: a[::-1, :, ::2, ::-2] @ b[:, ::2, ::-1],
    "broadcast_to(a[..., :1], a.shape), b": lambda a, b: a[..., :1] * b.sum(1, keepdims=True),
}


@pytest.mark.parametrize(
    ("name", "options"), [("bf16", NATIVE), ("f16", NATIVE), ("f32", 'arithmetic="exact"')]
)
def test_every_layout_and_edge(name, options):
    for rows, terms, columns in (19, 259, 81), (2, 4101, 5), (17, 1, 16), (33, 32, 64):
        a, b = whole(name, 2, 1, rows, terms), whole(name, 3, terms, columns)
        given = {"a": a, "b": b, "at": a.mT.copy(), "bt": b.mT.copy()}
        for pair, want in LAYOUTS.items():
            got = run(f"matmul({pair}, {options})", **given)
            assert_same(got, np.float32(want(wide(a), wide(b)) + 0))


@pytest.mark.skipif(platform.system() != "Linux", reason="protects pages")
@pytest.mark.parametrize("dtype", [f32, bf16])
def test_nothing_is_read_past_an_operand(dtype):
    def before_a_guard_page(*shape):
        values, size = whole(dtype.name, *shape).view(dtype.storage), 4 * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
        guard = ctypes.c_void_p(memory.ctypes.data + size)
        assert ctypes.CDLL(None).mprotect(guard, mmap.PAGESIZE, 0) == 0
        array = memory[size - values.nbytes : size].view(values.dtype).reshape(shape)
        array[...] = values
        return array, wide(whole(dtype.name, *shape))

    runner = Runner(device.CpuDevice(), Options())
    multiply = (products.ExactProduct if dtype is f32 else products.NativeProduct)(
        runner, dtype, dtype, f32
    )
    (a, x), (b, y) = before_a_guard_page(17, 35), before_a_guard_page(35, 17)
    assert (multiply(a, b) == x @ y).all()
    assert (multiply(b.T, a.T) == y.T @ x.T).all()
    assert (multiply(a[-1:], a.T) == x[-1:] @ x.T).all()
    for step in 1, -1:  # Short windows, the last of which ends at the guard page.
        view, want = (np.lib.stride_tricks.sliding_window_view(z[::step], 15, 1) for z in (b, y))
        rows, columns = Typed(a[:, :3], dtype), Typed(view.transpose(1, 0, 2), dtype)
        got = implicit.multiply(runner, rows, columns, 1, None, f32, is_exact=False)
        assert (got == x[:, :3] @ want.transpose(1, 0, 2).reshape(3, -1)).all()


@pytest.mark.parametrize("source", ["a, b", "b.T, a.T", "a[0], bt.T", "bt, a[0]"])
def test_native_bf16_keeps_subnormals(source):
    """x86's bf16 dot product flushes both a subnormal factor and a subnormal sum."""
    for tiny, other in (2.0**-130, 2.0**30), (2.0**-70, 2.0**-70):
        a, b = np.zeros((17, 40)), np.zeros((40, 17))
        a[:, 37], b[37] = tiny, other
        given = {"a": a, "b": b, "bt": b.T.copy()}
        got = run(f"matmul({source}, {NATIVE})", **{k: rounded(given[k], "bf16") for k in given})
        assert (got == tiny * other).all()


def test_native_bits_do_not_depend_on_the_threads(monkeypatch):
    monkeypatch.setattr(launch, "SUMS_BYTES", 1 << 19)
    a, b = operands("normal", "f16", (200, 300), (300, 400))
    one, three = (run(f"matmul(a, b, {NATIVE})", threads, a=a, b=b) for threads in (1, 3))
    assert_same(one, three)


def test_ordinary_operands_need_no_fixed_point(monkeypatch):
    monkeypatch.delattr(exact.ExactProduct, "_redo_all")
    for name, options in ("f32", ""), ("bf16", "add=c"):  # A tenth of the last are ties.
        a, b = operands("normal", name, (200, 20), (20, 200))
        got = run(f"matmul(a, b, {options})", a=a, b=b, c=np.zeros(200, np.float32))
        assert_same(got[:2], exact_matmul(a[:2], b, "f32"))


def test_a_small_exact_product_is_compiled_once_it_is_hot(monkeypatch):
    monkeypatch.setattr(gemm, "COMPILED_TERMS", 1000)
    monkeypatch.setattr(gemm, "HOT_CALLS", 2)
    gemm._small_calls.clear()
    a, b = operands("normal", "f32", (3, 4), (4, 5))
    for is_hot in False, False, True:
        assert_same(run("a @ b", a=a, b=b), exact_matmul(a, b, "f32"))
        assert launch._Launcher.cache_info().currsize == is_hot


@pytest.mark.skipif("+avx2" not in jit.host().features, reason="runs AVX2 code")
def test_narrower_vectors(monkeypatch):
    target = jit.Target(jit.host().triple, "haswell", "+avx2,+fma,+f16c")
    monkeypatch.setattr(jit, "host", lambda: target)
    for kind, left in ("one tie", (40, 131)), ("tying", (7, 37)), ("normal", (1, 131)):
        a, b = operands(kind, "f32", left, (left[1], 18))
        assert_same(run("a @ w.T", a=a, w=b.T.copy()), exact_matmul(a, b, "f32"))
    a, b = whole("bf16", 19, 150), whole("bf16", 150, 35)
    assert_same(run(f"matmul(a, b, {NATIVE})", a=a, b=b), np.float32(wide(a) @ wide(b)))
    x, w = whole("bf16", 1, 9, 8, 13), whole("bf16", 5, 9, 3, 3)
    want = wide(w).reshape(5, -1) @ windows_as_columns(wide(x), (3, 3), 1, 1)
    assert_same(run("conv2d(x, w)", x=x, w=w).reshape(want.shape), rounded(want, "bf16"))


def test_arm_code_compiles_to_vectors(monkeypatch):
    """Its vectors have four lanes, which this processor can run too."""
    texts, compile, host = [], jit.Compiled, jit.host()
    arm = jit.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "")
    monkeypatch.setattr(jit, "host", lambda: arm)
    monkeypatch.setattr(jit, "Compiled", lambda text, _: texts.append(text) or compile(text, host))
    a, b = operands("one tie", "f32", (9, 131), (131, 18))
    assert_same(run("a @ w.T", a=a, w=b.T.copy()), exact_matmul(a, b, "f32"))
    launch.compiled.cache_clear()
    compensated.compiled.cache_clear()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    assert "fmla" in arm.machine().emit_assembly(llvm.parse_assembly(texts[0]))


def windows_as_columns(x, kernel, stride, groups):
    windows = np.lib.stride_tricks.sliding_window_view(x, kernel, (2, 3))[:, :, ::stride, ::stride]
    places = windows.shape[2] * windows.shape[3]
    return windows.transpose(0, 1, 4, 5, 2, 3).reshape(len(x), groups, -1, places)


@pytest.fixture
def no_copied_patches(monkeypatch):
    monkeypatch.setattr(implicit, "MOST_IN_DOUBT", 1)
    monkeypatch.setattr(convolution, "tiles", None)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("large_image", [1, 1000])
def test_an_implicit_product_of_hard_operands(monkeypatch, no_copied_patches, kind, large_image):
    monkeypatch.setattr(convolution, "_LARGE_IMAGE", large_image)
    w, x = operands(kind, "f32", (2, 3, 6), (2, 2, 6, 20))
    c = np.float32(scattered(np.random.default_rng(0), "f32", (2, 3, 1), 0.45, 0.55))
    source = "conv2d(x.reshape(2, 12, 4, 5), w.reshape(6, 6, 1, 1), c.reshape(6), groups=2)"
    got = run(source, x=x, w=w, c=c)
    assert_same(got.reshape(2, 2, 3, 20), exact_matmul(w, x, "f32", c))


@pytest.mark.parametrize("name", ["f32", "bf16"])
@pytest.mark.parametrize("arithmetic", ["exact", "native"])
@pytest.mark.parametrize(
    ("shape", "outputs", "stride", "groups", "step"),
    [
        ((2, 31, 5, 23), 7, 1, 1, 1),  # Vectors span two rows, and the terms several runs.
        ((2, 4, 36, 35), 6, 1, 2, 1),
        ((3, 3, 9, 6), 5, 1, 1, 1),
        ((1, 3, 9, 40), 5, 2, 1, 1),
        ((2, 3, 6, 21), 3, 1, 3, -1),
    ],
)
def test_windows_are_read_in_place(
    no_copied_patches, name, arithmetic, shape, outputs, stride, groups, step
):
    x, w, c = (
        whole(name, *shape),
        whole(name, outputs, shape[1] // groups, 3, 3),
        whole(name, outputs),
    )
    settings = f'{stride}, groups={groups}, arithmetic="{arithmetic}"'
    got = run(f"conv2d(x[:, :, ::{step}], w, c, {settings})", x=x, w=w, c=c)
    columns = windows_as_columns(wide(x)[:, :, ::step], (3, 3), stride, groups)
    rows = wide(w).reshape(groups, outputs // groups, -1)
    want = rows @ columns + wide(c).reshape(groups, -1, 1)
    assert_same(got.reshape(want.shape), rounded(want, name))


def test_a_convolution_with_many_results_in_doubt():
    x = np.ones((1, 3, 40), np.float32)
    assert (run("conv1d(x, f32([[[1], [2**-24], [2**-80]]]))", x=x) == 1 + 2.0**-23).all()
