"""The operators that take ``g._graph`` in place of a graph, as users' autograd functions do."""

from typing import Any

import torch
from torch import Tensor

from dgl._legacy.graph_index import HeteroGraphIndex
from khop import ops
from khop.core.names import ALL

__all__ = ["edge_softmax", "gsddmm", "gspmm"]


def gspmm(gidx: HeteroGraphIndex, op: str, reduce_op: str, lhs_data: Any, rhs_data: Any) -> Tensor:
    """Return ``ops.gspmm`` (num_dst, ...) on a structure."""
    return ops.gspmm(gidx.bare, op, reduce_op, lhs_data, rhs_data)


def gsddmm(
    gidx: HeteroGraphIndex,
    op: str,
    lhs_data: Any,
    rhs_data: Any,
    lhs_target: str = "u",
    rhs_target: str = "v",
) -> Tensor:
    """Return ``ops.gsddmm`` (E, ...) on a structure."""
    return ops.gsddmm(gidx.bare, op, lhs_data, rhs_data, lhs_target, rhs_target)


def edge_softmax(
    gidx: HeteroGraphIndex, logits: Tensor, eids: Any = ALL, norm_by: str = "dst"
) -> Tensor:
    """Return ``ops.edge_softmax`` (E, ...) on a structure."""
    return ops.edge_softmax(gidx.bare, logits, eids, norm_by)


@torch.no_grad()
def plain_gsddmm(
    gidx: HeteroGraphIndex,
    op: str,
    lhs: Any,
    rhs: Any,
    lhs_target: str = "u",
    rhs_target: str = "v",
) -> Tensor:
    """Return ``gsddmm`` (E, ...) outside autograd."""
    return gsddmm(gidx, op, lhs, rhs, lhs_target, rhs_target).detach()


@torch.no_grad()
def plain_gspmm(
    gidx: HeteroGraphIndex, op: str, reduce_op: str, u: Any, e: Any
) -> tuple[Tensor, tuple[Tensor | None, Tensor | None]]:
    """Return ``gspmm`` (num_dst, ...) outside autograd, and what won each max or min.

    That is the source and the edge, each shaped like the result and 0 without an in-edge. Either
    is ``None`` if ``op`` does not read it, and both are for a sum.
    """
    result = gspmm(gidx, op, reduce_op, u, e)
    if reduce_op not in ("max", "min"):
        return result, (None, None)
    src, dst, eids = gidx.edges(0)
    count, column = len(eids), (-1, *[1] * (result.ndim - 1))
    # As in the kernels, so that the winner's message equals the result to the last bit.
    same_op, operand = {"sub": ("add", torch.neg), "div": ("mul", torch.reciprocal)}.get(
        op, (op, lambda values: values)
    )
    messages = gsddmm(gidx, same_op, u, operand(e), "u", "e")
    winners = eids.view(column).where(messages == result[dst], count)
    edge = torch.full_like(result, count, dtype=eids.dtype)
    edge.scatter_reduce_(0, dst.long().view(column).expand_as(winners), winners, "amin")
    source = torch.cat([src, src.new_zeros(1)])[edge]
    return result, (
        None if op == "copy_rhs" else source,
        None if op == "copy_lhs" else edge.masked_fill(edge == count, 0),
    )
