"""Subgraphs that hold whole types."""

from collections.abc import Iterable
from typing import Any

from khop.core import DGLGraph, assemble, contents
from khop.core.names import Etype
from khop.core.schema import interned_schema
from khop.errors import DGLError


def node_type_subgraph(
    graph: DGLGraph, ntypes: Iterable[str], output_device: Any = None
) -> DGLGraph:
    """Return the ``edge_type_subgraph`` of the relations whose ends are both among ``ntypes``."""
    names = {contents(graph).schema.ntypes[graph.get_ntype_id(ntype)] for ntype in ntypes}
    etypes = [etype for etype in contents(graph).schema.etypes if names.issuperset(etype[::2])]
    if not etypes:
        raise DGLError(f"There is no relation among the node types {sorted(names)}.")
    return edge_type_subgraph(graph, etypes, output_device)


def edge_type_subgraph(
    graph: DGLGraph, etypes: Iterable[Etype], output_device: Any = None
) -> DGLGraph:
    """Return the relations ``etypes``, in that order, with all nodes of the types that they join.

    The result shares the graph's features, so a key that is set on one shows on both.

    Example:
        >>> g = khop.heterograph({("a", "x", "b"): ([0], [1]), ("b", "y", "c"): ([0], [0])})
        >>> khop.edge_type_subgraph(g, ["y"]).ntypes
        ['b', 'c']
    """
    schema = contents(graph).schema
    edges = list(dict.fromkeys(map(schema.etype_id, etypes)))
    if not edges:
        raise DGLError('"etypes" must name at least one relation.')
    nodes = sorted({end for index in edges for end in schema.ends[index]})
    split = schema.block_split
    part = assemble(
        interned_schema(
            tuple(schema.ntypes[index] for index in nodes),
            tuple(schema.etypes[index] for index in edges),
            None if split is None else sum(index < split for index in nodes),
        ),
        [contents(graph).num_nodes[index] for index in nodes],
        [contents(graph).relations[index] for index in edges],
        graph.idtype,
        [contents(graph).node_frames[index] for index in nodes],
        [contents(graph).edge_frames[index] for index in edges],
        contents(graph).formats,
    )
    return part.to(output_device)
