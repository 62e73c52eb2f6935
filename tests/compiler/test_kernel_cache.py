"""When kernels are compiled, and how they are kept on disk."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorsh
from tensorsh.kernels import disk_cache
from tensorsh.kernels.cpu import device, jit, native


@pytest.fixture
def compile(tmp_path, monkeypatch):
    """A compiler that lists its calls, behind an empty cache."""
    monkeypatch.setenv("TENSORSH_CACHE", str(tmp_path / "cache"))

    def compile(source):
        return disk_cache.cached(source, lambda: compile.calls.append(source) or binary(source))

    compile.calls = []
    return compile


def binary(source):
    return source.encode() * 10_000


def entries():
    return [path for path in disk_cache.folder().rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:10], lambda x: x[:5000], lambda x: x[:-1] + b"?"]
)
def test_a_damaged_entry_is_replaced(compile, damage):
    compile("a")
    (entry,) = entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert compile("a") == compile("a") == binary("a")
    assert compile.calls == ["a", "a"]


def test_an_entry_under_another_name_is_not_used(compile):
    compile("a"), compile("b")
    first, second = entries()
    second.write_bytes(first.read_bytes())
    assert [compile("a"), compile("b")] == [binary("a"), binary("b")]


def test_a_cache_that_cannot_be_written_is_done_without(compile):
    disk_cache.folder().parent.write_text("a file is in the way")
    assert compile("a") == binary("a")


def test_writers_of_one_entry_do_not_collide(compile):
    sources = np.repeat(list("abcdefgh"), 8).tolist()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(compile, sources)) == list(map(binary, sources))
    assert len(entries()) == 8


def test_a_full_cache_drops_what_was_used_longest_ago(compile, monkeypatch):
    monkeypatch.setattr(disk_cache, "_SHARDS", 1)
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 35_000)
    for source in "abcadaeab":
        compile(source)
        for entry in entries():  # A file system's clock may be coarse.
            os.utime(entry, (0, entry.stat().st_mtime - 10))
        assert sum(entry.stat().st_size for entry in entries()) <= 35_000
    assert compile.calls == list("abcdeb")


def test_another_processor_gets_code_of_its_own(compile):
    assembly = "define void @kernel(ptr %a, ptr %b, ptr %c, ptr %d) { ret void }"
    for target in (jit.host(), jit.host()._replace(features=""), jit.host()):
        jit.Compiled(assembly, target)
    assert len(entries()) == 2


SCRIPT = """
import tensorsh
from tensorsh.kernels.cpu import jit
calls, object_code = [], jit.object_code
jit.object_code = lambda *arguments: calls.append(1) or object_code(*arguments)
session = tensorsh.Session(mode="graph")
session.eval("x = linspace(0, pi, 2**19 + 1)")
print(session.eval("mean(sin(x)), max(softmax(bf16(x)))"), len(calls) > 0)
"""


def test_a_second_process_compiles_nothing(compile):
    first, second = (
        subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).rsplit(maxsplit=1)
        for _ in range(2)
    )
    assert "0.6366" in first[0]  # 2 / pi
    assert (first[1], second) == ("True", [first[0], "False"])


@pytest.fixture
def native_launches(monkeypatch):
    launches, launch = [], native.launch
    monkeypatch.setattr(native, "launch", lambda *args: launches.append(1) or launch(*args))
    monkeypatch.setattr(device, "HOT_WORK", device.HOT_WORK >> 7)
    return launches


@pytest.mark.parametrize("shape", [(2,), (3, 1, 2), (5, 41)])
@pytest.mark.parametrize("source", ["sin(x)", "var(x, axis=0)", "cumsum(f64(x), axis=-1)"])
def test_a_small_kernel_is_compiled_once_it_is_hot(native_launches, mode, shape, source):
    session = tensorsh.Session(mode=mode)
    session["x"] = np.random.default_rng(0).standard_normal(shape, np.float32)
    assert len({np.asarray(session.eval(source)).tobytes() for _ in range(60)}) == 1
    assert native_launches


def test_a_sum_in_the_native_order_keeps_its_bits_when_hot(native_launches):
    session = tensorsh.Session(mode="graph", arithmetic="native")
    session["x"] = np.random.default_rng(0).standard_normal((50, 999))
    source = "sum(x * x * x + x / 3 - 2 * x, axis=-1)"
    assert len({np.asarray(session.eval(source)).tobytes() for _ in range(30)}) == 1


def test_ops_that_differ_in_their_numbers_share_a_kernel(native_launches, mode):
    session = tensorsh.Session(mode=mode)
    session["x"] = x = np.arange(1, 8, dtype=np.float32)
    for k in range(60):
        got = session.eval(f"clip(x, {k % 5}, {k + 5}) + hypot(0 * x, {k})")
        assert got.tolist() == (x.clip(k % 5, k + 5) + k).tolist()
        session.eval(f"logaddexp(x, {k})")
    assert native_launches
