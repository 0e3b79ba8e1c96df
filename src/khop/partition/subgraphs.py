"""Split a graph into parts that stay in memory."""

from typing import Any

import torch
from torch import Tensor

from khop.core import EID, NID, DGLGraph, contents
from khop.cutting.assign import check_whole_graph, metis_partition_assignment
from khop.errors import DGLError
from khop.partition.halo import edges_at, halo_edges, local_graph
from khop.partition.renumber import order_edges, order_nodes
from khop.structure import as_ids
from khop.structure.checked import as_count


def partition_graph_with_halo(
    g: DGLGraph, node_part: Any, extra_cached_hops: int, reshuffle: bool = False
) -> tuple[dict[int, DGLGraph], Tensor | None, Tensor | None]:
    """Split a homogeneous graph by a given assignment.

    Args:
        node_part: The part (N,) of each node.
        extra_cached_hops: The depth of each part's halo. With 0, cut edges are dropped.
        reshuffle: Renumber first, so that each part owns a range of ids.

    Returns:
        A graph without features for each part that has nodes, with ``NID``, ``EID``, "part_id",
        "inner_node" and "inner_edge", and after a reshuffle "orig_id". Then the old id of each
        new node id (N,) and edge id (E,), or without a reshuffle ``None`` twice.
    """
    check_whole_graph(g)
    hops = as_count(extra_cached_hops, "extra_cached_hops")
    assigned = as_ids(node_part, "node_part", 1 << 62).cpu().long()
    if not g.is_homogeneous or len(assigned) != g.num_nodes():
        raise DGLError(
            f'"g" must be homogeneous and "node_part" as long as its {g.num_nodes()} nodes; '
            f"got {len(assigned)} entries and the relations {g.canonical_etypes}."
        )
    labels, parts = assigned.unique(return_inverse=True)
    nodes, relation = order_nodes(parts, len(labels)), contents(g).relation().mapped(Tensor.cpu)
    members, old_nodes, old_edges = nodes, None, None
    if reshuffle:
        (relation,), (edges,) = order_edges([relation], [(0, 0)], [nodes])
        old_nodes, old_edges = nodes.original, edges.original.long()
        parts, members = parts[old_nodes], nodes._replace(original=torch.arange(len(parts)))
    graphs = {}
    for part, label in enumerate(labels.tolist()):
        inner = members.of_part(part)
        owned = edges_at(relation, inner, outgoing=False)
        if hops:
            (halo,) = halo_edges([relation], [(0, 0)], [parts], part, [inner], hops)
        else:
            owned, halo = owned[:, parts[owned[0]] == part], owned[:, :0]
        graph = graphs[label] = local_graph(inner, owned, halo, len(parts))
        (ndata,), (edata,) = contents(graph).node_frames, contents(graph).edge_frames
        ndata["part_id"] = labels[parts[ndata[NID]]]
        if old_nodes is not None and old_edges is not None:
            ndata["orig_id"] = old_nodes[ndata[NID]]
            edata["orig_id"] = old_edges[edata[EID]]
    return graphs, old_nodes, old_edges


def metis_partition(
    g: DGLGraph,
    k: int,
    extra_cached_hops: int = 0,
    reshuffle: bool = False,
    balance_ntypes: Any = None,
    balance_edges: bool = False,
    mode: str = "k-way",
) -> dict[int, DGLGraph]:
    """Return the graphs of ``partition_graph_with_halo`` for ``metis_partition_assignment``."""
    parts = metis_partition_assignment(g, k, balance_ntypes, balance_edges, mode)
    return partition_graph_with_halo(g, parts, extra_cached_hops, reshuffle)[0]
