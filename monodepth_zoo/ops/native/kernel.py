"""Load a CPU kernel, compiling it if need be, and launch it on tensors."""

import ctypes
import functools
import hashlib
import importlib
import mmap
import struct
import sys
import threading
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import torch
from torch import Tensor

from . import cache, target
from .threads import Worker, run_on_threads, thread_count

_OPS_PACKAGE = __name__.rsplit(".", 2)[0]
_FRESH_BYTES = 16 << 20
_loading = threading.Lock()


class Kernel:
    """Machine code for `kernel(task, scratch, *arguments)`."""

    def __init__(self, code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self._worker = Worker(self._engine.get_function_address(target.ENTRY))

    def __call__(
        self, tasks: int, scratch_floats: int, *arguments: Tensor | int | float, phases: int = 1
    ) -> None:
        """Run tasks 0 to `tasks - 1` in any order, giving each thread `scratch_floats` of aligned scratch.

        Tensors arrive as pointers to their first element. No two tasks may write to the same place, which
        makes the result independent of the number of threads. `phases` such sets run one after another, with
        their tasks numbered on.
        """
        threads = thread_count() if tasks > 1 else 1
        row = target.round_up(scratch_floats, target.CACHE_LINE_FLOATS)
        scratch = torch.empty(threads, row, dtype=torch.float32, device="cpu")
        frame = (ctypes.c_int64 * (4 + len(arguments)))(
            0, 0, 0, row * scratch.itemsize, *map(_word, arguments)
        )
        for phase in range(phases):
            frame[:3] = [phase * tasks, (phase + 1) * tasks, scratch.data_ptr()]
            run_on_threads(self._worker, ctypes.addressof(frame), threads)


def _word(argument: Tensor | int | float) -> int:
    if isinstance(argument, Tensor):
        _prefer_huge_pages(argument)
        return argument.data_ptr()
    return struct.unpack("q", struct.pack("d", argument))[0] if isinstance(argument, float) else argument


def _prefer_huge_pages(tensor: Tensor) -> None:
    """A large buffer is fresh from the system on every call, and small pages cost more than the kernel."""
    if sys.platform == "linux" and tensor.nbytes >= _FRESH_BYTES:
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        start, size = ctypes.c_void_p(tensor.data_ptr() + skipped), ctypes.c_size_t(tensor.nbytes - skipped)
        ctypes.CDLL(None).madvise(start, size, mmap.MADV_HUGEPAGE)


def load_kernel(operator: str, builder: str, *constants: int) -> Kernel:
    """The kernel that `builder(*constants)` returns, from the `cpu_kernels` module of `operator`."""
    with _loading:
        return _load(operator, builder, constants)


@functools.cache
def _load(operator: str, builder: str, constants: tuple[int, ...]) -> Kernel:
    name = "-".join([operator, builder, *map(str, constants), _fingerprint(operator)])
    code = cache.read(name)
    if code is None:
        print(f"monodepth_zoo: compiling a CPU kernel for first use: {operator} {builder}", file=sys.stderr)
        from .compiler import compile_kernel

        kernels = importlib.import_module(f"{_OPS_PACKAGE}.{operator}.cpu_kernels")
        code = compile_kernel(getattr(kernels, builder)(*constants))
        if not cache.write(name, code):
            print(
                "monodepth_zoo: could not cache it; set NUMBA_CACHE_DIR to a writable folder", file=sys.stderr
            )
    return Kernel(code)


def _fingerprint(operator: str) -> str:
    """A hash of everything that the machine code depends on."""
    native = Path(__file__).parent
    facts = (llvmlite.__version__, target.TRIPLE, target.CPU, target.FEATURES, target.LANES)
    digest = hashlib.sha256(repr(facts).encode())
    for source in sorted([*native.glob("*.py"), *(native.parent / operator).glob("*.py")]):
        if source.stem not in ("__init__", "reference", "triton"):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:24]
