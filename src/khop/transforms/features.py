"""Casts of features, and edge weights from degrees."""

import torch
from torch import Tensor

from khop.core import DGLGraph, contents, derive
from khop.core.column import Column, deferred
from khop.core.names import Etype
from khop.storage import take_rows


def to_half(g: DGLGraph) -> DGLGraph:
    """Return ``g`` with its floating-point features as float16, cast on first read."""
    return _cast(g, torch.float16)


def to_bfloat16(g: DGLGraph) -> DGLGraph:
    """Return ``g`` with its floating-point features as bfloat16, cast on first read."""
    return _cast(g, torch.bfloat16)


def to_float(g: DGLGraph) -> DGLGraph:
    """Return ``g`` with its floating-point features as float32, cast on first read."""
    return _cast(g, torch.float32)


def to_double(g: DGLGraph) -> DGLGraph:
    """Return ``g`` with its floating-point features as float64, cast on first read."""
    return _cast(g, torch.float64)


def _cast(g: DGLGraph, dtype: torch.dtype) -> DGLGraph:
    def cast(column: Column) -> Column:
        changes = column.dtype.is_floating_point and column.dtype != dtype
        return deferred(column, dtype=dtype) if changes else column

    nodes, edges = (
        [f.mapped(cast) for f in frames]
        for frames in (contents(g).node_frames, contents(g).edge_frames)
    )
    return derive(g, None, nodes, edges)


def norm_by_dst(g: DGLGraph, etype: Etype = None) -> Tensor:
    """Return, for each edge of a relation, one over its destination's in-degree: float32 (E,).

    Example:
        >>> khop.norm_by_dst(khop.graph(([0, 1, 1], [1, 1, 2])))
        tensor([0.5000, 0.5000, 1.0000])
    """
    relation = contents(g).relation(etype)
    return take_rows(relation.degrees(False).float().reciprocal(), relation.coo()[1])
