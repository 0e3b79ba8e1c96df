"""Translations to ONNX that PyTorch lacks, or that ONNX Runtime would run slowly or wrongly.

ONNX Runtime's ScatterND reduces on several threads, which lose each other's terms. Its
ScatterElements is right, but finds the place of each single value.
"""

import math
from typing import Any

import torch
from onnxscript import ir
from onnxscript import opset18 as op
from torch import Tensor

# Narrower rows are scattered sooner than their edges are sorted.
_NARROWEST = 8
# A chunk is summed in the terms' own dtype, so its length bounds the rounding error.
_LONGEST_CHUNK = 128
_REDUCTIONS = {"sum": ("add", 0.0), "amax": ("max", -math.inf), "amin": ("min", math.inf)}
_LIBRARY = torch.library.Library("khop_onnx", "FRAGMENT")
_LIBRARY.define("reduce_rows(Tensor ids, Tensor terms, Tensor like, str how) -> Tensor")


@torch.library.register_fake("khop_onnx::reduce_rows", lib=_LIBRARY)
def _fake_rows(ids: Tensor, terms: Tensor, like: Tensor, how: str) -> Tensor:
    return terms.new_empty((like.shape[0], terms.shape[1]))


def reduce_rows(ids: Tensor, terms: Tensor, count: int, how: str) -> Tensor | None:
    """Stand in for ``composite``'s reduction of wide ``terms`` (E, ...) in a trace for ONNX."""
    width = math.prod(terms.shape[1:])
    if isinstance(width, torch.SymInt) or width < _NARROWEST:
        return None
    rows = torch.ops.khop_onnx.reduce_rows(ids.long(), terms.flatten(1), ids.new_zeros(count), how)
    return rows.unflatten(1, terms.shape[1:])


def _ints(*values: int) -> Any:
    return op.Constant(value_ints=list(values))


def _full(length: Any, value: Any) -> Any:
    return op.Expand(value, length)


def _chunks(ids: Any, count: Any) -> tuple[Any, Any]:
    """Deal the edges into C chunks of equal length, each for one of the ``count`` (1,) rows.

    Chunk r is the first of row r, and long rows have further ones at the end. Return the edges
    (C, K) of the chunks, padded with E, and the rows (C - count,) of the further ones.
    """
    zero, one, axis = _ints(0), _ints(1), op.Constant(value_int=0)
    edges = op.Shape(ids)
    twice_mean = op.Div(op.Add(edges, edges), op.Max(count, one))
    length = op.Min(op.Add(twice_mean, one), _ints(_LONGEST_CHUNK))
    rows, order = op.TopK(ids, edges, axis=0, largest=0, sorted=1)
    degrees = op.ScatterElements(_full(count, zero), ids, _full(edges, one), reduction="add")
    further = op.Div(op.Max(op.Sub(degrees, one), zero), length)
    steps = op.CumSum(_full(edges, one), axis, exclusive=1)
    ranks = op.Sub(steps, op.Gather(op.CumSum(degrees, axis, exclusive=1), rows))
    before = op.Add(op.Gather(op.CumSum(further, axis, exclusive=1), rows), op.Sub(count, one))
    chunks = op.Where(op.Less(ranks, length), rows, op.Add(before, op.Div(ranks, length)))
    total = op.Add(count, op.ReduceSum(op.Concat(further, zero, axis=0)))
    slots = op.Add(op.Mul(chunks, length), op.Mod(ranks, length))
    table = op.ScatterElements(_full(op.Mul(total, length), edges), slots, order)
    owners = op.ScatterElements(_full(total, zero), chunks, rows)
    table = op.Reshape(table, op.Concat(total, length, axis=0), allowzero=1)
    return table, op.Slice(owners, count, total)


def _reduce_rows(ids: Any, terms: Any, like: Any, how: str) -> Any:
    """Gather and reduce whole chunks of rows, which leaves only a few to scatter."""
    (reduction, neutral), count = _REDUCTIONS[how], op.Shape(like)
    table, owners = _chunks(ids, count)
    padding = op.CastLike(op.Constant(value_float=neutral), terms)
    padding = op.Expand(padding, _ints(1, terms.shape[1]))
    reduce = {"sum": op.ReduceSum, "amax": op.ReduceMax, "amin": op.ReduceMin}[how]
    parts = reduce(op.Gather(op.Concat(terms, padding, axis=0), table), _ints(1), keepdims=0)
    if how == "sum":
        parts = op.Cast(parts, to=ir.DataType.DOUBLE)
    first = op.Slice(parts, _ints(0), count)
    further = op.Slice(parts, count, op.Shape(parts, end=1))
    places = op.Expand(op.Unsqueeze(owners, _ints(1)), op.Shape(further))
    return op.CastLike(op.ScatterElements(first, places, further, reduction=reduction), terms)


def _stable_sort(self: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
    # Of equal values, TopK takes the earlier first.
    count = op.Gather(op.Shape(self), _ints(dim))
    return op.TopK(self, count, axis=dim, largest=descending, sorted=True)


def _index_add(self: Any, dim: int, index: Any, source: Any, alpha: float = 1) -> Any:
    rank = len(self.shape)
    others = [axis for axis in range(rank) if axis != dim % rank]
    index = op.Unsqueeze(index, _ints(*others)) if others else index
    if alpha != 1:
        source = op.Mul(source, op.CastLike(op.Constant(value_float=float(alpha)), source))
    places = op.Expand(index, op.Shape(source))
    return op.ScatterElements(self, places, source, axis=dim, reduction="add")


TRANSLATIONS: Any = {
    torch.ops.khop_onnx.reduce_rows.default: _reduce_rows,
    torch.ops.aten.sort.stable: _stable_sort,
    torch.ops.aten.index_add.default: _index_add,
}


def has_racing_scatter(graph: Any) -> bool:
    """Say whether ``graph`` reduces by ScatterND."""
    scatters = [node for node in graph if node.op_type == "ScatterND"]
    return any(node.attributes.get_string("reduction", "none") != "none" for node in scatters)
