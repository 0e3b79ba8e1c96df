"""Short vectors that live in registers, and their way to and from memory.

A kernel works on a row in tiles of ``lanes`` elements, a compile-time power of two that
``tile_lanes`` chooses; LLVM spreads a tile over as many registers as it takes. Wherever ``lanes``
is asked for, a vector with that many may stand in, which is how an ``inline`` helper gets it.
``count`` is how many lanes are real, and may be above ``lanes`` or below 1. ``_lanes`` has the
arithmetic::

    total = zeros(x, lanes)
    for p in range(first, last):
        total = fma(load(x, get(indices, p) * width + column, count, lanes), get(w, p), total)
    store(out, row * width + column, count, total)
"""

from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from khop.kernels.cpu._halves import constant, narrow, widen
from khop.kernels.cpu._memory import LINE_BYTES, element_type, emit_address, emit_call, value_type
from khop.kernels.cpu._target import HAS_MASKS, HAS_WORD_MASKS, MOST_TILE_BYTES

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_PAGE_BYTES = 4096
_CACHE_BYTES = 32 << 20


def tile_lanes(width: int, dtype: torch.dtype, most_bytes: int = MOST_TILE_BYTES) -> int:
    """Choose the lanes for rows of ``width`` values: 1, 2, 4 or 8 cache lines of sums."""
    size = 8 if dtype == torch.float64 else 4
    return min(max(1 << (width * size - 1).bit_length(), LINE_BYTES), most_bytes) // size


class Vector(types.Type):
    """The Numba type of ``lanes`` numbers or booleans."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


def lane_count(lanes: Any) -> int:
    """Return the number that the type of a constant, or of a vector, stands for."""
    if isinstance(lanes, Vector):
        return lanes.lanes
    if not isinstance(lanes, types.IntegerLiteral):
        raise TypeError("The number of lanes must be a compile-time constant.")
    return lanes.literal_value


def emit_shuffle(builder: Any, first: Any, order: Any, second: Any = None) -> Any:
    """Emit the lanes that ``order`` names, counting through ``first`` and then ``second``."""
    picks = [_I32(lane) for lane in order]
    mask = ir.Constant(ir.VectorType(_I32, len(picks)), picks)
    return builder.shuffle_vector(first, first if second is None else second, mask)


def emit_splat(builder: Any, scalar: Any, lanes: int) -> Any:
    """Emit a vector with ``scalar`` in each lane."""
    blank = ir.Constant(ir.VectorType(scalar.type, lanes), None)
    return emit_shuffle(builder, builder.insert_element(blank, scalar, _I32(0)), [0] * lanes)


def mangled(vector: Any) -> str:
    """Return how the names of LLVM's intrinsics spell a vector type."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _emit_clamped(builder: Any, count: Any, lanes: int) -> Any:
    least = emit_call(builder, "llvm.smin.i64", _I64, count, _I64(lanes))
    return emit_call(builder, "llvm.smax.i64", _I64, least, _I64(0))


def emit_mask(builder: Any, count: Any, lanes: int) -> Any:
    """Emit a vector that is true in its first ``count`` lanes."""
    numbers = ir.Constant(ir.VectorType(_I32, lanes), [_I32(lane) for lane in range(lanes)])
    bound = builder.trunc(_emit_clamped(builder, count, lanes), _I32)
    return builder.icmp_signed("<", numbers, emit_splat(builder, bound, lanes))


def _is_maskable(lanes: int, size: int) -> bool:
    return HAS_MASKS or (HAS_WORD_MASKS and size >= 4 and lanes * size <= 2 * LINE_BYTES)


def _emit_load(builder: Any, address: Any, count: Any, lanes: int, size: int) -> Any:
    kind = ir.VectorType(address.type.pointee, lanes)
    whole, blank = builder.bitcast(address, kind.as_pointer()), ir.Constant(kind, None)
    mask = emit_mask(builder, count, lanes)
    if _is_maskable(lanes, size):
        name = f"llvm.masked.load.{mangled(kind)}.p0"
        return emit_call(builder, name, kind, whole, _I32(size), mask, blank)
    # LLVM would branch on each lane. Reading too far is harmless within the first lane's page.
    offset = builder.and_(builder.ptrtoint(address, _I64), _I64(_PAGE_BYTES - 1))
    in_page = builder.icmp_signed("<=", offset, _I64(_PAGE_BYTES - lanes * size))
    in_page = builder.and_(in_page, builder.icmp_signed(">", count, _I64(0)))
    is_safe = builder.or_(in_page, builder.icmp_signed(">=", count, _I64(lanes)))
    source, spare = cgutils.alloca_once_value(builder, whole), cgutils.alloca_once(builder, kind)
    with builder.if_then(builder.not_(is_safe), likely=False):
        cgutils.raw_memcpy(builder, spare, address, _emit_clamped(builder, count, lanes), size)
        builder.store(spare, source)
    return builder.select(mask, builder.load(builder.load(source), align=size), blank)


