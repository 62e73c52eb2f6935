"""`:across` on tensorsh and NumPy, which are always there, and the life of a worker."""

import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import tensorsh
from tensorsh import TensorshError
from tensorsh.bridges import workers


def rows(session, arguments):
    return {row.on: row for row in session.eval(f":across {arguments}").rows}


def numpy_worker():
    return workers.worker_for(sys.executable, "numpy", "cpu")


def test_the_table(session):
    table = session.eval(":across i8([100, 27]) @ i8([[1, 2], [1, 0]]) --on tensorsh:cpu,numpy")
    assert str(table).splitlines() == [
        "on                 group  dtype  error       values",
        "tensorsh.pynative  A      i32    exact       [127, 200]",
        "tensorsh.graph     A      i32    exact       [127, 200]",
        f"numpy {np.__version__:11}  B      i8     off by 256  [127, -56]",
        "reference                 i32                [127, 200]",
        "# A: tensorsh; B: numpy",
        "# B differs from A in 1 of 2, most at [1]: -56 against 200",
    ]


def test_the_framework_does_the_work_after_an_input(session, device):
    session.eval("x = full(4096, 1, f16)\nrunning(x) = cumsum(x)[-1]")
    found = rows(session, f"running(x) --on tensorsh:{device},numpy")
    *own, theirs = found.values()
    assert [(row.value.item(), row.max_ulp, row.group) for row in own] == [(4096, 0, "A")] * 2
    assert (theirs.value.item(), theirs.max_ulp, theirs.group) == (2048, 512, "B")
    assert rows(session, "exp(i8([1])) --on numpy")["numpy"].value.dtype.name == "f16"


def test_the_reference_is_f64_throughout(session):
    report = session.eval(":across --on numpy f16(f32(1) / 3) * bf16(3)")
    assert (report.reference.dtype.name, report.reference.item()) == ("f64", 1)
    report = session.eval(":across --on numpy bitcast(f32(1) + 1, u32)")
    assert report.reference.item() == 0x40000000


def test_an_error_in_tensorsh_is_a_row(session):
    session.eval("zero = i32([0])")
    report = session.eval(":across 7 // zero --on tensorsh.graph:cpu,numpy")
    assert [row.failure for row in report.rows] == ["integer division by zero", None]
    assert report.rows[1].value.tolist() == [0]
    assert not report.agree and report.reference is None


def test_every_target_gets_the_same_random_inputs_and_none_are_used_up(session):
    assert session.eval(":across --on tensorsh,numpy randn(50) * 2").agree
    assert session.eval("randn(1)").item() == np.random.default_rng(0).standard_normal()


def test_a_missing_op_or_framework_is_a_row(session, monkeypatch):
    source = 'scatter(f32([1]), 0, [0], 2, reduce="max") --on numpy'
    assert rows(session, source)["numpy"].failure.startswith("no op `scatter`")
    monkeypatch.delenv("TENSORSH_MINDSPORE_PYTHON", raising=False)
    monkeypatch.setitem(sys.modules, "mindspore", None)
    (row,) = rows(session, "-f32(1) --on mindspore.graph:Ascend").values()
    assert row.on == "mindspore.graph:Ascend" and "TENSORSH_MINDSPORE_PYTHON" in row.failure


def test_an_op_that_a_framework_lacks_runs_as_a_formula_and_says_so(session):
    report = session.eval(":across mish(f32(1)) --on numpy")
    assert report.rows[0].value.item() == pytest.approx(np.tanh(np.log1p(np.e)))
    assert "numpy lacks `mish`" in str(report)
    assert "lacks" not in str(session.eval(":across tanh(f32([[1, 2]]))[0] --on numpy"))


def test_a_tiled_kernel_keeps_its_roundings(session):
    session.eval("def total(x):\n    o = zeros(1, f16)\n    for v in x: o[0] += v\n    return o")
    report = session.eval(":across total(f16([2048, 1, 1])) --on tensorsh:cpu,numpy")
    assert [row.value.tolist() for row in report.rows] == [[2048]] * 3
    assert report.reference.tolist() == [2050]


def test_quantisation_gives_the_same_bits_by_its_primitives(session):
    session.eval("w = randn(3, 40, dtype=f32)")
    for scheme in ("i8", "i4, block=16", '"mxfp4"'):
        assert session.eval(f":across dequantize(quantize(w, {scheme})) --on tensorsh,numpy").agree


def test_a_tensor_leads_with_its_relative_l2(session):
    session.eval("x = f16([1, 2048]); y = f16([-0.999, 1])")
    report = session.eval(":across (x + f16(f32(0.0004))) + y --on numpy")
    want = np.array([1.0004 + float(np.float16(-0.999)), 2049.0004])
    error = np.linalg.norm(np.asarray(report.rows[0].value) - want) / np.linalg.norm(want)
    assert f"rel L2 {error:.2g}, max " in str(report)


def test_several_results_and_a_large_one(session):
    report = session.eval(":across --on numpy split(arange(200.0), 2)")
    assert [table.rows[0].value.tolist()[0] for table in report.tables] == [0, 100]
    assert "shape (100,), 100 to 199, mean 149.5" in str(report)


def test_values_too_long_for_a_line_are_listed_once_for_a_group(session):
    text = str(session.eval(":across --on tensorsh:cpu -arange(1000, 1016)"))
    assert text.count("-1015]") == 2 and text.count("as in its group") == 1  # And the reference.


