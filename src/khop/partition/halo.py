"""The halo of a part: other parts' nodes and edges of which it keeps a copy."""

from collections.abc import Sequence

import torch
from torch import Tensor

from khop import kernels
from khop.core import EID, NID, DGLGraph, assemble, contents
from khop.core.schema import HOMOGENEOUS
from khop.structure import Relation
from khop.structure.lookup import incident_edges


def halo_edges(
    relations: Sequence[Relation],
    ends: Sequence[tuple[int, int]],
    parts: Sequence[Tensor],
    part: int,
    inner: Sequence[Tensor],
    hops: int,
) -> list[Tensor]:
    """Return, by relation, the sources, destinations and ids (3, H) of a part's halo edges.

    A part owns the edges into its nodes. Its halo has the edges that leave its nodes, and those
    further in-edges that ``hops`` >= 1 rounds of message passing need.

    Args:
        ends: Each relation's source type and destination type.
        parts: By node type, the part (N,) of each node.
        inner: By node type, the nodes (K,) of ``part``.
    """
    found = []
    for relation, (src_type, dst_type) in zip(relations, ends, strict=True):
        leaving = edges_at(relation, inner[src_type], outgoing=True)
        found.append([leaving[:, parts[dst_type][leaving[1]] != part]])
    seen, frontier = list(inner), list(inner)
    for hop in range(hops if hops > 1 else 0):
        reached = [[nodes[:0]] for nodes in inner]
        for pieces, relation, (src_type, dst_type) in zip(found, relations, ends, strict=True):
            entering = edges_at(relation, frontier[dst_type], outgoing=False)
            reached[src_type].append(entering[0])
            if hop:
                pieces.append(entering[:, parts[src_type][entering[0]] != part])
        for index, sources in enumerate(reached):
            nodes = torch.cat(sources).unique()
            frontier[index] = nodes[~torch.isin(nodes, seen[index])]
            seen[index] = torch.cat([seen[index], frontier[index]])
        if not any(map(len, frontier)):
            break
    return [torch.cat(pieces, 1) for pieces in found]


def edges_at(relation: Relation, nodes: Tensor, outgoing: bool) -> Tensor:
    """Return the sources, destinations and ids (3, E) of the edges at ``nodes`` (K,)."""
    edges = incident_edges(relation, nodes, outgoing)
    near, far = nodes.to(relation.dtype)[edges.rows()], edges.indices
    return torch.stack([near, far, edges.edge_ids()] if outgoing else [far, near, edges.edge_ids()])


def local_graph(inner: Tensor, owned: Tensor, halo: Tensor, num_nodes: int) -> DGLGraph:
    """Return a part as a graph: its ``inner`` nodes (K,) and ``owned`` edges (3, E) come first.

    ``NID`` and ``EID`` hold the ids in the whole graph, and "inner_node" and "inner_edge" flags.
    """
    src, dst, eids = torch.cat([owned, halo], 1).long()
    nodes, (src, dst) = kernels.relabel_ids(inner.long(), [src, dst], num_nodes)
    count = len(nodes)
    graph = assemble(HOMOGENEOUS, [count], [Relation.from_coo(src, dst, count, count)], torch.int64)
    (ndata,), (edata,) = contents(graph).node_frames, contents(graph).edge_frames
    ndata[NID], edata[EID] = nodes, eids.clone()
    ndata["inner_node"] = (torch.arange(count) < len(inner)).to(torch.uint8)
    edata["inner_edge"] = (torch.arange(len(eids)) < owned.shape[1]).to(torch.uint8)
    return graph
