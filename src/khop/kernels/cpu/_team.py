"""Run a short kernel on PyTorch's OpenMP threads, which then never enter Python.

Handing the GIL to a thread takes longer than a kernel on a batch of small graphs. As in PyTorch's
operators, thread i takes the i-th share, so it finds the rows that it wrote last in its own cache.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import _dispatcher, types
from numba.core import cgutils
from numba.extending import intrinsic

from khop.kernels.cpu._jit import jit
from khop.kernels.cpu._memory import id_at, pointer
from khop.runtime import openmp

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_BYTES = ir.IntType(8).as_pointer()
_BODY = ir.FunctionType(ir.VoidType(), [_BYTES])
_PARALLEL = ir.FunctionType(ir.VoidType(), [_BODY.as_pointer(), _BYTES, _I32, _I32])
_QUERY = ir.FunctionType(_I32, [])
_addresses: dict[tuple[Any, bytes], int] = {}


def run_shares(kernel: Any, shares: int, count: int, indptr: Any, args: tuple[Any, ...]) -> None:
    """Run ``kernel(start, stop, *args)`` on even shares of ``count`` rows and of their entries.

    Args:
        indptr: The rows' bounds (count + 1,), or ``None`` if all rows cost the same.
    """
    key = kernel, _dispatcher.compute_fingerprint(args)
    if key not in _addresses:
        signature = (types.int64, types.int64, *map(numba.typeof, args))
        kernel.compile(signature)
        result = kernel.overloads[signature]
        assert result.signature.return_type == types.none
        _addresses[key] = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
    _launch(openmp.ENTRY_POINTS, _addresses[key], shares, count, pointer(indptr), args)


@jit
def _launch(entries: Any, kernel: int, shares: int, count: int, indptr: Any, args: Any) -> None:
    bounds, before = np.zeros(shares + 1, np.int64), id_at(indptr, 0)
    total = count + id_at(indptr, count) - before
    for share in range(1, shares + 1):
        low, high = bounds[share - 1], count
        while low < high:
            middle = (low + high) // 2
            if middle + id_at(indptr, middle) - before < total * share // shares:
                low = middle + 1
            else:
                high = middle
        bounds[share] = low
    _fork(entries, kernel, shares, bounds, args)


@intrinsic
def _fork(typing: Any, entries: Any, kernel: Any, shares: Any, bounds: Any, args: Any) -> Any:
    """Have the team call the kernel at an address, on each share between two ``bounds``."""
    kinds = (types.int64, types.int64, *args)

    def emit_body(context: Any, body: Any, packed: Any) -> None:
        builder = ir.IRBuilder(body.append_basic_block())
        values = builder.load(builder.bitcast(body.args[0], packed.as_pointer()))
        queries, address, count, cuts, own = cgutils.unpack_tuple(builder, values, 5)

        def ask(position: int) -> Any:
            query = builder.inttoptr(builder.extract_value(queries, position), _QUERY.as_pointer())
            return builder.sext(builder.call(query, []), _I64)

        kind = context.call_conv.get_function_type(types.none, kinds)
        function = builder.inttoptr(address, kind.as_pointer())
        first = context.make_array(bounds)(context, builder, cuts).data
        with cgutils.for_range_slice(builder, ask(1), count, ask(2)) as (share, _):
            start, stop = (builder.gep(first, [builder.add(share, _I64(at))]) for at in (0, 1))
            rest = cgutils.unpack_tuple(builder, own, len(args))
            arguments = [builder.load(start), builder.load(stop), *rest]
            context.call_conv.call_function(builder, function, types.none, kinds, arguments)
        builder.ret_void()

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        packed = cgutils.alloca_once_value(builder, cgutils.pack_struct(builder, values))
        body = ir.Function(builder.module, _BODY, builder.module.get_unique_name("share"))
        body.linkage = "internal"
        emit_body(context, body, packed.type.pointee)
        parallel = builder.inttoptr(builder.extract_value(values[0], 0), _PARALLEL.as_pointer())
        # No count of threads, so the team is that of PyTorch's operators.
        builder.call(parallel, [body, builder.bitcast(packed, _BYTES), _I32(0), _I32(0)])

    return types.void(entries, types.int64, types.int64, bounds, args), emit
