"""Build graphs and blocks from edges."""

from collections.abc import Mapping
from typing import Any

import torch

from khop.core import DGLGraph, assemble
from khop.core.edge_data import EdgeData, common_placement, read_counted_edges
from khop.core.names import DEFAULT_ETYPE, DEFAULT_NTYPE, CanonicalEtype
from khop.core.schema import HOMOGENEOUS, Schema, block_schema, graph_schema
from khop.errors import DGLError
from khop.structure.checked import as_count


def graph(
    data: Any,
    *,
    num_nodes: int | None = None,
    idtype: torch.dtype | None = None,
    device: Any = None,
    row_sorted: bool = False,
    col_sorted: bool = False,
) -> DGLGraph:
    """Build a graph with one node type and one relation. The ids are copied.

    Args:
        data: ``(sources, destinations)``, each (E,); a list of (source, destination) pairs; or
            ``("csr", (indptr, indices, edge ids))`` or the same with "csc".
        num_nodes: By default, the largest id plus one.
        idtype: int32 or int64. By default that of the given tensors, or else int64.
        device: By default, that of the given tensors.
        row_sorted: A tuning hint without effect, since sorted edges are noticed anyway.
        col_sorted: Likewise.

    Example:
        >>> khop.graph(([0, 1], [1, 2]), num_nodes=4).edges()
        (tensor([0, 1]), tensor([1, 2]))
    """
    edges = read_counted_edges(data, num_nodes, convert=idtype is not None)
    is_compressed = isinstance(data, tuple) and edges.layout != "coo"
    if is_compressed and num_nodes not in (None, rows := len(edges.first) - 1):
        raise DGLError(f'"indptr" describes {rows} nodes, but "num_nodes" is {num_nodes}.')
    return _build(HOMOGENEOUS, [edges], [num_nodes], idtype, device)


def heterograph(
    data_dict: Mapping[CanonicalEtype, Any],
    num_nodes_dict: Mapping[str, int] | None = None,
    idtype: torch.dtype | None = None,
    device: Any = None,
) -> DGLGraph:
    """Build a graph with several node types and relations, which are sorted by name.

    Args:
        data_dict: For each (source type, name, destination type), edges (E,) as ``graph`` takes.
        num_nodes_dict: The count of every node type, which may add types without relations.
        idtype: As in ``graph``.
        device: As in ``graph``.

    Example:
        >>> g = khop.heterograph({("user", "buys", "item"): ([0, 1], [4, 0])})
        >>> g.ntypes, g.num_nodes("item")
        (['item', 'user'], 5)
    """
    etypes = _sorted_etypes(data_dict)
    ntypes = sorted({*(end for etype in etypes for end in etype[::2]), *(num_nodes_dict or {})})
    edges = [
        read_counted_edges(data_dict[etype], num_nodes_dict, convert=idtype is not None)
        for etype in etypes
    ]
    counts = _given_counts(ntypes, num_nodes_dict, "num_nodes_dict")
    return _build(graph_schema(ntypes, etypes), edges, counts, idtype, device)


def create_block(
    data_dict: Any,
    num_src_nodes: Any = None,
    num_dst_nodes: Any = None,
    idtype: torch.dtype | None = None,
    device: Any = None,
    node_count_check: bool = True,
) -> DGLGraph:
    """Build a block, whose sources and destinations are numbered apart.

    Args:
        data_dict: Edges (E,) as ``graph`` takes them, or a dict as ``heterograph`` does.
        num_src_nodes: A count, or with a dict of edges a dict by node type.
        num_dst_nodes: Likewise.
        idtype: As in ``graph``.
        device: As in ``graph``.
        node_count_check: A tuning hint without effect: ids are always checked.

    Example:
        >>> khop.create_block(([0, 1, 2], [0, 0, 1]))
        Block(num_src_nodes=3, num_dst_nodes=2, num_edges=3)
    """
    if not isinstance(data_dict, Mapping):
        data_dict = {DEFAULT_ETYPE: data_dict}
        num_src_nodes, num_dst_nodes = (
            {DEFAULT_NTYPE: num_src_nodes},
            {DEFAULT_NTYPE: num_dst_nodes},
        )
    if not all(isinstance(side, Mapping | None) for side in (num_src_nodes, num_dst_nodes)):
        raise DGLError("With a dict of edges, the node counts must be dicts by node type.")
    etypes = _sorted_etypes(data_dict)
    srctypes = sorted({*(etype[0] for etype in etypes), *(num_src_nodes or {})})
    dsttypes = sorted({*(etype[2] for etype in etypes), *(num_dst_nodes or {})})
    counts = _given_counts(srctypes, num_src_nodes, "num_src_nodes")
    counts += _given_counts(dsttypes, num_dst_nodes, "num_dst_nodes")
    edges = [
        read_counted_edges(data_dict[etype], *counts, convert=idtype is not None)
        for etype in etypes
    ]
    return _build(block_schema(srctypes, dsttypes, etypes), edges, counts, idtype, device)


def _sorted_etypes(data_dict: Any) -> list[CanonicalEtype]:
    if not isinstance(data_dict, Mapping) or not data_dict:
        raise DGLError("Expected a dict with the edges of at least one relation.")
    for etype in data_dict:
        if not isinstance(etype, tuple) or len(etype) != 3:
            raise DGLError(f"A relation must be (source type, name, destination type): {etype!r}.")
    return sorted(data_dict)


def _given_counts(ntypes: list[str], given: Mapping[str, Any] | None, name: str) -> list[Any]:
    if given is None:
        return [None] * len(ntypes)
    missing = [ntype for ntype in ntypes if ntype not in given]
    if missing:
        raise DGLError(f'"{name}" lacks the node types {missing}.')
    return [given[ntype] for ntype in ntypes]


def _build(
    schema: Schema, edges: list[EdgeData], given: list[Any], idtype: Any, device: Any
) -> DGLGraph:
    needed = [0] * len(given)
    for data, (src, dst) in zip(edges, schema.ends, strict=True):
        needed[src] = max(needed[src], data.num_src)
        needed[dst] = max(needed[dst], data.num_dst)
    counts = []
    for ntype, count, fewest in zip(schema.ntypes, given, needed, strict=True):
        counts.append(as_count(fewest if count is None else count, "num_nodes"))
        if counts[-1] < fewest:
            raise DGLError(
                f"The edges use the node id {fewest - 1} of type {ntype!r}, "
                f"but the number of nodes is given as {count}."
            )
    idtype, device = common_placement(edges, idtype, device)
    relations = [
        data.relation(counts[src], counts[dst], device)
        for data, (src, dst) in zip(edges, schema.ends, strict=True)
    ]
    return assemble(schema, counts, relations, idtype)
