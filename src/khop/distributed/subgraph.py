"""Chosen edges of a distributed graph, as a graph in this process."""

from collections.abc import Sequence
from typing import Any

from khop.core import EID, NID, DGLGraph, assemble, contents
from khop.core.schema import graph_schema
from khop.sampling import arguments, links
from khop.sampling.source import SampledGraph, source_of
from khop.structure import Relation


def edge_subgraph(g: SampledGraph, edges: Any, relabel_nodes: bool, store_ids: bool) -> DGLGraph:
    """Do the work of ``DistGraph.edge_subgraph``."""
    schema, sizes, nothing = contents(g).schema, contents(g).num_nodes, arguments.no_ids(g)
    listed = arguments.edge_ids(g, edges, "edges")
    pairs = [
        (nothing, nothing) if ids is None else source_of(g).ends(etype, ids)
        for etype, ids in enumerate(listed)
    ]
    if relabel_nodes:
        kept, (relations,) = links.number_ends(g, [pairs])
        graph = assemble(schema, [len(ids) for ids in kept.nodes], relations, g.idtype)
        for frame, ids in zip(contents(graph).node_frames, kept.nodes, strict=True):
            frame.update({NID: ids} if store_ids else {})
    else:
        relations = [
            Relation.from_coo(*pair, sizes[src], sizes[dst])
            for pair, (src, dst) in zip(pairs, schema.ends, strict=True)
        ]
        graph = assemble(schema, sizes, relations, g.idtype)
    for frame, eids in zip(contents(graph).edge_frames, listed, strict=True):
        if store_ids and eids is not None:
            frame[EID] = eids
    return with_relations(graph, [etype for etype, ids in enumerate(listed) if ids is not None])


def with_relations(graph: DGLGraph, type_ids: Sequence[int]) -> DGLGraph:
    """Return all nodes of ``graph`` and some of its relations, sharing their features."""
    whole = contents(graph)
    return assemble(
        graph_schema(whole.schema.ntypes, [whole.schema.etypes[etype] for etype in type_ids]),
        whole.num_nodes,
        [whole.relations[etype] for etype in type_ids],
        graph.idtype,
        whole.node_frames,
        [whole.edge_frames[etype] for etype in type_ids],
    )
