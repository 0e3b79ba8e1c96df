"""Pooling by sums with learned weights."""

import torch
from torch import Tensor, nn

from khop.autograd import edge_softmax, sddmm
from khop.core import DGLGraph
from khop.nn._checks import check_shape
from khop.nn._messages import aggregate
from khop.nn._precision import run_recurrent
from khop.nn.pooling._members import membership
from khop.structure import Relation


class WeightAndSum(nn.Module):
    """Sum node features, each scaled by a sigmoid of its own linear score."""

    def __init__(self, in_feats: int) -> None:
        super().__init__()
        self.in_feats = in_feats
        self.atom_weighting = nn.Sequential(nn.Linear(in_feats, 1), nn.Sigmoid())

    def forward(self, g: DGLGraph, feats: Tensor) -> Tensor:
        """Reduce ``feats`` (N, in_feats) to (B, in_feats)."""
        members = membership(self, g, feats, ..., self.in_feats)
        return _weighted_sum(members, feats, self.atom_weighting(feats))


class GlobalAttentionPooling(nn.Module):
    """Sum ``feat_nn(x)`` under the softmax of ``gate_nn(x)`` (Li et al., arXiv:1511.05493).

    ``gate_nn`` gives one score (N, 1) for each node. Without ``feat_nn``, x itself is summed.
    """

    def __init__(self, gate_nn: nn.Module, feat_nn: nn.Module | None = None) -> None:
        super().__init__()
        self.gate_nn, self.feat_nn = gate_nn, feat_nn

    def forward(
        self, graph: DGLGraph, feat: Tensor, get_attention: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Reduce ``feat`` (N, D) to (B, D'). ``get_attention`` adds the weights (N, 1)."""
        members = membership(self, graph, feat, ..., _input_width(self.gate_nn))
        scores = self.gate_nn(feat)
        check_shape(self, "gate_nn's result", scores, feat.shape[0], ..., 1)
        weights = edge_softmax(members, scores)
        pooled = _weighted_sum(members, self.feat_nn(feat) if self.feat_nn else feat, weights)
        return (pooled, weights) if get_attention else pooled


class Set2Set(nn.Module):
    """Read a graph's nodes ``n_iters`` times, with an LSTM's queries (Vinyals et al., 2016).

    Args:
        input_dim: The width D of node features.
        n_layers: The LSTM's depth.
    """

    def __init__(self, input_dim: int, n_iters: int, n_layers: int) -> None:
        super().__init__()
        self.input_dim, self.output_dim = input_dim, 2 * input_dim
        self.n_iters, self.n_layers = n_iters, n_layers
        self.lstm = nn.LSTM(2 * input_dim, input_dim, n_layers)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Redraw the LSTM's weights."""
        self.lstm.reset_parameters()

    def extra_repr(self) -> str:
        """Name the one setting that the LSTM's own summary does not show."""
        return f"n_iters={self.n_iters}"

    def forward(self, graph: DGLGraph, feat: Tensor) -> Tensor:
        """Reduce ``feat`` (N, D) to the last query and what it read, (B, 2 * D)."""
        members = membership(self, graph, feat, self.input_dim)
        summary, state = feat.new_zeros(members.num_dst, self.output_dim), None
        for _ in range(self.n_iters):
            queries, state = run_recurrent(self.lstm, summary[None], state)
            query = queries[0].to(feat.dtype)
            weights = edge_softmax(members, sddmm(members, "dot", feat, query))
            summary = torch.cat([query, _weighted_sum(members, feat, weights)], 1)
        return summary


def _weighted_sum(members: Relation, values: Tensor, weights: Tensor) -> Tensor:
    dtype = torch.promote_types(values.dtype, weights.dtype)
    return aggregate(members, "sum", values.to(dtype), weights.to(dtype))


def _input_width(network: nn.Module) -> int | None:
    """Return the width that a network takes, where its first step says so."""
    while type(network) is nn.Sequential and len(network):
        network = network[0]
    return network.in_features if type(network) is nn.Linear else None
