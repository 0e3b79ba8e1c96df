"""Filters that are polynomials in the normalised adjacency matrix P = D^-1/2 A D^-1/2."""

import warnings
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn

from khop.batching import broadcast_nodes
from khop.core import DGLGraph
from khop.errors import DGLWarning
from khop.nn._checks import (
    NeedsInEdges,
    check_rows,
    check_shape,
    input_width,
    square_relation_of,
)
from khop.nn._products import is_idle, linear_of_parts
from khop.nn._ranges import check_counts
from khop.nn.conv._parameters import reset_for_relu
from khop.nn.conv._scaling import SCALINGS, SYMMETRIC_BY_IN_DEGREE, scaled_sum, symmetric
from khop.runtime.watchers import is_transformed, lasting


class SGConv(NeedsInEdges):
    """Simplified graph convolution (Wu et al., 2019): ``fc(P^k h)``.

    Args:
        in_feats: The input width.
        out_feats: The output width.
        k: The number of hops.
        cached: Keep ``P^k h`` from the first call, and use it in all later calls.
        bias: Whether ``fc`` has a bias.
        norm: Applied to ``P^k h``.
        allow_zero_in_degree: Accept nodes without in-edges.
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        k: int = 1,
        cached: bool = False,
        bias: bool = True,
        norm: Callable[[Tensor], Tensor] | None = None,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__()
        check_counts(self, 0, k=k)
        self.fc = nn.Linear(in_feats, out_feats, bias=bias)
        self._k, self._cached, self.norm = k, cached, norm
        self._cached_h: Tensor | None = None
        self._allow_zero_in_degree = allow_zero_in_degree
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw a Glorot uniform weight, and clear the bias."""
        nn.init.xavier_uniform_(self.fc.weight)
        if self.fc.bias is not None:
            nn.init.zeros_(self.fc.bias)

    def forward(self, graph: DGLGraph, feat: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Map (N, in_feats) to (N, out_feats). ``edge_weight`` (E,) holds A's positive entries."""
        relation = square_relation_of(self, graph)
        if self._cached:
            relation.require_known_edges("SGConv with cached=True keeps one graph's result")
        smoothed = self._cached_h
        if smoothed is None:
            check_rows(self, "feat", feat, relation.num_src, input_width(self.fc))
            adjacency = symmetric(self, relation, edge_weight, SYMMETRIC_BY_IN_DEGREE)
            for _ in range(self._k):
                feat = scaled_sum(relation, feat, *adjacency)
            smoothed = feat if self.norm is None else self.norm(feat)
        result = self._require_in_edges(relation, self.fc(smoothed))
        if self._cached and self._cached_h is None and not is_transformed(smoothed):
            self._cached_h = lasting(smoothed.clone, True)
        return result


class TAGConv(nn.Module):
    """Topology adaptive convolution (Du et al., 2017): ``lin([h, P h, ..., P^k h])``.

    Args:
        in_feats: The input width.
        out_feats: The output width.
        k: The number of hops.
        bias: Whether ``lin`` has a bias.
        activation: Applied to the result.
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        k: int = 2,
        bias: bool = True,
        activation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        check_counts(self, 0, k=k)
        self._in_feats, self._out_feats, self._k = in_feats, out_feats, k
        self._activation = activation
        self.lin = nn.Linear((k + 1) * in_feats, out_feats, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw a Glorot normal weight."""
        reset_for_relu(self.lin)

    def forward(self, graph: DGLGraph, feat: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Map (N, in_feats) to (N, out_feats). ``edge_weight`` (E,) holds A's positive entries."""
        relation = square_relation_of(self, graph)
        check_rows(self, "feat", feat, relation.num_src, self._in_feats)
        adjacency = symmetric(self, relation, edge_weight, SYMMETRIC_BY_IN_DEGREE)
        powers = [feat]
        for _ in range(self._k):
            powers.append(scaled_sum(relation, powers[-1], *adjacency))
        result = linear_of_parts(self.lin, powers)
        return result if self._activation is None else self._activation(result)


class APPNPConv(nn.Module):
    """Personalised PageRank (Gasteiger et al., 2019): k times ``h = (1 - alpha) P h + alpha h0``.

    Args:
        k: The number of steps.
        alpha: The probability of teleporting back to the input h0.
        edge_drop: The dropout rate of the edges, drawn anew in each step.
    """

    def __init__(self, k: int, alpha: float, edge_drop: float = 0.0) -> None:
        super().__init__()
        check_counts(self, 0, k=k)
        self._k, self._alpha, self.edge_drop = k, alpha, nn.Dropout(edge_drop)

    def forward(self, graph: DGLGraph, feat: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Map (N, ...) to (N, ...). ``edge_weight`` (E,) holds A's positive entries."""
        relation = square_relation_of(self, graph)
        check_rows(self, "feat", feat, relation.num_src)
        scaling, weights = symmetric(self, relation, edge_weight, SCALINGS["both"])
        if weights is None and not is_idle(self.edge_drop):
            weights = feat.new_ones(relation.num_edges)
        result = feat
        for _ in range(self._k):
            kept = None if weights is None else self.edge_drop(weights)
            spread = scaled_sum(relation, result, scaling, kept).to(feat.dtype)
            result = spread.mul_(1 - self._alpha).add_(feat, alpha=self._alpha)
        return result


class ChebConv(nn.Module):
    """Chebyshev convolution (Defferrard et al., 2016): ``linear([T_0(L) h, ..., T_k-1(L) h])``.

    L is the Laplacian ``I - P``, rescaled as ``2 (I - P) / lambda_max - I``.

    Args:
        in_feats: The input width.
        out_feats: The output width.
        k: The number of polynomials.
        activation: Applied to the result.
        bias: Whether ``linear`` has a bias.
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        k: int,
        activation: Callable[[Tensor], Tensor] | None = nn.functional.relu,
        bias: bool = True,
    ) -> None:
        super().__init__()
        check_counts(self, 1, k=k)
        self._in_feats, self._out_feats, self._k = in_feats, out_feats, k
        self.activation = activation
        self.linear = nn.Linear(k * in_feats, out_feats, bias)

    def forward(
        self, graph: DGLGraph, feat: Tensor, lambda_max: Sequence[float] | Tensor | None = None
    ) -> Tensor:
        """Map (N, in_feats) to (N, out_feats).

        ``lambda_max`` (B,) is the Laplacian's largest eigenvalue in each graph of the batch, as
        ``laplacian_lambda_max`` gives it. Without it the layer warns and takes 2, the upper bound.
        """
        relation = square_relation_of(self, graph)
        check_shape(self, "feat", feat, relation.num_src, self._in_feats)
        scale = None if lambda_max is None else self._scale(graph, lambda_max, feat)
        if scale is None:
            warnings.warn("ChebConv got no lambda_max, and takes 2.", DGLWarning, stacklevel=2)

        def laplacian(values: Tensor) -> Tensor:
            spread = scaled_sum(relation, values, SYMMETRIC_BY_IN_DEGREE)
            return spread.neg_() if scale is None else scale * (values - spread) - values

        result = linear_of_parts(self.linear, list(chebyshev_terms(laplacian, feat, self._k)))
        return self.activation(result) if self.activation else result

    def _scale(self, graph: DGLGraph, lambda_max: Sequence[float] | Tensor, like: Tensor) -> Tensor:
        largest = torch.as_tensor(lambda_max).to(like).reshape(-1)
        check_shape(self, "lambda_max", largest, graph.batch_size)
        return broadcast_nodes(graph, 2 / largest[:, None])


def chebyshev_terms(
    operator: Callable[[Tensor], Tensor], values: Tensor, k: int
) -> Iterator[Tensor]:
    """Yield the first ``k`` Chebyshev polynomials of ``operator``, applied to ``values``."""
    previous = None
    yield values
    for _ in range(k - 1):
        applied = operator(values)
        previous, values = values, applied if previous is None else 2 * applied - previous
        yield values
