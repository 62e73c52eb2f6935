import io
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tensorsh.core import progress
from tensorsh.files.entry import PIECE


@pytest.fixture(autouse=True)
def _files(_in_an_empty_folder):
    w = np.array([[0.1, 2], [3, 4]], "f4")
    save_file({"w": w, "n": np.array([np.nan])}, "a.safetensors", {"step": "7"})
    np.savez("same.npz", w=w, n=[np.nan])
    np.savez("half.npz", w=w.astype("f2"), n=[np.nan])
    np.save("w.npy", w)
    w.tofile("w.bin")


def test_ls(command):
    assert command("ls", "a.safetensors").out.splitlines() == [
        "name  dtype  shape   size",
        "n     f64    [1]      8 B",
        "w     f32    [2, 2]  16 B",
        "# 2 tensors, 5 values, 24 B",
        "# step: 7",
    ]


def test_a_pipe_gets_one_line_for_each_tensor(command):
    name = "layer." * 30
    np.savez("long.npz", **{name: [1.5, 2.5]})
    row = command("ls", "--stats", "long.npz").out.splitlines()[1]
    assert row.split()[:6] == [name, "f64[2]", "1.5", "2.5", "2", "0.5"]


def test_ls_as_json(command):
    found = command("ls", "--json", "--stats", "a.safetensors").json
    assert (found["size"], found["nbytes"], found["nans"], found["max"]) == (5, 24, 1, 4)
    n, w = found["tensors"]
    assert (n["mean"], w["dtype"], w["shape"], w["max"]) == ("nan", "f32", [2, 2], 4)
    assert found["metadata"] == {"step": "7"}
    assert len(command("ls", "--json", "--only", "w*", "a.safetensors").json["tensors"]) == 1


def test_ls_imports_no_numpy():
    script = (
        "import sys; from tensorsh.cli import main; sys.modules['numpy'] = None\n"
        "sys.exit(max(main(['ls', path]) for path in sys.argv[1:]))"
    )
    paths = ["a.safetensors", "w.npy", "same.npz"]
    subprocess.run([sys.executable, "-c", script, *paths], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("diff a.safetensors same.npz", 0),
        ("diff a.safetensors half.npz", 1),
        ("diff a.safetensors half.npz --casts", 0),
        ("diff a.safetensors half.npz --atol 1e-4", 0),
        ("diff a.safetensors half.npz --rel-l2 1e-9", 1),
        ("diff a.safetensors half.npz --only n", 0),
        ("diff a.safetensors w.npy", 1),
        ("diff w.npy w.bin --dtype f32 --shape 2,2", 0),
        ("diff w.npy w.bin --dtype f32 --shape 4", 1),
        ("diff w.npy w.bin", 2),
        ("diff a.safetensors half.npz --only x", 2),
        ("diff a.safetensors half.npz --atol nan", 2),
        ("diff a.safetensors nowhere", 2),
        ("ls nowhere", 2),
        ("ls w.bin --dtype f33", 2),
        ("ls w.npy --stats --threads 0", 2),
    ],
)
def test_exit_status(command, arguments, status):
    ended = command(*arguments.split())
    assert (ended.status, bool(ended.out), bool(ended.err)) == (status, status < 2, status == 2)


def test_diff_as_json(command):
    found = command("diff", "--json", "a.safetensors", "half.npz").json
    assert (found["ok"], found["same"], found["casts"]) == (False, 1, ["w"])
    assert found["changes"][0]["max_abs"] == float(np.float32(0.1)) - float(np.float16(0.1))


def test_hints_and_notes_suit_the_command_line(command):
    assert "--dtype f32 --shape 2,-1" in command("ls", "w.bin").err
    Path("t.csv").write_text("a,b\n1,2\n")
    ended = command("ls", "--json", "t.csv")
    assert (ended.json["size"], "line 1 is a header" in ended.err) == (2, True)


@pytest.mark.parametrize("arguments", ["ls --stats big.bin", "diff big.bin big.bin"])
def test_memory_does_not_grow_with_a_tensor(command, arguments):
    with open("big.bin", "wb") as file:
        file.truncate(64 * PIECE)
    tracemalloc.start()
    try:
        assert command(*arguments.split(), "--dtype", "bf16").status == 0
        assert tracemalloc.get_traced_memory()[1] < 24 * PIECE
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("terminal", [True, False])
def test_a_progress_bar_is_for_terminals(command, monkeypatch, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", screen)
    command("ls", "--stats", "--threads", "1", "a.safetensors")
    assert ("stats:  40%" in screen.getvalue()) == terminal


def test_raw_dumps_take_a_dtype_each_and_the_other_files_shape(command):
    np.load("w.npy").astype("f2").tofile("half.bin")
    assert "identical" in command("diff", "w.npy", "w.bin", "--dtype", "f32").out
    found = command("diff", "w.bin", "half.bin", "--dtype", "f32", "--dtype", "f16")
    assert "exactly f16" in found.out


def test_a_flag_that_neither_file_needs_is_an_error(command):
    np.save("words.npy", np.zeros((2, 2), "u2"))
    assert "bitcast" in command("diff", "words.npy", "words.npy", "--dtype", "bf16").err


def test_hex_words_are_not_taken_for_floats(command):
    Path("words.txt").write_text("0xbf90\n0x3f80\n")
    assert "bitcast" in command("ls", "words.txt", "--dtype", "bf16").err


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_the_error_along_the_files_order(command, run, suffix):
    run(f"""
x = f32([3, 4]); off(e) = x * (1 + e)
save("a.{suffix}", embed=x, attn=x, mlp=x, head=x, gone=x)
save("b.{suffix}", embed=x, attn=off(2**-20), mlp=off(2**-4), head=[nan, 4.5])""")
    ended = command("diff", "--order", "file", f"a.{suffix}", f"b.{suffix}")
    assert ended.out.splitlines() == [
        "name     rel L2   max abs",
        "embed         0         0                      identical",
        "attn   9.54e-07  3.81e-06  ██▊",
        "mlp      0.0625      0.25  ████████████████▌",
        "head      0.125       0.5  █████████████████▍  1 new NaN",
        "gone                                           only in the first: f32[2]",
        "# the bars are logarithmic, from 1e-7 to 1e0",
        "# the first to fail is attn",
        "# the error rises most at mlp: 65,536 times",
        "different: 4 of 5 tensors",
    ]
    changes = command("diff", "--json", "--order=file", f"a.{suffix}", f"b.{suffix}").json[
        "changes"
    ]
    assert [change["name"] for change in changes] == ["attn", "mlp", "head", "gone"]


def test_names_that_the_safetensors_library_sorted_are_in_natural_order(command):
    from safetensors.numpy import save_file

    names = [f"layer.{n}" for n in range(12)]
    for path, value in (("a", 1), ("b", 2)):
        save_file({name: np.full(2, value) for name in names}, f"{path}.safetensors")
    found = command("diff", "--json", "--order=file", "a.safetensors", "b.safetensors").json
    assert [change["name"] for change in found["changes"]] == names
