"""Assembly text to a function that Python can call, through llvmlite."""

from __future__ import annotations

import ctypes
import threading
import weakref
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from tensorsh.core.dtypes import DType, f16

# A call through this type releases the GIL.
_KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)
_lock = threading.Lock()


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str

    @property
    def native_dtypes(self) -> tuple[DType, ...]:
        """The narrow floats that it converts exactly. x86's bf16 instructions flush subnormals."""
        converts = "+f16c" in self.features or self.triple.startswith(("aarch64", "arm64"))
        return (f16,) if converts else ()

    def machine(self) -> llvm.TargetMachine:
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.cpu, self.features, opt=2, jit=True)


@cache
def host() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


class Compiled:
    """Native code, which lives as long as this object does."""

    def __init__(self, assembly: str, target: Target) -> None:
        with _lock:
            context = llvm.create_context()
            module = llvm.parse_assembly(assembly, context)
            module.triple = target.triple
            engine = llvm.create_mcjit_compiler(module, target.machine())
            weakref.finalize(self, _free, engine, context).atexit = False
            engine.finalize_object()
            self.function = _KERNEL(engine.get_function_address("kernel"))


def _free(engine: llvm.ExecutionEngine, context: llvm.ContextRef) -> None:
    """Left to itself, the cycle collector may free the context first, which crashes."""
    engine.close()
    context.close()
