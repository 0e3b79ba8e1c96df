"""Matrix products with one weight matrix per type, differentiable any number of times."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from khop import kernels
from khop.autograd.operators import FLOATS, autocast
from khop.errors import DGLError
from khop.kernels.dispatch import dispatched
from khop.kernels.reference import typed_matmul as reference
from khop.runtime.watchers import is_recording, is_transformed
from khop.structure import index_dtype
from khop.structure.ids import copied

_segment_matmul = dispatched(reference.segment_matmul)
_segment_outer = dispatched(reference.segment_outer)


class Segments(NamedTuple):
    """Rows grouped by type: type t owns ``rows[indptr[t]:indptr[t + 1]]``. Both are trusted."""

    indptr: Tensor
    rows: Tensor | None
    """A permutation of the rows, or ``None`` if they are in order already."""


Grouping = Segments | Tensor
"""Segments or, in a program that is being recorded, just each row's type (N,)."""


def grouped_by_type(types: Tensor, num_types: int) -> Grouping:
    """Group rows by their ``types`` (N,), which are in [0, num_types)."""
    if is_recording():
        return types
    ids = copied(types, index_dtype(num_types, types.shape[0]))
    indptr, _, rows = kernels.compress_edges(ids, ids, num_types)
    return Segments(indptr, rows)


def map_by_type(types: Tensor, x: Tensor, maps: Iterable[Callable[[Tensor], Tensor]]) -> Tensor:
    """Apply to each row of ``x`` (N, I) the map of its type (N,), without reading any value."""
    ids, parts = [], []
    for kind, function in enumerate(maps):
        ids.append((types == kind).nonzero()[:, 0])
        parts.append(function(x.index_select(0, ids[-1])))
    order = torch.cat(ids)
    steps = torch.arange(order.shape[0], device=x.device)
    return torch.cat(parts).index_select(0, order.new_zeros(x.shape[0]).scatter(0, order, steps))


def typed_matmul(segments: Grouping, x: Tensor, weights: Tensor) -> Tensor:
    """Multiply each row of ``x`` (N, B * I) by the matrix of its type, giving (N, B * O).

    ``weights`` (T, B, I, O) holds the B diagonal blocks of each matrix. The caller checks shapes.
    """
    x, weights = autocast(x), autocast(weights)
    if x.dtype != weights.dtype or x.dtype not in FLOATS or x.device != weights.device:
        raise DGLError(
            "The rows and the weights must share a floating dtype and a device, but are "
            f"{x.dtype} on {x.device} and {weights.dtype} on {weights.device}."
        )
    if isinstance(segments, Segments):
        return _multiply(segments, x, weights)
    count, blocks, depth, width = weights.shape
    if blocks != 1:
        diagonal = torch.eye(blocks, dtype=x.dtype, device=x.device)
        weights = weights[:, :, :, None] * diagonal[:, None, :, None]
    matrices = weights.reshape(count, blocks * depth, blocks * width).unbind()
    return map_by_type(segments, x, [functools.partial(torch.mm, mat2=each) for each in matrices])


def _multiply(segments: Segments, x: Tensor, weights: Tensor) -> Tensor:
    if not is_transformed(x, weights):
        return _Multiply.apply(segments, x, weights)
    count, blocks, depth, width = weights.shape
    parts = _split(segments, x, blocks, depth)
    empty = x.new_empty((blocks, 0, width))
    out = torch.cat([empty, *[parts[t] @ weights[t] for t in range(count)]], 1)
    out = out.transpose(0, 1).reshape(x.shape[0], blocks * width)
    return out if segments.rows is None else out.index_select(0, segments.rows.argsort())


def _sum_outer(segments: Segments, x: Tensor, y: Tensor, shape: torch.Size) -> Tensor:
    if not is_transformed(x, y):
        return _SumOuter.apply(segments, x, y, shape)
    _, blocks, depth, width = shape
    pairs = zip(_split(segments, x, blocks, depth), _split(segments, y, blocks, width), strict=True)
    return torch.stack([left.transpose(1, 2).bmm(right) for left, right in pairs])


def _split(segments: Segments, x: Tensor, blocks: int, width: int) -> tuple[Tensor, ...]:
    """Return each type's rows of ``x`` (N, B * W) as (B, n, W)."""
    ordered = x if segments.rows is None else x.index_select(0, segments.rows.long())
    by_block = ordered.reshape(x.shape[0], blocks, width).transpose(0, 1)
    # Not `tolist`, which PyTorch 2.6 refuses under torch.func.
    return by_block.split_with_sizes([int(size) for size in segments.indptr.diff()], 1)


def _in_blocks(x: Tensor, blocks: int, width: int) -> Tensor:
    return x.contiguous().view(x.shape[0], blocks, width)


class _Multiply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, segments: Segments, x: Tensor, weights: Tensor) -> Tensor:
        _, blocks, depth, width = ctx.shape = weights.shape
        ctx.segments = segments
        ctx.save_for_backward(x if ctx.needs_input_grad[2] else None, weights)
        out = _segment_matmul(*segments, _in_blocks(x, blocks, depth), weights.contiguous())
        # Not a view, which could not be changed in place.
        return out.resize_(x.shape[0], blocks * width)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, weights = ctx.saved_tensors
        _, for_x, for_weights = ctx.needs_input_grad
        return (
            None,
            _multiply(ctx.segments, grad, weights.transpose(2, 3)) if for_x else None,
            _sum_outer(ctx.segments, x, grad, ctx.shape) if for_weights else None,
        )


class _SumOuter(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, segments: Segments, x: Tensor, y: Tensor, shape: torch.Size) -> Tensor:
        _, blocks, depth, width = shape
        ctx.segments = segments
        ctx.save_for_backward(x, y)
        return _segment_outer(*segments, _in_blocks(x, blocks, depth), _in_blocks(y, blocks, width))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, y = ctx.saved_tensors
        _, for_x, for_y, _ = ctx.needs_input_grad
        return (
            None,
            _multiply(ctx.segments, y, grad.transpose(2, 3)) if for_x else None,
            _multiply(ctx.segments, x, grad) if for_y else None,
            None,
        )
