"""Rankers that need no training. They are worked out from the links of whichever graph is given."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from khop import rng

POPULARITY, RECENT, KNN, LINEAR = "popularity", "recent popularity", "knn", "linear"
COMMON, BACK = "common neighbours", "links back"
_NEIGHBOURS, _MOST_LINEAR_TARGETS = 100, 4000
# Long histories are thinned until their pairs of targets are no more than this, or ten a link.
_MOST_PAIRS, _PIECE_PAIRS = 5e7, 1 << 22
Adding = Callable[[Tensor, Tensor, float], object]
"""Adds to scores (B, R) those of some sources (B,), times a weight."""


class Ranker(Protocol):
    """Scores links between nodes."""

    def among(self, targets: Tensor) -> Adding:
        """Return what scores any sources with each of ``targets`` (R,)."""

    def pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        """Return the score (B,) of each link, on the host."""


class Prior:
    """A ``Ranker`` that gives every source the same ``scores`` (N,)."""

    def __init__(self, counts: Tensor) -> None:
        self.scores = counts.float().log1p()

    def among(self, targets: Tensor) -> Adding:
        """Return what scores any sources with each of ``targets`` (R,)."""
        row = self.scores[targets]
        return lambda out, _, weight: out.add_(row.to(out.device), alpha=weight)

    def pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        """Return the score (B,) of each link."""
        return self.scores[dst]


class Product:
    """A ``Ranker`` that sums over a source's neighbours how much each speaks for a target.

    Args:
        history: Sparse (N, M): each source's neighbours, weighted.
        votes: (X, M), sparse or dense: what each neighbour adds to a target.
        places: Each node's row (N,) in ``votes``, or -1. By default its own number.
        via: The neighbours' nodes (M,). By default all.
    """

    def __init__(self, history: Any, votes: Any, places: Any = None, via: Any = None) -> None:
        self._history, self._votes, self._places, self._via = history, votes, places, via

    def among(self, targets: Tensor) -> Adding:
        """Return what scores any sources with each of ``targets`` (R,)."""
        if self._places is not None:
            places = self._places[targets]
            columns = (places >= 0).nonzero()[:, 0]
            dense = np.ascontiguousarray(self._votes[places[columns].numpy()].T)

            def add_dense(out: Tensor, sources: Tensor, weight: float) -> None:
                found = torch.from_numpy(self._history[sources.numpy()] @ dense)
                out.index_add_(1, columns.to(out.device), found.to(out), alpha=weight)

            return add_dense
        votes = self._votes[targets.numpy()].T.tocsr()

        def add(out: Tensor, sources: Tensor, weight: float) -> None:
            found = (self._history[sources.numpy()] @ votes).tocoo()
            places = torch.from_numpy(found.row.astype(np.int64) * len(targets) + found.col)
            values = torch.from_numpy(found.data).to(out)
            out.view(-1).index_add_(0, places.to(out.device), values, alpha=weight)

        return add

    def _terms(self, src: Tensor, dst: Tensor) -> Any:
        history = self._history[src.numpy()].tocoo()
        rows = (dst if self._places is None else self._places[dst]).numpy()[history.row]
        if history.nnz:
            history.data = history.data * self._votes[rows, history.col] * (rows >= 0)
        return history

    def pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        """Return the score (B,) of each link."""
        return torch.from_numpy(self._terms(src, dst).sum(1)).float()

    def reasons(self, src: Tensor, dst: Tensor) -> dict[int, float]:
        """Return what each neighbour adds to the link between ``src`` (1,) and ``dst`` (1,)."""
        terms = self._terms(src, dst)
        nodes = terms.col if self._via is None else self._via[terms.col]
        return dict(zip(nodes.tolist(), terms.data.tolist(), strict=True))


def _scaled(matrix: Any, rows: Any = None, columns: Any = None) -> Any:
    matrix = matrix.copy()
    matrix.data *= 1 if rows is None else np.repeat(rows, np.diff(matrix.indptr))
    matrix.data *= 1 if columns is None else columns[matrix.indices]
    return matrix


def _degrees(matrix: Any) -> np.ndarray:
    return np.maximum(np.diff(matrix.indptr), 1).astype(np.float32)


class Baselines:
    """The rankers of a graph of N nodes.

    Args:
        links: Its distinct sources and targets (L, 2).
        keys: Numbers (N,) of the nodes that no partition changes.
        is_mutual: Sources and targets are the same nodes, so a link tells something of both.
        arrivals: Returns the links (L', 2) in the order in which they were first made.
    """

    def __init__(
        self, links: Tensor, keys: Tensor, is_mutual: bool, arrivals: Callable[[], Tensor]
    ) -> None:
        self._keys, self._is_mutual, self._arrivals = keys, is_mutual, functools.cache(arrivals)
        ones, shape = np.ones(len(links), np.float32), (len(keys),) * 2
        self._links = scipy.sparse.csr_array((ones, tuple(links.T.numpy())), shape)
        self._history = self._links.maximum(self._links.T).tocsr() if is_mutual else self._links
        self._made: dict[str, tuple[Any, Ranker]] = {}

    def settings(self, name: str) -> list[Any]:
        """List the settings of a ranker that are worth a try."""
        if name == RECENT:
            return [[share, x] for share in (0.005, 0.02, 0.08) for x in range(1 + self._is_mutual)]
        return [30, 150, 750] if name == LINEAR else [None]

    def ranker(self, name: str, setting: Any = None) -> Any:
        """Return a ranker by its name."""
        makers: dict[str, Callable[[], Ranker]] = {
            POPULARITY: lambda: Prior(torch.from_numpy(self._links.sum(0))),
            RECENT: lambda: self._recent(*setting),
            KNN: self._knn,
            LINEAR: lambda: self._linear(setting),
            COMMON: lambda: Product(self._shared_out(), self._history),
            BACK: lambda: Product(
                scipy.sparse.csr_array(scipy.sparse.identity(len(self._keys), np.float32)),
                self._links,
            ),
        }
        if name not in self._made or self._made[name][0] != setting:
            self._made[name] = setting, makers[name]()
        return self._made[name][1]

    def _recent(self, half_life: float, counts_sources: int) -> Prior:
        """A link counts half once a share ``half_life`` of all links has been made after it."""
        links, counts = self._arrivals(), torch.zeros(len(self._keys))
        weights = 0.5 ** (torch.arange(len(links), 0, -1) / (half_life * len(links)))
        for end in range(1 - counts_sources, 2):
            counts.index_add_(0, links[:, end], weights)
        return Prior(counts)

    def _shared_out(self) -> Any:
        """Resource allocation (Zhou, Lü and Zhang, 2009): a busy common neighbour says little."""
        return _scaled(self._history, columns=1 / _degrees(self._history))

    @functools.cached_property
    def _thinned(self) -> Any:
        history, degrees = self._history.tocoo(), _degrees(self._history).astype(np.float64)
        most = degrees.max()
        while (np.minimum(degrees, most) ** 2).sum() > max(_MOST_PAIRS, 10 * history.nnz):
            most *= 0.8
        ends = (self._keys[torch.from_numpy(end).long()] for end in (history.row, history.col))
        is_kept = rng.random_uniform(0, *ends).numpy() * degrees[history.row] <= most
        kept = history.data[is_kept], (history.row[is_kept], history.col[is_kept])
        return scipy.sparse.csr_array(kept, history.shape)

    def _knn(self) -> Product:
        """Item-kNN: each of a source's targets votes for those most like it, by their cosine."""
        unit = _scaled(self._thinned, columns=_degrees(self._thinned.T.tocsr()) ** -0.5)
        by_target = unit.T.tocsr()
        work = np.cumsum((by_target != 0) @ _degrees(unit).astype(np.float64)) // _PIECE_PAIRS
        bounds = [0, *np.flatnonzero(np.diff(work)) + 1, len(work)]
        pieces = [*self._nearest(by_target, unit, bounds)]
        history = _scaled(self._history, rows=1 / _degrees(self._history))
        return Product(history, scipy.sparse.csr_array(scipy.sparse.vstack(pieces).T))

    @staticmethod
    def _nearest(by_target: Any, unit: Any, bounds: list[int]) -> Iterator[Any]:
        for start, stop in zip(bounds, bounds[1:], strict=False):  # noqa: RUF007
            alike = (by_target[start:stop] @ unit).tocsr()
            rows = np.repeat(np.arange(stop - start), np.diff(alike.indptr))
            alike.data[alike.indices == rows + start] = 0
            # A cosine is at most 1, so this sorts each row downwards. Ties stay together.
            ascending = np.sort(2.0 * rows - alike.data)
            last = np.minimum(alike.indptr[:-1] + _NEIGHBOURS, alike.indptr[1:]) - 1
            alike.data[2.0 * rows - alike.data > ascending[last[rows]] + 1e-6] = 0
            alike.eliminate_zeros()
            yield alike

    @functools.cached_property
    def _commonest(self) -> tuple[np.ndarray, Tensor]:
        """The most popular targets (X,), and how many sources each two (X, X) share."""
        counts = self._history.sum(0)
        order = np.lexsort((self._keys.numpy(), -counts))[:_MOST_LINEAR_TARGETS]
        nodes = order[counts[order] > 0]
        own = self._thinned[:, nodes]
        return nodes, torch.from_numpy((own.T @ own).toarray())

    def _linear(self, penalty: float) -> Product:
        """EASE (Steck, 2019): a ridge regression of each popular target on the others."""
        nodes, shared = self._commonest
        ridged = shared.double() + penalty * torch.eye(len(nodes))
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(ridged)).float()
        votes = (-inverse / inverse.diagonal()[:, None]).fill_diagonal_(0)
        places = torch.full((len(self._keys),), -1)
        places[torch.from_numpy(nodes)] = torch.arange(len(nodes))
        return Product(self._history[:, nodes], votes.contiguous().numpy(), places, nodes)
