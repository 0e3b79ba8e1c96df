"""Reduce, normalise and broadcast features within each member of a batch.

B is the batch size. A graph that is no batch counts as a batch of one.
"""

import warnings

import torch
from torch import Tensor

from khop import autograd
from khop.autograd.operators import reduce_members, rounded, softmax_members
from khop.batching.members import Rows, edge_rows, node_rows
from khop.core import DGLGraph
from khop.core.names import Etype
from khop.errors import DGLError, DGLWarning
from khop.structure.tracing import copy_ends


def readout_nodes(
    graph: DGLGraph,
    feat: str,
    weight: str | None = None,
    *,
    op: str = "sum",
    ntype: str | None = None,
) -> Tensor:
    """Reduce the node feature ``feat`` (N, ...) within each member, giving (B, ...).

    Args:
        weight: A node feature to multiply by first, which broadcasts as tensors do.
        op: "sum", "mean", "max" or "min". A member without nodes gives 0.

    Example:
        >>> g = khop.batch([khop.graph(([0], [1])), khop.graph(([0], [2]))])
        >>> g.ndata["h"] = torch.arange(5.0)
        >>> khop.readout_nodes(g, "h", op="mean")
        tensor([0.5000, 3.0000])
    """
    return _reduce(node_rows(graph, ntype), feat, weight, op)


def readout_edges(
    graph: DGLGraph, feat: str, weight: str | None = None, *, op: str = "sum", etype: Etype = None
) -> Tensor:
    """Reduce the edge feature ``feat`` (E, ...) to (B, ...), as ``readout_nodes`` does."""
    return _reduce(edge_rows(graph, etype), feat, weight, op)


def sum_nodes(
    graph: DGLGraph, feat: str, weight: str | None = None, *, ntype: str | None = None
) -> Tensor:
    """Return each member's sum (B, ...) of the node feature ``feat`` times ``weight``."""
    return _reduce(node_rows(graph, ntype), feat, weight, "sum")


def sum_edges(
    graph: DGLGraph, feat: str, weight: str | None = None, *, etype: Etype = None
) -> Tensor:
    """Return each member's sum (B, ...) of the edge feature ``feat`` times ``weight``."""
    return _reduce(edge_rows(graph, etype), feat, weight, "sum")


def mean_nodes(
    graph: DGLGraph, feat: str, weight: str | None = None, *, ntype: str | None = None
) -> Tensor:
    """Return each member's mean (B, ...) of the node feature ``feat`` times ``weight``."""
    return _reduce(node_rows(graph, ntype), feat, weight, "mean")


def mean_edges(
    graph: DGLGraph, feat: str, weight: str | None = None, *, etype: Etype = None
) -> Tensor:
    """Return each member's mean (B, ...) of the edge feature ``feat`` times ``weight``."""
    return _reduce(edge_rows(graph, etype), feat, weight, "mean")


def max_nodes(
    graph: DGLGraph, feat: str, weight: str | None = None, *, ntype: str | None = None
) -> Tensor:
    """Return each member's maximum (B, ...) of the node feature ``feat`` times ``weight``."""
    return _reduce(node_rows(graph, ntype), feat, weight, "max")


def max_edges(
    graph: DGLGraph, feat: str, weight: str | None = None, *, etype: Etype = None
) -> Tensor:
    """Return each member's maximum (B, ...) of the edge feature ``feat`` times ``weight``."""
    return _reduce(edge_rows(graph, etype), feat, weight, "max")


def softmax_nodes(graph: DGLGraph, feat: str, *, ntype: str | None = None) -> Tensor:
    """Return the softmax (N, ...) of the node feature ``feat`` (N, ...) within each member."""
    rows = node_rows(graph, ntype)
    return softmax_members(rows.membership(), rows.frame[feat])


def softmax_edges(graph: DGLGraph, feat: str, *, etype: Etype = None) -> Tensor:
    """Return the softmax (E, ...) of the edge feature ``feat`` (E, ...) within each member."""
    rows = edge_rows(graph, etype)
    return softmax_members(rows.membership(), rows.frame[feat])


def broadcast_nodes(graph: DGLGraph, graph_feat: Tensor, *, ntype: str | None = None) -> Tensor:
    """Give each node its member's row of ``graph_feat`` (B, ...), as (N, ...)."""
    return _broadcast(node_rows(graph, ntype), graph_feat)


def broadcast_edges(graph: DGLGraph, graph_feat: Tensor, *, etype: Etype = None) -> Tensor:
    """Give each edge its member's row of ``graph_feat`` (B, ...), as (E, ...)."""
    return _broadcast(edge_rows(graph, etype), graph_feat)


def _reduce(rows: Rows, feat: str, weight: str | None, op: str) -> Tensor:
    values, narrow = rows.frame[feat], None
    if weight is not None:
        factors = rows.frame[weight]
        if torch.promote_types(values.dtype, factors.dtype) == torch.float16:
            is_autocast = values.is_cuda and torch.is_autocast_enabled("cuda")
            values, narrow = values.float(), None if is_autocast else torch.float16
        values = values * factors
    return rounded(reduce_members(rows.membership(), op, values), narrow)


def _broadcast(rows: Rows, values: Tensor) -> Tensor:
    size = rows.sizes.shape[0]
    if not values.ndim or values.shape[0] != size:
        if size != 1:
            raise DGLError(f'"graph_feat" needs {size} rows, but has shape {tuple(values.shape)}.')
        warnings.warn('Give "graph_feat" the shape (1, ...) for one graph.', DGLWarning, 3)
        values = values[None]
    membership = rows.membership()
    # The operator has the quicker backward, but takes floats only and obeys CUDA's autocast.
    if values.is_floating_point() and values.is_cpu:
        return autograd.sddmm(membership, "copy_lhs", values, None, "v")
    return values.index_select(0, copy_ends(membership, False, torch.int64))
