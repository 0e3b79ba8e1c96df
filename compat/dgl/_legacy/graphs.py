"""The graph constructors and conversions of DGL 0.4."""

from collections.abc import Mapping, Sequence
from typing import Any

import khop
from khop import DGLGraph
from khop.core import contents
from khop.core.edge_data import read_edges


def bipartite(
    data: Any,
    utype: str = "_U",
    etype: str = "_E",
    vtype: str = "_V",
    num_nodes: tuple[int, int] | None = None,
    *,
    idtype: Any = None,
    device: Any = None,
) -> DGLGraph:
    """Build one relation from edges (E,) or a SciPy matrix; ``num_nodes`` counts both sides."""
    if num_nodes is None:
        edges = read_edges(data)
        num_nodes = (edges.num_src, edges.num_dst)
    if utype == vtype:
        raise khop.DGLError(f"The two sides need different node types, but both are {utype!r}.")
    counts = {utype: num_nodes[0], vtype: num_nodes[1]}
    return khop.heterograph({(utype, etype, vtype): data}, counts, idtype, device)


def hetero_from_relations(
    rel_graphs: Sequence[DGLGraph], num_nodes_per_type: Mapping[str, int] | None = None
) -> DGLGraph:
    """Join graphs of one relation each, with their features."""
    counts = {ntype: part.num_nodes(ntype) for part in rel_graphs for ntype in part.ntypes}
    edges = {part.to_canonical_etype(None): part.edges() for part in rel_graphs}
    joined = khop.heterograph(edges, num_nodes_per_type or counts)
    for part in rel_graphs:
        joined.edges[part.to_canonical_etype(None)].data.update(part.edata)
        for ntype in part.ntypes:
            joined.nodes[ntype].data.update(part.nodes[ntype].data)
    return joined


def to_homo(G: DGLGraph) -> DGLGraph:
    """Return ``to_homogeneous`` with every feature that all types have."""

    def common(frames: Sequence[Any]) -> list[str]:
        return [key for key in frames[0] if all(key in frame for frame in frames)]

    return khop.to_homogeneous(G, common(contents(G).node_frames), common(contents(G).edge_frames))


to_hetero = khop.to_heterogeneous


def same_graph(g: DGLGraph) -> DGLGraph:
    """Return ``g``. This converted between graph classes, of which there is now one."""
    return g
