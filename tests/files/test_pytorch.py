import argparse
import enum
import functools
import io
import json
import os
import pickle
import random
import re
import sys
import types
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

GRID = np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize("name", ["zipped.pt", "legacy.pt"])
def test_files_that_pytorch_wrote(run, refusal, samples, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "torch", None)
    run("m = load(path)", path=str(samples / name))
    assert run('m["model.fc.weight"]').tolist() == GRID.tolist()
    assert repr(run('m["model"]["fc.bias"].dtype')) == "bf16"
    assert run('m["views.0"]').tolist() == GRID.T.tolist()
    assert run('m["views.1"]').tolist() == GRID[1:, ::2].tolist()
    assert run('m["views.2"]').tolist() == [9, 9]
    assert run('m["counts"]').tolist() == [0, 1, 2]
    assert run('(m["epoch"], m["loss"], m["args.betas"])') == (7, 0.5, (0.9, 0.99))
    assert run('m["complex"]').tolist() == [1 + 0j, 1 + 0j]
    assert run('stats(m["views.*"]).size') == 18


def zipped(pickled, **storages):
    with zipfile.ZipFile("m.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("m/data.pkl", pickled)
        for key, data in storages.items():
            archive.writestr(f"m/data/{key}", data)


class Calls:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
@pytest.mark.parametrize(
    "call", [(os.mkdir, ("ran",)), (exec, ("open('ran', 'w')",)), (open, ("ran", "w"))]
)
def test_a_dangerous_call_is_not_made_and_stands_out(run, refusal, protocol, call):
    pickled = pickle.dumps({"w": Calls(*call), "x": np.arange(2.0), "r": re.compile("a")}, protocol)
    zipped(pickled)
    assert run('load("m.pt")["x"]').tolist() == [0, 1]
    warning, rest = run.shown[0].splitlines()
    assert warning.startswith("# WARNING")
    assert f"{call[0].__name__}({call[1][0]!r}" in warning
    assert rest.endswith("were not made: re._compile")
    Path("bare.pt").write_bytes(pickled)
    assert "WARNING" in refusal('load("bare.pt")')
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "pickled",
    [
        pickle.dumps(functools.partial(os.mkdir, "ran"), 2),
        b"(S'ran'\nios\nmkdir\n.",
        b"(cos\nmkdir\nS'ran'\no.",
        b"cbuiltins\ngetattr\n(ctorch\nos\nS'mkdir'\ntR(S'ran'\ntR.",
    ],
    ids=["partial", "INST", "OBJ", "getattr"],
)
def test_a_roundabout_call_stands_out_too(command, pickled):
    zipped(pickled)
    assert re.match(r"# WARNING: m.pt asks for `\S*mkdir", command("ls", "m.pt").err)
    assert not Path("ran").exists()


def test_a_class_that_a_pickle_names_is_not_imported(run, monkeypatch):
    Path("planted.py").write_text("open('ran', 'w').close()")
    monkeypatch.syspath_prepend(".")
    zipped(b"\x80\x02cplanted\nThing\n)\x81}X\x01\0\0\0aK\x07sb.")
    assert run('load("m.pt")["a"]') == 7
    assert not Path("ran").exists()


def doubling(depth):
    value = [{}]
    for _ in range(depth):
        value = [value, value]
    return pickle.dumps(value, 2)


@pytest.mark.parametrize(
    ("pickled", "cause"),
    [
        (b"\x80\x04\x8e" + (1 << 50).to_bytes(8, "little") + b".", "cannot be read"),
        (b"\x80\x02N" + b"\x85" * 50_000 + b".", "nesting"),
        (b"\x80\x02}", "cannot be read"),
        (b"\x80\x02h\x05.", "cannot be read"),
        (b"\x80\x02\x82\x01.", "opcode"),
        (b"\x80\x02K\x01Q.", "not a storage"),
        (doubling(60), "repeats the same values"),
    ],
    ids=["length", "depth", "no end", "memo", "extension", "reference", "doubling"],
)
def test_a_pickle_that_would_exhaust_or_confuse(refusal, pickled, cause):
    zipped(pickled)
    assert cause in refusal('load("m.pt")')


