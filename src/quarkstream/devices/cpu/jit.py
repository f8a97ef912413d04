"""Compiles LLVM IR to machine code and loads it."""

import ctypes
import os
import threading
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from quarkstream.devices.cache import cached

_lock = threading.Lock()


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str

    @property
    def vector_bytes(self) -> int:
        if "+avx512f" in self.features or self.cpu == "x86-64-v4":
            return 64
        return 32 if "+avx" in self.features or self.cpu == "x86-64-v3" else 16

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def registers(self) -> int:
        return 32 if self.is_arm or self.vector_bytes == 64 else 16

    @property
    def converts_halves(self) -> bool:
        """Whether one instruction converts a vector of 16-bit numbers."""
        return self.is_arm or "+f16c" in self.features or self.cpu in ("x86-64-v3", "x86-64-v4")


def host_target() -> Target:
    """This processor, or the older one that QUARKSTREAM_CPU names (x86-64-v3 is AVX2)."""
    triple = llvm.get_process_triple()
    if name := os.environ.get("QUARKSTREAM_CPU"):
        # LLVM warns of a name that it does not know, and without these would then abort.
        return Target(triple, name, "+64bit,+sse2" if triple.startswith("x86") else "")
    return Target(triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


@cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _machine(target: Target) -> Any:
    _initialise()
    return llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, opt=2, jit=True)


def object_code(source: str, target: Target) -> bytes:
    """The printer's IR is already optimised, so this runs the code generator alone."""

    def build() -> bytes:
        module = llvm.parse_assembly(source)
        module.triple = target.triple
        module.verify()
        return bytes(_machine(target).emit_object(module))

    return cached(f"{llvm.llvm_version_info} {target} {source}", build)


class NativeFunction:
    """The compiled function `run` of a module."""

    def __init__(self, source: str, target: Target) -> None:
        with _lock:
            code = object_code(source, target)
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self.address = self._engine.get_function_address("run")
        self._call = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self.address)

    def __call__(self, first: np.ndarray, second: np.ndarray) -> None:
        """For a function of two pointers. This releases the GIL."""
        self._call(first.ctypes.data, second.ctypes.data)