def _emit_store(builder: Any, address: Any, count: Any, vector: Any, size: int) -> None:
    kind, lanes = vector.type, vector.type.count
    whole = builder.bitcast(address, kind.as_pointer())
    if _is_maskable(lanes, size):
        name, mask = f"llvm.masked.store.{mangled(kind)}.p0", emit_mask(builder, count, lanes)
        emit_call(builder, name, ir.VoidType(), vector, whole, _I32(size), mask)
        return
    with builder.if_else(builder.icmp_signed(">=", count, _I64(lanes))) as (full, partial):
        with full:
            builder.store(vector, whole, align=size)
        with partial:
            spare = cgutils.alloca_once_value(builder, vector)
            cgutils.raw_memcpy(builder, address, spare, _emit_clamped(builder, count, lanes), size)


@intrinsic(prefer_literal=True)
def load(typing: Any, memory: Any, index: Any, count: Any, lanes: Any) -> Any:
    """Return ``memory[index : index + count]``, widened, with 0 in the other lanes."""
    result, stored = Vector(value_type(memory), lane_count(lanes)), element_type(memory)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = emit_address(context, builder, signature.args, args)
        vector = _emit_load(builder, address, args[2], result.lanes, stored.bitwidth // 8)
        return widen(builder, vector, stored)

    return result(memory, types.int64, types.int64, lanes), emit


@intrinsic
def store(typing: Any, memory: Any, index: Any, count: Any, vector: Any) -> Any:
    """Write the first ``count`` lanes of ``vector``, rounded, to ``memory[index:]``."""
    stored = element_type(memory)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = emit_address(context, builder, signature.args, args)
        narrowed = narrow(builder, args[3], stored)
        _emit_store(builder, address, args[2], narrowed, stored.bitwidth // 8)

    if vector.dtype != value_type(memory):
        return None
    return types.void(memory, types.int64, types.int64, vector), emit


def is_worth_streaming(out: torch.Tensor, width: int, lanes: int) -> bool:
    """Say whether ``stream`` can write a new tensor's rows, and no cache would keep them anyway."""
    return out.nbytes > _CACHE_BYTES and width % lanes == 0


@intrinsic
def stream(typing: Any, memory: Any, index: Any, vector: Any) -> Any:
    """Store a whole, aligned vector past the caches. Retaking the GIL makes it visible."""
    stored = element_type(memory)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        narrowed = narrow(builder, args[2], stored)
        address = emit_address(context, builder, signature.args, args)
        alignment = min(vector.lanes * stored.bitwidth // 8, LINE_BYTES)
        write = builder.store(
            narrowed, builder.bitcast(address, narrowed.type.as_pointer()), alignment
        )
        write.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))

    return types.void(memory, types.int64, vector), emit


@intrinsic
def num_lanes(typing: Any, vector: Any) -> Any:
    """Return the number of lanes."""
    return types.int64(vector), lambda *_: _I64(vector.lanes)


@intrinsic(prefer_literal=True)
def zeros(typing: Any, memory: Any, lanes: Any) -> Any:
    """Return zeros of the type that ``load`` gives for ``memory``."""
    result = Vector(value_type(memory), lane_count(lanes))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return constant(context.get_value_type(result), 0)

    return result(memory, lanes), emit


@intrinsic
def full_like(typing: Any, vector: Any, value: Any) -> Any:
    """Return a vector of the same type with the number ``value`` in each lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scalar = context.cast(builder, args[1], value, vector.dtype)
        return emit_splat(builder, scalar, vector.lanes)

    return vector(vector, value), emit


@intrinsic(prefer_literal=True)
def first_lanes(typing: Any, count: Any, lanes: Any) -> Any:
    """Return booleans that are true in the first ``count`` lanes."""
    result = Vector(types.boolean, lane_count(lanes))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_mask(builder, args[0], result.lanes)

    return result(types.int64, lanes), emit
