"""Take the members out of a batch."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from khop.batching.alignment import in_sorted_order
from khop.batching.members import checked_sizes
from khop.convert.joining import spread
from khop.core import EID, NID, DGLGraph, Frame, assemble, contents
from khop.core.base import by_type
from khop.errors import DGLError
from khop.structure import Relation
from khop.structure.checked import as_count
from khop.structure.ids import to_integers
from khop.structure.relation import FORMATS

# For each type, the size of each member.
_Sizes = list[list[int]]


def unbatch(g: DGLGraph, node_split: Any = None, edge_split: Any = None) -> list[DGLGraph]:
    """Return the members of a batch. Their features are views of the batch's.

    Args:
        node_split: Each member's node count (B,), as a dict by type if there are several.
            By default, ``batch_num_nodes``.
        edge_split: Likewise, for edges.

    Example:
        >>> g = khop.batch([khop.graph(([0], [1])), khop.graph(([0, 1], [1, 2]))])
        >>> khop.unbatch(g)[1].edges()
        (tensor([0, 1]), tensor([1, 2]))
    """
    g = in_sorted_order(g)
    schema, idtype = contents(g).schema, g.idtype
    nodes, edges = _member_sizes(g, node_split, edge_split)
    relations = [
        _split_relation(*relation.coo(), counts, nodes[src], nodes[dst])
        for relation, counts, (src, dst) in zip(
            contents(g).relations, edges, schema.ends, strict=True
        )
    ]
    members = zip(
        zip(*nodes, strict=True),
        zip(*relations, strict=True),
        zip(*map(_split_frame, contents(g).node_frames, nodes), strict=True),
        zip(*map(_split_frame, contents(g).edge_frames, edges), strict=True),
        strict=True,
    )
    return [
        assemble(schema, counts, parts, idtype, node_frames, edge_frames)
        for counts, parts, node_frames, edge_frames in members
    ]


def slice_batch(g: DGLGraph, gid: int, store_ids: bool = False) -> DGLGraph:
    """Return member ``gid`` of a batch; ``store_ids`` keeps its ids there as ``NID``, ``EID``."""
    nodes, edges = _member_sizes(g, None, None)
    gid = as_count(gid, "gid")
    if gid >= len(nodes[0]):
        raise DGLError(f'"gid" is {gid}, but the batch has {len(nodes[0])} graphs.')
    node_rows, edge_rows = (
        [slice(sum(counts[:gid]), sum(counts[: gid + 1])) for counts in sizes]
        for sizes in (nodes, edges)
    )

    def part(frame: Frame, rows: slice, id_key: str) -> Frame:
        member = Frame(rows.stop - rows.start, {key: x[rows] for key, x in frame.items()})
        if store_ids:
            member[id_key] = torch.arange(rows.start, rows.stop, dtype=g.idtype, device=g.device)
        return member

    relations = []
    for relation, rows, (src, dst) in zip(
        contents(g).relations, edge_rows, contents(g).schema.ends, strict=True
    ):
        u, v = relation.coo()
        u, v = u[rows] - node_rows[src].start, v[rows] - node_rows[dst].start
        relations += _split_relation(u, v, [len(u)], [nodes[src][gid]], [nodes[dst][gid]])
    result = assemble(
        contents(g).schema,
        [counts[gid] for counts in nodes],
        relations,
        g.idtype,
        [
            part(frame, rows, NID)
            for frame, rows in zip(contents(g).node_frames, node_rows, strict=True)
        ],
        [
            part(frame, rows, EID)
            for frame, rows in zip(contents(g).edge_frames, edge_rows, strict=True)
        ],
    )
    return result if contents(g).formats == FORMATS else result.formats(contents(g).formats)


def _member_sizes(g: DGLGraph, node_split: Any, edge_split: Any) -> tuple[_Sizes, _Sizes]:
    nodes = _sizes(
        node_split,
        contents(g).batch_nodes,
        contents(g).node_frames,
        contents(g).schema.ntype_id,
        "node",
    )
    edges = _sizes(
        edge_split,
        contents(g).batch_edges,
        contents(g).edge_frames,
        contents(g).schema.etype_id,
        "edge",
    )
    lengths = {len(counts) for counts in (*nodes, *edges)}
    if len(lengths) > 1:
        raise DGLError(f"The node and edge counts are for different numbers of graphs: {lengths}.")
    return nodes, edges


def _sizes(
    given: Any, known: Any, frames: list[Frame], find_type: Callable[[Any], int], what: str
) -> _Sizes:
    if given is not None:
        name = f"{what}_split"
        known = {find_type(key): to_integers(part, name) for key, part in by_type(given).items()}
    if known is None:
        return [[frame.num_rows] for frame in frames]
    if len(known) != len(frames):
        raise DGLError(f"There are {what} counts for {len(known)} of {len(frames)} types.")
    return [checked_sizes(known[index], frame.num_rows, what) for index, frame in enumerate(frames)]


def _split_frame(frame: Frame, counts: list[int]) -> list[Frame]:
    members = [Frame(count) for count in counts]
    for key, values in frame.items():
        for member, part in zip(members, values.split_with_sizes(counts), strict=True):
            member.columns[key] = part
    return members


def _split_relation(
    src: Tensor, dst: Tensor, counts: list[int], num_src: list[int], num_dst: list[int]
) -> list[Relation]:
    src_parts = _local_ids(src, counts, num_src).split_with_sizes(counts)
    dst_parts = _local_ids(dst, counts, num_dst).split_with_sizes(counts)
    return list(map(Relation.from_coo, src_parts, dst_parts, num_src, num_dst))


def _local_ids(ids: Tensor, counts: list[int], num_nodes: Sequence[int]) -> Tensor:
    """Number the edge ends ``ids`` (E,) within their members, to which they must belong."""
    starts = [0, *itertools.accumulate(num_nodes)][:-1]
    local = ids - spread(starts, counts, ids.dtype, ids.device)
    room = spread(num_nodes, counts, ids.dtype, ids.device).sub_(local)
    if len(ids) and (int(local.min()) < 0 or int(room.min()) <= 0):
        edge = int(((local < 0) | (room <= 0)).nonzero()[0])
        raise DGLError(f"By the node and edge counts, edge {edge} ends outside its own graph.")
    return local
