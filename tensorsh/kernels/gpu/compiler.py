"""Compile CUDA source with NVRTC, through a cache on disk.

CuPy cannot do it for us: it adds `-ftz=true` after the caller's options, and the last flag wins.
"""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

from tensorsh.core.errors import TensorshError
from tensorsh.kernels import disk_cache
from tensorsh.kernels.gpu.discovery import INSTALL

OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")


@cache
def headers() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.cuh"))}


class Nvrtc:
    """A compiler for one architecture. It needs neither a card nor a driver."""

    def __init__(self, architecture: int) -> None:
        from cuda.bindings import nvrtc

        self._nvrtc = nvrtc
        try:
            version = self._call("nvrtcVersion")
        except RuntimeError:
            raise TensorshError("the GPU needs NVRTC, which was not found", INSTALL) from None
        (supported,) = self._call("nvrtcGetSupportedArchs")
        if architecture < min(supported):
            raise TensorshError(
                f"this card is sm_{architecture}, and CUDA {version[0]} needs sm_{min(supported)}",
                "the `cuda12` extra serves older cards than `cuda13` does",
            )
        self.architecture: int = max(known for known in supported if known <= architecture)
        # For a card that is newer than NVRTC, the driver compiles PTX.
        self._format = "CUBIN" if self.architecture == architecture else "PTX"
        self.identity = f"nvrtc {version} {self._format} {self.architecture} {OPTIONS}"

    def compile(self, source: str, format: str | None = None) -> bytes:
        """The source as a CUBIN or as PTX: by default, whichever the card loads."""
        format = format or self._format
        target = (
            f"--gpu-architecture={'sm' if format == 'CUBIN' else 'compute'}_{self.architecture}"
        )
        options = [option.encode() for option in (*OPTIONS, target)]
        names, texts = [name.encode() for name in headers()], list(headers().values())
        (program,) = self._call(
            "nvrtcCreateProgram", source.encode(), b"fused.cu", len(names), texts, names
        )
        try:
            (status,) = self._nvrtc.nvrtcCompileProgram(program, len(options), options)
            if status:
                log = self._output(program, "ProgramLog").rstrip(b"\0").decode()
                raise TensorshError(f"NVRTC could not compile a kernel: {status.name}\n{log}")
            return self._output(program, format)
        finally:
            self._call("nvrtcDestroyProgram", program)

    def _output(self, program: Any, what: str) -> bytes:
        (size,) = self._call(f"nvrtcGet{what}Size", program)
        buffer = bytearray(size)
        self._call(f"nvrtcGet{what}", program, buffer)
        return bytes(buffer)

    def _call(self, name: str, *arguments: Any) -> list[Any]:
        status, *results = getattr(self._nvrtc, name)(*arguments)
        if status:
            raise TensorshError(f"{name} failed: {status.name}")
        return list(results)


def compile_cached(compiler: Nvrtc, source: str) -> bytes:
    inputs = compiler.identity, headers(), source
    return disk_cache.cached(inputs, lambda: compiler.compile(source))
