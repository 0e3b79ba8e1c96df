"""Replace a graph's edges by the largest entries of a diffusion matrix.

Each such matrix is a power series in the adjacency matrix. For a large graph it is summed a few
columns at a time, of which only the entries that can still be among the largest are kept.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from khop.autograd import spmm
from khop.core import DGLGraph, Frame, contents
from khop.errors import DGLError
from khop.runtime.limits import require_memory
from khop.structure import Relation
from khop.transforms._graphs import homogeneous_relation, with_edges
from khop.transforms._matrices import edge_weights, require_dense
from khop.transforms._pairs import merge_parallel
from khop.transforms.modules.base import BaseTransform

_COLUMNS = 64
_MOST_TERMS = 2000
_NEGLIGIBLE = 1e-7

# Sources (K,), destinations (K,) and weights (K,).
_Entries = tuple[Tensor, Tensor, Tensor]
# Pairs (c, r) that stand for c0 + r0 A (c1 + r1 A (...)).
_Series = list[tuple[float, float]]


class _Diffusion(BaseTransform):
    eweight_name: str
    eps: float | None
    avg_degree: int
    # Up to here dense algebra is quicker.
    _most_dense_nodes = 512

    def _dense(self, adjacency: Tensor) -> Tensor:
        """Return the diffusion matrix (N, N), with a row for each destination."""
        raise NotImplementedError

    def _series(self, relation: Relation, weights: Tensor) -> _Series | None:
        """Return the terms that matter, or ``None`` if the series does not converge."""
        raise NotImplementedError

    def __call__(self, g: DGLGraph) -> DGLGraph:
        """Return a new graph, ordered by destination, with the same node features."""
        if self.eps is None and not (isinstance(self.avg_degree, int) and self.avg_degree > 0):
            raise DGLError(f'"avg_degree" must be a positive integer, not {self.avg_degree!r}.')
        merged = merge_parallel(homogeneous_relation(g, type(self).__name__))
        relation, count = merged.relation, g.num_nodes()
        weights = torch.ones(relation.num_edges, device=g.device)
        if self.eweight_name in contents(g).edge_frames[0]:
            given = edge_weights(contents(g).edge_frames[0], self.eweight_name)
            last = merged.order()[merged.starts[1:] - 1]
            weights = given[last].to(torch.promote_types(given.dtype, torch.float32))
        src, dst, values = self._streamed(relation, weights) or self._at_once(relation, weights)
        edges = (
            Relation.from_coo(src, dst, count, count),
            Frame(len(src), {self.eweight_name: values}),
        )
        return with_edges(g, {contents(g).schema.etypes[0]: edges})

    def _threshold(self, values: Tensor, count: int) -> float:
        if self.eps is not None:
            return self.eps
        dropped = values.numel() - self.avg_degree * count
        return -torch.inf if dropped <= 0 else values.flatten().kthvalue(dropped + 1).values.item()

    def _at_once(self, relation: Relation, weights: Tensor) -> _Entries:
        count = relation.num_src
        require_dense(count**2, 48)
        matrix = self._dense(
            weights.new_zeros(count, count).index_put(relation.coo()[::-1], weights)
        )
        dst, src = (matrix >= self._threshold(matrix, count)).nonzero().T
        return src, dst, matrix[dst, src]

    def _streamed(self, relation: Relation, weights: Tensor) -> _Entries | None:
        """Return the entries, or ``None`` if the whole matrix is needed: if zeros are kept, say."""
        count = relation.num_src
        if count <= self._most_dense_nodes or weights.requires_grad:
            return None
        series = self._series(relation, weights)
        if series is None or (self.eps is not None and self.eps <= 0):
            return None
        least = self.eps or torch.finfo(weights.dtype).tiny
        parts: list[tuple[Tensor, Tensor]] = []
        held = 0
        for start in range(0, count, _COLUMNS):
            block = _columns(relation, weights, series, start)
            dst, column = (block >= least).nonzero().T
            parts.append((dst * count + start + column, block[dst, column]))
            held += len(dst)
            require_memory(48 * held, "or more edges", held)
            if start + _COLUMNS >= count or (
                self.eps is None and held > 2 * self.avg_degree * count
            ):
                keys, values = map(torch.cat, zip(*parts, strict=True))
                least = max(least, self._threshold(values, count))
                parts = [(keys[values >= least], values[values >= least])]
                held = len(parts[0][0])
        if self.eps is None and held < self.avg_degree * count:
            return None
        keys, order = parts[0][0].sort()
        return keys % count, keys // count, parts[0][1][order]


def _columns(relation: Relation, weights: Tensor, series: _Series, start: int) -> Tensor:
    """Sum a series for the columns from ``start`` on, by Horner's rule."""
    block = weights.new_zeros(relation.num_src, min(_COLUMNS, relation.num_src - start))
    for index, (constant, ratio) in enumerate(reversed(series)):
        if index:
            block = spmm(relation, "mul", "sum", block, ratio * weights)
        block.diagonal(-start).add_(constant)
    return block


