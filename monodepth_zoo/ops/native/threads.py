"""Run a native function on several threads.

PyTorch's OpenMP threads spin between operators, so a second pool would compete with them for the cores.
Kernels therefore run on those very threads, wherever PyTorch's OpenMP runtime can be reached.
"""

import ctypes
import functools
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

Worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

_IMPORTING_PROCESS = os.getpid()


def thread_count() -> int:
    """PyTorch's thread count, or 1 in a forked child, which inherits thread pools without their threads."""
    return torch.get_num_threads() if os.getpid() == _IMPORTING_PROCESS else 1


def run_on_threads(worker: Any, frame: int, threads: int) -> None:
    """Call `worker(frame)` once on each of up to `threads` threads, without the GIL, and wait for all."""
    if threads == 1:
        worker(frame)
    elif (parallel := _openmp_parallel()) is not None:
        parallel(worker, frame, threads, 0)
    else:
        helpers = [_pool().submit(worker, frame) for _ in range(threads - 1)]
        try:
            worker(frame)
        finally:
            for helper in helpers:
                if not helper.cancel():
                    helper.result()


@functools.cache
def _openmp_parallel() -> Any:
    try:
        # A lookup through this handle searches the libraries that PyTorch is linked to.
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    parallel.argtypes = [Worker, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    parallel.restype = None
    return parallel


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="monodepth_zoo")
