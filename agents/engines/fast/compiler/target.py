"""The processor that kernels are compiled for, and the loading of their machine code."""

import os
from functools import cache
from typing import Any, NamedTuple


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


@cache
def target() -> Target:
    """This processor, or the one that Numba's environment variables name."""
    llvm = _llvm()
    cpu = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = "" if cpu == "generic" else llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), cpu, os.environ.get("NUMBA_CPU_FEATURES", features))


def target_machine() -> Any:
    triple, cpu, features = target()
    relocation = "static" if target().is_x86 else "default"
    return (
        _llvm()
        .Target.from_triple(triple)
        .create_target_machine(cpu, features, opt=3, reloc=relocation, jit=True)
    )


def load_function(object_code: bytes, name: str) -> int:
    """Puts an object file into this process, and returns the address of a function in it."""
    linker = _linker()
    linker.add_object_file(_llvm().ObjectFileRef.from_data(object_code))
    linker.finalize_object()
    return int(linker.get_function_address(name))


@cache
def _linker() -> Any:
    return _llvm().create_mcjit_compiler(_llvm().parse_assembly(""), target_machine())


@cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding
