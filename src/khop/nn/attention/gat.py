"""Graph attention with additive scores, with and without edge features."""

import torch
from torch import Tensor, nn

from khop.autograd import edge_softmax, sddmm
from khop.core import DGLGraph
from khop.nn._checks import Features, check_shape, relation_of
from khop.nn._messages import aggregate, collect
from khop.nn._products import is_plain
from khop.nn._uncompiled import uncompiled
from khop.nn.attention._base import (
    Activation,
    GraphAttention,
    Sizes,
    check_edge_weight,
    draw_weights,
)
from khop.nn.attention._projections import is_worth_bypassing, products
from khop.structure import Relation


class _Additive(GraphAttention):
    """Scores an edge by a number from each of its ends."""

    def _add_scoring(self, in_feats: Sizes) -> None:
        self._add_projections(in_feats)
        self.attn_l, self.attn_r = self._head_vectors(), self._head_vectors()

    def _draw_scoring(self) -> None:
        draw_weights(*dict.fromkeys(self._projections()), self.attn_l, self.attn_r)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def _folded(self, linear: nn.Linear, attn: Tensor) -> Tensor:
        """Return the map (H, K) from an input straight to its scores."""
        return (self._in_heads(linear.weight.T) * attn).sum(-1).T

    def _scores(self, src: Tensor, dst: Tensor, is_pair: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Return the values (num_src, ..., H, D), and both ends' scores (N, ..., H, 1)."""
        fc_src, fc_dst = self._projections()
        is_shared = fc_src is fc_dst and not is_pair
        if (
            is_worth_bypassing(fc_src, src)
            and is_plain(fc_dst)
            and fc_src.bias is fc_dst.bias is None
        ):
            left, right = self._folded(fc_src, self.attn_l), self._folded(fc_dst, self.attn_r)
            maps = torch.cat([left, right]) if is_shared else left
            values, scores = products(src, fc_src.weight, None, maps, None)
            at_src, at_dst = scores.chunk(2, 1) if is_shared else (scores, dst @ right.T)
            return self._in_heads(values), at_src[..., None], at_dst[: dst.shape[0], :, None]
        values = self._in_heads(fc_src(src))
        own = values[: dst.shape[0]] if is_shared else self._in_heads(fc_dst(dst))
        at_src, at_dst = values * self.attn_l, own * self.attn_r
        return values, at_src.sum(-1, keepdim=True), at_dst.sum(-1, keepdim=True)


class GATConv(_Additive):
    """Graph attention (Velickovic et al., 2018), fused into one pass over the edges.

    Each head sums ``W h[u]`` over a node's in-edges, weighted by the softmax of
    ``leaky_relu(attn_l . W h[u] + attn_r . W h[v])``.

    Args:
        in_feats: The input width, or a pair for the sources and the destinations.
        out_feats: The width of each head.
        residual: Add the destination's input, through a linear map if the widths differ.

    Example:
        >>> g = khop.graph(([0, 1, 2], [1, 2, 0]))
        >>> khop.nn.GATConv(5, 4, num_heads=2)(g, torch.ones(3, 5)).shape
        torch.Size([3, 2, 4])
    """

    def __init__(
        self,
        in_feats: Sizes,
        out_feats: int,
        num_heads: int,
        feat_drop: float = 0.0,
        attn_drop: float = 0.0,
        negative_slope: float = 0.2,
        residual: bool = False,
        activation: Activation = None,
        allow_zero_in_degree: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__(in_feats, out_feats, num_heads, allow_zero_in_degree)
        self._add_scoring(in_feats)
        self._add_regularizers(feat_drop, attn_drop, negative_slope)
        self._add_residual(residual, bias)
        self.has_linear_res = isinstance(self.res_fc, nn.Linear)
        self.has_explicit_bias = bool(bias) and not self.has_linear_res
        self._add_bias(self.has_explicit_bias)
        self.reset_parameters()
        self.activation = activation

    def reset_parameters(self) -> None:
        """Draw the weights afresh, and clear the biases."""
        self._draw_scoring()
        draw_weights(self.res_fc)

    def forward(
        self,
        graph: DGLGraph,
        feat: Features,
        edge_weight: Tensor | None = None,
        get_attention: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Map ``feat`` (N, ..., in_feats), or a pair, to (num_dst, ..., num_heads, out_feats).

        ``edge_weight`` (E,) multiplies the attention after the softmax. With ``get_attention``,
        also return the attention (E, ..., num_heads, 1).
        """
        relation = relation_of(self, graph)
        src, dst = self._inputs(graph, feat)
        check_edge_weight(self, relation, edge_weight, self._num_heads if src.ndim == 2 else 1)
        values, at_src, at_dst = self._scores(src, dst, isinstance(feat, tuple))
        # Further axes are just more heads.
        at_src, at_dst, flat = (x.flatten(1, -2) for x in (at_src, at_dst, values))
        sums, shares = self._attend(
            relation, at_src, at_dst, flat, None, edge_weight, get_attention
        )
        if src.ndim > 2:
            sums, shares = (x.unflatten(1, values.shape[1:-1]) for x in (sums, shares))
        result = self._finish(relation, sums, dst, self.bias)
        return (result, shares) if get_attention else result


class EdgeGATConv(_Additive):
    """Graph attention whose scores and messages include edge features (Monninger et al., 2023).

    The message is ``W h[u] + W_e f[e]``, and ``attn_edge . W_e f[e]`` joins the score. The other
    arguments are those of ``GATConv``, except that the residual is always a linear map.
    """

    def __init__(
        self,
        in_feats: Sizes,
        edge_feats: int,
        out_feats: int,
        num_heads: int,
        feat_drop: float = 0.0,
        attn_drop: float = 0.0,
        negative_slope: float = 0.2,
        residual: bool = True,
        activation: Activation = None,
        allow_zero_in_degree: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__(in_feats, out_feats, num_heads, allow_zero_in_degree)
        self._add_scoring(in_feats)
        self._add_regularizers(feat_drop, attn_drop, negative_slope)
        self._add_bias(bias)
        if residual:
            self.res_fc = self._linear(self._in_dst_feats)
        else:
            self._add_residual(False, False)
        self._edge_feats, self.fc_edge = edge_feats, self._linear(edge_feats)
        self.attn_edge = self._head_vectors()
        self.reset_parameters()
        self.activation = activation

    def reset_parameters(self) -> None:
        """Draw the weights afresh, and clear the bias."""
        self._draw_scoring()
        draw_weights(self.fc_edge, self.attn_edge, self.res_fc)

    def forward(
        self, graph: DGLGraph, feat: Features, edge_feat: Tensor, get_attention: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Map ``feat`` and ``edge_feat`` (E, ..., edge_feats) as ``GATConv`` maps ``feat``."""
        relation = relation_of(self, graph)
        src, dst = self._inputs(graph, feat)
        shape = (relation.num_edges, *src.shape[1:-1], self._edge_feats)
        check_shape(self, "edge_feat", edge_feat, *shape)
        values, at_src, at_dst = self._scores(src, dst, isinstance(feat, tuple))
        # Mapping the edge features after their sum avoids a tensor of edges by heads by features.
        maps_last = is_plain(self.fc_edge) and self.fc_edge.bias is None
        if maps_last:
            at_edge = (edge_feat @ self._folded(self.fc_edge, self.attn_edge).T)[..., None]
        else:
            mapped = self._in_heads(self.fc_edge(edge_feat))
            at_edge = (mapped * self.attn_edge).sum(-1, keepdim=True)
        scores = self.leaky_relu(sddmm(relation, "add", at_src, at_dst) + at_edge)
        shares = self.attn_drop(edge_softmax(relation, scores))
        if maps_last:
            summed = aggregate(_edges_as_sources(relation), "sum", edge_feat[..., None, :], shares)
            weight = self._in_heads(self.fc_edge.weight.T)
            from_edges = torch.einsum("...hk,khd->...hd", summed, weight)
        else:
            from_edges = collect(relation, "sum", mapped * shares)
        sums = aggregate(relation, "sum", values, shares) + from_edges
        result = self._finish(relation, sums, dst, self.bias)
        return (result, shares) if get_attention else result


@uncompiled
def _edges_as_sources(relation: Relation) -> Relation:
    """Return the relation whose edge e leads from a source e to the same destination."""

    def build() -> Relation:
        if relation.is_traced:
            eids = torch.arange(relation.num_edges, device=relation.device)
            return Relation.from_coo(eids, relation.coo()[1], relation.num_edges, relation.num_dst)
        rows = relation.csc()
        return Relation.from_csc(rows.indptr, rows.edge_ids(), rows.eids, relation.num_edges)

    return relation.cached("edges_as_sources", build)
