"""`diff` passes a copy, fails a change wherever a file keeps it, and names what it left out."""

import json
import shutil
import subprocess
import sys
import types
from pathlib import Path

import gguf
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

from tensorsh.files.formats import text

Z = np.array([[1 + 2j, 3], [4j, 5]], "c8")


@pytest.fixture
def check(command):
    """`write(path, k)` gives other data for each `k`."""

    def statuses(write, suffix):
        for name, k in (("a", 1), ("copy", 1), ("b", 2)):
            write(name + suffix, k)
        return [command("diff", f"a{suffix}", other + suffix).status for other in ("copy", "b")]

    return statuses


def tensor(*values, name="t"):
    return numpy_helper.from_array(np.array(values), name)


def constant(**value):
    return helper.make_node("Constant", [], ["c"], **value)


def graph(*nodes, **more):
    return helper.make_graph(nodes, "g", [], [], [tensor(1.0, name="w")], **more)


def model(*nodes, **more):
    return helper.make_model(graph(*nodes), **more)


def sparse(k):
    return helper.make_sparse_tensor(tensor(1.0), tensor(k), [4])


ONNX = {
    "constant": lambda k: model(constant(value=tensor(k))),
    "floats": lambda k: model(constant(value_floats=[0.0, k / 2])),
    "strings": lambda k: model(constant(value_strings=["abc"[:k], "abc"[k:]])),
    "string tensor": lambda k: model(constant(value=tensor("a", str(k)))),
    "complex": lambda k: model(constant(value=helper.make_tensor("z", 14, [1], [k * 1j]))),
    "sparse constant": lambda k: model(constant(sparse_value=sparse(k))),
    "sparse weight": lambda k: helper.make_model(graph(sparse_initializer=[sparse(k)])),
    "fill": lambda k: model(helper.make_node("ConstantOfShape", ["s"], ["y"], value=tensor(k))),
    "body": lambda k: model(helper.make_node("Loop", [], [], body=graph(constant(value_int=k)))),
    "function": lambda k: model(
        functions=[helper.make_function("d", "f", [], ["c"], [constant(value=tensor(k))], [])]
    ),
    "classical": lambda k: model(
        helper.make_node("LinearRegressor", [], [], domain="ai.onnx.ml", coefficients=[k / 2])
    ),
}


@pytest.mark.parametrize("place", ONNX)
def test_onnx(check, command, place):
    assert check(lambda path, k: onnx.save(ONNX[place](k), path), ".onnx") == [0, 1]
    report = command("diff", "a.onnx", "copy.onnx").out
    assert "not compared: the graph" in report
    assert "identical" not in report


NUMPY = {
    "transposed": lambda k: (Z, Z.T)[k - 1],
    "byte order": lambda k: Z.view(("<c8", ">c8")[k - 1]),
    "records": lambda k: np.array([(1, [2, k])], [("a", "i1"), ("b", "f4", (2,))]),
    "field names": lambda k: np.zeros(2, [(f"f{k}", "i4")]),
    "transposed text": lambda k: np.array([["a", "b"], ["c", "d"]]).transpose(k - 1, 2 - k),
    "unit of time": lambda k: np.ones(2, ("M8[s]", "M8[ms]")[k - 1]),
    "objects": lambda k: np.array([{"a": k}]),
}


@pytest.mark.parametrize("case", NUMPY)
def test_numpy(check, case):
    assert check(lambda path, k: np.save(path, NUMPY[case](k)), ".npy") == [0, 1]
    assert check(lambda path, k: np.savez(path, x=NUMPY[case](k), y=1), ".npz") == [0, 1]


def test_equal_complex_values_are_the_same_however_they_are_laid_out(command):
    save_file({"z": Z}, "z.safetensors")
    for layout in (np.asfortranarray(Z), Z.astype(">c8")):
        np.save("z.npy", layout)
        assert command("diff", "z.npy", "z.safetensors").out == "identical: 1 tensor\n"


def holding(owner, **attributes):
    vars(owner).update(attributes)
    return owner


