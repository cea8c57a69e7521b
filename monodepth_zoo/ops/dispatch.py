"""Choose between an operator's reference and its kernels, and register the kernels with PyTorch."""

import contextlib
import functools
import importlib
import importlib.util
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _len_torch_dispatch_stack

_BACKENDS = ("auto", "reference", "cpu", "triton")
_DEVICE_BACKENDS = {"cpu": "cpu", "cuda": "triton"}
_PACKAGES = {"cpu": "numba", "triton": "triton"}
_LIBRARY = torch.library.Library("monodepth_zoo", "DEF")


def _is_installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except ImportError:
        return False


class _Choice(threading.local):
    def __init__(self) -> None:
        self.backend = "auto"


_INSTALLED = {backend: _is_installed(package) for backend, package in _PACKAGES.items()}
_choice = _Choice()


@contextlib.contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Force one implementation of every operator, in the calling thread.

    Args:
        name: "reference" for plain PyTorch, "cpu" for the Numba kernels, "triton" for the Triton kernels,
            or "auto", the default, to let the device decide. A backward pass runs on the backend of its
            forward pass, also outside the context.
    """
    if name not in _BACKENDS:
        raise ValueError(f"name must be one of {', '.join(_BACKENDS)}, got {name!r}")
    if name in _PACKAGES and not _INSTALLED[name]:
        raise ImportError(f"the {name!r} backend needs {_PACKAGES[name]}, which is not installed")
    previous, _choice.backend = _choice.backend, name
    try:
        yield
    finally:
        _choice.backend = previous


@functools.cache
def _notice_missing(package: str) -> None:
    warnings.warn(
        f"{package} is not installed, so monodepth_zoo runs its slower reference operators; "
        f"`pip install {package}` enables the kernels",
        stacklevel=2,
    )


def select_backend(first: Tensor) -> str:
    """The backend for an operator whose first argument is `first`."""
    if torch.compiler.is_exporting() or torch.jit.is_tracing():
        return "reference"
    if _choice.backend == "cpu" and first.device.type != "cpu":
        raise ValueError(f"the 'cpu' backend cannot take tensors on {first.device}")
    if _choice.backend != "auto":
        return _choice.backend
    backend = _DEVICE_BACKENDS.get(first.device.type)
    if backend is None or first.dtype == torch.float64:  # The kernels compute in float32.
        return "reference"
    if not _INSTALLED[backend]:
        if not torch.compiler.is_compiling():
            _notice_missing(_PACKAGES[backend])
        return "reference"
    return backend


def is_autocasting(tensor: Tensor) -> bool:
    """Whether autocast is on for the device of `tensor`."""
    return tensor.device.type != "meta" and torch.is_autocast_enabled(tensor.device.type)


@functools.cache
def _module(package: str, backend: str) -> Any:
    return importlib.import_module(f"{package}.{backend}")


def _is_traced(first: Tensor) -> bool:
    """Whether a compiler or tracer must see the operator. Else PyTorch's dispatcher is skipped, since on a
    small map it costs more than the kernel.
    """
    return torch.compiler.is_compiling() or type(first) is not Tensor or _len_torch_dispatch_stack() > 0


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operator: "Operator", options: list[int], backend: str, *tensors: Tensor) -> Any:
        ctx.operator, outputs = operator, operator._forward(list(tensors), options, backend)
        operator._save(ctx, (tensors, options, backend), outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return None, None, None, *ctx.operator._differentiate(ctx, list(grads))[0]


class Operator:
    """A differentiable function of some tensors and some integer options, with three implementations.

    The operator's package holds the modules `cpu` and `triton`, imported on first use. Each has
    `forward(*tensors, *options)`, which returns the outputs, and
    `backward(*output_grads, *tensors, *options)`, which returns the gradients of the differentiable tensors.
    Both receive contiguous tensors, and what they return is cast to the right dtype here. The outputs have
    the dtype of the first tensor.

    Args:
        package: The operator's package, whose last part names it under `torch.ops.monodepth_zoo`.
        reference: The specification, called like `forward` with float32 or float64 tensors.
        output_shapes: Called like `forward`; gives the shape of each output.
        constant_inputs: How many of the last tensors get no gradient.
        constant_outputs: How many of the last outputs carry no gradient.
    """

    def __init__(
        self,
        package: str,
        reference: Callable[..., Any],
        output_shapes: Callable[..., Sequence[Sequence[int]]],
        constant_inputs: int = 0,
        constant_outputs: int = 0,
    ) -> None:
        self._package, self._reference, self._output_shapes = package, reference, output_shapes
        self._constant_inputs, self._constant_outputs = constant_inputs, constant_outputs
        name = package.rpartition(".")[2]
        self._forward_op = self._define(name, "", self._forward, self._fake_forward)
        self._backward_op = self._define(
            f"{name}_backward", "Tensor[] grads, ", self._backward, self._fake_backward
        )
        torch.library.register_autograd(
            self._forward_op, self._differentiate, setup_context=self._save, lib=_LIBRARY
        )
        torch.library.register_autograd(self._backward_op, self._refuse_second_order, lib=_LIBRARY)

    def __call__(self, tensors: list[Tensor], options: list[int]) -> list[Tensor]:
        first = tensors[0]
        backend = select_backend(first)
        if backend != "reference":
            tensors = [tensor.contiguous() for tensor in tensors]
            if _is_traced(first):
                return self._forward_op(tensors, options, backend)
            if torch.is_grad_enabled():
                return list(_Eager.apply(self, options, backend, *tensors))
            return self._forward(tensors, options, backend)
        if is_autocasting(first):
            with torch.autocast(first.device.type, enabled=False):
                return self(tensors, options)
        dtype = torch.float64 if first.dtype == torch.float64 else torch.float32
        outputs = self._reference(*[tensor.to(dtype) for tensor in tensors], *options)
        return [output.to(first.dtype) for output in ([outputs] if isinstance(outputs, Tensor) else outputs)]

    @staticmethod
    def _define(name: str, leading: str, real: Callable[..., Any], fake: Callable[..., Any]) -> Any:
        _LIBRARY.define(f"{name}({leading}Tensor[] tensors, SymInt[] options, str backend) -> Tensor[]")
        _LIBRARY.impl(name, real, "CompositeExplicitAutograd")
        torch.library.register_fake(f"{_LIBRARY.ns}::{name}", fake, lib=_LIBRARY)
        return getattr(getattr(torch.ops, _LIBRARY.ns), name).default

    def _run(self, backend: str, function: str, tensors: list[Tensor], options: list[int]) -> list[Tensor]:
        kernel = getattr(_module(self._package, backend), function)
        if backend == "cpu":
            return kernel(*[tensor.float().contiguous() for tensor in tensors], *options)
        # Triton launches on the current device, wherever the tensors are.
        with torch.cuda.device_of(tensors[0]):
            return kernel(*[(t.float() if t.itemsize == 8 else t).contiguous() for t in tensors], *options)

    def _differentiable(self, tensors: list[Tensor]) -> list[Tensor]:
        return tensors[: len(tensors) - self._constant_inputs]

    def _forward(self, tensors: list[Tensor], options: list[int], backend: str) -> list[Tensor]:
        if not tensors[0].numel():
            return self._fake_forward(tensors, options, backend)
        outputs = self._run(backend, "forward", tensors, options)
        # Autograd would forbid changing an output in place if it were a view of a kernel's buffer.
        return [output.to(tensors[0].dtype).detach() for output in outputs]

    def _backward(
        self, grads: list[Tensor], tensors: list[Tensor], options: list[int], backend: str
    ) -> list[Tensor]:
        if not tensors[0].numel():
            return [grad.zero_() for grad in self._fake_backward(grads, tensors, options, backend)]
        results = self._run(backend, "backward", [*grads, *tensors], options)
        pairs = zip(results, self._differentiable(tensors), strict=True)
        return [result.to(tensor.dtype).contiguous() for result, tensor in pairs]

    def _fake_forward(self, tensors: list[Tensor], options: list[int], backend: str) -> list[Tensor]:
        return [tensors[0].new_empty(shape) for shape in self._output_shapes(*tensors, *options)]

    def _fake_backward(
        self, grads: list[Tensor], tensors: list[Tensor], options: list[int], backend: str
    ) -> list[Tensor]:
        return [tensor.new_empty(tensor.shape) for tensor in self._differentiable(tensors)]

    def _save(self, ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
        tensors, ctx.options, ctx.backend = inputs
        ctx.save_for_backward(*tensors)
        ctx.mark_non_differentiable(*output[len(output) - self._constant_outputs :])

    def _differentiate(self, ctx: Any, grads: list[Tensor]) -> tuple[Any, ...]:
        grads = grads[: len(grads) - self._constant_outputs]
        # The registered operator is what refuses a second derivative.
        backward = self._backward_op if _is_traced(grads[0]) or torch.is_grad_enabled() else self._backward
        results = backward(grads, list(ctx.saved_tensors), ctx.options, ctx.backend)
        return [*results, *[None] * self._constant_inputs], None if ctx.options else [], None

    @staticmethod
    def _refuse_second_order(ctx: Any, grads: list[Tensor]) -> None:
        raise RuntimeError('the kernels have no second derivative: use ops.use_backend("reference")')
