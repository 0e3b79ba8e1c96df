"""The heterogeneous graph transformer."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from khop.autograd import edge_softmax
from khop.autograd.attention import attention
from khop.autograd.typed_matmul import typed_matmul
from khop.core import DGLGraph
from khop.nn._checks import check_features, check_shape, destination_rows, relation_of
from khop.nn._messages import collect
from khop.nn._uncompiled import uncompiled
from khop.nn.typed._pairs import typed_pairs
from khop.nn.typed.linear import TypedLinear, checked_types, has_plain_messages


class HGTConv(nn.Module):
    """Heterogeneous graph transformer (Hu et al., 2020), on a graph with types as features.

    Queries, keys and values depend on the node's type. Each edge type maps keys and values once
    for each source that uses it, and fused attention follows. A learned gate mixes in the input.

    Args:
        head_size: The width of each head. The output has ``head_size * num_heads`` columns.
        use_norm: End with a layer norm.
    """

    def __init__(
        self,
        in_size: int,
        head_size: int,
        num_heads: int,
        num_ntypes: int,
        num_etypes: int,
        dropout: float = 0.2,
        use_norm: bool = False,
    ) -> None:
        super().__init__()
        self.in_size, self.head_size, self.num_heads = in_size, head_size, num_heads
        self.sqrt_d, self.use_norm, self.presorted = math.sqrt(head_size), use_norm, False
        width, heads = head_size * num_heads, range(num_heads)
        self.linear_k, self.linear_q, self.linear_v, self.linear_a = (
            TypedLinear(size, width, num_ntypes) for size in (in_size, in_size, in_size, width)
        )
        self.relation_pri = nn.ParameterList(torch.ones(num_etypes) for _ in heads)
        self.relation_att, self.relation_msg = (
            nn.ModuleList(TypedLinear(head_size, head_size, num_etypes) for _ in heads)
            for _ in range(2)
        )
        self.skip, self.drop = nn.Parameter(torch.ones(num_ntypes)), nn.Dropout(dropout)
        if use_norm:
            self.norm = nn.LayerNorm(width)
        if in_size != width:
            self.residual_w = nn.Parameter(nn.init.xavier_uniform_(torch.empty(in_size, width)))

    def message(self, edges: Any) -> dict[str, Tensor]:
        """Return each edge's scores "a" (E, H) and values "m" (E, H, D). This may be overridden."""
        types = edges.data["etype"]

        def mapped(maps: nn.ModuleList, rows: Tensor) -> Tensor:
            heads = zip(maps, rows.unbind(1), strict=True)
            return torch.stack([linear(x, types, self.presorted) for linear, x in heads], 1)

        dots = (mapped(self.relation_att, edges.src["k"]) * edges.dst["q"]).sum(-1)
        scores = dots * self._priors()[types] / self.sqrt_d
        return {"a": scores, "m": mapped(self.relation_msg, edges.src["v"])}

    def _priors(self) -> Tensor:
        return torch.stack(list(self.relation_pri), 1)

    @uncompiled
    def forward(
        self, g: DGLGraph, x: Tensor, ntype: Tensor, etype: Tensor, *, presorted: bool = False
    ) -> Tensor:
        """Map ``x`` (num_src, in_size) to (num_dst, head_size * num_heads).

        ``ntype`` (num_src,) and ``etype`` (E,) are the types of the nodes and the edges.
        ``presorted`` is only a hint, and is not needed: sorted types are noticed.
        """
        relation, self.presorted = relation_of(self, g), presorted
        check_shape(self, "features", x, relation.num_src, self.in_size)
        check_features(self, g, x)
        ntype = checked_types(self, "ntype", ntype, x.shape[0], len(self.skip), x.device)
        num_etypes = len(self.relation_pri[0])
        etype = checked_types(self, "etype", etype, relation.num_edges, num_etypes, g.device)
        own, own_type = destination_rows(g, x), destination_rows(g, ntype)
        keys, values = self.linear_k(x, ntype), self.linear_v(x, ntype)
        sums = self._attend(g, self.linear_q(own, own_type), keys, values, etype)
        update = self.drop(self.linear_a(sums.flatten(1), own_type))
        if own.shape != update.shape:
            own = own @ self.residual_w
        gate = self.skip.sigmoid().index_select(0, own_type)[:, None]
        result = torch.addcmul(own, gate, update - own)
        return self.norm(result) if self.use_norm else result

    def _attend(
        self, g: DGLGraph, queries: Tensor, keys: Tensor, values: Tensor, etype: Tensor
    ) -> Tensor:
        relation, heads = relation_of(self, g), (self.num_heads, self.head_size)
        queries = queries.unflatten(1, heads)
        if not has_plain_messages(self, HGTConv, [*self.relation_att, *self.relation_msg]):
            with g.local_scope():
                g.srcdata.update(k=keys.unflatten(1, heads), v=values.unflatten(1, heads))
                g.dstdata["q"], g.edata["etype"] = queries, etype
                g.apply_edges(self.message)
                shares = edge_softmax(relation, g.edata["a"])
                return collect(relation, "sum", g.edata["m"] * shares[..., None])
        priors = self._priors()
        pairs = typed_pairs(relation, etype, len(priors), by_source=True)
        key_maps = _blocks(self.relation_att) * priors[..., None, None]
        keys, values = (
            typed_matmul(pairs.segments, pairs.from_nodes(rows), maps).unflatten(1, heads)
            for rows, maps in ((keys, key_maps), (values, _blocks(self.relation_msg)))
        )
        return attention(pairs.edges, "dot", 1 / self.sqrt_d, keys, queries, values)[0]


def _blocks(maps: Any) -> Tensor:
    """Return the heads' matrices as the diagonal blocks (num_etypes, H, D, D) of one."""
    return torch.stack([linear.get_weight() for linear in maps], 1)
