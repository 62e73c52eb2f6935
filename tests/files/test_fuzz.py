"""Damaged files of every format give a TensorshError or a usable result, and nothing else.

FUZZ_ROUNDS=100000 pytest tests/files/test_fuzz.py makes a longer run.
"""

import os
import random
import zipfile
from contextlib import suppress
from pathlib import Path

import gguf
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

from tensorsh import TensorshError
from tensorsh.files.opening import open_path
from tensorsh.files.reports import listing
from tensorsh.render.layout import Display, lines_of
from tensorsh.render.reports.listings import listing_layout

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))
X = np.arange(6, dtype="f4").reshape(2, 3)
SCRAPS = [
    *(bytes([value]) * count for value in (0, 1, 0x7F, 0x80, 0xFF) for count in (1, 4, 8)),
    *(b'- 99999999999999999999 [ ] ( ) { } " , ; . \\ e9 nan null True #'.split()),
    *(b"\n", b" ", b"\t"),
]
BINARY = ["m.safetensors", "m.npy", "m.npz", "zipped.pt", "legacy.pt", "m.gguf", "m.pb", "m.onnx"]


def write(name, samples):
    tensors = [numpy_helper.from_array(X, "a"), helper.make_tensor("b", 10, [2], [1, 2])]
    match Path(name).suffix:
        case ".safetensors":
            save_file({"a": X, "b": X > 1}, name, {"k": "v"})
        case ".npy":
            np.save(name, X.T)
        case ".npz":
            np.savez_compressed(name, a=X, b=X > 1)
        case ".pt":
            Path(name).write_bytes((samples / name).read_bytes())
        case ".pb":
            onnx.save_tensor(tensors[0], name)
        case ".onnx":
            inner = helper.make_graph([], "inner", [], [], tensors)
            nodes = [helper.make_node("Loop", [], [], body=inner)]
            graph = helper.make_graph(nodes, "g", [], [], tensors)
            onnx.save(helper.make_model(graph), name, save_as_external_data=True, size_threshold=0)
        case ".gguf":
            writer = gguf.GGUFWriter(name, "llama")
            writer.add_array("tokens", ["a", "b"])
            writer.add_float32("eps", 1e-5)
            writer.add_tensor("q", np.ones((1, 34), "u1"), raw_dtype=gguf.GGMLQuantizationType.Q8_0)
            writer.add_tensor("a", np.ones(8, "f4"))
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
            writer.close()
        case ".csv":
            Path(name).write_text('Title\n,a,b\n0,1.5,"2"\n1,NaN,-3e2\n')
        case ".txt":
            Path(name).write_text("# note\n1,5;2\n\n3;4,25\n")
    return Path(name).read_bytes()


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, origin = chance.randrange(len(data) + 1), chance.randrange(len(data) + 1)
        scrap = chance.choice([chance.choice(SCRAPS), chance.randbytes(1), data[origin:][:9]])
        data[at : at + chance.choice([len(scrap)] * 4 + [0, 12])] = scrap
    return bytes(data)


def use(path):
    collection = open_path(path)
    assert lines_of(listing_layout(listing(collection), Display()))
    for entry in collection.readable():
        array = entry.read()
        assert (array.shape, array.dtype) == (entry.shape, entry.dtype.storage)
        assert b"".join(piece.tobytes() for piece in entry.pieces()) == array.tobytes()


@pytest.mark.parametrize("name", [*BINARY, "m.csv", "m.txt"])
def test_mutations(samples, name):
    data, chance = write(name, samples), random.Random(name)
    use(name)
    for _ in range(ROUNDS):
        Path(name).write_bytes(mutated(data, chance))
        with suppress(TensorshError):
            use(name)


def test_mutations_behind_a_valid_checksum(samples):
    with zipfile.ZipFile(samples / "zipped.pt") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    chance = random.Random(0)
    for _ in range(ROUNDS):
        with zipfile.ZipFile("m.pt", "w") as archive:
            for name, data in members.items():
                archive.writestr(name, mutated(data, chance) if name.endswith(".pkl") else data)
        with suppress(TensorshError):
            use("m.pt")


@pytest.mark.parametrize("name", BINARY[:-1])  # A model can be cut cleanly between two fields.
def test_no_truncated_file_is_read(samples, name):
    data = write(name, samples)
    for size in range(0, len(data), 1 + len(data) // 100):
        Path(name).write_bytes(data[:size])
        with pytest.raises(TensorshError, match=r"truncated|empty|neither"):
            use(name)
