"""The frontiers of breadth-first, topological and depth-first traversals, on the CPU."""

from typing import Any

import torch
from torch import Tensor

from khop import kernels
from khop.core import DGLGraph, contents
from khop.errors import DGLError
from khop.storage import take_rows
from khop.structure import Compressed, as_ids

Frontiers = tuple[Tensor, ...]


def bfs_nodes_generator(graph: DGLGraph, source: Any, reverse: bool = False) -> Frontiers:
    """Return the nodes (K,) at each distance from ``source``, one or several nodes.

    ``reverse`` follows edges from their destination to their source.

    Example:
        >>> khop.bfs_nodes_generator(khop.graph(([0, 0, 2], [1, 2, 3])), 0)
        (tensor([0]), tensor([1, 2]), tensor([3]))
    """
    nodes, _, sizes = _breadth_first(_grouped(graph, reverse), source)
    return _split(nodes, sizes, graph.idtype)


def bfs_edges_generator(graph: DGLGraph, source: Any, reverse: bool = False) -> Frontiers:
    """Return the edges (K,) by which ``bfs_nodes_generator`` reaches each further frontier."""
    rows = _grouped(graph, reverse)
    _, positions, sizes = _breadth_first(rows, source)
    return _split(_edge_ids(rows, positions), sizes[1:], graph.idtype)


def topological_nodes_generator(graph: DGLGraph, reverse: bool = False) -> Frontiers:
    """Return frontiers of nodes (K,), each after all its predecessors; a cycle is refused.

    Example:
        >>> khop.topological_nodes_generator(khop.graph(([0, 0, 1], [1, 2, 2])))
        (tensor([0]), tensor([1]), tensor([2]))
    """
    from khop.kernels.cpu.traverse import spread

    rows = _grouped(graph, reverse)
    waiting = kernels.count_ids(rows.indices, len(rows.indptr) - 1)
    nodes, _, sizes = spread(rows.indptr, rows.indices, (waiting == 0).nonzero()[:, 0], waiting)
    if len(nodes) < len(waiting):
        stuck = int(waiting.nonzero()[0])
        raise DGLError(f"There is no topological order: node {stuck} is on or after a cycle.")
    return _split(nodes, sizes, graph.idtype)


def dfs_edges_generator(graph: DGLGraph, source: Any, reverse: bool = False) -> Frontiers:
    """Return the tree edges of a depth-first search, one step for each frontier (K,).

    Several sources search side by side, each on its own.
    """
    return dfs_labeled_edges_generator(graph, source, reverse, return_labels=False)


def dfs_labeled_edges_generator(
    graph: DGLGraph,
    source: Any,
    reverse: bool = False,
    has_reverse_edge: bool = False,
    has_nontree_edge: bool = False,
    return_labels: bool = True,
) -> Any:
    """Return the frontiers of edges (K,) of ``dfs_edges_generator``, and their labels (K,).

    Args:
        graph: A graph with one relation.
        source: One or several nodes.
        reverse: Follow edges from their destination to their source.
        has_reverse_edge: Report a tree edge, labelled 0, again on the way back, labelled 1.
        has_nontree_edge: Report edges into visited nodes, labelled 2.
        return_labels: If false, return only the edges.
    """
    from khop.kernels.cpu.traverse import depth_first

    rows = _grouped(graph, reverse)
    wanted = bool(has_reverse_edge), bool(has_nontree_edge)
    positions, labels, steps = depth_first(*rows[:2], _sources(rows, source), *wanted)
    sizes, order = steps.bincount().tolist(), steps.argsort(stable=True)
    edges = _split(_edge_ids(rows, positions[order]), sizes, graph.idtype)
    return (edges, _split(labels[order], sizes, torch.int64)) if return_labels else edges


def _grouped(graph: DGLGraph, reverse: bool) -> Compressed:
    if len(contents(graph).relations) != 1 or len(set(contents(graph).schema.ends[0])) != 1:
        raise DGLError(
            f"A traversal needs one relation within one node type, not {graph.canonical_etypes}."
        )
    indptr, indices, eids = contents(graph).relations[0].grouped(not reverse)
    return Compressed(indptr.cpu(), indices.cpu(), None if eids is None else eids.cpu())


def _sources(rows: Compressed, source: Any) -> Tensor:
    return as_ids(source, "source", len(rows.indptr) - 1).to("cpu", rows.indices.dtype)


def _breadth_first(rows: Compressed, source: Any) -> tuple[Tensor, Tensor, list[int]]:
    from khop.kernels.cpu.traverse import spread

    sources = _sources(rows, source)
    waiting = rows.indices.new_ones(len(rows.indptr) - 1)
    waiting[sources] = 0
    return spread(rows.indptr, rows.indices, sources, waiting)


def _edge_ids(rows: Compressed, positions: Tensor) -> Tensor:
    return positions if rows.eids is None else take_rows(rows.eids, positions)


def _split(ids: Tensor, sizes: list[int], dtype: torch.dtype) -> Frontiers:
    return tuple(ids.to(dtype).split_with_sizes(sizes))