def test_a_huge_memo_index_and_a_cycle_cost_nothing(run):
    zipped(b"\x80\x02]r\xff\xff\xff\x7fj\xff\xff\xff\x7fa.")
    assert run('len(load("m.pt"))') == 0


def view(start, shape, strides):
    def plain(value):
        return pickle.dumps(value, 1)[:-1]

    storage = b"(" + plain("storage") + b"ctorch\nFloatStorage\n" + plain("k") + plain("cpu")
    arguments = storage + plain(4) + b"tQ" + plain(start) + plain(shape) + plain(strides)
    zipped(b"ctorch._utils\n_rebuild_tensor\n(" + arguments + b"tR.", k=GRID[0].astype("f4").data)


def test_a_view_stays_inside_its_storage(run, refusal):
    view(1, (2,), (2,))
    assert run('load("m.pt")').tolist() == [1, 3]
    view(1, (2,), (3,))
    assert "past the end of its storage" in refusal('load("m.pt")')
    view(3, (2,), (-1,))
    assert "strides" in refusal('load("m.pt")')
    view(0, (1 << 50,), (0,))
    assert "huge expansion" in refusal('load("m.pt")')


@pytest.mark.frameworks
@pytest.mark.parametrize("zip_format", [True, False])
def test_every_dtype_and_view(run, zip_format):
    import torch

    names = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
    if zip_format:
        names += " uint16 uint32 uint64 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e8m0fnu"
    base = torch.arange(1, 25).reshape(2, 3, 4)
    saved = {}
    for name in names.split():
        x = base.to(getattr(torch, name))
        views = x, x.permute(2, 0, 1), x[1, 1:, ::3], x[0, 0, 1], x[:0], x[0, :, :1].expand(3, 5)
        saved |= {f"{name}/{number}": view for number, view in enumerate(views)}
    torch.save(saved, "pytorch_model.bin", _use_new_zipfile_serialization=zip_format)
    run('m = load(".")')
    for name, want in saved.items():
        got = run(f'm["{name}"]')
        assert got.dtype.long_name == name.partition("/")[0]
        assert (got.shape, got.tolist()) == (want.shape, want.double().tolist())


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("protocol", [2, 4])
def test_modules_optimizers_and_odd_tensors(run, refusal, protocol):
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(4, 2)).sum().backward()
    optimizer.step()
    noted = torch.ones(2)
    noted.note = "has an attribute"
    odd = {
        "sparse": torch.eye(3).to_sparse(),
        "quantised": torch.quantize_per_tensor(torch.ones(3, 3), 0.1, 0, torch.qint8),
        "meta": torch.empty(3, 3, device="meta"),
    }
    parts = {"whole": model, "state": model.state_dict(), "opt": optimizer.state_dict()}
    torch.save(parts | odd | {"noted": noted}, "m.pth", pickle_protocol=protocol)
    run('m = load("m.pth")')
    assert run('ls(m["whole"]).names') == run('ls(m["state"]).names') == tuple(model.state_dict())
    assert run('m["whole.0.weight"]').tolist() == model[0].weight.tolist()
    moment = optimizer.state_dict()["state"][1]["exp_avg"]
    assert run('m["opt.state.1.exp_avg"]').tolist() == moment.tolist()
    assert run('m["noted"]').tolist() == [1, 1]
    for name in odd:
        assert name in refusal(f'm["{name}"]').partition("stored as")[2]
        assert "[3, 3]" in repr(run(f'm[["{name}"]]'))


@pytest.mark.parametrize("protocol", [2, 5])
def test_numpy_arrays_in_a_pickle(run, protocol):
    arrays = {"c": GRID, "fortran": GRID.T, "big": GRID.astype(">f4")}
    arrays["narrow"] = GRID.astype(ml_dtypes.bfloat16)
    zipped(pickle.dumps(arrays, protocol))
    for name, want in arrays.items():
        assert run(f'load("m.pt")["{name}"]').tolist() == want.tolist()


