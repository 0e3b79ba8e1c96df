"""Thin out point clouds and graphs."""

import torch
from torch import Tensor

from khop.core import DGLGraph, contents
from khop.errors import DGLError
from khop.geometry.points import checked_points
from khop.kernels.dispatch import dispatched
from khop.kernels.reference.farthest import farthest_points
from khop.rng import next_key, random_bits, random_uniform
from khop.structure.checked import as_count

_farthest_points = dispatched(farthest_points)


def farthest_point_sampler(pos: Tensor, npoints: int, start_idx: int | None = None) -> Tensor:
    """Pick ``npoints`` from each cloud in ``pos`` (B, N, D), each farthest from those before it.

    Returns their places (B, npoints). The first is ``start_idx``, or else random.

    Example:
        >>> khop.geometry.farthest_point_sampler(torch.tensor([[[0.0], [1.0], [5.0]]]), 2, 0)
        tensor([[0, 2]])
    """
    points = checked_points(pos, "pos", 3).contiguous()
    clouds, count = points.shape[:2]
    if as_count(npoints, "npoints") > count:
        raise DGLError(f'"npoints" is {npoints}, but a cloud has only {count} points.')
    if start_idx is None:
        starts = torch.randint(count, (clouds,), device=points.device)
    elif as_count(start_idx, "start_idx") < count:
        starts = torch.full((clouds,), int(start_idx), device=points.device)
    else:
        raise DGLError(f'"start_idx" is {start_idx}, but a cloud has only {count} points.')
    return _farthest_points(points, starts, int(npoints))


def neighbor_matching(
    graph: DGLGraph, e_weights: Tensor | None = None, relabel_idx: bool = True
) -> Tensor:
    """Pair up neighbours greedily, as Graclus does, and return each node's cluster (N,).

    Nodes take turns in a random order. Each takes the free successor with the largest of
    ``e_weights`` (E,), or a random one. A cluster is named by its lowest node, or with
    ``relabel_idx`` by consecutive numbers. The graph should hold each edge in both directions.
    """
    from khop.kernels.cpu.matching import match_greedily

    if not graph.is_homogeneous:
        raise DGLError("neighbor_matching needs a graph with one node type and one relation.")
    relation = contents(graph.cpu()).relation()
    if e_weights is None:
        e_weights = random_uniform(next_key(), torch.arange(relation.num_edges))
    if e_weights.shape[:1] != (relation.num_edges,) or e_weights.numel() != relation.num_edges:
        raise DGLError(f'"e_weights" needs shape ({relation.num_edges},), not {e_weights.shape}.')
    rows = relation.csr()
    weights = e_weights.detach().cpu().double().reshape(-1)[rows.edge_ids()]
    turns = random_bits(next_key(), torch.arange(relation.num_src)).argsort()
    clusters = match_greedily(rows.indptr, rows.indices, weights, turns)
    if relabel_idx:
        clusters = clusters.unique(return_inverse=True)[1]
    return clusters.to(graph.device, graph.idtype)
