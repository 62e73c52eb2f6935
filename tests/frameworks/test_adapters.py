"""Each adapter against its real framework."""

import ast
import builtins as python
import math
import platform
import re
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from framework_cases import CASES, inputs

import tensorsh
from tensorsh.bridges import targets, workers
from tensorsh.bridges.onnx_model.builder import OPSET
from tensorsh.ir.spelling import spellings
from tensorsh.language.builtins import table as builtins

frameworks = pytest.mark.frameworks
MIN, MAX = -(2**31), 2**31 - 1

# Where a framework has the op, but refuses these arguments or means something else by them.
MINDSPORE = (
    r"fmin|layernorm\(x(, y)?\)|count_nonzero|round\(x, 1|elu\(x, 0|softmax\(t|rmsnorm|dot\(w"
    r"|einsum|roll"
)
OWN_WAYS = {
    "numpy": "",
    "torch": r"layernorm\(x, y|dot\(x|x\[::-1\]|t\[0, :, k\]",
    "jax.jit": "",
    "onnxruntime": "",
    "openvino.accuracy": r"layernorm\(x, y",
    "mindspore.pynative": MINDSPORE,
    "mindspore.graph": MINDSPORE,
}


def real(names):
    return [pytest.param(name, marks=[] if name == "numpy" else frameworks) for name in names]


@pytest.fixture
def session():
    return tensorsh.Session()


@pytest.fixture(autouse=True)
def only_where_mindspore_is(request):
    if "mindspore" in request.node.name and targets.Settings().python("mindspore") is None:
        pytest.skip("MindSpore is not installed, and TENSORSH_MINDSPORE_PYTHON is not set")


OPS = {x.op for module in builtins.MODULES for x in builtins.defined_in(module).values() if x.op}


def test_every_spelling_names_only_what_exists():
    for op in OPS:
        assert op.foreign.keys() <= {*targets.FRAMEWORKS, "onnx", "onnx_nearest"}, op
        known = {x.name for x in op.parameters} | {"result", "axes", "count"}
        known |= {*vars(python), *op.function.__globals__}
        for target in op.foreign:
            for spelling in spellings(op, target):
                names = {x.id for x in ast.walk(spelling.condition) if isinstance(x, ast.Name)}
                assert names <= known, (op, target)
                if target.startswith("onnx") and spelling.function:
                    assert onnx.defs.has(spelling.function, OPSET), op


@pytest.mark.parametrize(
    ("name", "target", "function", "call", "ours"),
    [
        ("elu", "onnx", "Elu", (["t"], {"alpha": 2}), {"x": "t", "alpha": 2}),
        ("add", "onnx", "Add", (["s", "t"], {}), {"a": "s", "b": "t"}),
        ("sum", "onnx", "ReduceSum", (["t", (1,)], {}), {"x": "t", "axis": (1,)}),
        ("tril", "onnx", "Trilu", (["t", 1], {"upper": 0}), {"x": "t", "k": 1}),
        ("tril", "onnx", "Trilu", (["t", 1], {"upper": 1}), None),
        ("fmod", "torch", "fmod", (["t", 2], {}), {"a": "t", "b": 2}),
        ("relu", "torch", "F.relu", (["t"], {"inplace": True}), None),
    ],
)
def test_a_spelling_reads_backwards(name, target, function, call, ours):
    spelling = spellings(builtins.find(name).op, target)[0]
    assert (spelling.function, spelling.read(*call)) == (function, ours)


@pytest.mark.parametrize("target", real(OWN_WAYS))
def test_every_op_is_the_one_that_was_meant(session, target):
    for name, value in inputs(3, 5).items():
        session[name] = value
    faults, answered = {}, 0
    for case in CASES:
        if OWN_WAYS[target] and re.match(OWN_WAYS[target], case):
            continue
        report = session.eval(f":across --on {target} {case}")
        for table in getattr(report, "tables", [report]):
            (row,) = table.rows
            if row.failure and row.failure.startswith("no "):
                continue
            answered += 1
            if row.rel_l2 is None or row.rel_l2 > (2**-7 if "f16" in case else 1e-5):
                faults[case] = row.failure or row.value
    assert not faults
    assert answered > 0.97 * len(CASES)


EVERY_MODE = [str(x) for name in targets.FRAMEWORKS for x in targets.targets_named(name)]


@pytest.mark.parametrize("target", real(EVERY_MODE))
@pytest.mark.parametrize("dtype", ["bool", "u8", "i64", "f16", "bf16", "f32", "f64"])
def test_values_cross_unchanged(session, target, dtype):
    session.eval(f"x = {dtype}([[0, 1, 3], [96, 0, 2]]).T")
    # MindSpore has few kernels for bf16 on the CPU.
    source = "x + x" if dtype == "bf16" and "mindspore" in target else "x.reshape(6)"
    (row,) = session.eval(f":across {source} --on {target}").rows
    assert row.failure is None
    assert row.value.dtype.name == dtype
    assert row.value.tolist() == session.eval(source).tolist()


