import json
import os
import pickle
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tensorsh.files.arrays import InMemory
from tensorsh.render import to_html

NAMES = ("emb", "l.0.k_proj.w", "l.0.q_proj.w", "l.1.q_proj.w", "odd[0]")


@pytest.fixture
def checkpoint(run):
    save_file({name: np.full(2, n, "f4") for n, name in enumerate(NAMES)}, "m.safetensors")
    run('m = load("m.safetensors")')


def test_names_globs_prefixes_and_loops(session):
    save_file({name: np.full(2, n, "f4") for n, name in enumerate(NAMES)}, "m.safetensors")
    assert session.eval('m = load("m.safetensors"); len(m)') == 5
    assert session.eval('ls(m["*.q_proj.*"]).names') == NAMES[2:4]
    assert session.eval('ls(m["l.0"]).names') == ("k_proj.w", "q_proj.w")
    assert session.eval('ls(m["emb", "l.1*"]).names') == ("emb", "l.1.q_proj.w")
    assert session.eval('m["odd[0]"]').tolist() == [4, 4]
    assert session.eval('("emb" in m, "l" in m, "em" in m)') == (True, True, False)
    assert session.eval("t = 0\nfor name in m:\n    t += sum(m[name])\nt").item() == 20
    assert session["m"].container.names()["emb"] == "f32[2]"


def test_wrong_keys_get_hints(checkpoint, refusal):
    assert "did you mean `l.0.k_proj.w`" in refusal('m["l.0.k_prj.w"]')
    assert '"*q_proj*"' in refusal('m["q_proj"]')
    assert "that matches" in refusal('m["*.v_proj.*"]')
    assert 'm["emb"]' in refusal("m[0]")


def test_cast_converts_floats_alone(run, refusal):
    save_file({"w": np.array([0.1, 1e6], "f4"), "ids": np.arange(2)}, "m.safetensors")
    run('m = load("m.safetensors"); save("h.safetensors", cast(m, f16), extra=m["ids"])')
    half = load_file("h.safetensors")
    np.testing.assert_array_equal(half["w"], np.array([0.1, np.inf], "f2"), strict=True)
    assert half["ids"].dtype == half["extra"].dtype == np.int64
    assert run('cast(m, f16, saturate=True)["w"][1]').item() == 65504
    assert "only to a float" in refusal("cast(m, i8)")
    run('save("n.npz", bad=[nan, 1])')
    assert "in `bad`" in refusal('save("n.safetensors", cast(load("n.npz"), f4e2m1))')


def test_a_folder_of_dumps_may_outnumber_the_descriptors(run):
    Path("dumps").mkdir()
    for number in range(300):
        np.save(f"dumps/step{number}.npy", [number])
    np.savez("dumps/more.npz", a=[1])
    before = len(os.listdir("/dev/fd"))
    assert run('m = load("dumps"); ls(m).names[:3]') == ("more.a", "step0", "step1")
    assert len(os.listdir("/dev/fd")) - before < 250
    assert run('m["step299"]').item() == 299


def test_saving_over_the_file_that_was_loaded(checkpoint, run):
    run('save("m.safetensors", cast(m, f16))')
    assert load_file("m.safetensors")["odd[0]"].dtype == np.float16
    assert repr(run('m["odd[0]"]')).startswith("f32([4.0, 4.0])")


@pytest.mark.parametrize("size", [0, 100, None])
def test_a_file_that_another_program_changes(checkpoint, run, refusal, size):
    run('x = m["odd[0]"]')
    with open("m.safetensors", "r+b") as file:
        file.write(bytes(os.path.getsize("m.safetensors")))
        file.truncate(size)
    os.utime("m.safetensors", (1, 1))  # A clock may not have ticked since it was first written.
    assert run("x").tolist() == [4, 4]
    for source in ('m["odd[0]"]', "stats(m)", 'save("copy.npz", m)'):
        assert "has changed since it was loaded" in refusal(source)


@pytest.mark.parametrize("suffix", ["npy", "npz", "safetensors", "csv", "bin"])
@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_save_that_stops_leaves_the_old_file(run, monkeypatch, suffix, fault):
    def stopping(self):
        yield np.zeros(1)
        raise fault

    Path(f"old.{suffix}").write_text("precious")
    monkeypatch.setattr(InMemory, "pieces", stopping)
    with pytest.raises(BaseException) as caught:
        run(f'save("old.{suffix}", zeros(2))')
    assert caught.value is fault or "No space left" in caught.value.cause
    assert [path.read_text() for path in Path().iterdir()] == ["precious"]


