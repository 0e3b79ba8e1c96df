"""Assign the nodes of a graph whose edges stay on disk, by sweeping over them in order.

Label propagation gathers nodes into clusters, METIS splits the clusters by a sample of the edges,
and further sweeps move single nodes for a smaller cut and for balance.
"""

import numpy as np
import torch

from khop.cutting.assign import link_counts, split_links
from khop.cutting.balance import Adjacency, Loads, refine
from khop.partition.pieces import Progress

_CLUSTER_SWEEPS = 3
_LEAST_CLUSTERS_PER_PART = 32
_MOST_CLUSTERS = 1 << 19
_MOST_SAMPLED_EDGES = 1 << 22
_PRICES = np.geomspace(0.1, 1e4, 12)


def assign_by_sweeps(adjacency: Adjacency, loads: Loads, k: int, progress: Progress) -> np.ndarray:
    """Return the part (N,) of each of more than ``k`` > 1 nodes. It depends on the input alone."""
    clusters = _fold(_cluster(adjacency, k, progress))
    progress("Splitting clusters", 0.0)
    shares = np.bincount(clusters, loads.shares())
    if len(shares) > k:
        src, dst = (clusters[ends] for ends in _sample_edges(adjacency))
        links = link_counts(src, dst, len(shares))
        start = split_links(links, k, shares).astype(np.int32)[clusters]
    else:
        start = clusters
    del clusters
    return refine(
        adjacency, loads, start, k, _PRICES, lambda done: progress("Refining", done)
    ).parts


def _cluster(adjacency: Adjacency, k: int, progress: Progress) -> np.ndarray:
    from khop.kernels.cpu.clustering import join_clusters

    indptr, neighbors, _ = adjacency
    sizes = indptr.diff().add_(1)
    labels = torch.arange(len(sizes), dtype=neighbors.dtype)
    limit = (len(sizes) + len(neighbors)) // (k * _LEAST_CLUSTERS_PER_PART)
    for sweep in range(_CLUSTER_SWEEPS):
        progress("Clustering", sweep / _CLUSTER_SWEEPS)
        join_clusters(indptr, neighbors, limit, sweep, labels, sizes)
    return labels.numpy()


def _fold(labels: np.ndarray) -> np.ndarray:
    """Number the clusters (N,) from 0. If there are too many, small ones share their numbers."""
    sizes = np.bincount(labels)
    used = np.flatnonzero(sizes)
    numbers = np.arange(len(used))
    if len(used) > _MOST_CLUSTERS:
        half = _MOST_CLUSTERS // 2
        is_large = np.zeros(len(used), bool)
        is_large[np.argsort(-sizes[used], kind="stable")[:half]] = True
        used = np.concatenate([used[is_large], used[~is_large]])
        numbers[half:] = half + numbers[:-half] * half // (len(used) - half)
    table = np.empty(len(sizes), np.int32)
    table[used] = numbers
    return table[labels]


def _sample_edges(adjacency: Adjacency) -> tuple[np.ndarray, np.ndarray]:
    """Return the two ends (K,) of all entries, or of one at random from each of equal stretches."""
    total = len(adjacency.neighbors)
    stride = max(-(-total // _MOST_SAMPLED_EDGES), 1)
    count = total // stride
    positions = np.arange(count) * stride + np.random.default_rng(0).integers(stride, size=count)
    rows = np.searchsorted(adjacency.indptr.numpy(), positions, side="right") - 1
    return rows, adjacency.neighbors.numpy()[positions]
