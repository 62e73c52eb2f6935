"""Every built-in, from its record: its example in both modes, and any arguments at all."""

import inspect
import random
import re
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import tensorsh
from tensorsh.compiler.rules import FLOATING
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import composite
from tensorsh.language.builtins import table
from tensorsh.runtime.functions import builtin_of

BUILTINS = {record.name: record for record in table.everything().values()}
CORE = table.MODULES[: table.MODULES.index("language.builtins.files")]
CORE += ("ops.linear_algebra", "ops.fourier")

_VALUES = """
0; 1; -1; 2; 3; 300; 10**30; -10**400; 0.5; -0.0; 1e308; nan; inf; True; None; ...; "a"; "ij,j"; ()
c128; [1, -1j]; c128([[1, 2j], [nan, 0]]); c64(inf)
(0,); (1, 0); (2, -1); (0, 0); []; [1, 2]; [[0.5], [nan]]; [1, [2]]; ["a"]; [True, False]; [2**70]
range(3); f16; i8; bool; u64; f4e2m1; f8e8m0; f8e4m3fnuz; exp; finfo(f16); i32(1); f32(nan); bool(1)
f32([1, -2]); bf16([[1, 2], [3, inf]]); u8([0, 255]); i64([[-2**63, 1]]); u64([2**64 - 1, 0])
bool([True, False]); zeros(0); zeros((2, 0), i8); ones((2, 1, 2), f16); f8e8m0([1, 4])
f4e2m1([0, 6]); [f32([1, 2]), i8([3, 4])]; (ones(2), ones(3)); f8e4m3([nan, 1]); 2j; c64([1j, -2])
"""
VALUES = _VALUES.strip().replace("\n", "; ").split("; ")
OPERATORS = "+ - * / // % ** @ & | ^ << >> == != < >= in is and".split()


def shown(device, mode, source):
    lines = []
    tensorsh.Session(device, mode, output=lambda value: lines.append(repr(value))).run(source)
    return lines


def outcome(device, mode, source):
    try:
        return shown(device, mode, source)
    except tensorsh.TensorshError as error:
        return str(error)


@pytest.mark.parametrize("name", BUILTINS)
def test_the_example_runs_alike_in_both_modes(device, name, tmp_path_factory, monkeypatch):
    results = []
    for mode in ("pynative", "graph"):
        monkeypatch.chdir(tmp_path_factory.mktemp(mode))
        results.append(shown(device, mode, BUILTINS[name].definition.example))
    assert results[0] == results[1]
    assert BUILTINS[name].help.endswith(".")


def assert_result_or_error(device, source):
    try:
        assert outcome(device, "pynative", source) == outcome(device, "graph", source)
    except Exception as error:
        error.add_note(source)
        raise


@pytest.mark.parametrize(
    "name", [n for n, record in BUILTINS.items() if any(n in table.defined_in(m) for m in CORE)]
)
def test_any_arguments_give_a_result_or_an_error(device, name, rounds=40):
    draw, parameters = random.Random(name), BUILTINS[name].parameters
    required = sum(p.default is inspect.Parameter.empty for p in parameters.positional)
    for _ in range(rounds):
        count = max(required, bool(parameters.rest))
        arguments = draw.choices(VALUES[-draw.choice([20, 20, len(VALUES)]) :], k=min(count, 1))
        arguments += draw.choices(VALUES, k=count - len(arguments))
        optional = list(parameters.named)[required:]
        for keyword in draw.sample(optional, min(len(optional), draw.randrange(3))):
            arguments.append(f"{keyword}={draw.choice(VALUES)}")
        assert_result_or_error(device, f"{name}({', '.join(arguments)})")


def test_any_operands_give_a_result_or_an_error(device, rounds=2500):
    draw = random.Random(0)
    forms = [f"({{}}) {operator} ({{}})" for operator in OPERATORS]
    forms += ["({})[{}]", "({})[{}, {}]", "({})[{}:{}]", "x = {}; x[{}] = {}; x", "({})({})"] * 3
    forms += ["-({})", "~({})", "({}).mT", "a, b = {}", "for x in {}: print(x)", "assert {}, {}"]
    for _ in range(rounds):
        assert_result_or_error(device, draw.choice(forms).format(*draw.choices(VALUES, k=3)))


def test_the_manual_shows_how_to_add_an_op(session, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text("utf-8")
    names = {"composite": composite, "FLOATING": FLOATING, "Tensor": tensorsh.Tensor, "ops": ops}
    exec(re.search(r"```py\n(.*?)```", page, re.DOTALL)[1], names)
    session["hardsigmoid"] = builtin_of(names["hardsigmoid"])
    assert session.eval("hardsigmoid(f16([-4, 0, 1.5, 4]))").tolist() == [0, 0.5, 0.75, 1]
    assert session.eval("grad(hardsigmoid)(f64([-4, 0]))").tolist() == [0, 1 / 6]
    session.eval(f'f(x: f32[n]) = hardsigmoid(x); export(f, "{tmp_path}/f.onnx")')
    (exported,) = ReferenceEvaluator(f"{tmp_path}/f.onnx").run(None, {"x": np.float32([-4, 1.5])})
    assert exported.tolist() == [0, 0.75]
