"""Graph isomorphism networks."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from khop.autograd.operators import sum_rectified
from khop.core import DGLGraph, contents
from khop.core.udf import EdgeBatch
from khop.nn._checks import (
    Features,
    check_choice,
    check_features,
    check_rows,
    check_shape,
    feature_pair,
    input_width,
)
from khop.nn._messages import aggregate, check_edge_weight, collect
from khop.nn.conv._edges import call_on_edges, overrides
from khop.nn.conv._own_rows import aggregate_beside_own


class _Isomorphism(nn.Module):
    eps: Tensor

    def __init__(
        self, apply_func: Callable[[Tensor], Tensor] | None, init_eps: float, learn_eps: bool
    ) -> None:
        super().__init__()
        self.apply_func = apply_func
        eps = torch.tensor([init_eps], dtype=torch.float32)
        if learn_eps:
            self.eps = nn.Parameter(eps)
        else:
            self.register_buffer("eps", eps)

    def _update(self, own: Tensor, neighbors: Tensor) -> Tensor:
        result = torch.addcmul(neighbors, own, 1 + self.eps)
        return result if self.apply_func is None else self.apply_func(result)


class GINConv(_Isomorphism):
    """GIN (Xu et al., 2019): ``apply_func((1 + eps) h[v] + aggregate of h[u])`` over edges u -> v.

    Args:
        apply_func: Usually a small multi-layer perceptron.
        aggregator_type: "sum", "mean" or "max".
        init_eps: The initial ``eps``.
        learn_eps: Whether ``eps`` is a parameter.
        activation: Applied to the result.

    Example:
        >>> g = khop.graph(([0, 1], [2, 2]))
        >>> khop.nn.GINConv()(g, torch.tensor([[1.0], [2.0], [4.0]])).flatten()
        tensor([1., 2., 7.])
    """

    def __init__(
        self,
        apply_func: Callable[[Tensor], Tensor] | None = None,
        aggregator_type: str = "sum",
        init_eps: float = 0,
        learn_eps: bool = False,
        activation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__(apply_func, init_eps, learn_eps)
        check_choice(self, "aggregator_type", aggregator_type, ("sum", "mean", "max"))
        self._aggregator_type, self.activation = aggregator_type, activation

    def forward(self, graph: DGLGraph, feat: Features, edge_weight: Tensor | None = None) -> Tensor:
        """Map features (num_src, ..., D), or a pair, to ``apply_func`` of (num_dst, ..., D).

        ``edge_weight`` (E, ...) multiplies the messages.
        """
        width = input_width(self.apply_func)
        check_features(self, graph, feat, width, width)
        relation = contents(graph).relations[0]
        check_edge_weight(self, relation, edge_weight)
        if isinstance(feat, tuple) or edge_weight is not None:
            src, own = feature_pair(self, graph, feat)
            check_shape(self, "destination features", own, relation.num_dst, *src.shape[1:])
            neighbors = aggregate(relation, self._aggregator_type, src, edge_weight)
        else:
            neighbors, own = aggregate_beside_own(relation, self._aggregator_type, feat)
        result = self._update(own, neighbors)
        return result if self.activation is None else self.activation(result)


class GINEConv(_Isomorphism):
    """GIN with edge features (Hu et al., 2020): the messages are ``relu(h[u] + e[u, v])``.

    Args:
        apply_func: Applied to ``(1 + eps) h[v]`` plus the sum of the messages.
        init_eps: The initial ``eps``.
        learn_eps: Whether ``eps`` is a parameter.
    """

    def __init__(
        self,
        apply_func: Callable[[Tensor], Tensor] | None = None,
        init_eps: float = 0,
        learn_eps: bool = False,
    ) -> None:
        super().__init__(apply_func, init_eps, learn_eps)

    def message(self, edges: EdgeBatch) -> dict[str, Tensor]:
        """Return the messages "m" (E, D) from "hn" and "he". Subclasses may replace this."""
        return {"m": (edges.src["hn"] + edges.data["he"]).relu()}

    def forward(self, graph: DGLGraph, node_feat: Features, edge_feat: Tensor) -> Tensor:
        """Map features (num_src, D), or a pair, and (E, D) to ``apply_func`` of (num_dst, D)."""
        width = input_width(self.apply_func)
        src, own = feature_pair(self, graph, node_feat, width, width)
        relation = contents(graph).relations[0]
        check_rows(self, "edge_feat", edge_feat, relation.num_edges)
        if overrides(self, GINEConv, "message"):
            messages = call_on_edges(graph, self.message, {"hn": src}, {"he": edge_feat})["m"]
            return self._update(own, collect(relation, "sum", messages))
        if edge_feat.shape[1:] != (1,):
            check_shape(self, "edge_feat", edge_feat, relation.num_edges, *src.shape[1:])
        dtype = torch.promote_types(src.dtype, edge_feat.dtype)
        return self._update(own, sum_rectified(relation, src.to(dtype), edge_feat.to(dtype)))
