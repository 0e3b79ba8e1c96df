"""How kernels reach a tensor's memory, as a flat run of elements.

A launcher passes ``pointer(tensor)``, and the kernel uses ``get`` and ``put``. That is quicker to
call and to compile than a NumPy array, and ``None`` needs no specialisation of its own. The
launcher must keep the tensor alive. ``array(tensor)`` is there for kernels that want shapes or
slices; every function here and in ``_vector`` takes a contiguous array in place of a pointer.

Numba has no half floats, so they travel as 16-bit integers. They are widened to float32 when read
and rounded to nearest even when written.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from khop.kernels.cpu._halves import BFLOAT16, FLOAT16, narrow, widen
from khop.kernels.cpu._target import IS_INTEL

LINE_BYTES = 64
# On Intel's processors, a stop in the second-level cache costs a sixth of the bandwidth.
_SPAN_LEVEL = 1 if IS_INTEL else 2
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_BYTE_POINTER = ir.IntType(8).as_pointer()
_HALVES = {torch.float16: torch.int16, torch.bfloat16: torch.uint16}
# Numba learns the element type from a sample.
_SAMPLES = {
    torch.float32: np.float32(0),
    torch.float64: np.float64(0),
    torch.float16: np.int16(0),
    torch.bfloat16: np.uint16(0),
    torch.int32: np.int32(0),
    torch.int64: np.int64(0),
    torch.uint8: np.uint8(0),
    torch.bool: np.uint8(0),
}


def pointer(tensor: Tensor | None, dtype: torch.dtype = torch.int32) -> tuple[int, Any]:
    """Return a kernel's handle on a contiguous tensor; ``None`` gives a null one of ``dtype``."""
    if tensor is None:
        return 0, _SAMPLES[dtype]
    return tensor.data_ptr(), _SAMPLES[tensor.dtype]


def array(tensor: Tensor) -> np.ndarray:
    """Return a NumPy view of ``tensor``, whose storage can then no longer grow."""
    if tensor.dtype in _HALVES:
        tensor = tensor.view(_HALVES[tensor.dtype])
    return (tensor.detach() if tensor.requires_grad else tensor).numpy()


def element_type(memory: Any) -> Any:
    """Return the Numba type that a pointer or an array stores."""
    return memory.dtype if isinstance(memory, types.Array) else memory[1]


def value_type(memory: Any) -> Any:
    """Return the Numba type that the elements of a pointer or an array are computed in."""
    stored = element_type(memory)
    return types.float32 if stored in (FLOAT16, BFLOAT16) else stored


def emit_address(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """Emit the address of an element, given the types and values of (memory, index, ...)."""
    if isinstance(kinds[0], types.Array):
        base = context.make_array(kinds[0])(context, builder, values[0]).data
    else:
        element = context.get_data_type(element_type(kinds[0]))
        base = builder.inttoptr(builder.extract_value(values[0], 0), element.as_pointer())
    return builder.gep(base, [context.cast(builder, values[1], kinds[1], types.int64)])


def emit_call(builder: Any, name: str, result: Any, *args: Any, **options: Any) -> Any:
    """Emit a call of the LLVM intrinsic ``name``."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, args, **options)


@intrinsic
def get(typing: Any, memory: Any, index: Any) -> Any:
    """Return ``memory[index]``: a float32 for the halves, and an int64 for any integer."""
    loaded = value_type(memory)
    result = types.int64 if isinstance(loaded, types.Integer) else loaded

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = builder.load(emit_address(context, builder, signature.args, args))
        return context.cast(builder, widen(builder, stored, element_type(memory)), loaded, result)

    return result(memory, index), emit


@intrinsic
def put(typing: Any, memory: Any, index: Any, value: Any) -> Any:
    """Set ``memory[index]`` to ``value``, converted."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        wide = context.cast(builder, args[2], value, value_type(memory))
        address = emit_address(context, builder, signature.args, args)
        builder.store(narrow(builder, wide, element_type(memory)), address)

    return types.void(memory, index, value), emit


@intrinsic
def is_given(typing: Any, memory: Any) -> Any:
    """Say whether a pointer is not null. That of an empty tensor may be null too."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = emit_address(context, builder, (memory, types.int64), (args[0], _I64(0)))
        return cgutils.is_not_null(builder, address)

    return types.boolean(memory), emit


@intrinsic
def id_at(typing: Any, ids: Any, position: Any) -> Any:
    """Return ``ids[position]`` as an int64, or ``position`` itself if the pointer is null."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = cgutils.alloca_once_value(builder, args[1])
        base = emit_address(context, builder, signature.args, (args[0], _I64(0)))
        with builder.if_then(cgutils.is_not_null(builder, base)):
            stored = builder.load(builder.gep(base, [args[1]]))
            builder.store(context.cast(builder, stored, element_type(ids), types.int64), result)
        return builder.load(result)

    return types.int64(ids, types.int64), emit


@intrinsic
def keep_rolled(typing: Any) -> Any:
    """Do nothing, in a way that keeps LLVM from unrolling the loop.

    An unrolled loop over a short row has two ends to mispredict, and takes longer to compile.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.void(), emit


def _emit_prefetch(builder: Any, address: Any, level: int = 2) -> None:
    # On AMD's processors the second-level cache can wait for many more lines than the first.
    options = (_I32(0), _I32(4 - level), _I32(1))  # for reading, the locality, of data
    byte = builder.bitcast(address, _BYTE_POINTER)
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), byte, *options)


@intrinsic
def prefetch(typing: Any, memory: Any, index: Any) -> Any:
    """Start loading the cache line of ``memory[index]``. Any index is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _emit_prefetch(builder, emit_address(context, builder, signature.args, args))

    return types.void(memory, index), emit


@intrinsic
def prefetch_span(typing: Any, memory: Any, index: Any, count: Any) -> Any:
    """Start loading the cache lines of ``memory[index : index + count]``. Any span is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first = builder.bitcast(emit_address(context, builder, signature.args, args), _BYTE_POINTER)
        size = builder.mul(args[2], _I64(element_type(memory).bitwidth // 8))
        # The number of steps must not depend on the alignment, or the loop is mispredicted.
        with cgutils.for_range_slice(builder, _I64(0), size, _I64(LINE_BYTES)) as (offset, _):
            _emit_prefetch(builder, builder.gep(first, [offset]), _SPAN_LEVEL)
        _emit_prefetch(builder, builder.gep(first, [builder.sub(size, _I64(1))]), _SPAN_LEVEL)

    return types.void(memory, index, types.int64), emit


@intrinsic
def copy_span(typing: Any, target: Any, at: Any, source: Any, index: Any, count: Any) -> Any:
    """Copy ``source[index : index + count]`` to ``target[at:]``, which has the same dtype."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to = emit_address(context, builder, signature.args[:2], args[:2])
        origin = emit_address(context, builder, signature.args[2:], args[2:])
        cgutils.raw_memcpy(builder, to, origin, args[4], element_type(source).bitwidth // 8)

    if element_type(target) != element_type(source):
        return None
    return types.void(target, at, source, index, types.int64), emit
