"""Inputs for each operator, and ways to run it on each backend."""

import contextlib
import functools
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from unittest import mock

import pytest
import torch

from monodepth_zoo import ops

HAS_GPU = torch.cuda.is_available()
needs_triton = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="needs Triton")
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="Triton's interpreter has no working bfloat16")

KERNELS = ["cpu", pytest.param("triton", marks=needs_triton)]
BACKENDS = ["reference", *KERNELS]
HALF_PRECISION = [
    pytest.param("cpu", torch.float16, id="cpu-fp16"),
    pytest.param("cpu", torch.bfloat16, id="cpu-bf16"),
    pytest.param("triton", torch.float16, id="triton-fp16", marks=needs_triton),
    pytest.param("triton", torch.bfloat16, id="triton-bf16", marks=[needs_triton, needs_gpu]),
]
TOLERANCES = {torch.float32: 3e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


@dataclass
class Case:
    """`function(*tensors)` returns a tuple of outputs, and is differentiable in every tensor."""

    function: Callable
    tensors: list

    def to(self, dtype):
        return Case(self.function, [tensor.to(dtype) for tensor in self.tensors])


def normal(seed):
    generator = torch.Generator().manual_seed(seed)
    return lambda *shape: torch.randn(shape, generator=generator)


def attention_case(batch=2, height=9, width=10, heads=2, dim=8, window=7, shift=3):
    randn = normal(0)
    tensors = [randn(batch, height, width, 3, heads, dim), randn(heads, window**2, window**2)]
    return Case(lambda qkv, bias: (ops.window_attention(qkv, bias, window, shift),), tensors)


def scan_case(batch=2, height=5, width=9, channels=64, states=1):
    randn, pixels = normal(1), (batch, height, width)
    x, dt, A = (
        randn(*pixels, channels),
        2 * randn(*pixels, 4, channels) - 3,
        -randn(4, channels, states).exp(),
    )
    tensors = [x, dt, A, randn(*pixels, 4, states), randn(*pixels, 4, states), randn(channels)]
    return Case(lambda *tensors: (ops.selective_scan(*tensors),), tensors)


def sweep_geometry(batch, size, source_sizes, planes, dense):
    """Projections and depths that leave some cells outside each source and some behind it."""
    randn = normal(2)
    noise = torch.tensor([[0.05, 0.05, 0.5, 3], [0.05, 0.05, 0.5, 3], [0.005, 0.005, 0.02, 0.5]])
    projections = torch.eye(3, 4) + noise * randn(batch, len(source_sizes), 3, 4)
    for view, (height, width) in enumerate(source_sizes):
        projections[:, view] *= torch.tensor([[width / size[1]], [height / size[0]], [1]])
    depths = torch.logspace(1.3, -0.5, planes) * (1 + 0.1 * randn(batch, 1))
    return projections, depths[..., None, None] * (1 + 0.1 * randn(batch, planes, *size)) if dense else depths


def sweep_case(
    batch=2, size=(7, 11), source_sizes=((7, 11), (9, 6)), channels=8, groups=4, planes=3, dense=False
):
    randn = normal(3)
    projections, depths = sweep_geometry(batch, size, source_sizes, planes, dense)

    def function(target, *sources):
        return tuple(
            ops.plane_sweep(target, sources, projections.to(target.device), depths.to(target.device), groups)
        )

    return Case(function, [randn(batch, *shape, channels) for shape in (size, *source_sizes)])


CASES = [attention_case, scan_case, sweep_case]


@contextlib.contextmanager
def poisoned_buffers():
    """Fill every fresh buffer with NaN, so that whatever a kernel fails to write shows."""
    before = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        assert torch.empty(3).isnan().all()
        yield
    finally:
        torch.use_deterministic_algorithms(before[0], warn_only=before[1])


def triton_interpreter():
    """What TRITON_INTERPRET=1 does, but also where another test has imported Triton already."""
    from triton.runtime.interpreter import InterpretedFunction
    from triton.runtime.jit import JITFunction

    interpreted, prepared = functools.cache(InterpretedFunction), set()

    def launch(self, *args, **kwargs):
        prepared.clear()
        return interpreted(self.fn).run(*args, **kwargs)

    def call(self, *args, **kwargs):
        # Each call patches the language for the callee's module, which is slow and needed once per launch.
        function = interpreted(self.fn).rewrite() if self.fn.__module__ in prepared else interpreted(self.fn)
        prepared.add(self.fn.__module__)
        return function(*args, **kwargs)

    return mock.patch.multiple(JITFunction, run=launch, __call__=call)


def differentiate(case, device="cpu", backward=True):
    """The outputs, then the gradient of every tensor for seeded output gradients."""
    tensors = [tensor.detach().to(device).requires_grad_(backward) for tensor in case.tensors]
    results = list(case.function(*tensors))
    if backward:
        outputs = [output for output in results if output.requires_grad]
        # Rounded so that every dtype holds them exactly.
        grads = [((normal(4)(*output.shape) * 16).round() / 16).to(output) for output in outputs]
        results += torch.autograd.grad(outputs, tensors, grads)
    return [result.detach().cpu() for result in results]


def run(backend, case, backward=True):
    """`differentiate` on one backend. Triton runs on the GPU if there is one, else in its interpreter."""
    interpreted = backend == "triton" and not HAS_GPU
    with (
        ops.use_backend(backend),
        poisoned_buffers(),
        triton_interpreter() if interpreted else contextlib.nullcontext(),
    ):
        return differentiate(case, "cuda" if backend == "triton" and HAS_GPU else "cpu", backward)


def assert_all_close(actual, expected, tolerance=TOLERANCES[torch.float32]):
    """Each tensor is within `tolerance` of its partner, relative to the partner's largest value."""
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        atol = tolerance * max(theirs.abs().max().item(), 0.1)
        torch.testing.assert_close(
            ours.double(), theirs.double(), rtol=0, atol=atol, msg=lambda text, i=index: f"result {i}: {text}"
        )


def assert_matches_reference(backend, case, dtype=torch.float32, backward=True):
    """Outputs and gradients in `dtype` agree with the reference's in float64."""
    case = case.to(dtype)
    actual = run(backend, case, backward)
    assert all(result.dtype == dtype for result in actual)
    assert_all_close(actual, run("reference", case.to(torch.float64), backward), TOLERANCES[dtype])