def frozen(torch, k):
    layer = torch.nn.Linear(2, 2, bias=False)
    torch.nn.init.constant_(layer.weight, k)
    return torch.jit.freeze(torch.jit.script(layer.eval()))


def stepped(torch, k):
    optimizer = torch.optim.SGD([torch.ones(1)])
    optimizer.state[torch.full((1,), k)] = {}
    return optimizer


PYTORCH = {
    "frozen": frozen,
    "attribute": lambda t, k: holding(t.nn.Identity(), mask=t.tensor(k)),
    "private": lambda t, k: holding(t.nn.Identity(), _cache=[t.tensor(k)]),
    "of a tensor": lambda t, k: holding(t.ones(2), scale=t.tensor(k)),
    "of a parameter": lambda t, k: holding(t.nn.Parameter(t.ones(2)), scale=t.tensor(k)),
    "of an object": lambda t, k: types.SimpleNamespace(x=t.tensor(k)),
    "key": stepped,
    "generator": lambda t, k: t.Generator().manual_seed(k),
    "conjugate": lambda t, k: (t.tensor(Z), t.tensor(Z).conj())[k - 1],
    "transposed": lambda t, k: (t.tensor(Z), t.tensor(Z).T)[k - 1],
    "scale": lambda t, k: t.quantize_per_tensor(t.full((2,), k / 1), k, 0, t.qint8),
    "codes": lambda t, k: t.quantize_per_tensor(t.full((2,), k / 1), 1, 0, t.quint4x2),
    "channels": lambda t, k: t.quantize_per_channel(
        t.zeros(1, 2), t.tensor([k / 1]), t.tensor([0]), 0, t.qint8
    ),
    "coo": lambda t, k: t.eye(3).roll(k, 0).to_sparse(),
    "csr": lambda t, k: (k * t.eye(3)).to_sparse_csr(),
    "nested": lambda t, k: t.nested.nested_tensor([t.ones(k), t.ones(3 - k)]),
    "meta": lambda t, k: t.empty(2, dtype=(t.int8, t.int16)[k - 1], device="meta"),
    "expanded": lambda t, k: t.tensor(k).expand(1 << 40),
    "masked": lambda t, k: {"w": t.ones(1), "x": np.ma.array([k, 0], mask=[0, 1])},
    **{f"NumPy {name}": lambda t, k, make=make: [make(k)] for name, make in NUMPY.items()},
}


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", PYTORCH)
def test_pytorch(check, case):
    import torch

    save = torch.jit.save if case == "frozen" else torch.save
    assert check(lambda path, k: save(PYTORCH[case](torch, k), path), ".pt") == [0, 1]


@pytest.mark.frameworks
def test_a_conjugate_view_equals_its_values(command):
    import torch

    torch.save(torch.tensor(Z).T.conj(), "z.pt")
    np.save("z.npy", Z.T.conj())
    assert command("diff", "z.pt", "z.npy").out == "identical: 1 tensor\n"