def _until_negligible(
    relation: Relation, weights: Tensor, constant: float, ratios: Iterable[float]
) -> _Series | None:
    """Take terms until their row sums, which bound every entry, are negligible."""
    series, bound = [], weights.new_ones(relation.num_src)
    if (weights < 0).any():
        # Terms of both signs could cancel to rounding noise.
        return None
    for ratio in itertools.islice(ratios, _MOST_TERMS):
        series.append((constant, ratio))
        bound = spmm(relation, "mul", "sum", bound, abs(ratio) * weights)
        if not _NEGLIGIBLE < (largest := bound.max()) < torch.inf:
            return series if largest <= _NEGLIGIBLE else None
    return None


@dataclass(eq=False)
class PPR(_Diffusion):
    """Diffuse by personalised PageRank: alpha (I - (1 - alpha) A)^-1.

    Args:
        alpha: The probability of a restart.
        eweight_name: The weights (E,) in A, which default to 1, and those of the result. Of
            parallel edges the last counts. ``GCNNorm`` gives suitable ones.
        eps: Keep the entries that are at least this.
        avg_degree: Without ``eps``, keep this many per node, and any that tie with the least.
    """

    alpha: float = 0.15
    eweight_name: str = "w"
    eps: float | None = None
    avg_degree: int = 5
    _most_dense_nodes = 2048

    def _dense(self, adjacency: Tensor) -> Tensor:
        inverse, failed = torch.linalg.inv_ex(_identity(adjacency) + (self.alpha - 1) * adjacency)
        if failed:
            raise DGLError(f'With "alpha" {self.alpha}, these weights give a singular matrix.')
        return self.alpha * inverse

    def _series(self, relation: Relation, weights: Tensor) -> _Series | None:
        return _until_negligible(relation, weights, self.alpha, itertools.repeat(1 - self.alpha))


@dataclass(eq=False)
class HeatKernel(_Diffusion):
    """Diffuse by the heat kernel exp(t (A - I)); the other arguments are as in ``PPR``."""

    t: float = 2.0
    eweight_name: str = "w"
    eps: float | None = None
    avg_degree: int = 5

    def _dense(self, adjacency: Tensor) -> Tensor:
        return torch.linalg.matrix_exp(self.t * (adjacency - _identity(adjacency)))

    def _series(self, relation: Relation, weights: Tensor) -> _Series | None:
        ratios = (self.t / power for power in itertools.count(1))
        return _until_negligible(relation, weights, torch.e**-self.t, ratios)


@dataclass(eq=False)
class GDC(_Diffusion):
    """Diffuse by the sum of ``coefs[k]`` A^k; the other arguments are as in ``PPR``."""

    coefs: Sequence[float]
    eweight_name: str = "w"
    eps: float | None = None
    avg_degree: int = 5

    def __post_init__(self) -> None:
        if not len(self.coefs):
            raise DGLError('"coefs" must hold at least one coefficient.')

    def _dense(self, adjacency: Tensor) -> Tensor:
        factors = [adjacency] * (len(self.coefs) - 1)
        powers = itertools.accumulate(factors, torch.matmul, initial=_identity(adjacency))
        terms = (coef * power for coef, power in zip(self.coefs, powers, strict=True))
        return sum(terms, torch.zeros_like(adjacency))

    def _series(self, relation: Relation, weights: Tensor) -> _Series | None:
        return [(float(coef), 1.0) for coef in self.coefs]


def _identity(like: Tensor) -> Tensor:
    return torch.eye(len(like), dtype=like.dtype, device=like.device)
