"""Give a graph's nodes and edges other types."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from khop import kernels
from khop.core import EID, ETYPE, NID, NTYPE, DGLGraph, Frame, assemble, contents
from khop.core.names import CanonicalEtype
from khop.core.schema import graph_schema
from khop.errors import DGLError
from khop.structure import Relation, as_ids


def block_to_graph(block: DGLGraph) -> DGLGraph:
    """Return a block as a plain graph, whose node types end in "_src" or "_dst".

    Example:
        >>> khop.block_to_graph(khop.create_block(([0], [0]))).canonical_etypes
        [('_N_src', '_E', '_N_dst')]
    """
    schema = contents(block).schema
    if not schema.is_unibipartite:
        raise DGLError(f"Expected a block, but a node type of {schema.etypes} is on both sides.")
    sources = set(schema.src_ids.values())
    names = [
        f"{ntype}_{'src' if index in sources else 'dst'}"
        for index, ntype in enumerate(schema.ntypes)
    ]
    etypes = [(f"{src}_src", name, f"{dst}_dst") for src, name, dst in schema.etypes]
    return assemble(
        graph_schema(names, etypes),
        contents(block).num_nodes,
        contents(block).relations,
        block.idtype,
        [frame.clone() for frame in contents(block).node_frames],
        [frame.clone() for frame in contents(block).edge_frames],
        contents(block).formats,
    )


def to_heterogeneous(
    G: DGLGraph,
    ntypes: Sequence[str],
    etypes: Sequence[str],
    ntype_field: str = NTYPE,
    etype_field: str = ETYPE,
    metagraph: Any = None,
) -> DGLGraph:
    """Split a homogeneous graph by the types stored in its features; undoes ``to_homogeneous``.

    Order within a type is kept. The ids in ``G`` become the int64 features ``NID`` and ``EID``.

    Args:
        ntypes: The name of each node type id.
        etypes: The name of each edge type id.
        ntype_field: The node feature (N,) that holds type ids.
        etype_field: The edge feature (E,) that holds type ids.
        metagraph: A NetworkX ``MultiDiGraph`` of the relations to make, even without edges. By
            default, every combination of types that some edge has.

    Example:
        >>> g = khop.heterograph({("user", "buys", "item"): ([0], [1])})
        >>> khop.to_heterogeneous(khop.to_homogeneous(g), g.ntypes, g.etypes).edges()
        (tensor([0]), tensor([1]))
    """
    if not G.is_homogeneous:
        raise DGLError(f"to_heterogeneous needs a homogeneous graph, not {G.canonical_etypes}.")
    if len(set(ntypes)) < len(ntypes):
        raise DGLError(f'"ntypes" repeats a name: {list(ntypes)}.')
    node_names, node_types = _sorted_types(contents(G).node_frames[0], ntype_field, ntypes)
    edge_names, edge_types = _sorted_types(contents(G).edge_frames[0], etype_field, etypes)
    nodes = _grouped(node_types, len(node_names))
    local = torch.empty(G.num_nodes(), dtype=contents(G).relations[0].dtype, device=G.device)
    for ids in nodes:
        local[ids] = torch.arange(len(ids), dtype=local.dtype, device=G.device)
    edges = _edges_by_relation(
        contents(G).relations[0], node_names, node_types, edge_names, edge_types
    )
    wanted = list(edges) if metagraph is None else _listed(metagraph, node_names, edge_names)
    if not wanted:
        raise DGLError('There is no edge to tell the relations from; pass "metagraph".')
    schema = graph_schema(node_names, sorted(wanted))
    eids = [edges.get(etype, edge_types[:0]) for etype in schema.etypes]
    relations = []
    for ids, (src, dst) in zip(eids, schema.ends, strict=True):
        u, v = (kernels.gather_rows(local, end) for end in contents(G).relations[0].ends(ids))
        relations.append(Relation.from_coo(u, v, len(nodes[src]), len(nodes[dst])))
    return assemble(
        schema,
        [len(ids) for ids in nodes],
        relations,
        G.idtype,
        [_rows(contents(G).node_frames[0], ids, ntype_field, NID) for ids in nodes],
        [_rows(contents(G).edge_frames[0], ids, etype_field, EID) for ids in eids],
    )


def _sorted_types(frame: Frame, field: str, names: Sequence[str]) -> tuple[list[str], Tensor]:
    """Return the distinct names in order, and each row's position (K,) among them."""
    if field not in frame:
        raise DGLError(f"The graph has no feature {field!r} to read the types from.")
    ids, distinct = as_ids(frame[field], field, len(names)), sorted(set(names))
    place = {name: index for index, name in enumerate(distinct)}
    places = torch.tensor([place[name] for name in names], dtype=torch.int64, device=ids.device)
    return distinct, kernels.gather_rows(places, ids)


def _grouped(groups: Tensor, count: int) -> list[Tensor]:
    """Return the ascending positions (K,) of each value below ``count`` in ``groups`` (N,)."""
    positions = torch.arange(len(groups), device=groups.device)
    indptr, order, _ = kernels.compress_edges(groups, positions, count)
    return list(order.split_with_sizes(indptr.diff().tolist()))


def _edges_by_relation(
    relation: Relation, ntypes: list[str], node_types: Tensor, etypes: list[str], edge_types: Tensor
) -> dict[CanonicalEtype, Tensor]:
    src, dst = (kernels.gather_rows(node_types, end) for end in relation.coo())
    codes = src.mul_(len(etypes)).add_(edge_types).mul_(len(ntypes)).add_(dst)
    present, (groups,) = kernels.relabel_ids(codes[:0], [codes], len(ntypes) ** 2 * len(etypes))
    edges = {}
    for code, ids in zip(present.tolist(), _grouped(groups, len(present)), strict=True):
        rest, target = divmod(code, len(ntypes))
        source, name = divmod(rest, len(etypes))
        edges[ntypes[source], etypes[name], ntypes[target]] = ids
    return edges


def _listed(metagraph: Any, ntypes: list[str], etypes: list[str]) -> list[CanonicalEtype]:
    listed = [(src, name, dst) for src, dst, name in metagraph.edges(keys=True)]
    for src, name, dst in listed:
        if src not in ntypes or dst not in ntypes or name not in etypes:
            raise DGLError(f'"metagraph" has {(src, name, dst)}, whose types are not all named.')
    return listed


def _rows(frame: Frame, ids: Tensor, type_field: str, id_key: str) -> Frame:
    part = frame.take(ids, id_key)
    del part[type_field]
    # Gathered now, so that the flat graph can be freed.
    return Frame(len(ids), {**part, id_key: ids})
