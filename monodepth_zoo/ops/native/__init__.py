"""What the CPU kernels share: explicit vectors, compilation, the disk cache and threading.

A kernel is a Numba function `kernel(task, scratch, *arguments)`, returned by a builder in an operator's
`cpu_kernels.py`. Numba is imported only to compile it; later processes load its machine code from the cache.
"""
