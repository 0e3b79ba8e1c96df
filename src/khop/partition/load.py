"""Read one part of a partition as DGL presents it."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from khop.core import EID, ETYPE, NID, NTYPE, DGLGraph, contents
from khop.core.names import CanonicalEtype
from khop.errors import DGLError
from khop.partition.book import GraphPartitionBook
from khop.partition.dgl_parts import read_graph
from khop.partition.folder import Folder, PartEdges
from khop.partition.halo import local_graph

Features = dict[str, Tensor]


def load_partition(
    part_config: str | os.PathLike[str],
    part_id: int,
    load_feats: bool = True,
    use_graphbolt: bool = False,
) -> tuple[DGLGraph, Any, Any, GraphPartitionBook, str, list[str], list[CanonicalEtype]]:
    """Load one part.

    Returns:
        The part with its halo as a homogeneous graph, its node and edge features as
        ``load_partition_feats`` gives them (empty without ``load_feats``), the book, the graph's
        name, its node types and its relations. The graph has homogeneous ids under ``NID`` and
        ``EID``, "inner_node", "inner_edge" and "part_id", and ``NTYPE`` and ``ETYPE`` if there are
        several types.
    """
    if use_graphbolt:
        raise DGLError('"use_graphbolt" must be False: a part loads only as a DGLGraph.')
    folder = Folder(part_config)
    book = GraphPartitionBook(folder.layout, part_id)
    nodes, edges = (
        _features(folder, book.partid, side) if load_feats else {} for side in (False, True)
    )
    graph = part_graph(folder, book)
    return graph, nodes, edges, book, folder.layout.name, book.ntypes, book.canonical_etypes


def load_partition_feats(
    part_config: str | os.PathLike[str],
    part_id: int,
    load_nodes: bool = True,
    load_edges: bool = True,
) -> tuple[Features | None, Features | None]:
    """Map the features (K, ...) of the nodes and of the edges that a part owns.

    Keys read "TYPE/NAME", or "SOURCE:RELATION:DESTINATION/NAME". What is not loaded is ``None``.
    """
    folder = Folder(part_config)
    part = GraphPartitionBook(folder.layout, part_id).partid
    return (
        _features(folder, part, False) if load_nodes else None,
        _features(folder, part, True) if load_edges else None,
    )


def load_partition_book(
    part_config: str | os.PathLike[str], part_id: int
) -> tuple[GraphPartitionBook, str, dict[str, int], dict[CanonicalEtype, int]]:
    """Return the book, the graph's name, and the ids of its node types and of its relations."""
    layout = Folder(part_config).layout
    return (
        GraphPartitionBook(layout, part_id),
        layout.name,
        {ntype: index for index, ntype in enumerate(layout.schema.ntypes)},
        {etype: index for index, etype in enumerate(layout.schema.etypes)},
    )


def dgl_partition_to_graphbolt(
    part_config: str | os.PathLike[str],
    *,
    store_eids: bool = True,
    store_inner_node: bool = False,
    store_inner_edge: bool = False,
    graph_formats: Any = None,
    n_jobs: int = 1,
) -> None:
    """Check that every part can be read, which is all that ``use_graphbolt=True`` needs here.

    No file changes: khop samples from a folder as it is, with all ids and flags. So the other
    arguments are hints without effect.
    """
    folder = Folder(part_config)
    for part in range(folder.layout.num_parts):
        for type_id in range(len(folder.layout.edges)):
            folder.edges(part, type_id)


def part_graph(folder: Folder, book: GraphPartitionBook) -> DGLGraph:
    """Return the part ``book.partid`` with its halo, as ``load_partition`` describes it."""
    layout, part = folder.layout, book.partid
    if folder.is_from_dgl:
        return read_graph(layout, folder.path(part, "part_graph"))
    return assemble_part(book, [folder.edges(part, etype) for etype in range(len(layout.edges))])


def assemble_part(book: GraphPartitionBook, relations: Sequence[PartEdges]) -> DGLGraph:
    """Join the relations of the part ``book.partid`` into one homogeneous graph."""
    layout, part = book._layout, book.partid
    owned, halo = [torch.empty(3, 0).long()], [torch.empty(3, 0).long()]
    for type_id, (etype, edges) in enumerate(zip(layout.schema.etypes, relations, strict=True)):
        src, dst = edges.owned.coo()
        dst = dst.long() + layout.nodes[layout.schema.ends[type_id][1]].bounds[part]
        owned.append(_homogeneous(book, etype, src, dst, book.partid2eids(part, etype)))
        halo.append(_homogeneous(book, etype, *edges.halo))
    inner = torch.cat([book.map_to_homo_nid(book.partid2nids(part, t), t) for t in book.ntypes])
    total = sum(entity.total for entity in layout.nodes)
    graph = local_graph(inner, torch.cat(owned, 1), torch.cat(halo, 1), total)
    (ndata,), (edata,) = contents(graph).node_frames, contents(graph).edge_frames
    ndata["part_id"] = book.nid2partid(ndata[NID], None)
    if not book.is_homogeneous:
        ndata[NTYPE] = book.map_to_per_ntype(ndata[NID])[0].int()
        edata[ETYPE] = book.map_to_per_etype(edata[EID])[0].int()
    return graph


def _homogeneous(
    book: GraphPartitionBook, etype: CanonicalEtype, src: Tensor, dst: Tensor, eids: Tensor
) -> Tensor:
    src, dst = book.map_to_homo_nid(src, etype[0]), book.map_to_homo_nid(dst, etype[2])
    return torch.stack([src, dst, book.map_to_homo_eid(eids, etype)])


def _features(folder: Folder, part: int, of_edges: bool) -> Features:
    if not folder.has(part):
        raise DGLError(f"Cannot read {folder.path(part, 'part_graph')}: there is no such file.")
    return {
        # Not every operator can work on the unaligned tensors of DGL's files.
        f"{name}/{key}": values.clone() if values.data_ptr() % values.itemsize else values
        for type_id, name in enumerate(folder.layout.type_names(of_edges))
        for key, values in folder.features(part, of_edges, type_id).items()
    }
