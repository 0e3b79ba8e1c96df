"""khop's own partitioner, for where METIS is missing.

Nodes are merged in pairs until the graph is small. That graph is split several times, and the best
split is carried back through the levels and refined at each (Karypis and Kumar, 1998).
"""

from typing import Any

import numpy as np
import torch

from khop.cutting.balance import Adjacency, Loads, Refined, refine

_COARSEST_NODES_PER_PART = 16
_TRIES = 4
# To be cheap, tries start on the first level with this share of the links, or with few.
_TRIED_SHARE, _FEW_LINKS = 1 / 8, 1 << 14
_PRICES = np.geomspace(0.1, 1e4, 24)


def split_by_levels(links: Any, sizes: np.ndarray, k: int) -> np.ndarray:
    """Return the part (N,) of each node, for a symmetric CSR matrix and integer ``sizes`` (N,)."""
    rng = np.random.default_rng(0)
    tried_links = max(links.nnz * _TRIED_SHARE, _FEW_LINKS)
    return _split(links, sizes, k, rng, tried_links).parts.astype(np.int64)


def _split(links: Any, sizes: np.ndarray, k: int, rng: Any, tried_links: float) -> Refined:
    """Split one level. ``tried_links`` is where several tries begin, or 0 within a try."""
    is_coarsest = len(sizes) <= k * _COARSEST_NODES_PER_PART
    if tried_links and (links.nnz <= tried_links or is_coarsest):
        tries = (_split(links, sizes, k, rng, 0) for _ in range(_TRIES))
        return min(tries, key=lambda result: result[:2])
    if is_coarsest:
        order = np.argsort(_places(links, sizes, rng))
        start = np.empty(len(sizes), np.int64)
        start[order] = (sizes[order].cumsum() - sizes[order] / 2) * k // sizes.sum()
    else:
        pairs = _pair(links, sizes, rng)
        start = _split(*_merge(links, sizes, pairs), k, rng, tried_links).parts[pairs]
    loads = Loads(None, sizes, len(sizes))
    # A merged node counts by its size alone.
    loads.counted[0] = False
    return refine(Adjacency.of(links), loads, start, k, _PRICES)


def _places(links: Any, sizes: np.ndarray, rng: Any) -> np.ndarray:
    """Return a place (N,) in a line for each node, where those that merge early are close."""
    if len(sizes) == 1:
        return np.zeros(1, np.int64)
    pairs = _pair(links, sizes, rng)
    return _places(*_merge(links, sizes, pairs), rng)[pairs].argsort(kind="stable").argsort()


def _pair(links: Any, sizes: np.ndarray, rng: Any) -> np.ndarray:
    """Return each node's pair (N,), numbered from 0. A pair may be one node."""
    from khop.kernels.cpu.matching import match_greedily

    count, degrees = len(sizes), np.diff(links.indptr)
    # Light nodes choose first and are preferred, which keeps the sizes even.
    noisy = sizes * rng.uniform(1, 1.5, count)
    arrays = (links.indptr, links.indices, links.data / noisy[links.indices], np.argsort(noisy))
    leaders = match_greedily(*map(torch.from_numpy, arrays)).numpy()
    # A hub's neighbours cannot all have it, so those left over pair up with each other.
    alone = np.flatnonzero(np.bincount(leaders, minlength=count) == 1)
    hubs, is_linked = np.full(len(alone), -1), degrees[alone] > 0
    hubs[is_linked] = leaders[links.indices[links.indptr[alone[is_linked]]]]
    order = hubs.argsort(kind="stable")
    alone, hubs = alone[order], hubs[order]
    seconds = np.flatnonzero((np.arange(len(hubs)) - hubs.searchsorted(hubs)) % 2)
    leaders[alone[seconds]] = alone[seconds - 1]
    return np.unique(leaders, return_inverse=True)[1]


def _merge(links: Any, sizes: np.ndarray, pairs: np.ndarray) -> tuple[Any, np.ndarray]:
    """Return the links between the ``pairs`` (N,), and their sizes."""
    from scipy import sparse

    merged, entries = np.bincount(pairs, sizes).astype(np.int64), links.tocoo()
    rows, columns = pairs[entries.row], pairs[entries.col]
    kept = rows != columns
    shape = (len(merged),) * 2
    return sparse.csr_matrix((entries.data[kept], (rows[kept], columns[kept])), shape), merged