@frameworks
@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are answers on x86-64")
@pytest.mark.parametrize(
    ("source", "answers"),
    [
        ("i32(-7) // i32(2)", [-4, -4, -4, -3, -3]),
        ("i32(7) // i32(0)", [0, "ZeroDivision", -2, "division by zero", MIN]),
        ("i32(-2**31) // i32(-1)", [MIN, MIN, MIN, "the process died of SIGFPE", MIN]),
        ("i32(16777217) // i32(1)", [16777217] * 4 + [16777216]),
        ("maximum(f32(nan), f32(1))", [math.nan] * 4 + [1]),
        ("max(f32([1, nan, 2]))", [math.nan] * 3 + [2, 2]),
        ("i32(f32(inf))", [MIN, MIN, MAX, MIN, MIN]),
        ("f8e4m3(f32(500))", [math.nan, 448, math.nan, 448, math.nan]),
    ],
)
def test_known_disagreements(session, source, answers):
    report = session.eval(f":across {source} --on numpy,torch,jax.jit,ort,openvino.default")
    for row, answer in zip(report.rows, answers, strict=True):
        if isinstance(answer, str):
            assert answer in row.failure
        else:
            np.testing.assert_equal(row.value.item(), answer, row.on)


@frameworks
@pytest.mark.parametrize("mode", ["pynative", "graph"])
def test_mindspore_gives_its_own_answers(session, mode):
    def answer(source):
        return session.eval(f":across {source} --on mindspore.{mode}").rows[0].value.item()

    workers.stop_all()  # The first answer of a process is the one that MindSpore may spoil.
    assert answer("argmax(f32([1, 3, 2]))") == 1
    assert answer("i32(7) // i32(0)") == MAX
    assert answer("maximum(f32(nan), f32(1))") == 1
    assert math.isnan(answer("mish(f32(inf))"))


@frameworks
@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are answers on x86-64")
def test_the_page_of_differences_can_be_made(session):
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "make_differences.py"))
    lines = script["page"](session).splitlines()
    (line,) = (line for line in lines if line.startswith("| `i32(-2**31) // i32(-1)`"))
    assert line.split(" | ")[1:7] == [str(MIN)] * 4 + ["**the process died of SIGFPE**", str(MIN)]


@frameworks
def test_torch_compiles_on_request(session):
    # Compiled, the rounding between the two ops is dropped.
    report = session.eval(":across (f16([1]) + 2048) - 2048 --on torch,torch.compile --timeout 300")
    assert {row.on: row.value.tolist() for row in report.rows} == {
        "torch.eager": [0],
        "torch.compile": [1],
    }


@frameworks
@pytest.mark.parametrize("name", ["torch", "jax", "onnxruntime", "openvino", "mindspore"])
def test_an_unknown_device_never_falls_back(session, name):
    target = targets.targets_named(f"{name}:nowhere")[0]
    (row,) = session.eval(f":across -f32(1) --on {target}").rows
    assert row.failure.startswith("cannot start")


@frameworks
def test_a_missing_dtype_is_a_row(session):
    report = session.eval(":across f6e2m3(f32(1)) --on torch,ort")
    assert [row.failure[:15] for row in report.rows] == ["no dtype f6e2m3"] * 2


@frameworks
@pytest.mark.parametrize("source", ["u8([1, 255]) < 256", "clip(i32([-9, 9]), -5, 2**40)"])
def test_a_number_outside_the_dtype_reaches_onnx(session, source):
    assert session.eval(f":across {source} --on tensorsh,ort").agree


@frameworks
def test_sweep_on_torch(session):
    import torch

    x = torch.arange(-(2**15), 2**15).to(torch.int16).view(torch.float16)
    x = x[x.isfinite()]
    want = np.arctan(x.double().numpy())
    spacing = np.maximum(2.0 ** (np.frexp(want)[1] - 11), 2.0**-24)
    worst = np.max(abs(x.atan().double().numpy() - want) / spacing)
    assert session.eval('sweep(atan, f16, on="torch").max_ulp') == pytest.approx(worst)


@frameworks
def test_openvinos_telemetry_is_never_imported(session, tmp_path, monkeypatch):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry was imported')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    workers.stop_all()
    (row,) = session.eval(":across -f32(1) --on openvino.default").rows
    assert (row.failure, row.value.item()) == (None, -1)
