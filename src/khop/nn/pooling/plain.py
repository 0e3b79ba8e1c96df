"""Pooling without parameters."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from khop.core import DGLGraph
from khop.nn._messages import collect
from khop.nn._ranges import check_counts
from khop.nn.pooling._members import membership
from khop.runtime.watchers import is_symbolic
from khop.structure.tracing import copy_degrees, copy_ends


class _Reduction(nn.Module):
    _reducer: ClassVar[str]

    def forward(self, graph: DGLGraph, feat: Tensor) -> Tensor:
        """Reduce ``feat`` (N, ...) to (B, ...). A graph without nodes gives 0."""
        return collect(membership(self, graph, feat, ...), self._reducer, feat)


class SumPooling(_Reduction):
    """Sum the node features of each graph in a batch.

    Example:
        >>> g = khop.batch([khop.graph(([0], [1])), khop.graph(([0], [2]))])
        >>> khop.nn.SumPooling()(g, torch.ones(5, 1))
        tensor([[2.],
                [3.]])
    """

    _reducer = "sum"


class AvgPooling(_Reduction):
    """Average the node features of each graph in a batch."""

    _reducer = "mean"


class MaxPooling(_Reduction):
    """Take the elementwise maximum of the node features of each graph in a batch."""

    _reducer = "max"


class SortPooling(nn.Module):
    """Keep the ``k`` nodes with the largest feature, each one sorted (Zhang et al., 2018)."""

    def __init__(self, k: int) -> None:
        super().__init__()
        check_counts(self, 1, k=k)
        self.k = k

    def forward(self, graph: DGLGraph, feat: Tensor) -> Tensor:
        """Turn ``feat`` (N, D) into (B, k * D), padded with zeros. Ties go to the lower id."""
        members = membership(self, graph, feat, None)
        if not is_symbolic(feat.numel()) and not feat.numel():
            return feat.sum(0).repeat(members.num_dst, self.k)
        by_value = feat.detach().amax(1).argsort(descending=True, stable=True)
        ranked = by_value[copy_ends(members, False, torch.int64)[by_value].argsort(stable=True)]
        sizes = copy_degrees(members, False, torch.int64)[:, None]
        ranks = torch.arange(self.k, device=feat.device)
        places = (sizes.cumsum(0) - sizes + ranks).clamp(max=feat.shape[0] - 1)
        kept = feat[ranked[places]].sort(-1).values
        return kept.masked_fill((ranks >= sizes)[..., None] | kept.isinf(), 0).flatten(1)
