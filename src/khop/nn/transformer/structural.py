"""Graphormer's encodings of degrees, distances and paths (arXiv:2106.05234 and 2210.01765)."""

import math

import torch
from torch import Tensor, nn

from khop.nn._checks import check_choice, check_shape
from khop.nn._ranges import check_counts, check_ids, check_integers
from khop.runtime.watchers import is_transformed

_LEAST_DEVIATION = 0.01
# Smaller densities would lead to subnormal numbers, on which processors are very slow.
_LEAST_EXPONENT = -40.0


class DegreeEncoder(nn.Module):
    """Learn a vector for each degree from 1 to ``max_degree``, which larger degrees share.

    ``direction`` is "in", "out", or "both" for the sum of two encodings. Degree 0 gives zeros.
    """

    encoder: nn.Embedding
    encoder1: nn.Embedding
    encoder2: nn.Embedding

    def __init__(self, max_degree: int, embedding_dim: int, direction: str = "both") -> None:
        super().__init__()
        check_choice(self, "direction", direction, ("in", "out", "both"))
        check_counts(self, 0, max_degree=max_degree)
        self.max_degree, self.direction = max_degree, direction
        for name in ("encoder1", "encoder2") if direction == "both" else ("encoder",):
            self.add_module(name, nn.Embedding(max_degree + 1, embedding_dim, 0))

    def forward(self, degrees: Tensor) -> Tensor:
        """Encode ``degrees`` (B, N), or in- and out-degrees (2, B, N), as (B, N, embedding_dim)."""
        both = self.direction == "both"
        check_shape(self, "degrees", degrees, *[2] * both, None, None)
        check_integers(self, "degrees", degrees)
        rows = degrees.clamp(0, self.max_degree)
        return self.encoder1(rows[0]) + self.encoder2(rows[1]) if both else self.encoder(rows)


class SpatialEncoder(nn.Module):
    """Learn an attention bias for each distance up to ``max_dist``, which longer ones share.

    Example:
        >>> distances = torch.tensor([[[0, 1], [-1, 0]]])
        >>> khop.nn.SpatialEncoder(max_dist=3, num_heads=4)(distances).shape
        torch.Size([1, 2, 2, 4])
    """

    def __init__(self, max_dist: int, num_heads: int = 1) -> None:
        super().__init__()
        check_counts(self, 0, max_dist=max_dist)
        self.max_dist, self.num_heads = max_dist, num_heads
        self.embedding_table = nn.Embedding(max_dist + 2, num_heads, 0)

    def forward(self, dist: Tensor) -> Tensor:
        """Encode ``dist`` (B, N, N) as (B, N, N, num_heads). -1, for no path, gives zeros."""
        check_integers(self, "dist", dist)
        return self.embedding_table(dist.clamp(-1, self.max_dist) + 1)


class PathEncoder(nn.Module):
    """Learn an attention bias from the features of the first ``max_len`` edges of each path."""

    def __init__(self, max_len: int, feat_dim: int, num_heads: int = 1) -> None:
        super().__init__()
        check_counts(self, 1, max_len=max_len, num_heads=num_heads)
        self.max_len, self.feat_dim, self.num_heads = max_len, feat_dim, num_heads
        self.embedding_table = nn.Embedding(max_len * num_heads, feat_dim)

    def forward(self, dist: Tensor, path_data: Tensor) -> Tensor:
        """Return the mean score (B, N, N, num_heads) of the edges on each shortest path.

        Args:
            dist: The lengths (B, N, N) of the paths.
            path_data: Their edges' features (B, N, N, max_len, feat_dim), padded with zeros.
        """
        check_shape(self, "dist", dist, None, None, None)
        check_shape(self, "path_data", path_data, *dist.shape, self.max_len, self.feat_dim)
        by_step = self.embedding_table.weight.unflatten(0, (self.max_len, self.num_heads))
        totals = nn.functional.linear(path_data.flatten(3), by_step.transpose(0, 1).flatten(1))
        return totals / dist.clamp(1, self.max_len)[..., None]


class SpatialEncoder3d(nn.Module):
    """Learn an attention bias from Gaussians of the distance between points.

    Args:
        num_kernels: How many Gaussians there are.
        max_node_type: How many node types there are. The two types of a pair choose a scale and
            a shift for its distance.
    """

    def __init__(self, num_kernels: int, num_heads: int = 1, max_node_type: int = 100) -> None:
        super().__init__()
        self.num_kernels, self.num_heads, self.max_node_type = num_kernels, num_heads, max_node_type
        self.means, self.stds = (nn.Parameter(torch.empty(num_kernels)) for _ in range(2))
        self.linear_layer_1 = nn.Linear(num_kernels, num_kernels)
        self.linear_layer_2 = nn.Linear(num_kernels, num_heads)
        self.gamma, self.beta = (nn.Embedding(2 * max_node_type + 3, 1, 0) for _ in range(2))
        for parameter in (self.means, self.stds):
            nn.init.uniform_(parameter, 0, 3)
        nn.init.ones_(self.gamma.weight)
        nn.init.zeros_(self.beta.weight)

    def forward(self, coord: Tensor, node_type: Tensor | None = None) -> Tensor:
        """Encode points ``coord`` (B, N, 3), of types ``node_type`` (B, N), as (B, N, N, H)."""
        check_shape(self, "coord", coord, None, None, None)
        if node_type is None:
            first = second = torch.zeros((1, 1, 1), dtype=torch.int64, device=coord.device)
        else:
            check_shape(self, "node_type", node_type, *coord.shape[:2])
            check_ids(self, "node_type", node_type, self.max_node_type, start=-1)
            # Each table holds the rows for a pair's first node, then those for its second.
            first, second = node_type[:, :, None] + 2, node_type[:, None] + self.max_node_type + 3
        scale, shift = [table(first) + table(second) for table in (self.gamma, self.beta)]
        distance = scale * _distances(coord)[..., None] + shift
        deviation = self.stds.abs() + _LEAST_DEVIATION
        # Each step on (B, N, N, num_kernels) is costly, so the constants are folded first.
        standard = (distance - self.means) * deviation.reciprocal()
        log_peak = -(deviation * math.sqrt(2 * math.pi)).log()
        exponent = torch.addcmul(log_peak, standard, standard, value=-0.5)
        density = exponent.clamp(min=_LEAST_EXPONENT).exp()
        return self.linear_layer_2(nn.functional.gelu(self.linear_layer_1(density)))


def _distances(coord: Tensor) -> Tensor:
    """Return the distances (B, N, N) between the points ``coord`` (B, N, 3)."""
    if not is_transformed(coord):
        return torch.cdist(coord, coord)
    # `cdist` has no forward derivative. The root of 1 keeps the derivatives at distance 0 finite.
    squares = (coord[:, :, None] - coord[:, None]).square().sum(-1)
    return squares.where(squares != 0, 1).sqrt() * (squares != 0)
