"""An exported model must compute what its function does, at every size, or must not be written."""

import contextlib
import itertools
import re

import numpy as np
import onnx
import pytest
from framework_cases import CASES, PARAMETERS, inputs

import tensorsh
from tensorsh import TensorshError
from tensorsh.compiler.rules import FLOATING
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import composite, op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node
from tensorsh.language.builtins import table
from tensorsh.runtime.functions import builtin_of

NOT_IN_ONNX = re.compile(r"nextafter|median|quantile|bitcast|cumprod")


@pytest.fixture
def session(tmp_path):
    session = tensorsh.Session()
    session["path"] = str(tmp_path / "f.onnx")
    return session


def exported(session, source, load):
    session.eval(f"{source}\nexport(f, path)")
    onnx.checker.check_model(session["path"], full_check=True)
    return load(session["path"])


def expected(session, feeds):
    for name, value in feeds.items():
        session[f"given_{name}"] = value
    value = session.eval(f"f({', '.join(f'{name}=given_{name}' for name in feeds)})")
    return [np.asarray(part) for part in (value if isinstance(value, tuple) else [value])]


def assert_close(got, want, rtol=2e-5, atol=2e-6):
    assert [(y.dtype, y.shape) for y in got] == [(y.dtype, y.shape) for y in want]
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol, atol)


def test_mish_is_one_node_that_runs_at_any_size(session, load_model):
    run = exported(session, "f(x: f32[2, ?, 4, 5]) = mish(x)", load_model)
    assert [node.op_type for node in onnx.load(session["path"]).graph.node] == ["Mish"]
    for size in (1, 3, 40):
        x = np.random.default_rng(size).standard_normal((2, size, 4, 5), np.float32)
        assert_close(run({"x": x}), [x * np.tanh(np.logaddexp(0, x))])