def test_objects_that_all_refer_to_one_another(run):
    nodes = [types.SimpleNamespace(w=np.array([number])) for number in range(12)]
    for node in nodes:
        node.peers = list(nodes)
    zipped(pickle.dumps(nodes[0], 2))
    assert run('found = stats("m.pt"); (found.size, found.mean)') == (12, 5.5)


def test_a_storage_that_nothing_names_is_not_lost(run):
    zipped(pickle.dumps({}, 2), k=b"ab")
    assert run('load("m.pt")["unnamed.data.k"]').tolist() == [97, 98]


class Colour(enum.Enum):
    RED = 1


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("zip_format", [True, False])
def test_harmless_objects_block_nothing(run, monkeypatch, zip_format):
    import torch

    monkeypatch.setitem(sys.modules, __name__, types.SimpleNamespace(Colour=Colour))
    model = torch.nn.Sequential(torch.nn.Conv1d(1, 2, 1), torch.nn.LSTM(2, 2))
    model.act = torch.relu
    objects = [Colour.RED, functools.partial(torch.add, alpha=2), re.compile("a"), random.Random(0)]
    objects += [np.random.default_rng(0), torch.Generator(), argparse.Namespace(model=model)]
    saved = {"model": model, "objects": objects, "args": types.SimpleNamespace(lr=0.5)}
    torch.save(saved, "m.pt", _use_new_zipfile_serialization=zip_format)
    assert run('m = load("m.pt"); ls(m["model"]).names') == tuple(model.state_dict())
    assert run('m["model.1.weight_hh_l0"]').tolist() == model[1].weight_hh_l0.tolist()
    assert run('m["args.lr"]') == 0.5
    (note,) = run.shown
    assert "Colour" in note
    assert "WARNING" not in note


@pytest.mark.frameworks
def test_negated_views_have_their_values(run):
    import torch

    z = torch.complex(torch.tensor([1.0, 2]), torch.tensor([0.0, 3]))
    saved = {"imag": z.conj().imag, "ints": torch.arange(3)._neg_view()}
    saved |= {
        "conj": z.clone().conj(),
        "both": z.to(torch.complex128).conj()._neg_view()[1:],
        "z": z.clone()[1],
    }
    torch.save(saved, "m.pt")
    for name, want in saved.items():
        assert repr(run(f'load("m.pt")["{name}"]').tolist()) == repr(want.resolve_neg().tolist())


@pytest.fixture
def network():
    import torch

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = torch.nn.Conv1d(2, 2, 1)
            self.turned = torch.nn.Parameter(torch.randn(4, 2).T[:, 1:])
            self.register_buffer("half_", torch.randn(3, dtype=torch.bfloat16))
            self.register_buffer("empty", torch.zeros(0, 2))
            self.plain = torch.randn(3)

        def forward(self, x):
            return self.conv(x) * self.turned + self.half_ + self.plain

    torch.manual_seed(0)
    return Network().eval()


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("writer", ["script", "export", "old export"])
def test_programs_give_their_tensors(run, network, writer):
    import torch

    if writer == "script":
        network.lstm = torch.nn.LSTM(2, 2)
        torch.jit.script(network).save("m.pt2")
    elif writer == "export":
        torch.export.save(torch.export.export(network, (torch.ones(2, 3),)), "m.pt2")
    else:
        with zipfile.ZipFile("m.pt2", "w") as archive:
            archive.writestr("serialized_exported_program.json", json.dumps({}))
            parts = {"state_dict": network.state_dict(), "constants": {"plain": network.plain}}
            for name, tensors in parts.items():
                torch.save(tensors, buffer := io.BytesIO())
                archive.writestr(f"serialized_{name}.pt", buffer.getvalue())
    tensors = network.state_dict() | {"plain": network.plain}
    assert set(run('m = load("m.pt2"); ls(m).names')) == set(tensors)
    for name, want in tensors.items():
        got = run(f'm["{name}"]')
        assert (f"torch.{got.dtype.long_name}", got.shape) == (str(want.dtype), want.shape)
        assert got.tolist() == want.tolist()
    assert run("compare(m, m).omitted") == ("the code" if writer == "script" else "the graph",)
    assert run.shown == []
