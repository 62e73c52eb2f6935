"""Assembly text to a function that Python can call, through llvmlite."""

from __future__ import annotations

import ctypes
import threading
import weakref
from functools import cache
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm

from tensorsh.core.dtypes import DType, f16
from tensorsh.kernels import disk_cache

# A call through this type releases the GIL.
_KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)
_OPTIMISATION = 2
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

    @property
    def has_masks(self) -> bool:
        return "+avx512f" in self.features

    def machine(self) -> llvm.TargetMachine:
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.cpu, self.features, opt=_OPTIMISATION, jit=True)


@cache
def host() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


class Compiled:
    """Native code, which lives as long as its `function` does."""

    def __init__(self, assembly: str, target: Target) -> None:
        inputs = llvmlite.__version__, llvm.llvm_version_info, target, _OPTIMISATION, assembly
        with _lock:
            binary = disk_cache.cached(inputs, lambda: object_code(assembly, target))
            context, machine = llvm.create_context(), target.machine()
            engine = llvm.create_mcjit_compiler(_module("", target, machine, context), machine)
            engine.add_object_file(llvm.ObjectFileRef.from_data(binary))
            engine.finalize_object()
            self.function = _KERNEL(engine.get_function_address("kernel"))
            weakref.finalize(self.function, _free, engine, context).atexit = False


def object_code(assembly: str, target: Target) -> bytes:
    machine = target.machine()
    with llvm.create_context() as context, _module(assembly, target, machine, context) as module:
        binary: bytes = machine.emit_object(module)
        return binary


def _module(
    assembly: str, target: Target, machine: llvm.TargetMachine, context: llvm.ContextRef
) -> llvm.ModuleRef:
    module = llvm.parse_assembly(assembly, context)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    return module


def _free(engine: llvm.ExecutionEngine, context: llvm.ContextRef) -> None:
    """Left to itself, the cycle collector may free the context first, which crashes."""
    engine.close()
    context.close()