@pytest.mark.parametrize("case", [case for case in CASES if not NOT_IN_ONNX.match(case)])
def test_every_op(session, load_model, evaluate_model, case):
    # No runtime hands bf16 to NumPy, and OpenVINO drops a rounding, or truncates for it.
    case, narrow = re.subn(r"^(b?f16\(x\))$", r"f32(\1)", case)
    used = [name for name in PARAMETERS if re.search(rf"\b{name}\b", case)]
    stated = [f"{name}: {PARAMETERS[name][0]}{list(PARAMETERS[name][1])}" for name in used]
    run = exported(session, f"f({', '.join(stated)}) = {case}".replace("'", ""), load_model)
    # A lowering has shortcuts at 0 and 1, which the trace does not take. Runtimes crash on 0.
    edges = [(1, 1), (1, 4), (3, 1), *[(0, 4), (3, 0)] * (load_model is evaluate_model)]
    for sizes in ((3, 5), (6, 4), *edges):
        feeds = {name: value for name, value in inputs(*sizes).items() if name in used}
        if 0 in sizes and "sort" in case:
            continue  # TopK cannot take nothing.
        try:
            want = expected(session, feeds)
        except TensorshError:
            assert sizes in edges
            continue
        assert_close(run(feeds), want, rtol=2**-7 if narrow else 2e-5)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_integer_division_keeps_its_meaning(session, load_model, dtype):
    body = 'a // b, div(a, b, rounding="trunc"), a % b, fmod(a, b)'
    run = exported(session, f"f(a: {dtype}[n], b: {dtype}[n]) = ({body})", load_model)
    pairs = list(itertools.product([-128, -7, -6, -1, 0, 1, 7, 127], [-7, -2, 1, 2, 3]))
    a, b = np.array(pairs, dtype).T.copy()
    toward_zero = np.array([int(x / y) for x, y in pairs], dtype)
    assert_close(run({"a": a, "b": b}), [a // b, toward_zero, a % b, np.fmod(a, b)], 0, 0)


def test_the_lowest_integer_over_minus_one_wraps(session, load_model):
    run = exported(session, "f(a: i32[?], b: i32[?]) = (a // b, a % b)", load_model)
    quotient, rest = run({"a": np.int32([-(2**31), 5]), "b": np.int32([-1, -1])})
    assert (quotient.tolist(), rest.tolist()) == ([-(2**31), -5], [0, 0])


EDGES = [
    -np.inf,
    -3e38,
    -500,
    -7,
    -1,
    -0.1,
    -1e-30,
    -0.0,
    0,
    1e-9,
    0.1,
    1,
    2.5,
    3e9,
    np.inf,
    np.nan,
]


@pytest.mark.parametrize(
    "body",
    [
        *["a // b", "a % b", 'div(a, b, rounding="trunc")', "atan2(a, b)", "hypot(a, b)"],
        *["logaddexp(a, b)", "fmax(a, b)", "log1p(a)", "expm1(a)", "trunc(a)", "clip(a, 0)"],
        *["i8(a)", "u8(a)", "i32(a)", "u32(a)", "i64(a)", "u64(a)", "i32(f16(a))", "isfinite(a)"],
        *["f32(f8e4m3(a))", "f32(f8e5m2(a))", "f32(cast(a, f8e4m3, saturate=True))"],
        *["f16(a) * 1e5", "f16(a) == 0.1", "f16(a) < 1e5", "i8(a) < 300", "i32(a) <= 2.5"],
        *["i8(a) << i8(b)", "i8(a) >> i8(b)", "i64(a) >> i64(b)", "nan_to_num(a)"],
    ],
)
def test_edges_that_onnx_defines_otherwise(session, evaluate_model, body):
    run = exported(session, f"f(a: f32[n], b: f32[n]) = {body}", evaluate_model)
    a, b = np.array(list(itertools.product(EDGES, EDGES)), np.float32).T.copy()
    (got,), (want,) = run({"a": a, "b": b}), expected(session, {"a": a, "b": b})
    if want.dtype.kind != "f":
        assert (got.dtype, got.tolist()) == (want.dtype, want.tolist())
        return
    assert_close([got], [want], rtol=5e-7, atol=0)
    assert (np.signbit(got) == np.signbit(want))[want == 0].all() or "clip" in body or "max" in body


@pytest.mark.parametrize(
    "body",
    [
        "x / n",
        "x / sqrt(m) + float(n * m - 1)",
        "x * (n / m) ** 0.5",
        "x * x.shape[0] + len(x)",
        "x + minimum(n, 4096)",
        "x.reshape(n * m)",
        "x.reshape(n, 2, m // 2)",
        "x[:, : m // 2] * x[:, m // 2 :]",
        "x[n - 1]",
        "x[1:] / x[1:].shape[0]",
        "x + arange(m, dtype=f32)",
        "x[arange(n), arange(n) % m]",
        "tril(ones((n, n), f32)) @ x",
        "eye(n, dtype=f32) @ x + full((n, 1), m, f32)",
        "concatenate([x, zeros((1, m), f32)])",
        "x + table[:n, None]",
        "halved(x.T)",
        "x * 264 + (264 + n)",
    ],
)
def test_sizes_as_numbers(session, load_model, body):
    session.eval("table = arange(1024, dtype=f32)\nhalved(y: f32[rows, ?]) = y / (2 * rows)")
    run = exported(session, f"f(x: f32[n, m]) = {body}", load_model)
    for shape in ((2, 2), (3, 8), (11, 6)):
        feeds = {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}
        assert_close(run(feeds), expected(session, feeds))


@pytest.mark.parametrize(
    "body",
    [
        *["x[1000:].flatten()", "x + x[1000:].shape[0]", "x[:, :1].flatten()", "x[m:].flatten()"],
        *["split(x, [1000])[1].flatten()", "x * len(zeros(maximum(n, 1000)))", "x * n**8 / 1e20"],
        *["x * len(arange(0, n, 1000))", "x[n - 5 :: -1]", "x[-3::-1]", "roll(x, 1)", "mean(x)"],
        *["var(x, axis=0)", "layernorm(x)", "x.T @ sum(x, axis=1)", "clip(i16(x * 9), 0, n * 30)"],
        *["i16(x) < n * 30", "u32(x > 0) < n - 5", "f16(x * 0 + n * 3) == n * 3"],
        *["x * (n % 2)", "x / x.size + x.nbytes", "x * minimum(n, 9)", "x * sum([n, 1])"],
        *["x + len(x[:4])", "x * maximum(n, 2**20)", "where(n > 2, x, -x)", "pad(x, (n, m))"],
        *["x * int(sqrt(n)) + (n - 5) // 2 + (n - 5) % 3", "x * ((n > 1) & ~(m == 3))"],
        *["arange(0, n, 0.5)", "arange(n, -m, -2)", "linspace(0, 1, n)", "var(x, ddof=1)"],
        *["tril(x, m - n)", "eye(n, m, n - 2)", "roll(x, n, 1)", "tile(x, (m, 2))", "diagonal(x)"],
        *["x[-n // 2 : m]", "x[m : n - 9 : -2]", "flip(x)", "repeat(x, m, 0)", "cumsum(x)"],
    ],
)
def test_sizes_far_from_the_samples(session, load_model, body):
    run = exported(session, f"f(x: f32[n, m]) = {body}", load_model)
    for shape in ((0, 3), (3, 0), (1, 1), (2, 2), (7, 3), (1203, 2)):
        feeds = {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}
        assert_close(run(feeds), expected(session, feeds), rtol=1e-4, atol=1e-4)


def test_a_short_table_is_sliced_by_a_dynamic_size(session, load_model):
    session.eval("table = arange(10, dtype=f32)\naverage(y) = sum(y) / len(y)")
    run = exported(session, "f(x: f32[n]) -> f32[n] = x * table[:n] + average(x[:7])", load_model)
    for size in (1, 6, 10):
        x = np.arange(size, dtype=np.float32)
        assert_close(run({"x": x}), [x * x + x[:7].mean()])


@pytest.mark.parametrize(
    "body",
    [
        "return x + y",
        "return x @ y.T",
        "return concatenate([x, y])",
        "return stack([x, y]).reshape(2, -1)",
        'return einsum("ij,kj->ik", x, y)',
        "x[1:] = y[:1]; return x",
    ],
)
def test_unnamed_sizes_may_turn_out_equal(session, load_model, body):
    run = exported(session, f"def f(x: f32[?, ?], y: f32[?, ?]):\n    {body}", load_model)
    rng, answered = np.random.default_rng(0), 0
    for shapes in (((3, 4), (3, 4)), ((2, 5), (1, 5)), ((1, 2), (3, 2)), ((2, 3), (2, 1))):
        feeds = {name: rng.random(shape, np.float32) for name, shape in zip("xy", shapes)}  # noqa: B905
        with contextlib.suppress(TensorshError):
            want = expected(session, feeds)
            assert_close(run(feeds), want)
            answered += 1
    assert answered


@pytest.mark.parametrize(
    "body",
    [
        "x[0] = 1",
        "x[n - 1, ::-2] = x[0, 0]",
        "x[:, 1:] += x[:, :1]",
        "x[[1, 0], 1:] = x[:2, :-1]",
        "x[arange(n), arange(n) % m] = 7",
        "y = zeros(m, f32); y[[1, 0]] = x[0, :2]; x = y",
        "x = dequantize(quantize(x, i8))",
        "x = dequantize(quantize(x, i4, axis=-1))",
        "x = dequantize(quantize(x, i8, block=4))",
        "q = quantize(x, i8, axis=0); x = dequantize(q.values, scale=q.scale)",
        "x = nancumsum(x, 1) + trace(x)",
        "x = index_add(x, 1, [1, 0, 1], x[:, :1])",
        'x = scatter(x, 1, argsort(x) // 2, x, reduce="add")',
        "x = grad(loss)(x)",
    ],
)
def test_assignments_quantisation_and_composites(session, load_model, body):
    session.eval("loss(x) = sum(softmax(x @ x.T)[[0, 1, 0], 1:] * tanh(x[0, 0])) + mean(x * x)")
    run = exported(session, f"def f(x: f32[n, m]):\n    {body}\n    return x", load_model)
    for shape in ((2, 2), (3, 9)):
        feeds = {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}
        assert_close(run(feeds), expected(session, feeds))


def test_a_microscaled_format(session, evaluate_model):
    source = 'f(x: f32[n, 64]) = dequantize(quantize(x, "mxfp8", scale=f32)) + ulp_of(x)'
    session.eval("ulp_of(x) = f32(ulp(f16(x), x))")
    run = exported(session, source, evaluate_model)
    feeds = {"x": np.random.default_rng(0).standard_normal((3, 64), np.float32)}
    assert_close(run(feeds), expected(session, feeds))


def test_a_tiled_product(session, load_model):
    source = """
def f(a: f32[n, 8], b: f32[8, 6]):
    out = zeros((n, 6), f32)
    for j in range(0, 6, 3):
        for k in range(0, 8, 4):
            out[:, j : j + 3] += a[:, k : k + 4] @ b[k : k + 4, j : j + 3]
    return out
"""
    run, rng = exported(session, source, load_model), np.random.default_rng(0)
    for rows in (1, 5):
        a, b = rng.random((rows, 8), np.float32), rng.random((8, 6), np.float32)
        assert_close(run({"a": a, "b": b}), [a @ b])


def test_an_attention_block(session, load_model):
    source = """
weights = randn(16, 48, dtype=f32) / 4
def f(x: f32[b, t, 16], gain: f32[16], heads=2):
    q, k, v = split((rmsnorm(x, gain) @ weights).reshape(b, t, 3 * heads, -1), 3, axis=2)
    scores = einsum("bqhd,bkhd->bhqk", q, k) / sqrt(q.shape[-1])
    scores = where(tril(ones((t, t), bool)), scores, -inf)
    print("scores", scores)
    return x + (softmax(scores) @ v.swapaxes(1, 2)).swapaxes(1, 2).reshape(b, t, 16)
"""
    run = exported(session, source, load_model)
    session.output = lambda value: None
    for shape in ((1, 1, 16), (3, 7, 16)):
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        feeds = {"x": x, "gain": np.linspace(0.5, 2, 16, dtype=np.float32)}
        assert_close(run(feeds), expected(session, feeds), atol=1e-5)


def test_the_report_and_the_names_of_dimensions(session):
    report = session.eval("f(output: f16[n, 3], b: f16[?, 3]) = output + b\nexport(f, path)")
    assert report.inputs == ("output: f16[n, 3]", "b: f16[?, 3]")
    assert report.outputs == ("output_: f16[?, 3]",)
    report = session.eval("f(x: f32[n, 9]) = topk(x, 2)\nexport(f, path)")
    assert report.outputs == ("values: f32[n, 2]", "indices: i64[n, 2]")
    assert session.eval("f(x: f32[n]) = x[:4]\nexport(f, path)").outputs == ("output: f32[?]",)


@pytest.mark.parametrize(
    ("body", "place", "cause"),
    [
        ("return 1 + median(x)", "median(x)", "no op `median`"),
        ("return f4e2m1(x)", "f4e2m1(x)", "no dtype f4e2m1"),
        ("return x if n == 7 else -x", "n == 7", "in a condition"),
        ("return x if n - 7 else -x", "n - 7", "in a condition"),
        ("return x if n in (7, 8) else -x", "n in (7, 8)", "in a condition"),
        ("return x if x.size == 7 else -x", "x.size == 7", "in a condition"),
        ("return x if len(x[:4]) == 3 else -x", "len(x[:4]) == 3", "in a condition"),
        ("assert n > 1; return x", "n > 1", "in a condition"),
        ("return x if n is 2 else -x", "n is 2", "in a condition"),
        ("return leaky_relu(x, 1 / n)", "leaky_relu(x, 1 / n)", "depends on a dynamic size"),
        ("return squeeze(x)", "squeeze(x)", "depends on a dynamic size"),
        ("return x[2] + squeeze(x[4:])", "squeeze(x[4:])", "depends on a dynamic size"),
        ("return expand_dims(x, n)", "expand_dims(x, n)", "needs the value"),
        ("return x[::n]", "x[::n]", "needs the value"),
        ("return split(x, n)", "split(x, n)", "cannot take a dynamic size"),
        ("return (x, -x)[len(x[:1])]", "(x, -x)[len(x[:1])]", "needs the value"),
        ("return x / (n**9 // (n + 1))", "x / (n**9 // (n + 1))", "would overflow"),
        ("return x * 2**n", "2**n", "has no limit"),
        ("return x * len(str(n))", "str(n)", "by `str`"),
        ('return x * len(f"{n}")', "n", "needs the value"),
        ("for k in range(n): x += 1", "range(n)", "by `range`"),
        ("return x if sum(x) > 0 else -x", "sum(x) > 0", "needs a tensor's values"),
        ("return x[x > 0]", "x[x > 0]", "needs a tensor's values"),
        ("return x * x[0].item()", "x[0].item()", "needs a tensor's values"),
        ("return unique(x)", "unique(x)", "needs a tensor's values"),
        ("return x + randn(1)", "randn(1)", "random numbers"),
        ("return x[:, None] * ones(3) + ones(4)", "x[:, None] * ones(3) + ones(4)", "broadcast"),
    ],
)
def test_what_cannot_be_exported_is_an_error_at_its_place(session, tmp_path, body, place, cause):
    (tmp_path / "f.onnx").write_text("an earlier model")
    with pytest.raises(TensorshError) as caught:
        session.eval(f"def f(x: f32[n]):\n    {body}\nexport(f, path)")
    assert cause in caught.value.cause
    assert caught.value.span.text == place
    assert (tmp_path / "f.onnx").read_text() == "an earlier model"
    assert session.eval("f32(1) + 1").item() == 2


@pytest.mark.parametrize("rows", ["x", "x[1000:]", "x[:1]"])
def test_a_loop_over_a_dynamic_axis_is_refused(session, rows):
    session.eval(f"def f(x: f32[n]):\n    s = f32(0)\n    for v in {rows}: s += v\n    return s")
    with pytest.raises(TensorshError, match="needs the value of the dynamic size"):
        session.eval("export(f, path)")


def test_a_constant_may_be_built_by_assignment(session, evaluate_model):
    source = "def f(x: f32[3]):\n    y = zeros(3, f32); y[0] = 1\n    z = x + y; y[1] = 5\n"
    run = exported(session, source + "    return z * y", evaluate_model)
    assert run({"x": np.float32([1, 2, 3])})[0].tolist() == [2, 10, 0]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("export(mish, path)", "no annotated parameters"),
        ("f(x) = x; export(f, path)", "must state its dtype"),
        ("f(x: f32[..., n]) = x; export(f, path)", "each of its axes"),
        ("f(x: f32[2]) = 3; export(f, path)", "must return a tensor"),
        ('f(x: f32[2]) = x; export(f, path + ".npy")', "must end in .onnx"),
        ('f(x: f32[2]) = x; export(f, path + "/no/f.onnx")', "No such file"),
    ],
)
def test_misuse(session, source, cause):
    with pytest.raises(TensorshError, match=cause):
        session.eval(source)


