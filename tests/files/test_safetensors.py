import json
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
from safetensors.numpy import load_file, save_file

from tensorsh.core import dtypes

CODES = {
    "bf16": "BF16",
    "f8e4m3": "F8_E4M3",
    "f8e5m2": "F8_E5M2",
    "f8e4m3fnuz": "F8_E4M3FNUZ",
    "f8e5m2fnuz": "F8_E5M2FNUZ",
    "f8e8m0": "F8_E8M0",
}


def write(header, data=b"", path="m.safetensors"):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)


def tensor(dtype, shape, start, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def deserialized(path):
    return dict(safetensors.deserialize(Path(path).read_bytes()))


def test_both_ways_with_the_library(session):
    natives = [t for t in dtypes.ALL if not t.is_narrow or t is dtypes.f16]
    arrays = {t.name: np.arange(6).reshape(2, 3).astype(t.long_name) for t in natives}
    arrays |= {"scalar": np.array(2.5), "empty": np.zeros((0, 3)), "名前": np.ones(1)}
    save_file(arrays, "theirs.safetensors", {"note": "kept"})
    session.eval('m = load("theirs.safetensors"); save("ours.safetensors", m)')
    ours = load_file("ours.safetensors")
    assert ours.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(session.eval(f'm["{name}"]'), array, strict=True)
        np.testing.assert_array_equal(ours[name], array, strict=True)
    assert safetensors.safe_open("ours.safetensors", "np").metadata()["note"] == "kept"


@pytest.mark.parametrize("name", CODES)
def test_every_code_of_a_narrow_float_is_kept(run, name):
    dtype = dtypes.named(name)
    codes = np.arange(1 << dtype.bits).astype(dtype.storage)
    run('save("m.safetensors", w=x)', x=codes.view(getattr(ml_dtypes, dtype.long_name)))
    found = deserialized("m.safetensors")["w"]
    assert (found["dtype"], bytes(found["data"])) == (CODES[name], codes.tobytes())
    loaded = run('load("m.safetensors")["w"]')
    assert (loaded.dtype, loaded.stored().tolist()) == (dtype, codes.tolist())


def test_four_bit_floats_are_packed(run, refusal):
    run('save("m.safetensors", w=f4e2m1([0.5, -6]))')
    assert bytes(deserialized("m.safetensors")["w"]["data"]) == b"\xf1"
    assert run('load("m.safetensors")["w"]').tolist() == [0.5, -6]
    assert "pairs" in refusal('save("m.safetensors", w=f4e2m1([1]))')
    assert "cannot hold" in refusal('save("m.safetensors", w=f6e2m3([1]))')


def test_a_complex_tensor_survives_a_conversion(run, refusal):
    save_file({"c": np.array([1j], "c8"), "w": np.ones(3, "f4")}, "m.safetensors")
    assert run('m = load("m.safetensors"); m["c"]').tolist() == [1j]
    assert "cast it to c64" in refusal('save("z.safetensors", z=c128([1j]))')
    run('save("half.safetensors", cast(m, f16))')
    half = load_file("half.safetensors")
    assert (half["c"].tolist(), half["w"].dtype) == ([1j], np.float16)


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"a": tensor("F32", [10**12], 0, 8)}, "not the size of"),
        ({"a": tensor("F32", [10**12], 0, 4 * 10**12)}, "truncated"),
        ({"a": tensor("F32", [2], 0, 8), "b": tensor("F32", [1], 4, 8)}, "overlaps"),
        ({"a": tensor("F32", [1], 4, 8)}, "gap"),
        ({"a": tensor("F32", [1], 0, 4)}, "accounts for only"),
        ({"a": tensor("F32", [2], 8, 0)}, "offsets"),
        ({"a": tensor("F32", [-1, -2], 0, 8)}, "shape"),
        ({"a": tensor("F32", [2.0], 0, 8)}, "shape"),
        ({"a": tensor("F32", [1] * 40 + [2], 0, 8)}, "axes"),
        ({"__metadata__": {"a": []}}, "metadata"),
        ('{"a": 1, "a": 2}', "twice"),
        ('{"a": ' + "[" * 100_000, "JSON"),
        ("[]", "JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_a_lying_header(refusal, header, cause):
    write(header, bytes(8))
    assert cause in refusal('load("m.safetensors")')


def shard(folder="model"):
    Path(folder).mkdir()
    places = {}
    for number, names in enumerate((["l.10.w", "l.1.w"], ["l.2.w"]), 1):
        file = f"model-0000{number}-of-00002.safetensors"
        save_file({name: np.array([len(name)]) for name in names}, f"{folder}/{file}")
        places |= dict.fromkeys(names, file)
    Path(f"{folder}/model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


@pytest.mark.parametrize("path", ["model", "model/", "model/model.safetensors.index.json"])
def test_shards(run, path):
    shard()
    save_file({"stray": np.ones(1)}, "model/consolidated.safetensors")
    assert run(f'm = load("{path}"); ls(m).names') == ("l.1.w", "l.2.w", "l.10.w")
    assert run('m["l.10.w"]').item() == 6


def test_shards_without_their_index(run, refusal):
    shard()
    Path("model/model.safetensors.index.json").unlink()
    assert run('len(load("model"))') == 3
    Path("model/model-00002-of-00002.safetensors").unlink()
    assert "lacks the shard model-00002-of-00002" in refusal('load("model")')


def test_an_index_that_is_wrong(refusal):
    shard()
    second = "model/model-00002-of-00002.safetensors"
    shutil.copy("model/model-00001-of-00002.safetensors", second)
    assert "places `l.2.w`" in refusal('load("model")')
    Path(second).unlink()
    assert f"cannot read {second}" in refusal('load("model")')
    Path("model/x.json").write_text('{"weight_map": {"a": "../m.safetensors"}}')
    assert "outside its folder" in refusal('load("model/x.json")')
    Path("model/x.json").write_text('{"weight_map": {"a": "x.json"}}')
    assert "names an index" in refusal('load("model/x.json")')


@pytest.mark.frameworks
def test_both_ways_with_pytorch(run):
    import torch
    from safetensors import torch as library

    kinds = (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu)
    theirs = {str(kind): torch.tensor([[0.5, 4], [2, 1]]).to(kind) for kind in kinds}
    library.save_file(theirs, "theirs.safetensors")
    run('m = load("theirs.safetensors"); save("ours.safetensors", m)')
    for name, ours in library.load_file("ours.safetensors").items():
        assert run(f'm["{name}"]').tolist() == ours.float().tolist() == [[0.5, 4], [2, 1]]
        assert ours.dtype == theirs[name].dtype
