"""Subgraphs that hold some edges, and the removal of nodes that no edge touches."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from khop import kernels
from khop.core import NID, DGLGraph, assemble, contents
from khop.core.mutation import take_each
from khop.core.zero_copy import seen_from
from khop.errors import DGLError
from khop.structure import Relation
from khop.structure.lookup import incident_edges
from khop.subgraph.selection import (
    chosen_edges,
    chosen_nodes,
    compacted,
    destination,
    no_ids,
    part_of,
    refuse_block,
)


def edge_subgraph(
    graph: DGLGraph,
    edges: Any,
    *,
    relabel_nodes: bool = True,
    store_ids: bool = True,
    output_device: Any = None,
) -> DGLGraph:
    """Return ``edges``, numbered as given, and their ends, numbered as they first appear.

    A relation's sources come before its destinations. The options are ``node_subgraph``'s.

    Args:
        edges: Ids (K,) or a mask (E,); with several relations, a dict of them.

    Example:
        >>> part = khop.edge_subgraph(khop.graph(([0, 1, 2], [1, 2, 0])), [2])
        >>> part.edges(), part.ndata[khop.NID]
        ((tensor([0]), tensor([1])), tensor([2, 0]))
    """
    if relabel_nodes:
        refuse_block(graph, "With relabel_nodes, edge_subgraph")
    graph = seen_from(graph, edges)
    eids = chosen_edges(graph, edges)
    relations = list(map(Relation.subset, contents(graph).relations, eids))
    part = _with_edges(graph, relations, eids, relabel_nodes, store_ids)
    return part.to(destination(graph, edges, output_device))


def in_subgraph(
    graph: DGLGraph,
    nodes: Any,
    *,
    relabel_nodes: bool = False,
    store_ids: bool = True,
    output_device: Any = None,
) -> DGLGraph:
    """Return the ``edge_subgraph`` of the edges into ``nodes`` (K,), or into a dict of them."""
    part = _incident(seen_from(graph, nodes), nodes, False, relabel_nodes, store_ids)
    return part.to(destination(graph, nodes, output_device))


def out_subgraph(
    graph: DGLGraph,
    nodes: Any,
    *,
    relabel_nodes: bool = False,
    store_ids: bool = True,
    output_device: Any = None,
) -> DGLGraph:
    """Return the ``edge_subgraph`` of the edges out of ``nodes`` (K,), or out of a dict of them."""
    part = _incident(seen_from(graph, nodes), nodes, True, relabel_nodes, store_ids)
    return part.to(destination(graph, nodes, output_device))


def compact_graphs(
    graphs: Any, always_preserve: Any = None, copy_ndata: bool = True, copy_edata: bool = True
) -> Any:
    """Drop the nodes that have no edge in any of ``graphs``, and number the rest alike in all.

    Args:
        graphs: A graph, or a list of graphs over the same nodes; the result has the same form.
        always_preserve: Nodes (K,) to keep and to number first, as a dict if there are several
            types. The others follow as they first appear.
        copy_ndata: Keep the node features, and store the old ids as ``NID``.
        copy_edata: Keep the edge features.

    Example:
        >>> khop.compact_graphs(khop.graph(([7], [3]))).ndata[khop.NID]
        tensor([7, 3])
    """
    if not isinstance(graphs, Iterable):
        return compact_graphs([graphs], always_preserve, copy_ndata, copy_edata)[0]
    graphs = list(graphs)
    if not graphs:
        return []
    _check_same_nodes(graphs)
    preserved = {} if always_preserve is None else always_preserve
    nodes, relations = compacted(
        graphs[0],
        [relation for graph in graphs for relation in contents(graph).relations],
        [ends for graph in graphs for ends in contents(graph).schema.ends],
        chosen_nodes(graphs[0], preserved, "always_preserve"),
    )
    remaining = iter(relations)
    return [
        assemble(
            contents(graph).schema,
            [len(ids) for ids in nodes],
            [next(remaining) for _ in contents(graph).relations],
            graph.idtype,
            take_each(contents(graph).node_frames, nodes, NID) if copy_ndata else None,
            [frame.clone() for frame in contents(graph).edge_frames] if copy_edata else None,
        )
        for graph in graphs
    ]


def _check_same_nodes(graphs: list[DGLGraph]) -> None:
    kinds = []
    for graph in graphs:
        if not isinstance(graph, DGLGraph):
            raise DGLError(f"compact_graphs takes graphs, not a {type(graph).__name__}.")
        refuse_block(graph, "compact_graphs")
        kinds.append((graph.ntypes, contents(graph).num_nodes, graph.idtype, graph.device))
        if kinds[-1] != kinds[0]:
            raise DGLError(
                "The graphs must agree in node types, node counts, id type and device, "
                f"but have {kinds[0]} and {kinds[-1]}."
            )


def _incident(
    graph: DGLGraph, nodes: Any, outgoing: bool, relabel: bool, store_ids: bool
) -> DGLGraph:
    refuse_block(graph, "out_subgraph" if outgoing else "in_subgraph")
    chosen, relations, eids = chosen_nodes(graph, nodes), [], []
    for relation, (src, dst) in zip(
        contents(graph).relations, contents(graph).schema.ends, strict=True
    ):
        ids = near = far = found = chosen[src if outgoing else dst]
        if len(ids):
            edges = incident_edges(relation, ids, outgoing)
            near = kernels.gather_rows(ids.to(relation.dtype), edges.rows())
            far, found = edges.indices, edges.edge_ids()
        u, v = (near, far) if outgoing else (far, near)
        relations.append(Relation.from_coo(u, v, relation.num_src, relation.num_dst))
        eids.append(found)
    return _with_edges(graph, relations, eids, relabel, store_ids)


def _with_edges(
    graph: DGLGraph, relations: list[Relation], eids: list[Tensor], relabel: bool, store_ids: bool
) -> DGLGraph:
    nodes = None
    if relabel:
        nothing = [no_ids(graph)] * len(contents(graph).num_nodes)
        nodes, relations = compacted(graph, relations, contents(graph).schema.ends, nothing)
    return part_of(graph, nodes, relations, eids, store_ids)
