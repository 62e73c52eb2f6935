"""NVRTC compiles every kind of kernel, to the instructions that the contract needs."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from gpu.arrays import on, whole

import tensorsh
from tensorsh import TensorshError
from tensorsh.core import dtypes
from tensorsh.kernels import primitives
from tensorsh.kernels.gpu import compiler, layout, recurrence
from tensorsh.kernels.gpu.compiler import Nvrtc, compile_cached
from tensorsh.kernels.gpu.launcher import Launcher
from tensorsh.kernels.gpu.source import generate
from tensorsh.kernels.program import Kernel, Program, Step


@pytest.fixture
def nvrtc():
    pytest.importorskip("cuda.bindings.nvrtc")
    return Nvrtc


@pytest.fixture
def kernels_of(emulator, monkeypatch):
    """The programs and variants that source text asks for, with nothing run."""

    def record(source, x):
        found = []

        def load(write, program, variant):
            found.append((program, variant))
            return lambda *arguments: emulator.spans.clear()

        session = tensorsh.Session("gpu", "graph")
        card = session.runtime.device
        launcher = Launcher(card.xp, None, 132)
        launcher._function = load
        monkeypatch.setattr(card, "_launcher", launcher)
        monkeypatch.setattr(card, "flatnonzero", lambda doubts: np.empty(0))  # They are rubbish.
        session["x"] = session["y"] = x
        session.eval(source)
        return found

    return record


def ptx(nvrtc, kernel, architecture=90):
    return nvrtc(architecture).compile(generate(*kernel, architecture), "PTX").decode()


@pytest.mark.parametrize(
    ("form", "architecture", "dtype", "source"),
    [
        ("map", 75, "bf16", "maximum(x, y.T) * x[0]"),
        ("map", 90, "f16", "f8e4m3(x * 2) < f8e5m2(y[:, 1:2])"),
        ("rows", 80, "bf16", "max(x * y)"),
        ("columns", 89, "u8", "max(x, axis=0)"),
        ("resident", 90, "bf16", "softmax(x)"),
        ("resident", 90, "f32", "cumsum(x.reshape(-1, 4096), 1)"),
        ("resident", 100, "i16", "argmax(x, axis=1)"),
        ("resident", 120, "f64", "x[:3, :5] - min(x[:3, :5], axis=1, keepdims=True)"),
    ],
)
def test_each_form_compiles(nvrtc, kernels_of, form, architecture, dtype, source):
    program, variant = kernels_of(source, whole(256, 256, dtype=dtype))[0]
    assert variant.form == form
    for wide in (False, True):
        source = generate(program, variant._replace(wide=wide), architecture)
        assert nvrtc(architecture).compile(source).startswith(b"\x7fELF")


def test_every_primitive_compiles(nvrtc):
    either = {"add", "sub", "mul", "neg", "maximum", "minimum", "power", "eq", "ne", "lt", "le"}
    on_integers = {"quot", "rem", "and", "or", "xor", "not", "shl", "shr"}
    on_two_floats = {"div", "hypot", "fmod", "arctan2", "logaddexp"}
    binary = (either | on_integers | on_two_floats) - {"neg", "not"}
    on_floats = primitives.ELEMENTWISE - on_integers - {"select", "bitcast", "copy", "convert"}
    for dtype in (dtypes.f32, dtypes.f64, dtypes.i8, dtypes.u64):
        steps = [Step("input", dtype, (), 0), Step("input", dtype, (), 1)]
        for op in sorted(on_floats if dtype.is_float else either | on_integers):
            result = dtypes.bool_ if op in ("eq", "ne", "lt", "le") else dtype
            steps.append(Step(op, result, (0, 1) if op in binary else (0,)))
        program = Program(tuple(steps), tuple(range(2, len(steps))))
        kernel = Kernel(program, (9,), (), [(9,)] * len(program.outputs))
        variant = layout.lay_out(kernel, [layout.Memory((9,), (1,), dtype.itemsize), None], 1)[0]
        assert ".entry fused" in ptx(nvrtc, (program, variant))


@pytest.mark.parametrize(
    ("dtype", "source"),
    [
        ("f32", "cumsum(x[0], arithmetic=arithmetic())"),
        ("bf16", "matmul(x, y.T, arithmetic=arithmetic(accumulate=bf16))"),
        ("f16", 'matmul(x, y.T, arithmetic="a100")'),
    ],
)
def test_a_recurrence_compiles(nvrtc, emulator, monkeypatch, dtype, source):
    sources, write = [], recurrence.generate

    def recorded(*description):
        sources.append(write(*description))
        return sources[-1]

    monkeypatch.setattr(recurrence, "generate", recorded)
    on("gpu", source, x=whole(2, 8, dtype=dtype), y=whole(2, 8, dtype=dtype))
    assert {nvrtc(90).compile(text)[:4] for text in sources} == {b"\x7fELF"}


def test_nothing_is_flushed_contracted_or_approximated(nvrtc, kernels_of, monkeypatch):
    (kernel,) = kernels_of("f64(sqrt(x * y + x) / y)", whole(8))
    assert not re.search(r"ftz|fma|approx|div\.full", ptx(nvrtc, kernel))
    # Without a rounding mode, the assembler would be free to contract them.
    assert {"mul.rn.f32", "add.rn.f32", "div.rn.f32"} <= set(ptx(nvrtc, kernel).split())
    monkeypatch.setattr(compiler, "OPTIONS", ("--std=c++17", "--ftz=true"))
    assert "fma.rn.ftz" in ptx(nvrtc, kernel)


@pytest.mark.parametrize(
    ("dtype", "source"),
    [("f32", "x * y[0]"), ("bf16", "x * y"), ("u8", "x + y"), ("bf16", "rmsnorm(x)")],
)
def test_loads_and_stores_take_16_bytes(nvrtc, kernels_of, dtype, source):
    (kernel,) = kernels_of(source, whole(8, 4096, dtype=dtype))
    text = ptx(nvrtc, kernel)
    accesses = re.findall(r"\b(ld|st)\.global(?:\.nc)?(?:\.v(\d))?\.[a-z](\d+)", text)
    doubt = {("st", 8)} if "norm" in source else set()  # A flag for each row that has a sum.
    assert {(kind, int(lanes or 1) * int(bits)) for kind, lanes, bits in accesses} - doubt == {
        ("ld", 128),
        ("st", 128),
    }
    assert ".local" not in text


def test_a_card_newer_than_nvrtc_gets_ptx(nvrtc):
    assert b".target sm_" in nvrtc(990).compile('extern "C" __global__ void fused() {}')


def test_a_card_too_old_for_nvrtc_is_refused(nvrtc):
    with pytest.raises(TensorshError, match="sm_30"):
        nvrtc(30)


@pytest.fixture
def counting(tmp_path, monkeypatch):
    """A compiler that counts its calls, and an empty cache."""
    monkeypatch.setenv("TENSORSH_CACHE", str(tmp_path / "cache"))
    calls = []

    def compile(source):
        calls.append(source)
        return source.encode() * 100_000

    return SimpleNamespace(identity="one", compile=compile, calls=calls)


def test_the_cache_is_by_source_and_compiler(counting):
    for source in "abab":
        assert compile_cached(counting, source) == source.encode() * 100_000
    counting.identity = "another"
    compile_cached(counting, "a")
    assert counting.calls == ["a", "b", "a"]
