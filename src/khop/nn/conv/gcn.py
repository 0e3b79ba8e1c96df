"""Graph convolutional networks, and the normalisation of their edge weights."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from khop.core import DGLGraph
from khop.errors import DGLError
from khop.nn._checks import (
    Features,
    NeedsInEdges,
    check_choice,
    check_rows,
    check_shape,
    relation_of,
    source_features,
    square_relation_of,
)
from khop.nn._messages import check_edge_weight
from khop.nn._products import projects_first, sum_of_products
from khop.nn._ranges import check_counts
from khop.nn.conv._parameters import parameter_if
from khop.nn.conv._scaling import (
    SCALINGS,
    SYMMETRIC_BY_IN_DEGREE,
    normalized_weights,
    scaled_sum,
    symmetric,
)
from khop.runtime.watchers import is_symbolic
from khop.structure import Relation


class EdgeWeightNorm(nn.Module):
    """Normalise edge weights as a GCN normalises its adjacency matrix.

    Args:
        norm: "right" divides by the sum of the weights that arrive at the edge's destination;
            "both" by the roots of that sum and of the sum that leaves its source; "none" by 1.
        eps: Added to each sum.
    """

    def __init__(self, norm: str = "both", eps: float = 0.0) -> None:
        super().__init__()
        check_choice(self, "norm", norm, ("both", "right", "none"))
        self._norm, self._eps = norm, eps

    def forward(self, graph: DGLGraph, edge_weight: Tensor) -> Tensor:
        """Map weights (E,), which must be positive for "both", to normalised weights (E,)."""
        return normalized_weights(
            self, relation_of(self, graph), edge_weight, self._norm, self._eps
        )


class GraphConv(NeedsInEdges):
    """GCN (Kipf and Welling, 2017): ``bias + sum of h[u] @ weight / c[u, v]`` over edges u -> v.

    Args:
        in_feats: The input width.
        out_feats: The output width.
        norm: c is ``sqrt(out_degree[u] * in_degree[v])`` for "both", ``in_degree[v]`` for "right",
            ``out_degree[u]`` for "left" and 1 for "none".
        weight: Whether the layer has its own weight (in_feats, out_feats).
        bias: Whether to add a learned bias.
        activation: Applied to the result.
        allow_zero_in_degree: Accept nodes without in-edges, whose sum is 0.

    Example:
        >>> g = khop.graph(([0, 1, 2], [1, 2, 0]))
        >>> khop.nn.GraphConv(8, 4)(g, torch.ones(3, 8)).shape
        torch.Size([3, 4])
    """

    weight: Tensor | None
    bias: Tensor | None

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        norm: str = "both",
        weight: bool = True,
        bias: bool = True,
        activation: Callable[[Tensor], Tensor] | None = None,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__()
        check_choice(self, "norm", norm, SCALINGS)
        self._in_feats, self._out_feats, self._norm = in_feats, out_feats, norm
        self._allow_zero_in_degree = allow_zero_in_degree
        self.register_parameter("weight", parameter_if(weight, in_feats, out_feats))
        self.register_parameter("bias", parameter_if(bias, out_feats))
        self.reset_parameters()
        self._activation = activation

    def reset_parameters(self) -> None:
        """Draw a Glorot uniform weight, and clear the bias."""
        if self.weight is not None:
            nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(
        self,
        graph: DGLGraph,
        feat: Features,
        weight: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """Map features (num_src, ..., in_feats), or a pair, to (num_dst, ..., out_feats).

        ``weight`` (in_feats, out_feats) serves a layer that has none of its own. ``edge_weight``
        (E, ...) multiplies the messages, and does not count in the degrees.
        """
        relation = relation_of(self, graph)
        check_edge_weight(self, relation, edge_weight)
        if weight is None:
            weight = self.weight
        elif self.weight is not None:
            raise DGLError(
                "GraphConv was passed a weight but has its own: build it with weight=False."
            )
        else:
            check_shape(self, "weight", weight, None, None)
        result = self._require_in_edges(
            relation, self._convolve(relation, feat, weight, edge_weight)
        )
        return result if self._activation is None else self._activation(result)

    def _convolve(
        self, relation: Relation, feat: Features, weight: Tensor | None, edge_weight: Tensor | None
    ) -> Tensor:
        bias, scaling = self.bias, SCALINGS[self._norm]
        if weight is None:
            values = source_features(self, relation, feat, None if bias is None else len(bias))
        else:
            in_width, out_width = weight.shape
            values = source_features(self, relation, feat, in_width)
            # A sparse input has to be multiplied before it can travel along edges.
            is_sparse = values.layout != torch.strided
            if not (is_sparse or projects_first(relation, in_width, out_width, edge_weight)):
                total = scaled_sum(relation, values, scaling, edge_weight)
                return sum_of_products([(total, weight)], bias)
            values = sum_of_products([(values, weight)])
        total = scaled_sum(relation, values, scaling, edge_weight)
        return total if bias is None else total.add_(bias)

    def extra_repr(self) -> str:
        """Describe the options."""
        text = f"in={self._in_feats}, out={self._out_feats}, normalization={self._norm}"
        return text + f", activation={self._activation}" * ("_activation" in vars(self))


class GCN2Conv(NeedsInEdges):
    """GCNII (Chen et al., 2020): ``((1 - alpha) P h + alpha h0) ((1 - beta) I + beta W)``.

    P is the symmetrically normalised adjacency matrix, and beta is ``log(lambda_ / layer + 1)``.

    Args:
        in_feats: The width of the input and of the output.
        layer: This layer's place in the network, counted from 1.
        alpha: The share of the initial features h0.
        lambda_: Sets how slowly beta decays with depth.
        project_initial_features: Whether ``weight1`` also maps h0; otherwise ``weight2`` does.
        allow_zero_in_degree: Accept nodes without in-edges.
        bias: Whether to add a learned bias.
        activation: Applied to the result.
    """

    weight2: Tensor | None
    bias: Tensor | None

    def __init__(
        self,
        in_feats: int,
        layer: int,
        alpha: float = 0.1,
        lambda_: float = 1,
        project_initial_features: bool = True,
        allow_zero_in_degree: bool = False,
        bias: bool = True,
        activation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        check_counts(self, 1, layer=layer)
        self._in_feats, self._project_initial_features = in_feats, project_initial_features
        self.alpha, self.beta = alpha, math.log1p(lambda_ / layer)
        self._activation, self._allow_zero_in_degree = activation, allow_zero_in_degree
        self.weight1 = nn.Parameter(torch.empty(in_feats, in_feats))
        has_second = not project_initial_features
        self.register_parameter("weight2", parameter_if(has_second, in_feats, in_feats))
        self.register_parameter("bias", parameter_if(bias, in_feats))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw standard normal weights, and clear the bias."""
        for weight in (self.weight1, self.weight2):
            if weight is not None:
                nn.init.normal_(weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(
        self, graph: DGLGraph, feat: Tensor, feat_0: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        """Map ``feat`` (N, in_feats) and the first N rows of ``feat_0`` to (N, in_feats).

        ``edge_weight`` (E,) holds the positive entries of the adjacency matrix.
        """
        relation = square_relation_of(self, graph)
        check_rows(self, "feat", feat, relation.num_src, self._in_feats)
        initial = feat_0 if is_symbolic(relation.num_src) else feat_0[: relation.num_src]
        check_shape(self, "feat_0", initial, *feat.shape)
        adjacency = symmetric(self, relation, edge_weight, SYMMETRIC_BY_IN_DEGREE)
        smoothed = (1 - self.alpha) * scaled_sum(relation, feat, *adjacency)
        mixed = smoothed.add(initial, alpha=self.alpha)
        if self.weight2 is None:
            pairs = [(mixed, self.beta * self.weight1)]
        else:
            pairs = [
                (smoothed, self.beta * self.weight1),
                (initial, self.alpha * self.beta * self.weight2),
            ]
        result = sum_of_products(pairs, self.bias).add(mixed, alpha=1 - self.beta)
        result = self._require_in_edges(relation, result)
        return result if self._activation is None else self._activation(result)

    def extra_repr(self) -> str:
        """Describe the options."""
        return f"in={self._in_feats}, alpha={self.alpha}, beta={self.beta}"