@op("elementwise", "softsign(f32([1]))", rule=FLOATING)
def softsign(x: Node) -> Node:
    return x / (abs(x) + 1)


@composite("reduction", "soft_total(f32([1]))")
def soft_total(x: Tensor) -> Tensor:
    return ops.sum(softsign(x) * x.shape[0], 0)


def test_a_new_op_needs_no_spelling(session, evaluate_model, monkeypatch):
    monkeypatch.setitem(table._found, "soft_total", builtin_of(soft_total))
    x = session["x"] = np.float32([-3, 0.5, 2])
    want = np.asarray((x / (abs(x) + 1) * 3).sum())
    run = exported(session, "f(x: f32[n]) = soft_total(x)", evaluate_model)
    assert_close(run({"x": x}), [want])
    (row,) = session.eval(":across soft_total(x) --on numpy").rows
    assert_close([np.asarray(row.value)], [want])


@pytest.mark.parametrize(
    ("body", "nodes"),
    [
        ("exp(x) + x", ["Exp", "Add"]),
        ("softmax(x @ x.T)", ["Transpose", "MatMul", "Softmax"]),
        ("layernorm(x, x[0], x[1])", ["LayerNormalization"]),
        ("mean(gelu(x), axis=1)", ["Gelu", "ReduceMean"]),
        ("clip(x, 0, 1)", ["Clip"]),
        ("pad(x, 1)", ["Pad"]),
    ],
)
def test_an_op_that_onnx_has_is_that_op(session, body, nodes):
    found = session.eval(f"f(x: f32[n, 4]) = {body}\nexport(f, path)").ops
    assert [kind for kind in found if kind not in ("Slice", "Reshape")] == nodes


@pytest.mark.parametrize("dtype", ["float16", "int8", "uint8", "uint32"])
@pytest.mark.parametrize("body", ["x @ x[0]", "sum(x, 0)", "x**2", "where(x > 3, x, 1)", "max(x)"])
def test_small_and_unsigned_dtypes(session, load_model, dtype, body):
    run = exported(session, f"f(x: {dtype}[n, 3]) = f32({body})", load_model)
    feeds = {"x": np.arange(6, dtype=dtype).reshape(2, 3)}
    assert_close(run(feeds), expected(session, feeds))


@pytest.mark.parametrize(
    "body",
    [
        "batchnorm(x, v, v * v, v, v)",
        "max_pool2d(x, 2)",
        "attention(x, x, x, causal=True)",
        'conv2d(x, ones((1, 2, 3, 3), f32), stride=2, padding="same")',
    ],
)
def test_layers_at_dynamic_sizes(session, load_model, body):
    run = exported(session, f"v = f32([1, 2])\nf(x: f32[b, 2, t, 4]) = {body}", load_model)
    for shape in ((1, 2, 2, 4), (3, 2, 7, 4)):
        feeds = {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}
        assert_close(run(feeds), expected(session, feeds), atol=1e-5)
