"""The processor that kernels are compiled for."""

import contextlib

import llvmlite.binding as llvm

with contextlib.suppress(RuntimeError):  # Needed before llvmlite 0.45, and refused since.
    llvm.initialize()
llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


def _host_features() -> str:
    try:
        return llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them everywhere; the processor's name then implies them.
        return ""


TRIPLE: str = llvm.get_process_triple()
CPU: str = llvm.get_host_cpu_name()
FEATURES = _host_features()

#: Floats in a vector. On NEON that is a pair of registers, of which it has as many as AVX2 has single ones.
LANES = 16 if "+avx512f" in FEATURES.split(",") else 8

CACHE_LINE_FLOATS = 16

#: The symbol that every compiled kernel exports.
ENTRY = "monodepth_zoo_worker"


def target_machine() -> llvm.TargetMachine:
    """A new code generator for this processor, with the relocation model that LLVM's JIT loader expects."""
    target = llvm.Target.from_triple(TRIPLE)
    reloc = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
    return target.create_target_machine(CPU, FEATURES, opt=3, reloc=reloc, codemodel="jitdefault", jit=True)


def round_up(count: int, multiple: int) -> int:
    """The least multiple of `multiple` that is at least `count`."""
    return (count + multiple - 1) // multiple * multiple
