"""Bring graphs to one order of types, so that their parts can be matched by position."""

from collections.abc import Iterable

from khop.core import DGLGraph, assemble, contents
from khop.core.interface import BatchSizes
from khop.core.schema import Schema, graph_schema
from khop.errors import DGLError


def alike(graphs: Iterable[DGLGraph], action: str) -> list[DGLGraph]:
    """Return the graphs in the type order of the first, checking that they can be joined."""
    members = list(graphs) if isinstance(graphs, Iterable) else []
    if not members:
        raise DGLError(f"{action} needs a list of at least one graph, not {graphs!r}.")
    first = members[0]
    for index, graph in enumerate(members):
        if not isinstance(graph, DGLGraph):
            raise DGLError(f"{action} takes graphs, but item {index} is a {type(graph).__name__}.")
        if graph.idtype is not first.idtype or graph.device != first.device:
            raise DGLError(
                f"Graph {index} has {graph.idtype} ids on {graph.device}, "
                f"but graph 0 has {first.idtype} ids on {first.device}."
            )
        if contents(graph).schema.is_block:
            raise DGLError(f"{action} takes no blocks, but item {index} is; see block_to_graph().")
        if contents(graph).schema is not contents(first).schema:
            members[index] = _reordered(graph, contents(first).schema)
    return members


def in_sorted_order(graph: DGLGraph) -> DGLGraph:
    """Return the graph with its types in the order that ``heterograph`` gives them."""
    if graph.is_block:
        return graph
    schema = graph_schema(
        sorted(contents(graph).schema.ntypes), sorted(contents(graph).schema.etypes)
    )
    return graph if schema is contents(graph).schema else _reordered(graph, schema)


def _reordered(graph: DGLGraph, schema: Schema) -> DGLGraph:
    own = contents(graph).schema
    if set(own.ntypes) != set(schema.ntypes) or set(own.etypes) != set(schema.etypes):
        raise DGLError(
            f"The graphs must have the same types, but one has {own.ntypes} and {own.etypes}, "
            f"and another {schema.ntypes} and {schema.etypes}."
        )
    nodes = [own.ntypes.index(ntype) for ntype in schema.ntypes]
    edges = [own.etype_id(etype) for etype in schema.etypes]
    return assemble(
        schema,
        [contents(graph).num_nodes[old] for old in nodes],
        [contents(graph).relations[old] for old in edges],
        graph.idtype,
        [contents(graph).node_frames[old] for old in nodes],
        [contents(graph).edge_frames[old] for old in edges],
        contents(graph).formats,
        _renumbered(contents(graph).batch_nodes, nodes),
        _renumbered(contents(graph).batch_edges, edges),
    )


def _renumbered(sizes: BatchSizes, old_ids: list[int]) -> BatchSizes:
    return sizes and {old_ids.index(old): counts for old, counts in sizes.items()}
