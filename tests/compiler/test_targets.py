"""The generated code on other CPUs than this one."""

import gc
import platform
import re
import weakref

import llvmlite.binding as llvm
import numpy as np
import pytest
from oracle import FLOATS, assert_same, sample

import tensorsh
from tensorsh.kernels.cpu import jit, native

pytestmark = pytest.mark.usefixtures("tiny_blocks")

SOURCE = """
def f(a, b):
    c = a * b + a / 3 - floor(b)
    return c, maximum(c, b), exp(a) * b, min(c, 0), max(c, -1), sum(i32(c.T) // 7), f16(c), u8(c)
f(a, b)
"""
OLDER_X86 = {"haswell": "+avx2,+fma,+f16c", "x86-64": "+sse2"}


def results(dtype, mode, columns):
    session = tensorsh.Session(mode=mode)
    session["a"], session["b"] = (sample(dtype, (9, columns), seed) for seed in (1, 2))
    return session.eval(SOURCE)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86 code")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("cpu", OLDER_X86)
def test_older_x86_gives_the_same_bits(monkeypatch, cpu, dtype):
    if not all(feature in jit.host().features for feature in OLDER_X86[cpu].split(",")):
        pytest.skip(f"this CPU cannot run code for {cpu}")
    target = jit.Target(jit.host().triple, cpu, OLDER_X86[cpu])
    monkeypatch.setattr(jit, "host", lambda: target)
    native.compiled.cache_clear()
    columns = 100 + len(cpu)  # A shape of its own, for which no plan has been prepared.
    pairs = zip(results(dtype, "graph", columns), results(dtype, "pynative", columns), strict=True)
    assert native.compiled.cache_info().misses
    for got, want in pairs:
        assert_same(got, want)


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
def test_arm_code_is_vectorised_and_never_contracts(monkeypatch, dtype):
    texts, compile = [], jit.Compiled
    monkeypatch.setattr(
        jit, "Compiled", lambda text, target: texts.append(text) or compile(text, target)
    )
    native.compiled.cache_clear()
    results(dtype, "graph", 99)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = jit.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "").machine()
    assembly = "".join(machine.emit_assembly(llvm.parse_assembly(text)) for text in texts)
    assert re.search(r"fmul\s+v\d+\.4s", assembly)
    assert not re.search(r"\b(fn?madd|fn?msub|fml[as])\b", assembly)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_extremes_order_zeros_infinities_and_nans_of_either_sign(dtype, axis):
    words = np.dtype(f"u{np.dtype(dtype).itemsize}")
    nans = np.array([np.inf, -np.inf], dtype).view(words)[:, None] | np.array([1, 1 << 22], words)
    nans = [*nans.ravel(), np.iinfo(words).max, np.iinfo(words).max >> 1]
    ordered = np.array([-np.inf, -1, -0.0, 0.0, 1e-40, np.inf], dtype)
    values = np.concatenate([ordered, np.array(nans, words).view(dtype)])
    first, second = np.indices((len(values),) * 2).reshape(2, -1)
    rows = values[first, None].repeat(45, 1)
    rows[range(len(rows)), np.arange(len(rows)) % 45] = values[second]
    session = tensorsh.Session(mode="graph")
    session["x"] = rows if axis else rows.T.copy()
    for name, pick in (("max", np.maximum), ("min", np.minimum)):
        want = np.where(
            np.maximum(first, second) < len(ordered), values[pick(first, second)], np.nan
        )
        assert_same(session.eval(f"{name}(x, axis={axis})"), want)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_operands_that_lie_across_each_other(dtype):
    session, rng = tensorsh.Session(mode="graph"), np.random.default_rng(0)
    session["x"] = x = rng.integers(0, 100, (2, 150, 83)).astype(dtype)
    session["y"] = y = rng.integers(0, 100, (2, 83, 150)).astype(dtype)
    for source in ("x.mT + y", "x[0, ::-1].T - y", "(x.mT + y).max(axis=1)"):
        assert_same(session.eval(source), eval(source, {"x": x, "y": y}))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_rows_that_end_between_two_vectors(dtype):
    session, rng = tensorsh.Session(mode="graph"), np.random.default_rng(0)
    session["x"] = x = rng.integers(0, 100, (33, 300)).astype(dtype)
    for columns in (31, 32, 33, 65, 101, 128, 299):
        source = f"x[:, :{columns}] + x[:, -{columns}:]"
        assert_same(session.eval(source), eval(source, {"x": x}))


@pytest.fixture
def quick_collections():
    """Leave what earlier tests have made out of each collection."""
    gc.freeze()
    yield
    gc.unfreeze()


def test_native_code_can_be_collected_in_a_cycle(quick_collections):
    assembly = "define void @kernel(ptr %a, ptr %b, ptr %c, ptr %d) { ret void }"
    for _ in range(20):
        code = jit.Compiled(assembly, jit.host())
        code.cycle, alive = code, weakref.ref(code)
        del code
        gc.collect()
        assert alive() is None


def test_a_function_keeps_its_code_alive(monkeypatch, quick_collections):
    freed, free = [], jit._free
    gc.collect()
    monkeypatch.setattr(jit, "_free", lambda *parts: freed.append(free(*parts)))
    assembly = "define void @kernel(ptr %a, ptr %b, ptr %c, ptr %d) { ret void }"
    function = jit.Compiled(assembly, jit.host()).function
    assert not freed
    del function
    gc.collect()
    assert freed