def write_gguf(path, last_token="end", kind=gguf.GGMLQuantizationType.I8, value=1):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_array("tokens", [*map(str, range(99)), last_token])
    writer.add_tensor("w", np.full(8, value, "i1"), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_the_end_of_a_vocabulary(command):
    write_gguf("a.gguf")
    write_gguf("b.gguf", "other")
    assert command("diff", "a.gguf", "a.gguf").out == "identical: 1 tensor\n"
    assert command("diff", "a.gguf", "b.gguf").out.splitlines() == [
        "# metadata that differs: tokens",
        "the same 1 tensor, but the metadata differs",
    ]
    assert command("diff", "--json", "a.gguf", "b.gguf").json["metadata"] == ["tokens"]


def test_a_type_that_gguf_does_not_know_yet(check):
    assert check(lambda path, k: write_gguf(path, kind=999, value=k), ".gguf") == [0, 1]


def test_comparing_nothing_is_not_success(command, run):
    np.savez("empty.npz")
    save_file({}, "empty.safetensors")
    ended = command("diff", "empty.npz", "empty.safetensors")
    assert (ended.status, ended.out) == (2, "no verdict: there is no tensor to compare\n")
    assert not run('compare("empty.npz", "empty.npz").ok')


def test_files_of_metadata_alone_are_judged_by_it(check, command):
    def write(path, k):
        Path(path).write_text(json.dumps({"a": [k], "b": 0}))

    assert check(write, ".json") == [0, 1]
    assert "different: 1 of 2 values of metadata" in command("diff", "a.json", "b.json").out


def test_a_tensor_that_cannot_be_compared_is_neither_the_same_nor_different(command):
    onnx.save(model(constant(value=onnx.TensorProto(data_type=99, dims=[2]))), "m.onnx")
    ended = command("diff", "m.onnx", "m.onnx")
    assert ended.status == 2
    assert ended.out.endswith("no verdict: 1 of 2 tensors could not be compared\n")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs a device that is always full")
def test_a_report_that_cannot_be_written_is_no_verdict():
    np.save("z.npy", Z)
    with open("/dev/full", "w") as full:
        arguments = [sys.executable, "-m", "tensorsh", "diff", "z.npy", "z.npy"]
        assert subprocess.run(arguments, stdout=full, stderr=full).returncode == 2


def put(path, k=1):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    match Path(path).suffix:
        case ".safetensors":
            save_file({Path(path).stem.partition("-")[2] or "w": np.array([k])}, path)
        case ".npy":
            np.save(path, [k])
        case _:
            Path(path).write_text(str(k))


@pytest.mark.parametrize("chosen", ["model.safetensors", "dump.npy", "vae/model.safetensors"])
@pytest.mark.parametrize(
    "other", ["unet/model.safetensors", "extra.npy", "x/y/z.npy", "raw.bin", "values.csv"]
)
def test_what_two_folders_both_have_is_compared(check, run, chosen, other):
    def write(folder, k):
        put(f"{folder}/{chosen}")
        put(f"{folder}/{other}", k)

    assert check(write, "") == [0, 1]
    assert not run('compare("a", "b").ok')


def test_the_rest_of_a_folder_is_named(command, run):
    for path in ("model.safetensors", "config.json", "README.md"):
        put(f"a/{path}")
    Path("a/loop").symlink_to(".")
    shutil.copytree("a", "b", symlinks=True)
    for path in ("a/extra.npy", "b/onnx/x.npy", "b/config.json"):
        put(path, 2)
    assert command("diff", "a", "b").out.splitlines() == [
        "# metadata that differs: config.json",
        "# not compared: extra.npy, loop/, onnx/",
        "the same 1 tensor, but the metadata differs and the rest was not compared",
    ]
    assert "extra.npy" in run('compare(load("a"), "b/model.safetensors").omitted')
    assert "not extra.npy" in run.shown[0]


def test_a_missing_part_of_a_pipeline_is_a_difference(command):
    for path in ("a/vae", "a/unet", "b/vae"):
        put(f"{path}/diffusion_pytorch_model.safetensors")
    assert command("diff", "--json", "a", "b").json["missing"] == ["unet/w"]


def test_a_whole_file_wins_over_a_stale_index(run):
    put("m/model.safetensors", 2)
    put("m/old.safetensors", 1)
    index = {"weight_map": {"w": "old.safetensors"}}
    Path("m/model.safetensors.index.json").write_text(json.dumps(index))
    assert run('load("m")["w"]').item() == 2


@pytest.mark.parametrize(("numbers", "missing"), [("01", 2), ("02", 1), ("13", 2), ("012", None)])
def test_missing_shards(command, numbers, missing):
    for number in numbers:
        put(f"m/model-0000{number}-of-00002.safetensors")
    ended = command("ls", "m")
    assert f"lacks the shard model-0000{missing}-of" in ended.err if missing else not ended.status


def test_text_is_parsed_once(command, monkeypatch):
    calls, parse = [], text.parse
    monkeypatch.setattr(text, "parse", lambda *x: calls.append(x) or parse(*x))
    Path("x.txt").write_text("1\n2\n3\n5\n")
    np.save("x.npy", [[1, 2], [3, 4]])
    assert command("diff", "--json", "x.npy", "x.txt").json["changes"][0]["worst"] == [1, 1]
    assert len(calls) == 1
