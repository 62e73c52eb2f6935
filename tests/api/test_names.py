"""`tensorsh.NAME`: what there is, what it takes, and what editors and type checkers see."""

import inspect
import pickle
import pkgutil
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import jedi
import ml_dtypes
import numpy as np
import pytest

import tensorsh as ts
from tensorsh.core import dtypes
from tensorsh.ir import ambient
from tensorsh.language.builtins import table
from tensorsh.runtime import lazy


def test_every_built_in_and_dtype_is_there():
    for name, builtin in table.everything().items():
        function = getattr(ts, name)
        assert (function.__name__, name in dir(ts)) == (name, True)
        assert " ".join(function.__doc__.split()).startswith(builtin.help)
        assert {x.name for x in builtin.definition.parameters} <= {
            *inspect.signature(function).parameters
        }
    assert all(getattr(ts, name) is dtype for name, dtype in dtypes.BY_NAME.items())
    assert pickle.loads(pickle.dumps(ts.gelu)) is ts.gelu


def test_no_name_is_also_a_module():
    assert {module.name for module in pkgutil.iter_modules(ts.__path__)}.isdisjoint(dir(ts))


def test_a_wrong_name_gets_a_hint():
    with pytest.raises(AttributeError, match="did you mean `softmax`"):
        ts.sofmax  # noqa: B018


def test_the_import_is_light():
    check = "import sys, tensorsh; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", check], text=True).split()
    assert "numpy" not in loaded
    assert len([name for name in loaded if name.startswith("tensorsh")]) < 8


@pytest.mark.usefixtures("everywhere")
def test_other_libraries_arrays_and_dtypes_are_arguments():
    x = np.array([[1, 2], [3, 4]], ml_dtypes.bfloat16)
    total = ts.sum(x, dim=np.int64(0), dtype=np.float32)
    assert (total.dtype, total.tolist()) == (ts.f32, [4, 6])
    assert ts.stack([x[0], x[1]]).tolist() == x.tolist()
    kinds = [ml_dtypes.float8_e4m3fn, np.dtype(">i2"), float, int, bool, "bf16"]
    wanted = [ts.f8e4m3, ts.i16, ts.f64, ts.i64, ts.bool, ts.bf16]
    assert [ts.zeros(1, kind).dtype for kind in kinds] == wanted
    assert ts.topk(x[0], 1).indices.tolist() == [1]
    assert ts.sqrt(4) == 2 and type(ts.sqrt(4)) is float


@pytest.mark.usefixtures("everywhere")
@pytest.mark.parametrize(
    "call",
    [
        ts.array,
        ts.f64,
        ts.flatten,
        ts.abs,
        lambda x: ts.zeros(2).at[:].set(x),
        lambda x: ts.f64(0) + x,
    ],
)
def test_a_result_does_not_follow_the_array_it_came_from(call):
    x = np.array([1.0, 2])
    result = call(x)
    x[:] = 7
    assert result.tolist() == [1, 2]


def failing_check(weights):
    with pytest.raises(AssertionError):
        ts.assert_equal(weights, {})


@pytest.mark.parametrize(
    "call", [ts.ls, lambda d: ts.max(d["w"]), lambda d: ts.compare(d, {}), failing_check]
)
def test_an_array_is_read_in_place(call):
    weights = {"w": np.zeros(1 << 22, np.uint8)}
    call(weights)
    tracemalloc.start()
    call(weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


def test_graph_mode_fuses_python_code(monkeypatch):
    graphs, plan_of = [], lazy.plan_of
    monkeypatch.setattr(lazy, "plan_of", lambda g, device: graphs.append(g) or plan_of(g, device))
    x = ts.f32([0, 1])
    with ts.using(mode="graph"):
        y = ts.exp(x * 0) + 1
        assert not graphs
    assert [[apply.op.name for apply in g.applies] for g in graphs] == [["multiply", "exp", "add"]]
    assert y.tolist() == [2, 2]


def test_using_lasts_for_its_block_and_its_thread():
    seen = []
    with pytest.raises(ZeroDivisionError), ts.using(mode="graph", threads=1):
        thread = threading.Thread(target=lambda: seen.append(ambient.caller().runtime.mode))
        thread.start()
        thread.join()
        seen.append(ambient.caller().runtime.mode)
        raise ZeroDivisionError
    runtime = ambient.caller().runtime
    assert (seen, runtime.mode, runtime.threads) == (["pynative", "graph"], "pynative", None)
    with pytest.raises(ts.TensorshError, match="unknown device"), ts.using("tpu"):
        pass


@pytest.mark.frameworks
def test_an_editor_sees_signatures_and_docstrings():
    project = jedi.Project(Path(ts.__file__).parents[1])
    (found,) = jedi.Script("import tensorsh as ts\nts.gelu(", project=project).get_signatures()
    assert [x.name for x in found.params] == ["x", "approximate"]
    assert "normal distribution" in found.docstring()


@pytest.mark.frameworks
@pytest.mark.usefixtures("everywhere")
def test_pytorch_and_jax():
    import jax.numpy as jnp
    import torch

    t = ts.bf16([256, 1])
    for other in (torch.ones(2, dtype=torch.bfloat16), jnp.ones(2, jnp.bfloat16)):
        for result in (t + other, other + t, ts.add(other, t)):
            assert (type(result), result.dtype, result.tolist()) == (ts.Tensor, ts.bf16, [256, 2])
        assert ts.zeros(other.shape, other.dtype).dtype is ts.bf16
    assert ts.cast(t, jnp.float16).dtype is ts.f16
    ts.assert_equal(torch.topk(torch.tensor([1.0, 3]), 1), ts.topk(ts.f32([1, 3]), 1))
