"""`model(path)` on small ONNX files. Expected values come from NumPy or onnx's own evaluator."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.inliner import inline_local_functions
from onnx.reference import ReferenceEvaluator

import tensorsh as ts
from tensorsh.cli import main
from tensorsh.language.builtins.table import default_context
from tensorsh.runtime.lazy import LazyRuntime

RANDOM = np.random.default_rng(0)
W = RANDOM.standard_normal((12, 12)).astype("f4")
X = RANDOM.standard_normal((2, 5, 12)).astype("f4")

# Heads are split as an exporter does it, with sizes that are read from the input.
HEADS = """
net (float[batch, length, 12] x) => (float[batch, 3, length, 4] y) {
    ["/block.0/fc/MatMul"] h = MatMul(x, w)
    shape = Shape(h)
    zero = Constant<value = int64[1] {0}>()
    two = Constant<value = int64[1] {2}>()
    leading = Slice(shape, zero, two)
    tail = Constant<value_ints = [3, -1]>()
    sizes = Concat<axis = 0>(leading, tail)
    ["/block.0/Reshape"] split = Reshape(h, sizes)
    ["/block.1/Transpose"] heads = Transpose<perm = [0, 2, 1, 3]>(split)
    ["/block.1/Tanh"] y = Tanh(heads)
}"""

OVERFLOWS = """
net (float[n] x) => (float[n] y) {
    ["/norm/Mul"] square = Mul(x, x)
    ["/norm/Sqrt"] root = Sqrt(square)
    ["/out/Neg"] y = Neg(root)
}"""


def heads(x):
    return np.tanh(x @ W).reshape(*x.shape[:2], 3, 4).swapaxes(1, 2)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parsed(text, opset=18, **weights):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def opened(text, opset=18, **weights):
    onnx.save(parsed(text, opset, **weights), "net.onnx")
    return ts.model("net.onnx")


def close(got, want, tolerance=1e-5):
    assert got.shape == want.shape
    np.testing.assert_allclose(np.asarray(got), want, tolerance, tolerance)


def test_inputs_by_position_by_name_or_in_a_collection(session):
    opened(HEADS, w=W)
    np.savez("inputs.npz", x=X, other=X)
    session["x"] = X
    session.eval('m = model("net.onnx")')
    for call in ("m(x)", "m(x=x)", 'm(load("inputs.npz"))'):
        close(session.eval(call), heads(X))
    assert session.eval("m.inputs[0].shape") == ("batch", "length", 12)


def test_the_summary():
    assert repr(opened(HEADS, w=W).astype(ts.f16, keep="fc")).splitlines() == [
        "net  # ONNX opset 18",
        "in   x  f32[batch, length, 12]",  # The kept node reads it.
        "out  y  f16[batch, 3, length, 4]",
        "# 7 nodes: MatMul, Shape, Slice, Concat, Reshape, Transpose, Tanh",
        "# 1 weight: 144 f32",
        "# cast from f32 to f16, except for 1 node",
    ]


def test_several_outputs_are_a_named_tuple():
    m = opened(
        """net (int32[2] a, int32[2] "b.1") => (int32[2] quotient, int32[2] a, float half) {
            quotient = Div(a, "b.1")
            half = Constant<value_float = 0.5>()
        }"""
    )
    y = m([-7, 7], b_1=np.int64([2, -2]))
    assert (y.quotient.tolist(), y.quotient.dtype) == ([-3, -3], ts.i32)
    assert (y[1].tolist(), y.half.item()) == ([-7, 7], 0.5)


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((), {}, r"needs `ids: i32\[n, 2\]`"),
        (([[1, 2]], 3), {}, "takes 1 input, not 2"),
        ((), {"idz": 1}, "no input `idz`"),
        (([[1, 2]],), {"ids": 1}, "twice"),
        (([1, 2],), {}, r"shape \(2,\)"),
        (([[1, 2, 3]],), {}, r"shape \(1, 3\)"),
        (([[1.5, 2]],), {}, "dtype f64"),
        ((np.int64([[2**40, 2]]),), {}, "dtype i64"),
        (("text",), {}, "a string"),
    ],
)
def test_wrong_inputs(arguments, keywords, message):
    m = opened("net (int32[n, 2] ids) => (int32[n, 2] y) { y = Neg(ids) }")
    with pytest.raises(ts.TensorshError, match=message):
        m(*arguments, **keywords)


def test_an_error_names_its_node():
    m = opened('net (int64[n] i) => (float[n, 12] y) { ["/embed"] y = Gather(w, i) }', w=W)
    with pytest.raises(ts.TensorshError, match=r"node `/embed` \(Gather\): index 12 is out of"):
        m([12])


def test_unsupported_ops_are_named_together_on_opening():
    text = """net (float[2] x, bool c) => (float[2] y) {
        a = local.First(x)
        b = local.First(a)
        d = Relu<leak = 1>(b)
        y = If(c) <
            then_branch = t () => (float[2] r) { r = StringSplit(d) },
            else_branch = e () => (float[2] r) { r = Pad<mode = "mirror">(d, d) }>
    }"""
    with pytest.raises(ts.TensorshError) as caught:
        opened(text)
    assert caught.value.cause.endswith(
        "local.First x2, Relu with leak, StringSplit, Pad with mode='mirror'"
    )


def test_files_that_are_no_models():
    np.save("x.npy", X)
    onnx.save_tensor(numpy_helper.from_array(X), "tensor.onnx")
    with open("cut.onnx", "wb") as file:
        file.write(parsed(HEADS, w=W).SerializeToString()[:-200])
    onnx.save(parsed("net (float x) => (float y) { y = Add(x, z) z = Neg(y) }"), "circle.onnx")
    for path, message in {
        "x.npy": "no graph",
        "tensor.onnx": "no graph",
        "cut.onnx": "truncated",
        "circle.onnx": "nothing in its graph makes",
        ".": "folder",
    }.items():
        with pytest.raises(ts.TensorshError, match=message):
            ts.model(path)


def test_nodes_out_of_order():
    m = opened("net (float x) => (float y) { y = Add(x, z) z = Mul(x, x) }")
    assert m(3).item() == 12


def test_external_data_is_read_when_needed_and_only_from_the_folder(tmp_path):
    model = parsed(HEADS, w=W)
    onnx.save(model, "net.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    close(ts.model("net.onnx")(X), heads(X))
    m = ts.model("net.onnx")
    (tmp_path / "w.bin").write_bytes(b"")
    with pytest.raises(ts.TensorshError, match="has changed"):
        m(X)
    (tmp_path / "inner").mkdir()
    for location in ("../w.bin", str(tmp_path / "w.bin")):
        model.graph.initializer[0].external_data[0].value = location
        (tmp_path / "inner/net.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(ts.TensorshError, match="outside its folder"):
            ts.model("inner/net.onnx")


CONTROL = {
    "a loop around a branch, which read what is outside": """
    net (float[3] x, int64 n) => (float[3] y, float[?] totals) {
        go = Constant<value = bool {1}>()
        y, totals = Loop(n, go, x) <body = b (int64 i, bool c, float[3] s) =>
                (bool more, float[3] next, float total) {
            total = ReduceSum<keepdims = 0>(s)
            limit = Constant<value = float {40}>()
            more = Less(total, limit)
            two = Constant<value = int64 {2}>()
            early = Less(i, two)
            next = If(early) <
                then_branch = t () => (float[3] r) { r = Add(s, x) },
                else_branch = e () => (float[3] r) { r = Mul(s, x) }>
        }>
    }""",
    "functions with attributes, which call each other": """
    net (float[3] x, int64 n) => (float[3] y) {
        a = local.twice<slope = 0.5>(x)
        y = local.twice<slope = 0.25>(a)
    }
    <domain: "local", opset_import: ["" : 18, "local" : 1]>
    twice <slope> (x) => (y) {
        a = local.once<slope: float = @slope>(x)
        y = local.once<slope: float = @slope>(a)
    }
    <domain: "local", opset_import: ["" : 18]>
    once <slope> (x) => (y) {
        a = Neg(x)
        y = LeakyRelu<alpha: float = @slope>(a)
    }""",
}


@pytest.mark.parametrize("name", CONTROL)
def test_control_flow_and_functions(session, name):
    session["m"] = opened(CONTROL[name])
    for count in (2, 50):
        feeds = {"x": np.float32([1, 2, 3]), "n": np.array(count)}
        wanted = ReferenceEvaluator(inline_local_functions(parsed(CONTROL[name]))).run(None, feeds)
        got = session.eval(f"m([1, 2, 3], {count})")
        for y, want in zip(got if isinstance(got, tuple) else [got], wanted, strict=True):
            assert y.tolist() == want.reshape(y.shape).tolist()


def test_a_loop_that_never_runs():
    y, totals = opened(next(iter(CONTROL.values())))([1, 2, 3], 0)
    assert (y.tolist(), totals.shape) == ([1, 2, 3], (0,))


def test_softmax_before_opset_13_joins_the_last_axes():
    m = opened("net (float[2, 5, 12] x) => (float[2, 5, 12] y) { y = Softmax(x) }", 11)
    close(m(X), np.exp(X) / np.exp(X).sum((1, 2), keepdims=True))


def test_shape_arithmetic_does_not_cut_the_graph(monkeypatch):
    m, runs, execute = opened(HEADS, w=W), [], LazyRuntime._execute

    def counted(runtime, values):
        runs.extend(values[:1])
        execute(runtime, values)

    monkeypatch.setattr(LazyRuntime, "_execute", counted)
    with ts.using(mode="graph"):
        close(m(ts.f32(X)), heads(X))
    assert len(runs) == 1


def test_export_keeps_dynamic_sizes_and_names():
    ts.export(opened(HEADS, w=W).astype(ts.f16, keep="Tanh"), "again.onnx")
    again = onnx.load("again.onnx")
    x = X[:1, :3]
    (y,) = ReferenceEvaluator(again).run(["y"], {"x": x.astype("f2")})
    assert y.dtype == np.float32
    close(y, heads(x), 1e-2)
    assert any(node.name.startswith("/block.0/fc/MatMul") for node in again.graph.node)
    assert again.graph.initializer[0].data_type == onnx.TensorProto.FLOAT16


def test_grad():
    m = opened(HEADS, w=W)
    close(ts.grad(lambda x: m(x).sum())(X), (1 - np.tanh(X @ W) ** 2) @ W.T)


def test_across(session):
    session["m"], session["x"] = opened(HEADS, w=W), X
    report = repr(session.eval(":across --on numpy m(x)"))
    assert "numpy" in report and "rel L2" in report


def test_astype_and_explain(session):
    session["m"] = opened(OVERFLOWS)
    assert session.eval("m.astype(f16)([3, 300])").tolist() == [-3, -np.inf]
    assert session.eval("explain(m.astype(f16), [3, 300]).culprit") == "/norm/Mul"
    assert session.eval("explain(m.astype(f16, keep='Mul'), [3, 300]).culprit") == "/norm/Sqrt"
    for keep in ('"norm"', '["/norm/Mul", "Sq*"]'):
        y = session.eval(f"m.astype(f16, keep={keep})([3, 300])")
        assert (y.tolist(), y.dtype) == ([-3, -300], ts.f16)
    assert session.eval("m([3, 300])").dtype is ts.f32
    with pytest.raises(ts.TensorshError, match='matches "nor"'):
        session.eval('m.astype(f16, keep="nor")')


def test_astype_rounds_each_step_as_numpy_does():
    m = opened("net (float[12] x) => (float[12, 12] y) { a = Mul(x, w) y = Add(a, w) }", w=W)
    x, w = X[0, 0].astype("f2"), W.astype("f2")
    assert m.astype(ts.f16)(X[0, 0]).tolist() == (x * w + w).tolist()


def test_the_lowest_float_of_a_mask_stays_finite():
    text = "net (float[2] hidden) => (float[2] y) { y = Mul(hidden, lowest) }"
    m = opened(text, lowest=np.array(np.finfo("f4").min)).astype(ts.f16)
    assert m([0, 1]).tolist() == [0, -65504]


def test_values_can_be_seen_and_replaced():
    m, context, seen = opened(OVERFLOWS), default_context(), {}

    def visit(node, name, x):
        seen[node.name, name] = x.item()
        return ts.f32([25]) if name == "square" else None

    assert m.run(context, m.bind(context, ([3],), {}), visit)[0].item() == -5
    assert seen == {("/norm/Mul", "square"): 9, ("/norm/Sqrt", "root"): 5, ("/out/Neg", "y"): -5}


def test_the_command(capsys):
    opened(OVERFLOWS)
    np.save("values.npy", np.float32([3, 300]))
    np.savez("others.npz", a=X, b=X)
    for inputs in ([], ["--inputs", "others.npz"]):
        assert main(["explain", "net.onnx", *inputs]) == 2
        assert "x: f32[n]" in capsys.readouterr().err
    assert main(["explain", "net.onnx", "--inputs", "values.npy", "--dtype", "f16"]) == 0
    assert "/norm/Mul overflows" in capsys.readouterr().out
    options = ["--inputs", "x=values.npy", "--dtype", "f16", "--keep", "norm", "--json"]
    assert main(["explain", "net.onnx", *options]) == 0
    assert json.loads(capsys.readouterr().out)["rel_l2"] == 0
