"""Subgraphs that hold all edges among some nodes."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from khop import kernels
from khop.core import DGLGraph, contents
from khop.core.zero_copy import seen_from
from khop.errors import DGLError
from khop.structure import Relation
from khop.structure.checked import as_count
from khop.structure.induce import induced_relation
from khop.structure.lookup import incident_edges
from khop.subgraph.selection import chosen_nodes, destination, no_ids, part_of, refuse_block


def node_subgraph(
    graph: DGLGraph,
    nodes: Any,
    *,
    relabel_nodes: bool = True,
    store_ids: bool = True,
    output_device: Any = None,
) -> DGLGraph:
    """Return ``nodes``, numbered as given, and the edges among them, grouped by source.

    Features are gathered when they are first read.

    Args:
        nodes: Distinct ids (K,) or a mask (N,); with several node types, a dict of them.
        relabel_nodes: If false, all nodes stay and keep their ids.
        store_ids: Keep the ids in ``graph`` as the features ``NID`` and ``EID``.
        output_device: By default, that of ``graph``.

    Example:
        >>> part = khop.node_subgraph(khop.graph(([0, 1, 2], [1, 2, 0])), [2, 0])
        >>> part.edges(), part.edata[khop.EID]
        ((tensor([0]), tensor([1])), tensor([2]))
    """
    refuse_block(graph, "node_subgraph")
    graph = seen_from(graph, nodes)
    chosen = chosen_nodes(graph, nodes)
    for ids, count in zip(chosen, contents(graph).num_nodes, strict=True):
        if len(ids) > 1 and len(kernels.relabel_ids(ids, [], count)[0]) < len(ids):
            values, times = ids.unique(return_counts=True)
            raise DGLError(f'"nodes" holds the id {int(values[times.argmax()])} more than once.')
    part = _induced(graph, chosen, relabel_nodes, store_ids)
    return part.to(destination(graph, nodes, output_device))


def khop_in_subgraph(
    graph: DGLGraph,
    nodes: Any,
    k: int,
    *,
    relabel_nodes: bool = True,
    store_ids: bool = True,
    output_device: Any = None,
) -> Any:
    """Return the ``node_subgraph`` of all that reach ``nodes`` (K,) within ``k`` edges.

    Its nodes are in ascending order. With ``relabel_nodes`` the result is a pair: the subgraph,
    and the new ids (K,) of ``nodes``, as a dict if they were given as one.

    Example:
        >>> part, seeds = khop.khop_in_subgraph(khop.graph(([0, 1, 2], [1, 2, 3])), [3], 2)
        >>> part.ndata[khop.NID], seeds
        (tensor([1, 2, 3]), tensor([2]))
    """
    return _neighbourhood(graph, nodes, k, False, relabel_nodes, store_ids, output_device)


def khop_out_subgraph(
    graph: DGLGraph,
    nodes: Any,
    k: int,
    *,
    relabel_nodes: bool = True,
    store_ids: bool = True,
    output_device: Any = None,
) -> Any:
    """As ``khop_in_subgraph``, for all that ``nodes`` (K,) reach within ``k`` edges."""
    return _neighbourhood(graph, nodes, k, True, relabel_nodes, store_ids, output_device)


def _induced(graph: DGLGraph, nodes: list[Tensor], relabel: bool, store_ids: bool) -> DGLGraph:
    relations, eids = [], []
    for relation, (src, dst) in zip(
        contents(graph).relations, contents(graph).schema.ends, strict=True
    ):
        kept, ids = induced_relation(relation, nodes[src], nodes[dst])
        if not relabel:
            u, v = kept.coo()
            kept = Relation.from_coo(
                nodes[src][u], nodes[dst][v], relation.num_src, relation.num_dst
            )
        relations.append(kept)
        eids.append(ids)
    return part_of(graph, nodes if relabel else None, relations, eids, store_ids)


def _neighbourhood(
    graph: DGLGraph, nodes: Any, k: int, outgoing: bool, relabel: bool, store_ids: bool, device: Any
) -> Any:
    refuse_block(graph, "A k-hop subgraph")
    graph = seen_from(graph, nodes)
    seeds, device = chosen_nodes(graph, nodes), destination(graph, nodes, device)
    reached = [ids.sort().values for ids in _within(graph, seeds, as_count(k, "k"), outgoing)]
    part = _induced(graph, reached, relabel, store_ids).to(device)
    if not relabel:
        return part
    places = [ids.to(part.device) for ids in map(torch.searchsorted, reached, seeds)]
    if isinstance(nodes, Mapping):
        return part, {ntype: places[graph.get_ntype_id(ntype)] for ntype in nodes}
    return part, places[0]


def _within(graph: DGLGraph, seeds: list[Tensor], hops: int, outgoing: bool) -> list[Tensor]:
    """Return the distinct nodes (U,) of each type that are at most ``hops`` from ``seeds``."""
    seen = [no_ids(graph)] * len(seeds)
    found = [[ids] for ids in seeds]
    while True:
        grown = [ids for ids, _ in map(kernels.relabel_ids, seen, found, contents(graph).num_nodes)]
        frontier = [ids[len(old) :] for ids, old in zip(grown, seen, strict=True)]
        if not hops or not any(map(len, frontier)):
            return grown
        seen, found, hops = grown, [[] for _ in seeds], hops - 1
        for relation, ends in zip(
            contents(graph).relations, contents(graph).schema.ends, strict=True
        ):
            near, far = ends if outgoing else ends[::-1]
            if len(frontier[near]):
                found[far].append(incident_edges(relation, frontier[near], outgoing).indices)