def test_a_save_that_is_killed_leaves_the_old_file():
    Path("old.npy").write_text("precious")
    script = (
        "import os, tensorsh\n"
        "os.fsync = lambda descriptor: os.kill(os.getpid(), 9)\n"
        """tensorsh.evaluate('save("old.npy", zeros(9))')"""
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert Path("old.npy").read_text() == "precious"
    with suppress(AttributeError, OSError):  # Where a file can be made without a name.
        os.close(os.open(".", os.O_TMPFILE | os.O_WRONLY))
        assert os.listdir() == ["old.npy"]


def test_a_save_keeps_links_and_permissions(run):
    Path("real.npy").touch(0o600)
    Path("link.npy").symlink_to("real.npy")
    run('save("link.npy", [1])')
    assert Path("link.npy").is_symlink()
    assert (np.load("real.npy"), stat.S_IMODE(os.stat("real.npy").st_mode)) == ([1], 0o600)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ('save("x.pt", [1])', ".safetensors .npy"),
        ('save("x.npy")', "needs something"),
        ('save("x.npy", a=1, b=2)', "one tensor, not 2"),
        ('save("x.npz", ("a", 1), a=2)', "two tensors named `a`"),
        ('save("x.npz", a="text")', "found a string"),
        ('save("no/x.npy", 1)', "no folder no"),
        ('save("pipe.npy", 1)', "not a regular file"),
        ('load("pipe.npy")', "not a regular file"),
        ('load("pipe.np")', "did you mean `pipe.npy`"),
        ('load("pipe.npy", format="zarr")', "unknown format"),
        ("load(nul)", "NUL"),
    ],
)
def test_misuse(refusal, source, cause):
    os.mkfifo("pipe.npy")
    assert cause in refusal(source, nul="a\0b")
    assert os.listdir() == ["pipe.npy"]


@pytest.mark.parametrize("suffix", ["safetensors", "npy", "bin", "gguf", "onnx", "csv"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"\x1f\x8b\x08\0\0\0\0\0", "compressed"),
        (b"", "empty"),
    ],
)
def test_what_is_found_in_place_of_a_file(refusal, suffix, content, cause):
    Path(f"m.{suffix}").write_bytes(content)
    assert cause in refusal(f'load("m.{suffix}")')


@pytest.mark.parametrize("name", ["blob", "m.bin", "m.npy", "M.PT"])
def test_a_misnamed_file_is_known_by_its_first_bytes(checkpoint, run, name):
    os.rename("m.safetensors", name)
    assert run(f'len(load("{name}"))') == 5


def test_names_and_metadata_stay_text(run, command):
    nasty = "<img src=x onerror=f()>\x1b]0;title\x07\n\u202e"
    save_file({nasty: np.array([np.nan, 1e9])}, "a.safetensors", {nasty: nasty})
    save_file({nasty: np.ones(2), nasty * 2: np.ones(1)}, "b.safetensors", {nasty: ""})
    run('m = load("a.safetensors")')
    values = [run(x) for x in ("m", "ls(m)", "stats(m)", "fits(m)", 'compare(m, "b.safetensors")')]
    assert all("<img" not in to_html(x) and "&lt;img" in to_html(x) for x in values)
    texts = [*map(repr, values), command("ls", "--json", "a.safetensors").out]
    texts.append(command("diff", "a.safetensors", "b.safetensors").out)
    assert all("<img" in text and text.replace("\n", "").isprintable() for text in texts)


def test_a_collection_can_go_to_another_process(checkpoint, run):
    run('save("m.npz", m); z = load("m.npz"); z["emb"]')
    for name in "mz":
        assert run('twin["odd[0]"]', twin=pickle.loads(pickle.dumps(run(name)))).tolist() == [4, 4]


def test_a_models_configuration(run, refusal):
    config = {"hidden_size": 8, "rope": {"theta": 1e4}, "dims": [2, 3], "layers": [{"bias": None}]}
    Path("config.json").write_text(json.dumps(config))
    assert "hidden_size: 8" in repr(run('c = load("config.json"); c'))
    assert run('(c["rope"]["theta"], c["layers.0.bias"], "rope" in c)') == (1e4, None, True)
    assert run('zeros(c["dims"]).shape') == (2, 3)
    assert "did you mean `hidden_size`" in refusal('c["hiden_size"]')


@pytest.mark.parametrize("values", [[5, 8827, 7], [2, 32123, 0], [5, 8827]])
def test_raw_integers_that_start_as_safetensors_does(run, values):
    np.array(values, "i8").tofile("ids.bin")
    assert run('load("ids.bin", i64)').tolist() == values


def test_a_file_that_is_still_open_at_exit_closes_quietly():
    # Holding the module makes Python clear its globals before the file is finalised.
    code = "import os, sys; from tensorsh.files import source as s; sys.s = s"
    code += "; os.kept = s.Source(sys.executable)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
