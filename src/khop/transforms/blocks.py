"""Turn a frontier into a block."""

from typing import Any

import torch
from torch import Tensor

from khop import kernels
from khop.core import EID, NID, DGLGraph, assemble, contents
from khop.core.base import by_type
from khop.core.schema import block_schema
from khop.errors import DGLError
from khop.structure import Relation
from khop.structure.ids import copied
from khop.transforms._graphs import refuse_block


def to_block(
    g: DGLGraph, dst_nodes: Any = None, include_dst_in_src: bool = True, src_nodes: Any = None
) -> DGLGraph:
    """Renumber a graph's edges into a block that holds only the nodes in use.

    Features are gathered on first read, and the ids in ``g`` are under ``NID`` and ``EID``.

    Args:
        g: The edges, usually a sampled frontier.
        dst_nodes: Distinct ids (D,), as a dict if there are several types, which cover every
            edge's destination. Relations into a type without any are left empty. By default,
            the nodes with an in-edge, ascending.
        include_dst_in_src: Start the sources with the destinations.
        src_nodes: Distinct ids (S,), likewise, which cover every edge's source. By default,
            sources are numbered as they first appear.

    Example:
        >>> block = khop.to_block(khop.graph(([5, 2, 7], [2, 4, 4])), [4, 2])
        >>> block.srcdata[khop.NID], block.edges()
        (tensor([4, 2, 5, 7]), (tensor([2, 1, 3]), tensor([1, 0, 0])))
    """
    refuse_block(g, "to_block")
    schema, nothing = contents(g).schema, torch.empty(0, dtype=g.idtype, device=g.device)
    targets = _receivers(g) if dst_nodes is None else _by_type_id(g, dst_nodes, "dst_nodes")
    given = {} if src_nodes is None else _by_type_id(g, src_nodes, "src_nodes")
    dst_ids = [targets.get(type_id, nothing) for type_id in range(len(schema.ntypes))]
    edges = [
        relation.coo() if dst_ids[dst].shape[0] else (nothing, nothing)
        for relation, (_, dst) in zip(contents(g).relations, schema.ends, strict=True)
    ]
    src_ids, new_src, new_dst = [], [], []
    for type_id, seeds in enumerate(dst_ids):
        leaving, arriving = (
            [
                pair[side]
                for pair, ends in zip(edges, schema.ends, strict=True)
                if ends[side] == type_id
            ]
            for side in (0, 1)
        )
        ids, leaving, arriving = _renumber(
            seeds,
            given.get(type_id),
            leaving,
            arriving,
            include_dst_in_src,
            contents(g).num_nodes[type_id],
        )
        src_ids.append(ids)
        new_src.append(iter(leaving))
        new_dst.append(iter(arriving))
    relations = [
        Relation.from_coo(
            next(new_src[u]), next(new_dst[v]), src_ids[u].shape[0], dst_ids[v].shape[0]
        )
        for u, v in schema.ends
    ]
    return _assemble_block(g, src_ids + dst_ids, relations)


def _by_type_id(g: DGLGraph, nodes: Any, name: str) -> dict[int, Tensor]:
    known = contents(g).schema.without_absent(by_type(nodes))
    typed = {contents(g).schema.ntype_id(ntype): ids for ntype, ids in known.items()}
    # The block gathers features by these ids later, when the caller may have changed its own.
    return {at: copied(contents(g).node_ids(ids, at, name), g.idtype) for at, ids in typed.items()}


def _receivers(g: DGLGraph) -> dict[int, Tensor]:
    arriving: dict[int, list[Tensor]] = {}
    for relation, (_, dst) in zip(contents(g).relations, contents(g).schema.ends, strict=True):
        arriving.setdefault(dst, []).append(relation.coo()[1])
    nothing = torch.empty(0, dtype=g.idtype, device=g.device)
    return {
        type_id: kernels.relabel_ids(nothing, arrays, contents(g).num_nodes[type_id])[0]
        .sort()
        .values
        for type_id, arrays in arriving.items()
    }


def _renumber(
    seeds: Tensor,
    given: Tensor | None,
    leaving: list[Tensor],
    arriving: list[Tensor],
    seeds_first: bool,
    bound: int,
) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    """Return one type's sources (S,), and the new ids of the edge ends that are of this type."""
    if given is None and seeds_first:
        # Destinations that are all among the seeds add no id, so one pass serves both ends.
        ids, ends = kernels.relabel_ids(seeds, [*arriving, *leaving], bound)
        _check_covered(seeds, ids, ends[: len(arriving)], "dst_nodes")
        return ids, ends[len(arriving) :], ends[: len(arriving)]
    ids, arriving = kernels.relabel_ids(seeds, arriving, bound)
    _check_covered(seeds, ids, arriving, "dst_nodes")
    ids, leaving = kernels.relabel_ids(seeds[:0] if given is None else given, leaving, bound)
    if given is not None:
        _check_covered(given, ids, leaving, "src_nodes")
        if seeds_first and not torch.equal(given[: len(seeds)], seeds):
            raise DGLError('With include_dst_in_src, "src_nodes" must start with "dst_nodes".')
    return ids, leaving, arriving


def _check_covered(named: Tensor, distinct: Tensor, ends: list[Tensor], name: str) -> None:
    count = named.shape[0]
    if not torch.equal(distinct[:count], named):
        values, repeats = named.unique(return_counts=True)
        raise DGLError(f'"{name}" holds the id {int(values[repeats.argmax()])} more than once.')
    for labels in ends:
        if labels.shape[0] and (last := int(labels.max())) >= count:
            raise DGLError(f'An edge has an end at node {int(distinct[last])}, outside "{name}".')


def _assemble_block(g: DGLGraph, nodes: list[Tensor], relations: list[Relation]) -> DGLGraph:
    node_frames = [
        frame.take(ids, NID) for frame, ids in zip(2 * contents(g).node_frames, nodes, strict=True)
    ]
    edge_frames = [
        frame.take(torch.arange(relation.num_edges, dtype=g.idtype, device=g.device), EID)
        for frame, relation in zip(contents(g).edge_frames, relations, strict=True)
    ]
    schema = block_schema(
        contents(g).schema.ntypes, contents(g).schema.ntypes, contents(g).schema.etypes
    )
    counts = [frame.num_rows for frame in node_frames]
    return assemble(schema, counts, relations, g.idtype, node_frames, edge_frames)
