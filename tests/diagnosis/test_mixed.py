"""`mixed`, and calls of a model that are replayed."""

import numpy as np
import pytest

import tensorsh as ts
from tensorsh import TensorshError

rng = np.random.default_rng(0)


@pytest.fixture
def as_model(tmp_path):
    def through_onnx(function, **inputs):
        ts.export(function, tmp_path / "m.onnx", **inputs or {"x": "f32[?]"})
        return ts.model(tmp_path / "m.onnx")

    return through_onnx


def kinds(report):
    return [name.partition("/")[0] for name in report.kept]


def test_nothing_is_kept_where_the_target_is_met(as_model):
    fixed = ts.mixed(as_model(lambda x: ts.tanh(x) * x), ts.f16, [1, 2])
    assert fixed and not fixed.kept
    assert fixed.model([1, 2]).dtype is ts.f16


@pytest.mark.parametrize(("scale", "reason"), [(300, "past the largest"), (1e-4, "below the")])
def test_values_out_of_range_keep_their_node_and_its_reader(as_model, scale, reason):
    m, x = as_model(lambda x: ts.sqrt(ts.abs(x) * x) * 1.5), np.float32([1, 1.5]) * scale
    fixed = ts.mixed(m, ts.f16, x)
    assert kinds(fixed) == ["Mul", "Sqrt"]
    assert all(reason in why for why in fixed.kept.values())
    np.testing.assert_allclose(fixed.model(x), 1.5 * x, rtol=2e-3)
    assert "is met" in repr(fixed)


def test_a_view_between_them_is_kept_too(as_model):
    m = as_model(lambda x: ts.sqrt((x * x).T.T.T), x="f32[1, 2]")
    fixed = ts.mixed(m, ts.f16, [[300, 1]])
    assert fixed.model([[300, 1]]).tolist() == [[300], [1]]
    assert fixed.runs == 4


def test_cancellation_keeps_the_steps_whose_rounding_it_magnifies(as_model):
    m = as_model(lambda x: ts.sin(ts.tanh(((x + 500) - 500) * 0.5)))
    x = rng.uniform(0.5, 1, 64).astype(np.float32)
    fixed = ts.mixed(m, ts.f16, x)
    assert kinds(fixed) == ["Add", "Sub"]
    assert fixed.unmixed > 0.05
    np.testing.assert_allclose(fixed.model(x), np.sin(np.tanh(x / 2)), rtol=3e-3)


def test_it_says_when_the_target_is_not_met(tmp_path):
    """The draws differ from run to run, so no choice of nodes can agree with the first."""
    from onnx import TensorProto, helper, save

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [64]) for name in "xy")
    nodes = [helper.make_node("RandomUniformLike", "x", "u"), helper.make_node("Add", "xu", "y")]
    save(helper.make_model(helper.make_graph(nodes, "noisy", [x], [y])), tmp_path / "noisy.onnx")
    m = ts.model(tmp_path / "noisy.onnx")
    assert len({m([0] * 64).tolist()[0] for _ in range(4)}) == 4
    fixed = ts.mixed(m, ts.f16, [0] * 64)
    assert not fixed and fixed.rel_l2 > 0.1
    assert "is not met" in repr(fixed)


def test_bad_arguments(as_model):
    m = as_model(ts.sqrt)
    for arguments, message in (
        ((ts.sqrt, ts.f16, [1]), "takes a model"),
        ((m, ts.i8, [1]), "only to a float"),
        ((m, ts.f32, [1]), "already"),
        ((m, ts.f16, [-1]), "gives NaN"),
        ((m, ts.f16), "needs `x"),
    ):
        with pytest.raises(TensorshError, match=message):
            ts.mixed(*arguments)


@pytest.mark.parametrize("mode", ["pynative", "graph"])
def test_a_replay_follows_its_inputs_and_keeps_its_checks(as_model, mode):
    table = rng.standard_normal((5, 3)).astype(np.float32)
    m = as_model(lambda k: ts.take(ts.array(table) * 2, k * k, 0) + 1, k="i64[?]")
    with ts.using(mode=mode):
        for k in ([0, 1], [2, 1], [1, 0], [2], [2, 2]):
            np.testing.assert_array_equal(m(k), table[np.square(k)] * 2 + 1)
        with pytest.raises(TensorshError, match="in the node `Gather"):
            m([1, 3])
        assert m.astype(ts.f16)([2, 2]).dtype is ts.f16


def test_a_script_calls_the_model_of_the_report(as_model):
    session = ts.Session()
    session["m"] = as_model(lambda x: ts.sqrt(x * x))
    assert session.eval("fixed = mixed(m, f16, [300])\nfixed.model([400])").tolist() == [400]
