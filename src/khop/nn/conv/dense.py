"""Convolutions on a dense adjacency matrix, whose rows are the destinations."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from khop.nn._checks import Features, check_choice, check_shape
from khop.nn._precision import in_range
from khop.nn._ranges import check_counts
from khop.nn.conv._parameters import parameter_if
from khop.nn.conv.polynomial import chebyshev_terms
from khop.utils import expand_as_pair


class DenseGraphConv(nn.Module):
    """``GraphConv`` on a dense adjacency matrix.

    Args:
        in_feats: The input width.
        out_feats: The output width.
        norm: "both", "right" or "none", as in ``GraphConv``.
        bias: Whether to add a learned bias.
        activation: Applied to the result.
    """

    bias: Tensor | None

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        norm: str = "both",
        bias: bool = True,
        activation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        check_choice(self, "norm", norm, ("both", "right", "none"))
        self._in_feats, self._out_feats, self._norm = in_feats, out_feats, norm
        self.weight = nn.Parameter(torch.empty(in_feats, out_feats))
        self.register_parameter("bias", parameter_if(bias, out_feats))
        self.reset_parameters()
        self._activation = activation

    def reset_parameters(self) -> None:
        """Draw a Glorot uniform weight, and clear the bias."""
        nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, adj: Tensor, feat: Tensor) -> Tensor:
        """Map ``adj`` (num_dst, num_src) and (num_src, in_feats) to (num_dst, out_feats)."""
        check_shape(self, "adj", adj, None, None)
        check_shape(self, "feat", feat, adj.shape[1], self._in_feats)
        result = in_range(self._convolve, feat, adj, self.weight)
        if self.bias is not None:
            result = result + self.bias
        return result if self._activation is None else self._activation(result)

    def _convolve(self, feat: Tensor, adj: Tensor, weight: Tensor) -> Tensor:
        adj = adj.to(feat)
        if self._norm == "both":
            feat = feat * adj.sum(0).clamp(min=1).rsqrt()[:, None]
        result = adj @ (feat @ weight) if self._in_feats > self._out_feats else adj @ feat @ weight
        if self._norm != "none":
            in_degrees = adj.sum(1, keepdim=True).clamp(min=1)
            result = result / (in_degrees.sqrt() if self._norm == "both" else in_degrees)
        return result


class DenseSAGEConv(nn.Module):
    """``SAGEConv`` with the "gcn" aggregator, on a dense adjacency matrix.

    Args:
        in_feats: The input width.
        out_feats: The output width.
        feat_drop: The dropout rate of the input.
        bias: Whether ``fc`` has a bias.
        norm: Applied last, after ``activation``.
        activation: Applied to the result.
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        feat_drop: float = 0.0,
        bias: bool = True,
        norm: Callable[[Tensor], Tensor] | None = None,
        activation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self._in_feats, self._out_feats, self._norm = in_feats, out_feats, norm
        self.feat_drop, self.activation = nn.Dropout(feat_drop), activation
        self.fc = nn.Linear(in_feats, out_feats, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw a Glorot uniform weight."""
        nn.init.xavier_uniform_(self.fc.weight, nn.init.calculate_gain("relu"))

    def forward(self, adj: Tensor, feat: Features) -> Tensor:
        """Map ``adj`` (num_dst, num_src) and (N, in_feats), or a pair, to (num_dst, out_feats)."""
        check_shape(self, "adj", adj, None, None)
        src, dst = expand_as_pair(feat)
        check_shape(self, "source features", src, ..., adj.shape[1], self._in_feats)
        check_shape(self, "destination features", dst, ..., adj.shape[0], self._in_feats)
        src = self.feat_drop(src)
        dst = self.feat_drop(dst) if isinstance(feat, tuple) else src
        result = self.fc(in_range(_mean_with_own, src, dst, adj))
        if self.activation is not None:
            result = self.activation(result)
        return result if self._norm is None else self._norm(result)


def _mean_with_own(src: Tensor, own: Tensor, adj: Tensor) -> Tensor:
    adj = adj.to(src)
    return (own + adj @ src) / (1 + adj.sum(1, keepdim=True))


class DenseChebConv(nn.Module):
    """``ChebConv`` on a dense adjacency matrix, without an activation.

    Args:
        in_feats: The input width.
        out_feats: The output width.
        k: The number of polynomials.
        bias: Whether to add a learned bias.
    """

    bias: Tensor | None

    def __init__(self, in_feats: int, out_feats: int, k: int, bias: bool = True) -> None:
        super().__init__()
        check_counts(self, 1, k=k)
        self._in_feats, self._out_feats, self._k = in_feats, out_feats, k
        self.W = nn.Parameter(torch.empty(k, in_feats, out_feats))
        self.register_parameter("bias", parameter_if(bias, out_feats))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw a Glorot normal weight for each polynomial, and clear the bias."""
        for weight in self.W.detach():
            nn.init.xavier_normal_(weight, nn.init.calculate_gain("relu"))
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(
        self, adj: Tensor, feat: Tensor, lambda_max: float | Tensor | None = None
    ) -> Tensor:
        """Map ``adj`` (N, N) and (N, in_feats) to (N, out_feats).

        ``lambda_max``, the Laplacian's largest eigenvalue, is computed unless it is given.
        """
        check_shape(self, "feat", feat, None, self._in_feats)
        check_shape(self, "adj", adj, len(feat), len(feat))
        adj = adj.to(feat)
        scale = adj.sum(1).clamp(min=1).rsqrt()
        laplacian = torch.ones_like(scale).diag() - scale[:, None] * adj * scale
        if lambda_max is None:
            wide = laplacian.to(torch.promote_types(adj.dtype, torch.float32))
            lambda_max = torch.linalg.eigvals(wide).real.max() if len(adj) else 2.0
        terms = chebyshev_terms(lambda x: 2 / lambda_max * (laplacian @ x) - x, feat, self._k)
        result = torch.cat(list(terms), 1) @ self.W.flatten(0, 1)
        return result if self.bias is None else result + self.bias
