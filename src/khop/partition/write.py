"""Partition a graph and write it to a folder."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from khop import rng
from khop.core import DGLGraph, Frame, contents
from khop.core.column import Column, deferred
from khop.cutting.assign import (
    as_classes,
    check_whole_graph,
    method_in_memory,
    metis_partition_assignment,
    part_count,
)
from khop.errors import DGLError
from khop.io.stream import STORED_DTYPES
from khop.partition.dgl_writer import DglFolderWriter
from khop.partition.folder import FolderWriter, PartEdges
from khop.partition.halo import halo_edges
from khop.partition.layout import Entity, Layout
from khop.partition.renumber import Order, order_edges, order_nodes
from khop.structure import Relation
from khop.structure.relation import FORMATS

_PIECE_BYTES = 1 << 26
_METHODS = ("metis", "random")
_GRAPHBOLT_HINTS = {"store_eids", "store_inner_node", "store_inner_edge", "n_jobs"}


def partition_graph(
    g: DGLGraph,
    graph_name: str,
    num_parts: int,
    out_path: str | os.PathLike[str],
    num_hops: int = 1,
    part_method: str = "metis",
    balance_ntypes: Any = None,
    balance_edges: bool = False,
    return_mapping: bool = False,
    num_trainers_per_machine: int = 1,
    objtype: str = "cut",
    graph_formats: str | Sequence[str] | None = None,
    use_graphbolt: bool = False,
    *,
    dgl_files: bool = False,
    **kwargs: Any,
) -> tuple[Any, Any] | None:
    """Split a graph and its features into parts, described by ``out_path/graph_name.json``.

    Nodes and edges get new ids, so that each part owns a range; one part keeps the old ids. An
    edge belongs to the part of its destination. ``g`` is left as it is.

    Args:
        num_hops: The depth of each part's halo, at least 1. Sampling needs no more.
        part_method: "metis", or "random", which draws from khop's generator. One part needs no
            method, and takes any name.
        balance_ntypes: A class (N,) for each node, or a dict of them for some node types. Each
            class, and each node type, is spread evenly.
        balance_edges: Also give each part an equal share of the edges.
        return_mapping: Return the old id of each new node id (N,) and of each new edge id (E,),
            as dicts by type if the graph has several types.
        num_trainers_per_machine: Above 1, split each part further, and store the finer
            assignment as the feature "trainer_id", for ``node_split`` and ``edge_split``.
        objtype: As in ``metis_partition_assignment``.
        dgl_files: Write ``partN/graph.dgl``, ``node_feat.dgl`` and ``edge_feat.dgl``, which DGL
            can open and other programs may read or replace. Booleans become uint8 there.
        graph_formats, use_graphbolt, kwargs: Hints without effect, since one format serves all.
    """
    check_whole_graph(g)
    num_parts, num_hops = part_count(num_parts, "num_parts"), part_count(num_hops, "num_hops")
    trainers = part_count(num_trainers_per_machine, "num_trainers_per_machine")
    if num_parts * trainers == 1 and part_method not in _METHODS:
        part_method = _METHODS[0]
    _check_options(part_method, objtype, graph_formats, kwargs)
    if dgl_files and (unfit := features_unfit_for_dgl(g)):
        raise DGLError(f"DGL's files cannot hold the dtypes of the features {unfit}.")
    classes = _classes(g, balance_ntypes)
    if part_method == "metis":
        assigned = metis_partition_assignment(
            g, num_parts * trainers, classes, balance_edges, objtype=objtype
        )
        part_method = method_in_memory()
    else:
        assigned = _deal(g, num_parts * trainers, classes, balance_edges)
    trainer_ids = assigned.split(list(contents(g).num_nodes))
    nodes = [order_nodes(ids // trainers, num_parts) for ids in trainer_ids]
    if num_parts == 1:
        relations = [relation.mapped(Tensor.cpu) for relation in contents(g).relations]
        edges = [Order(torch.arange(r.num_edges), (0, r.num_edges)) for r in relations]
    else:
        relations, edges = order_edges(contents(g).relations, contents(g).schema.ends, nodes)
    node_frames, edge_frames = _frames(g, trainer_ids if trainers > 1 else None)
    entities = _entities(nodes, node_frames), _entities(edges, edge_frames)
    layout = Layout(graph_name, part_method, num_hops, contents(g).schema, *entities)
    with (DglFolderWriter if dgl_files else FolderWriter)(out_path, layout) as writer:
        _write_structure(writer, layout, relations)
        _write_features(writer, False, nodes, node_frames)
        _write_features(writer, True, edges, edge_frames)
        writer.commit()
    if not return_mapping:
        return None
    return _mapping(g, g.ntypes, nodes), _mapping(g, g.canonical_etypes, edges)


def features_unfit_for_dgl(g: DGLGraph) -> list[str]:
    """List the features whose dtypes DGL's files lack."""
    frames = (*contents(g).node_frames, *contents(g).edge_frames)
    schemes = (entry for frame in frames for entry in frame.schemes.items())
    return [key for key, scheme in schemes if scheme.dtype not in STORED_DTYPES]