@pytest.mark.parametrize("source", ["zeros((0, 3), bf16) + bf16(1)", "-f32(0)", "~bool([1, 0])"])
def test_empty_scalar_and_bool(session, source):
    assert session.eval(f":across --on tensorsh,numpy {source}").agree


def test_the_source_reproduces_the_row(session):
    report = session.eval(":across --source --on numpy (-2) ** i32([2, 3]) + [1, 2]")
    module = {}
    exec(str(report).partition("# what numpy ran")[2], module)
    assert module["function"](np.int32([2, 3]), np.int32([1, 2]))[0].tolist() == [5, -6]
    assert report.rows[0].value.tolist() == [5, -6]


@pytest.mark.parametrize(
    "arguments",
    [
        "--on numpy --x",
        "--on=numpy --timeout=5 x - -0",
        "+x --on numpy  # --on torch",
        "--on NumPy, numpy +x",
        'x * len("a --on b") / 8 --on "numpy"',
    ],
)
def test_options(arguments):
    session = tensorsh.Session()
    session.eval("x = f32([3])")
    assert [row.value.tolist() for row in rows(session, arguments).values()] == [[3]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--on troch -x", "did you mean `torch`"),
        ("--on jax.graph -x", "eager and jit"),
        ("--onn numpy -x", "did you mean `--on`"),
        ("--on numpy", "needs an expression"),
        ("-x --on numpy + 1", "before the expression or after"),
        ("--on numpy --timeout soon -x", "time limit"),
        ("--python numpy -x", "NAME=PATH"),
        ("x", "nothing for a framework"),
        ("atan(1)", "nothing for a framework"),
        ("x if x > 0 else -x", "needs a tensor's values"),
        ("x[x > 0]", "needs a tensor's values"),
        ("x * x[0].item()", "needs a tensor's values"),
        ("unique(x) + 1", "needs a tensor's values"),
        ("x @ ones(2)", "inner sizes"),
    ],
)
def test_misuse(session, arguments, message):
    session.eval("x = f32([3])")
    with pytest.raises(TensorshError, match=message):
        session.eval(f":across {arguments}")
    assert session.eval("x + 1").tolist() == [4]


def test_a_worker_stays_warm_and_is_replaced_when_it_dies(session):
    session.eval("x = f32([3])")
    rows(session, "-x --on numpy")
    worker = numpy_worker()
    rows(session, "+x --on numpy")
    assert numpy_worker() is worker
    worker.process.send_signal(signal.SIGSTOP)
    threading.Timer(0.3, worker.process.kill).start()
    assert rows(session, "-x --on numpy")["numpy"].failure == "the process died of SIGKILL"
    assert rows(session, "-x --on numpy")["numpy"].value.tolist() == [-3]


def test_a_hang_is_a_row(session):
    rows(session, "-f32(1) --on numpy")
    worker = numpy_worker()
    worker.process.send_signal(signal.SIGSTOP)
    found = rows(session, "-zeros(1000000) --on numpy,tensorsh.graph:cpu --timeout 0.2")
    assert [row.failure for row in found.values()] == ["no answer within 0.2 s", None]
    assert worker.process.poll() is not None


def test_an_interrupt_leaves_no_stale_answer(session):
    rows(session, "-f32(1) --on numpy")
    numpy_worker().process.send_signal(signal.SIGSTOP)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        rows(session, "-f32(2) --on numpy")
    assert rows(session, "-f32(3) --on numpy")["numpy"].value.item() == -3


def test_another_environment_needs_no_tensorsh(tmp_path, monkeypatch):
    packages = tmp_path / "packages"
    packages.mkdir()
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / folder.name).symlink_to(folder)
    python = tmp_path / "an environment" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{packages}" exec "{sys.executable}" -S "$@"\n')
    python.chmod(0o755)
    session = tensorsh.Session()
    option = f'--on numpy --python numpy="{python}"'
    assert rows(session, f"{option} -f32(1)")["numpy"].value.item() == -1
    monkeypatch.setenv("TENSORSH_NUMPY_PYTHON", str(python.parents[1]))
    assert rows(session, "-bf16(1) --on numpy")["numpy"].failure == "no dtype bf16"
    found = rows(session, f'-f32(1) --on torch --python torch="{python}"')
    assert "No module named 'torch'" in found["torch.eager"].failure


@pytest.mark.parametrize(
    ("python", "failure"), [("missing", "No such file"), ("broken", "status 3: out of order")]
)
def test_an_environment_that_does_not_work(tmp_path, python, failure):
    (tmp_path / "broken").write_text("#!/bin/sh\necho out of order >&2; exit 3\n")
    (tmp_path / "broken").chmod(0o755)
    found = rows(tensorsh.Session(), f"-f32(1) --on numpy --python numpy={tmp_path / python}")
    assert failure in found["numpy"].failure


def test_sweep_measures_the_frameworks_own_function(session):
    session.eval("f(x) = (x + 256) - 256")
    assert session.eval('sweep(f, f16, on="numpy").max_ulp') == session.eval(
        "sweep(f, f16).max_ulp"
    )
    # NumPy rounds the number to f16 first, where it overflows.
    session.eval("g(x) = x / 1e5")
    assert (
        session.eval('sweep(g, f16, on="numpy").max_ulp')
        > 1
        > session.eval("sweep(g, f16).max_ulp")
    )
    with pytest.raises(TensorshError, match="on numpy: no op `mish`"):
        session.eval('sweep(mish, f16, on="numpy")')
