"""g++ in place of NVRTC, and a loader and launcher in place of the driver's."""

import ctypes
import os
import subprocess
import tempfile
from functools import cache
from itertools import count
from pathlib import Path

from tensorsh.kernels.gpu.compiler import headers
from tensorsh.kernels.gpu.source import ENTRY

HERE = Path(__file__).parent
FLAGS = [
    *["-shared", "-fPIC", "-pipe", "-ffp-contract=off", "-fno-strict-aliasing"],
    *os.environ.get("CXXFLAGS", "-Og").split(),
]
# Without g++'s extensions, such as arrays of size 0, which NVRTC refuses.
DIALECT = ["-std=c++17", "-pedantic-errors"]
EPILOGUE = """
extern "C" const int argument_bytes = sizeof(Arguments), has_barriers = {has_barriers};
extern "C" void run_thread(const Arguments* arguments) {{ {entry}(*arguments); }}
"""

_serials = count()


@cache
def _workshop():
    folder = tempfile.TemporaryDirectory(prefix="tensorsh-emulator-")
    for name, text in {
        **headers(),
        "intrinsics.cuh": (HERE / "intrinsics.cuh").read_bytes(),
    }.items():
        Path(folder.name, name).write_bytes(text)
    return folder


def _new_path():
    return Path(_workshop().name, f"{next(_serials)}.so")


@cache
def machine():
    """threads.c, which every kernel links to as it is loaded."""
    path = _new_path()
    subprocess.run(["gcc", *FLAGS, "-O2", HERE / "threads.c", "-o", path], check=True)
    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
    library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    library.launch.restype = ctypes.c_char_p
    return library


def traffic():
    """The bytes that kernels have read and written so far."""
    return tuple(
        ctypes.c_uint64.in_dll(machine(), name).value for name in ("bytes_read", "bytes_written")
    )


class HostCompiler:
    def __init__(self, architecture):
        self.architecture = architecture
        intrinsics = (HERE / "intrinsics.cuh").read_text()
        self.identity = repr((architecture, FLAGS, DIALECT, EPILOGUE, intrinsics))

    def compile(self, source):
        path = _new_path()
        source += EPILOGUE.format(entry=ENTRY, has_barriers=int("_team<" in source))
        macros = ["-D__device__=", f"-D__CUDA_ARCH__={self.architecture}0"]
        options = [*macros, "-I", _workshop().name, "-o", path]
        done = subprocess.run(
            ["g++", *FLAGS, *DIALECT, *options, "-nostdlib", "-Wl,-Bsymbolic", "-xc++", "-"],
            input=source,
            capture_output=True,
            text=True,
        )
        assert not done.returncode, f"{done.stderr}\n{source}"
        return path.read_bytes()


class Library:
    def __init__(self, binary):
        path = _new_path()
        path.write_bytes(binary)
        machine()
        self.handle = ctypes.CDLL(str(path))

    def launch(self, blocks, threads, arguments, spans):
        assert len(arguments) == self._number("argument_bytes")
        addresses = (ctypes.c_size_t * (2 * len(spans)))(*[at for span in spans for at in span])
        fault = machine().launch(
            self.handle.run_thread,
            arguments,
            blocks,
            threads,
            self._number("has_barriers"),
            addresses,
            len(spans),
        )
        assert not fault, fault.decode()

    def _number(self, name):
        return ctypes.c_int.in_dll(self.handle, name).value
