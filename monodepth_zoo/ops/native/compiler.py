"""Turn a Numba kernel into a self-contained object file."""

import inspect
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.core import types

from . import target
from .simd import FLOATS, INTEGERS, Floats, Integers

_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "boundscheck": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}
_TYPES = {int: types.int64, float: types.float32, Floats: FLOATS, Integers: INTEGERS}
_WORD = ir.IntType(64)


def subroutine(function: Callable[..., Any]) -> Any:
    """Make `function` callable from kernels. It is compiled once, for the types in its annotations."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    signature = _signature(function)

    # Numba would otherwise compile one copy for each set of constant arguments.
    @numba.extending.intrinsic
    def call(typing_context: Any, *arguments: Any) -> Any:
        dispatcher.compile(signature)
        compiled = dispatcher.overloads[signature]

        def generate(context: Any, builder: ir.IRBuilder, _: Any, packed: Any) -> Any:
            values = numba.core.cgutils.unpack_tuple(builder, packed[0])
            cast = [
                context.cast(builder, *triple) for triple in zip(values, arguments, signature, strict=True)
            ]
            context.add_linking_libs([compiled.library])
            return context.call_internal(builder, compiled.fndesc, compiled.signature, cast)

        return compiled.signature.return_type(types.StarArgTuple.from_types(arguments)), generate

    return call


def compile_kernel(kernel: Callable[..., None]) -> bytes:
    """The object file of `kernel`, which exports `target.ENTRY` and needs nothing from Numba to run."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        raise RuntimeError("the CPU kernels cannot be compiled while NUMBA_DISABLE_JIT is set")
    signature = _signature(kernel)
    dispatcher: Any = numba.njit(signature, **_OPTIONS)(kernel)
    module = llvm.parse_assembly(dispatcher.inspect_llvm(signature))
    worker = _worker(dispatcher.overloads[signature].fndesc.mangled_name, signature)
    worker.triple, worker.data_layout = module.triple, module.data_layout
    module.link_in(llvm.parse_assembly(str(worker)))
    module.verify()
    return target.target_machine().emit_object(module)


def _signature(function: Callable[..., Any]) -> tuple[types.Type, ...]:
    return tuple(
        _TYPES[parameter.annotation] for parameter in inspect.signature(function).parameters.values()
    )


def _worker(kernel_name: str, signature: tuple[types.Type, ...]) -> ir.Module:
    """`void ENTRY(int64 *frame)`, which each thread runs: it takes tasks until none is left.

    The frame holds the next task, the number of tasks, the next free scratch address, the bytes of scratch
    per thread, and then the kernel's own arguments, floats as the bits of a double.
    """
    module = ir.Module()
    worker = ir.Function(module, ir.FunctionType(ir.VoidType(), [_WORD.as_pointer()]), target.ENTRY)
    start, take, run, finish = (worker.append_basic_block() for _ in range(4))
    builder = ir.IRBuilder(start)
    slots = [builder.gep(worker.args[0], [_WORD(index)]) for index in range(len(signature) + 2)]
    next_task, tasks, next_scratch, scratch_bytes, *rest = slots

    def convert(word: ir.Value, kind: types.Type) -> ir.Value:
        if kind == types.float32:
            return builder.fptrunc(builder.bitcast(word, ir.DoubleType()), ir.FloatType())
        return word if kind == types.int64 else builder.inttoptr(word, _WORD.as_pointer())

    scratch = builder.atomic_rmw("add", next_scratch, builder.load(scratch_bytes), "monotonic")
    arguments = list(map(convert, [scratch, *map(builder.load, rest)], signature[1:]))
    # Numba's calling convention puts a result and an exception first. Kernels produce neither.
    unused = [builder.alloca(_WORD), builder.alloca(_WORD)]
    parameters = [value.type for value in (*unused, _WORD(0), *arguments)]
    kernel = ir.Function(module, ir.FunctionType(ir.IntType(32), parameters), kernel_name)
    builder.branch(take)
    builder.position_at_end(take)
    task = builder.atomic_rmw("add", next_task, _WORD(1), "monotonic")
    builder.cbranch(builder.icmp_signed("<", task, builder.load(tasks)), run, finish)
    builder.position_at_end(run)
    builder.call(kernel, [*unused, task, *arguments])
    builder.branch(take)
    builder.position_at_end(finish)
    builder.ret_void()
    return module
