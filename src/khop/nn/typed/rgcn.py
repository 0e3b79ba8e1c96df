"""The relational graph convolution."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from khop import function
from khop.autograd import sddmm
from khop.autograd.typed_matmul import typed_matmul
from khop.core import DGLGraph
from khop.nn._checks import check_rows, check_shape, relation_of
from khop.nn._messages import aggregate, collect
from khop.nn._products import sum_of_products
from khop.nn._uncompiled import uncompiled
from khop.nn.typed._pairs import typed_pairs
from khop.nn.typed.linear import TypedLinear, checked_types, has_plain_messages
from khop.runtime.watchers import is_recording
from khop.structure import Relation

# Moving one value along an edge takes as long as this many multiply-adds of a matrix product.
_EDGE_COST = 12


class RelGraphConv(nn.Module):
    """Relational graph convolution (Schlichtkrull et al., 2018), with no matrix for any edge.

    A node gets the sum of ``norm[e] * h[u] W[etypes[e]]`` over its in-edges. Then come the layer
    norm, the bias, the self-loop's ``h[v] W_0``, the activation and dropout.

    Args:
        regularizer: ``None``, "basis" or "bdd", as for ``TypedLinear``.
        num_bases: The number of bases or blocks; ``num_rels`` if ``None``.

    Example:
        >>> g, etypes = khop.graph(([0, 1, 2], [1, 2, 0])), torch.tensor([0, 2, 1])
        >>> khop.nn.RelGraphConv(5, 4, 3, "basis", 2)(g, torch.ones(3, 5), etypes).shape
        torch.Size([3, 4])
    """

    def __init__(
        self,
        in_feat: int,
        out_feat: int,
        num_rels: int,
        regularizer: str | None = None,
        num_bases: int | None = None,
        bias: bool = True,
        activation: Callable[[Tensor], Tensor] | None = None,
        self_loop: bool = True,
        dropout: float = 0.0,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        num_bases = num_rels if num_bases is None else num_bases
        self.linear_r = TypedLinear(in_feat, out_feat, num_rels, regularizer, num_bases)
        self._in_feat, self._num_rels, self.presorted = in_feat, num_rels, False
        self.bias, self.activation = bias, activation
        self.self_loop, self.layer_norm = self_loop, layer_norm
        if bias:
            self.h_bias = nn.Parameter(torch.zeros(out_feat))
        if layer_norm:
            self.layer_norm_weight = nn.LayerNorm(out_feat)
        if self_loop:
            drawn = nn.init.xavier_uniform_(torch.empty(in_feat, out_feat), math.sqrt(2))
            self.loop_weight = nn.Parameter(drawn)
        self.dropout = nn.Dropout(dropout)

    def message(self, edges: Any) -> dict[str, Tensor]:
        """Return each edge's message "m" (E, out_feat). A subclass may override this."""
        sent = self.linear_r(edges.src["h"], edges.data["etype"], self.presorted)
        return {"m": sent * edges.data["norm"] if "norm" in edges.data else sent}

    def forward(
        self,
        g: DGLGraph,
        feat: Tensor,
        etypes: Tensor,
        norm: Tensor | None = None,
        *,
        presorted: bool = False,
    ) -> Tensor:
        """Map ``feat`` (num_src, in_feat) to (num_dst, out_feat).

        Args:
            etypes: The relation (E,) of each edge.
            norm: Factors (E, 1) on the messages; by default ``g.edata["norm"]``, if there is one.
            presorted: Only a hint, and not needed: sorted ``etypes`` are noticed.
        """
        relation, self.presorted = relation_of(self, g), presorted
        check_shape(self, "features", feat, relation.num_src, self._in_feat)
        result = self._sum_messages(g, relation, feat, etypes, norm)
        if self.layer_norm:
            result = self.layer_norm_weight(result)
        bias = self.h_bias if self.bias else None
        if self.self_loop:
            own = (
                feat
                if not g.is_block and feat.shape[0] == relation.num_dst
                else feat[: relation.num_dst]
            )
            check_shape(self, "destination features", own, relation.num_dst, self._in_feat)
            result = result + sum_of_products([(own, self.loop_weight)], bias)
        elif bias is not None:
            result = result + bias
        return self.dropout(self.activation(result) if self.activation else result)

    @uncompiled
    def _sum_messages(
        self, g: DGLGraph, relation: Relation, feat: Tensor, etypes: Tensor, norm: Tensor | None
    ) -> Tensor:
        types = checked_types(self, "etypes", etypes, relation.num_edges, self._num_rels, g.device)
        norm = g.edata.get("norm") if norm is None else norm
        if norm is not None:
            check_rows(self, "norm", norm, relation.num_edges)
        is_scalar = norm is None or norm.shape[1:] in ((), (1,))
        if not (is_scalar and has_plain_messages(self, RelGraphConv, [self.linear_r])):
            with g.local_scope():
                g.srcdata["h"] = feat
                g.edata.update({"etype": types} | ({} if norm is None else {"norm": norm}))
                g.update_all(self.message, function.sum("m", "h"))
                return g.dstdata["h"]
        norm = None if norm is None else norm.reshape(-1, 1).to(feat.dtype)
        linear = self.linear_r
        if is_recording():
            sent = linear(sddmm(relation, "copy_lhs", feat, None), types)
            return collect(relation, "sum", sent if norm is None else sent * norm)
        if _is_quicker_by_basis(linear, relation):
            mixes = linear.coeff.index_select(0, types).to(feat.dtype)
            mixes = mixes if norm is None else mixes * norm
            sums = aggregate(relation, "sum", feat[:, None], mixes[..., None])
            return sum_of_products([(sums.flatten(1), linear.W.flatten(0, 1))])
        pairs = typed_pairs(relation, types, self._num_rels, by_source=False)
        sums = aggregate(pairs.edges, "sum", feat, norm)
        return pairs.to_nodes(typed_matmul(pairs.segments, sums, linear._blocks()))


def _is_quicker_by_basis(linear: TypedLinear, relation: Relation) -> bool:
    """Say whether to sum the inputs once for each basis, and never form the types' matrices."""
    if linear.regularizer != "basis":
        return False
    edges, bases, width = relation.num_edges, linear.num_bases, linear.out_size
    pairs = min(edges, relation.num_dst * linear.num_types)
    by_basis = bases * (relation.num_dst * width + _EDGE_COST * edges)
    by_type = (pairs + linear.num_types * bases) * width + _EDGE_COST * (edges + 2 * pairs)
    return by_basis < by_type
