import re
import sys
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tensorsh.core import dtypes
from tensorsh.files.entry import PIECE

GRID = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_a_tensor_as_bytes_and_as_a_list(run, dtype):
    x = np.array([[1, 2, 4]]).astype(getattr(ml_dtypes, dtype.long_name, dtype.long_name))
    if dtype.bits == 6 and not hasattr(onnx.TensorProto, "FLOAT6E2M3"):
        pytest.skip("this version of onnx has no 6-bit floats")
    code = helper.np_dtype_to_tensor_dtype(x.dtype)
    for proto in (numpy_helper.from_array(x), helper.make_tensor("x", code, x.shape, x.ravel())):
        onnx.save_tensor(proto, "input_0.pb")
        got = run('load("input_0.pb")')
        assert (got.dtype, got.tolist()) == (dtype, x.astype(float).tolist())


@pytest.mark.parametrize(
    "name", ["int4", "uint4", "int2", "uint2", "float6_e2m3fn", "float6_e3m2fn"]
)
def test_every_code_of_a_packed_dtype(run, name):
    if not hasattr(onnx.TensorProto, name.upper().replace("_", "").removesuffix("FN")):
        pytest.skip(f"this version of onnx has no {name}")
    bits, kind = int(re.search(r"\d", name)[0]), getattr(ml_dtypes, name)
    x = np.random.default_rng(0).integers(0, 1 << bits, 2 * PIECE + 3, np.uint8).view(kind)
    code = helper.np_dtype_to_tensor_dtype(x.dtype)
    for proto in (numpy_helper.from_array(x), helper.make_tensor("x", code, [201], x[:201])):
        onnx.save_tensor(proto, "x.pb")
        np.testing.assert_array_equal(run('load("x.pb")').values(), x[: proto.dims[0]].astype("f4"))


def test_constants_have_the_names_of_their_outputs(run):
    values = {"value": GRID, "value_float": 0.5, "value_floats": [1.5, -2], "value_int": -3}
    values |= {"value_ints": [-1, 2**40]}
    nodes = [
        helper.make_node(
            "Constant", [], [f"/{key}"], **{key: numpy_helper.from_array(x) if x is GRID else x}
        )
        for key, x in values.items()
    ]
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", [], [])), "m.onnx")
    for key, want in values.items():
        assert run(f'load("m.onnx")["/{key}"]').tolist() == np.array(want).tolist()


def model():
    def graph(nodes, **arrays):
        tensors = [numpy_helper.from_array(np.array(x), name) for name, x in arrays.items()]
        return helper.make_graph(nodes, "g", [], [], tensors)

    branches = {"then_branch": graph([], k=[1]), "else_branch": graph([], k=[2])}
    choice = helper.make_node("If", ["c"], ["y"], **branches)
    main = graph([choice], w=np.arange(6.0).reshape(2, 3), s=2.5, e=np.zeros((0, 2)), t=["text"])
    return helper.make_model(main, producer_name="test")


@pytest.mark.parametrize("external", [False, True])
def test_a_models_initializers(run, refusal, monkeypatch, external):
    onnx.save(model(), "m.onnx", save_as_external_data=external, location="data", size_threshold=0)
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert run('m = load("m.onnx"); m["w"]').tolist() == [[0, 1, 2], [3, 4, 5]]
    assert run('(m["s"].item(), m["e"].shape, m["producer_name"])') == (2.5, (0, 2), "test")
    assert run('m["node0.else_branch.k"]').tolist() == [2]
    assert "string" in refusal('m["t"]')


def test_external_data_is_checked(refusal):
    onnx.save(model(), "m.onnx", save_as_external_data=True, location="xxxdata", size_threshold=0)
    Path("xxxdata").write_bytes(b"short")
    assert "xxxdata is truncated" in refusal('load("m.onnx")')
    Path("m.onnx").write_bytes(Path("m.onnx").read_bytes().replace(b"xxxdata", b"../data"))
    assert "outside its folder" in refusal('load("m.onnx")')


def write_gguf(tensors, path="m.gguf", **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_float32("eps", 1e-5)
    writer.add_array("tokens", [f"t{n}" for n in range(100)])
    writer.add_array("few", [1, 2])
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_gguf_shapes_and_metadata(run):
    x = np.arange(6).reshape(2, 3)
    write_gguf({name: (x.astype(name), None) for name in ("float32", "float16", "int32")})
    run('m = load("m.gguf")')
    for name in ("float32", "float16", "int32"):
        np.testing.assert_array_equal(run(f'm["{name}"]'), x.astype(name), strict=True)
    tokens = tuple(f"t{n}" for n in range(100))
    assert run('(m["eps"], m["tokens"], m["few"])') == (1e-5, tokens, (1, 2))
    assert "tokens: [100 values, sha256" in repr(run("ls(m)"))


@pytest.mark.parametrize("name", ["Q8_0", "Q4_0", "Q4_K", "Q6_K", "IQ4_XS", "BF16", "MXFP4"])
def test_gguf_is_dequantised_as_its_own_reader_does(run, name):
    kind = gguf.GGMLQuantizationType[name]
    rows = PIECE // 256 + 3 if name == "Q8_0" else 3
    shape = gguf.quant_shape_to_byte_shape((rows, 256), kind)
    write_gguf({"w": (np.random.default_rng(0).integers(0, 256, shape, np.uint8), kind)})
    with np.errstate(all="ignore"):
        want = gguf.dequantize(gguf.GGUFReader("m.gguf").tensors[0].data, kind)
    np.testing.assert_array_equal(run('load("m.gguf")["w"]').values(), want, strict=True)
    assert name.lower() in repr(run('load("m.gguf")')).lower()


def test_a_split_gguf_is_read_whole(run):
    write_gguf({name: (np.ones(2, "f4"), None) for name in "abc"}, split_max_tensors=2)
    assert run('ls("m-00001-of-00002.gguf").names') == run('ls(".").names') == tuple("abc")


def test_a_missing_extra_says_how_to_install_it(refusal, monkeypatch):
    write_gguf({"w": (np.zeros((1, 34), np.uint8), gguf.GGMLQuantizationType.Q8_0)})
    onnx.save_tensor(helper.make_tensor("x", onnx.TensorProto.FLOAT, [1], [1.0]), "x.pb")
    for module in ("gguf", "onnx"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "pip install gguf" in refusal('load("m.gguf")')
    assert "pip install onnx" in refusal('load("x.pb")')
