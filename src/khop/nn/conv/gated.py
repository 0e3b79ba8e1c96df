"""Convolutions with gates."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from khop.autograd import sddmm
from khop.autograd.typed_matmul import map_by_type
from khop.core import DGLGraph
from khop.errors import DGLError
from khop.nn._checks import check_shape, input_width, square_relation_of
from khop.nn._messages import aggregate, collect
from khop.nn._precision import in_range
from khop.nn._ranges import check_counts, check_ids
from khop.nn._uncompiled import uncompiled
from khop.nn.conv._parameters import reset_for_relu
from khop.runtime.watchers import is_transformed
from khop.storage import take_rows
from khop.structure import Relation


class _TypedSources(NamedTuple):
    """The distinct pairs of edge type and source, by type. Each pair's message is made once."""

    nodes: Tensor
    counts: list[int]
    to_destinations: Relation


class GatedGraphConv(nn.Module):
    """Gated graph network (Li et al., 2016): ``h[v] = gru(sum of linears[type](h[u]), h[v])``.

    Args:
        in_feats: The input width. Inputs are padded with zeros to ``out_feats``.
        out_feats: The output width.
        n_steps: The number of steps, which share their weights.
        n_etypes: The number of edge types.
        bias: Whether the GRU has biases.
    """

    def __init__(
        self, in_feats: int, out_feats: int, n_steps: int, n_etypes: int, bias: bool = True
    ) -> None:
        super().__init__()
        check_counts(self, in_feats, out_feats=out_feats)
        check_counts(self, 0, n_steps=n_steps)
        check_counts(self, 1, n_etypes=n_etypes)
        self._in_feats, self._out_feats = in_feats, out_feats
        self._n_steps, self._n_etypes = n_steps, n_etypes
        self.linears = nn.ModuleList(nn.Linear(out_feats, out_feats) for _ in range(n_etypes))
        self.gru = nn.GRUCell(out_feats, out_feats, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reset the GRU, draw Glorot normal maps, and clear their biases."""
        self.gru.reset_parameters()
        reset_for_relu(*self.linears)
        for linear in self.linears:
            nn.init.zeros_(linear.get_parameter("bias"))

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        """Record the choice. This layer accepts nodes without in-edges either way."""
        self._allow_zero_in_degree = set_value

    def forward(self, graph: DGLGraph, feat: Tensor, etypes: Tensor | None = None) -> Tensor:
        """Map (N, in_feats) to (N, out_feats). ``etypes`` (E,) is optional with one edge type.

        Any input width up to ``out_feats`` is accepted, so the layer can read its own output.
        """
        relation = square_relation_of(self, graph)
        fits = isinstance(feat, Tensor) and feat.ndim == 2 and feat.shape[1] <= self._out_feats
        check_shape(self, "feat", feat, relation.num_src, None if fits else self._in_feats)
        is_typed = etypes is not None or self._n_etypes > 1
        types = self._unread_types(relation, etypes) if is_typed and is_transformed() else None
        sources = self._typed_sources(relation, etypes) if is_typed and types is None else None
        state = nn.functional.pad(feat, (0, self._out_feats - feat.shape[1]))
        for _ in range(self._n_steps):
            if types is not None:
                sent = map_by_type(types, sddmm(relation, "copy_lhs", state, None), self.linears)
                arriving = collect(relation, "sum", sent)
            elif sources is None:
                arriving = aggregate(relation, "sum", self.linears[0](state))
            else:
                arriving = self._typed_sum(sources, state)
            state = self.gru(arriving, state)
        return state

    def _unread_types(self, relation: Relation, etypes: Any) -> Tensor:
        check_shape(self, "etypes", etypes, relation.num_edges)
        types = etypes.long().to(relation.device)
        check_ids(self, "etypes", types.where(types == etypes.to(types.device), -1), self._n_etypes)
        return types

    @uncompiled
    def _typed_sources(self, relation: Relation, etypes: Any) -> _TypedSources | None:
        check_shape(self, "etypes", etypes, relation.num_edges)
        types = etypes.long()
        wrong = etypes[(types != etypes) | (types < 0) | (types >= self._n_etypes)]
        if len(wrong):
            raise DGLError(f"etypes holds {wrong[0].item()}, but n_etypes is {self._n_etypes}.")
        if self._n_etypes == 1:
            return None
        (src, dst), count = relation.coo(), relation.num_src
        pairs, pair_of_edge = (types.to(src.device) * count + src).unique(return_inverse=True)
        counts = (pairs // count).bincount(minlength=self._n_etypes).tolist()
        return _TypedSources(
            pairs % count, counts, Relation.from_coo(pair_of_edge, dst, len(pairs), count)
        )

    @uncompiled
    def _typed_sum(self, sources: _TypedSources, state: Tensor) -> Tensor:
        groups = take_rows(state, sources.nodes).split(sources.counts)
        # Also for types without edges, whose weights then get zero gradients.
        sent = [linear(rows) for linear, rows in zip(self.linears, groups, strict=True)]
        return aggregate(sources.to_destinations, "sum", torch.cat(sent))


class GatedGCNConv(nn.Module):
    """Residual gated convolution (Bresson and Laurent, 2017), which updates nodes and edges.

    An edge u -> v becomes ``e = C(e) + D(h[u]) + E(h[v])``. A node becomes ``A(h[v])`` plus the
    mean of ``B(h[u])`` weighted by ``sigmoid(e)``. Both then pass through batch normalisation, the
    activation, the residual connection and dropout.

    Args:
        input_feats: The width of the node features.
        edge_feats: The width of the edge features.
        output_feats: The width of both results.
        dropout: The dropout rate of the results.
        batch_norm: Whether to normalise.
        residual: Whether to add the inputs, which happens only if all three widths are equal.
        activation: Applied to both results.
    """

    def __init__(
        self,
        input_feats: int,
        edge_feats: int,
        output_feats: int,
        dropout: float = 0,
        batch_norm: bool = True,
        residual: bool = True,
        activation: Callable[[Tensor], Tensor] | None = nn.functional.relu,
    ) -> None:
        super().__init__()
        self.dropout, self.batch_norm = nn.Dropout(dropout), batch_norm
        self.residual = residual and input_feats == edge_feats == output_feats
        self.A, self.B, self.D, self.E = (nn.Linear(input_feats, output_feats) for _ in range(4))
        self.C = nn.Linear(edge_feats, output_feats)
        self.bn_node, self.bn_edge = nn.BatchNorm1d(output_feats), nn.BatchNorm1d(output_feats)
        self.activation = activation

    def forward(self, graph: DGLGraph, feat: Tensor, edge_feat: Tensor) -> tuple[Tensor, Tensor]:
        """Map (N, input_feats) and (E, edge_feats) to (N, output_feats) and (E, output_feats)."""
        relation = square_relation_of(self, graph)
        check_shape(self, "feat", feat, relation.num_src, input_width(self.A))
        check_shape(self, "edge_feat", edge_feat, relation.num_edges, input_width(self.C))
        edges = sddmm(relation, "add", self.D(feat), self.E(feat)).add_(self.C(edge_feat))
        gated = in_range(_gated_mean, self.B(feat), edges, relation)
        nodes = self.A(feat) + gated
        return self._finish(nodes, feat, self.bn_node), self._finish(edges, edge_feat, self.bn_edge)

    def _finish(self, result: Tensor, before: Tensor, norm: nn.Module) -> Tensor:
        if self.batch_norm:
            result = norm(result)
        if self.activation:
            result = self.activation(result)
        return self.dropout(before + result if self.residual else result)


def _gated_mean(values: Tensor, scores: Tensor, relation: Relation) -> Tensor:
    gates = scores.sigmoid()
    return aggregate(relation, "sum", values, gates) / (collect(relation, "sum", gates) + 1e-6)