def _check_options(method: str, objtype: str, formats: Any, others: Mapping[str, Any]) -> None:
    if method not in _METHODS:
        raise DGLError(f'"part_method" must be "metis" or "random", not {method!r}.')
    if objtype not in ("cut", "vol"):
        raise DGLError(f'"objtype" must be "cut" or "vol", not {objtype!r}.')
    if set([formats] if isinstance(formats, str) else formats or ()) - set(FORMATS):
        raise DGLError(f'"graph_formats" may name {FORMATS}, not {formats!r}.')
    if others.keys() - _GRAPHBOLT_HINTS:
        raise DGLError(f"partition_graph takes no {sorted(others.keys() - _GRAPHBOLT_HINTS)}.")


def _classes(g: DGLGraph, given: Any) -> np.ndarray | None:
    """Return the class (N,) of every node, where no two node types share a class."""
    if given is None and len(g.ntypes) == 1:
        return None
    types = np.repeat(np.arange(len(g.ntypes)), contents(g).num_nodes)
    if given is not None and not isinstance(given, Mapping):
        return as_classes(given, len(types)) * len(g.ntypes) + types
    within = [np.zeros(count, np.int64) for count in contents(g).num_nodes]
    for ntype, values in (given or {}).items():
        within[g.get_ntype_id(ntype)] = as_classes(values, g.num_nodes(ntype))
    return np.concatenate(within) * len(g.ntypes) + types


def _deal(g: DGLGraph, k: int, classes: np.ndarray | None, balance_edges: bool) -> Tensor:
    """Deal nodes out like cards, shuffled and then sorted by whatever is to be balanced."""
    places = torch.arange(g.num_nodes())
    keys = [rng.random_bits(rng.next_key(), places).numpy()]
    if balance_edges:
        degrees = [torch.zeros(count, dtype=torch.int64) for count in contents(g).num_nodes]
        for relation, (_, dst_type) in zip(
            contents(g).relations, contents(g).schema.ends, strict=True
        ):
            degrees[dst_type] += relation.degrees(False).cpu()
        keys.append(torch.cat(degrees).numpy())
    order = torch.from_numpy(np.lexsort(keys if classes is None else [*keys, classes]))
    # Each round starts one part further on, or the last part would get each round's largest.
    return torch.empty_like(places).scatter_(0, order, (places + places // k * balance_edges) % k)


def _frames(g: DGLGraph, trainer_ids: Sequence[Tensor] | None) -> tuple[list[Frame], list[Frame]]:
    nodes, edges = (
        [frame.clone() for frame in side]
        for side in (contents(g).node_frames, contents(g).edge_frames)
    )
    if trainer_ids is not None:
        for frame, ids in zip(nodes, trainer_ids, strict=True):
            frame["trainer_id"] = ids
        for frame, relation, (_, dst_type) in zip(
            edges, contents(g).relations, contents(g).schema.ends, strict=True
        ):
            frame["trainer_id"] = deferred(trainer_ids[dst_type], relation.coo()[1].cpu())
    return nodes, edges


def _entities(orders: Sequence[Order], frames: Sequence[Frame]) -> tuple[Entity, ...]:
    return tuple(
        Entity(order.bounds, frame.schemes) for order, frame in zip(orders, frames, strict=True)
    )


def _write_structure(writer: FolderWriter, layout: Layout, relations: Sequence[Relation]) -> None:
    ends = layout.schema.ends
    parts = [torch.repeat_interleave(torch.tensor(entity.bounds).diff()) for entity in layout.nodes]
    for part in range(layout.num_parts):
        if layout.num_parts == 1:
            halos = [torch.empty(3, 0)] * len(relations)
        else:
            inner = [torch.arange(*entity.bounds[part : part + 2]) for entity in layout.nodes]
            halos = halo_edges(relations, ends, parts, part, inner, layout.halo_hops)
        for type_id, relation in enumerate(relations):
            indptr, sources, eids = relation.csc()
            first, last = layout.nodes[ends[type_id][1]].bounds[part : part + 2]
            start, stop = layout.edges[type_id].bounds[part : part + 2]
            rows = indptr[first : last + 1] - start
            owned = Relation.from_csc(rows, sources[start:stop], eids, relation.num_src)
            writer.write_edges(part, type_id, PartEdges(owned, halos[type_id]))


def _write_features(
    writer: FolderWriter, of_edges: bool, orders: Sequence[Order], frames: Sequence[Frame]
) -> None:
    for type_id, (order, frame) in enumerate(zip(orders, frames, strict=True)):
        for key, column in frame.columns.items():
            for part in range(len(order.bounds) - 1):
                pieces = _pieces(column, order.of_part(part))
                writer.write_feature(part, of_edges, type_id, key, pieces)


@torch.no_grad()
def _pieces(column: Column, rows: Tensor) -> Iterator[Tensor]:
    row_bytes = math.prod(column.shape[1:]) * column.dtype.itemsize
    for some in rows.split(_PIECE_BYTES // max(row_bytes, 1) + 1):
        yield deferred(column, some).read().to_dense()


def _mapping(g: DGLGraph, types: Sequence[Any], orders: Sequence[Order]) -> Any:
    original = [order.original.to(g.idtype) for order in orders]
    return original[0] if g.is_homogeneous else dict(zip(types, original, strict=True))
