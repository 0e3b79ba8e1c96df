"""Shortest paths, and the labels that are made of them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from khop.core import DGLGraph
from khop.errors import DGLError
from khop.runtime.limits import require_memory
from khop.structure import Relation, as_ids
from khop.structure.lookup import edge_ranges
from khop.transforms._graphs import homogeneous_relation
from khop.transforms._matrices import edge_matrix
from khop.transforms.direction import both_ways


def shortest_dist(g: DGLGraph, root: Any = None, return_paths: bool = False) -> Any:
    """Count the edges of shortest paths, with -1 where there is none.

    Args:
        g: A homogeneous graph.
        root: The node to start from, for an int64 result (N,). By default all, for (N, N).
        return_paths: Also return the edge ids along each path, (N, L) or (N, N, L), padded with -1.

    Example:
        >>> khop.shortest_dist(khop.graph(([0, 1, 3], [1, 2, 0])), root=0)
        tensor([ 0,  1,  2, -1])
    """
    relation = homogeneous_relation(g, "shortest_dist")
    count = relation.num_src
    if root is None:
        require_memory(8 * count**2, "distances", count**2)
    roots = torch.arange(count) if root is None else as_ids(root, "root", count).cpu()
    results = [_hops(relation, roots)]
    if return_paths:
        results.append(_paths(relation, None if root is None else roots, results[0]))
    single = root is not None and np.ndim(root) == 0
    results = [(values[0] if single else values).to(g.device) for values in results]
    return tuple(results) if return_paths else results[0]


def _hops(relation: Relation, roots: Tensor, avoided: Tensor | None = None) -> Tensor:
    from khop.kernels.cpu.traverse import count_hops

    indptr, indices = (array.cpu() for array in relation.csr()[:2])
    avoided = None if avoided is None else avoided.to(indices.dtype)
    return count_hops(indptr, indices, roots.to(indices.dtype), avoided)


def _paths(relation: Relation, roots: Tensor | None, hops: Tensor) -> Tensor:
    from scipy.sparse.csgraph import shortest_path

    count, longest = relation.num_src, int(hops.max()) if hops.numel() else 0
    require_memory(hops.numel() * (8 * longest + 64), "edges of paths", hops.numel() * longest)
    paths = np.full((hops.numel(), longest), -1)
    if longest:
        # SciPy's choice among equally short paths is the one that models were trained on.
        options = {} if roots is None else {"method": "D", "indices": roots.numpy()}
        search = shortest_path(
            edge_matrix(relation), return_predecessors=True, unweighted=True, **options
        )
        lengths, before = hops.numpy().ravel(), search[1].ravel()
        pairs = np.argsort(lengths, kind="stable")
        bounds = np.searchsorted(lengths[pairs], np.arange(1, longest + 2))
        pairs, bounds = pairs[bounds[0] :], bounds - bounds[0]
        ends = (torch.from_numpy(ids).to(relation.device) for ids in (before[pairs], pairs % count))
        order, starts, _ = edge_ranges(relation, *ends)
        last_edges, shorter = order[starts].cpu().numpy(), pairs - pairs % count + before[pairs]
        for length in range(longest):
            level = slice(bounds[length], bounds[length + 1])
            paths[pairs[level], :length] = paths[shorter[level], :length]
            paths[pairs[level], length] = last_edges[level]
    return torch.from_numpy(paths).view(*hops.shape, longest)


def double_radius_node_labeling(g: DGLGraph, src: int, dst: int) -> Tensor:
    """Label each node (N,) by its distances to ``src`` and ``dst``, as SEAL does.

    Edges count in both directions, and paths to one of the two avoid the other. The two are
    labelled 1, and nodes that do not reach both 0.

    Example:
        >>> khop.double_radius_node_labeling(khop.graph(([0, 1, 2], [2, 2, 3]), num_nodes=5), 0, 1)
        tensor([1, 1, 2, 5, 0])
    """
    relation = homogeneous_relation(g, "double_radius_node_labeling")
    ends = [as_ids(node, name, relation.num_src) for name, node in (("src", src), ("dst", dst))]
    if any(len(ids) != 1 for ids in ends):
        raise DGLError(f'"src" and "dst" must each be one node, not {src} and {dst}.')
    pair = torch.tensor([int(ids) for ids in ends])
    hops = _hops(both_ways(relation, relation), pair, pair.flip(0)).numpy()
    nearer, (half, odd) = hops.min(0), np.divmod(hops.sum(0), 2)
    labels = np.where(nearer < 0, 0, 1 + nearer + half * (half + odd - 1))
    labels[pair.numpy()] = 1
    return torch.from_numpy(labels)
