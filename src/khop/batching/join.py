"""Join graphs, side by side or on top of each other."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from khop.batching.alignment import alike, in_sorted_order
from khop.convert.joining import as_tensor, joined_frame, joined_relation, with_rows
from khop.core import DGLGraph, Frame, assemble, contents
from khop.core.names import ALL, is_all
from khop.errors import DGLError
from khop.structure.known import note, values_of
from khop.structure.relation import FORMATS


def batch(graphs: Iterable[DGLGraph], ndata: Any = ALL, edata: Any = ALL) -> DGLGraph:
    """Return one graph that holds ``graphs`` as separate parts, numbered one after another.

    A batch among the graphs contributes each of its members.

    Args:
        graphs: Graphs with the same types, id type and device.
        ndata: The node features (N, ...) to join: all, a list of keys, or ``None``. Every graph
            with nodes of a type must have them, in one row shape and dtype.
        edata: Likewise, for edge features (E, ...).

    Example:
        >>> g = khop.batch([khop.graph(([0], [1])), khop.graph(([0, 1], [1, 2]))])
        >>> g.edges(), g.batch_num_nodes()
        ((tensor([0, 2, 3]), tensor([1, 3, 4])), tensor([2, 3]))
    """
    members = alike(graphs, "batch")
    first = members[0]
    node_counts = list(zip(*[contents(graph).num_nodes for graph in members], strict=True))
    starts = [[0, *itertools.accumulate(counts)] for counts in node_counts]
    totals = [offsets.pop() for offsets in starts]
    parts = list(zip(*[contents(graph).relations for graph in members], strict=True))
    edge_counts = [[relation.num_edges for relation in relations] for relations in parts]
    result = assemble(
        contents(first).schema,
        totals,
        [
            joined_relation(relations, starts[src], starts[dst], totals[src], totals[dst])
            for relations, (src, dst) in zip(parts, contents(first).schema.ends, strict=True)
        ],
        first.idtype,
        _batched_frames([contents(graph).node_frames for graph in members], ndata, "ndata"),
        _batched_frames([contents(graph).edge_frames for graph in members], edata, "edata"),
        FORMATS,
        _batch_sizes(first, node_counts, [contents(g).batch_nodes for g in members]),
        _batch_sizes(first, edge_counts, [contents(g).batch_edges for g in members]),
    )
    if result.device.type == "cuda":
        for joined, own in zip(contents(result).relations, parts, strict=True):
            if all(part.like for part in own):
                joined.like = [twin for part in own for twin in part.like or ()]
    return _in_common_formats(result, members)


def _batched_frames(by_graph: list[list[Frame]], keys: Any, name: str) -> list[Frame] | None:
    if keys is None:
        return None
    if not is_all(keys) and not isinstance(keys, list | tuple):
        raise DGLError(f'"{name}" must be a list of feature keys or None, not {keys!r}.')
    batched = []
    for frames in map(with_rows, zip(*by_graph, strict=True)):
        # With equally many keys in each, a difference shows as a missing key.
        fullest = max(frames, key=lambda frame: len(frame.columns))
        batched.append(joined_frame(frames, fullest.columns if is_all(keys) else keys))
    return batched


def _batch_sizes(
    like: DGLGraph, counts: Sequence[Sequence[int]], nested: list[Mapping[int, Tensor] | None]
) -> dict[int, Tensor]:
    sizes = {}
    for type_id, totals in enumerate(counts):
        if any(nested):
            if any(known and type_id not in known for known in nested):
                raise DGLError(f"Batch sizes were set for some types, but not for type {type_id}.")
            totals = [
                count
                for total, known in zip(totals, nested, strict=True)
                for count in (values_of(known[type_id]) if known else [total])
            ]
        sizes[type_id] = note(as_tensor(totals, like.idtype, like.device), values=list(totals))
    return sizes


def _in_common_formats(result: DGLGraph, members: list[DGLGraph]) -> DGLGraph:
    common = set(FORMATS).intersection(*{contents(graph).formats for graph in members})
    return result.formats(list(common)) if 0 < len(common) < len(FORMATS) else result


def merge(graphs: Iterable[DGLGraph]) -> DGLGraph:
    """Return a graph with the edges of all ``graphs``, in which equal node ids are one node.

    Each graph must have the edge features (E, ...) of the first. For node features (N, ...) the
    last graph that has the node and the key decides, and zeros fill what none has.

    Example:
        >>> khop.merge([khop.graph(([0], [1])), khop.graph(([1], [2]))]).edges()
        (tensor([0, 1]), tensor([1, 2]))
    """
    members = [in_sorted_order(graph) for graph in alike(graphs, "merge")]
    first, unshifted = members[0], [0] * len(members)
    node_frames = list(
        map(_overlaid, zip(*[contents(g).node_frames for g in members], strict=True))
    )
    totals = [frame.num_rows for frame in node_frames]
    relations, edge_frames = [], []
    for index, (src, dst) in enumerate(contents(first).schema.ends):
        parts = [contents(graph).relations[index] for graph in members]
        relations.append(joined_relation(parts, unshifted, unshifted, totals[src], totals[dst]))
        frames = [contents(graph).edge_frames[index] for graph in members]
        edge_frames.append(joined_frame(with_rows(frames), frames[0].columns))
    return assemble(
        contents(first).schema, totals, relations, first.idtype, node_frames, edge_frames
    )


def _overlaid(frames: Sequence[Frame]) -> Frame:
    result = Frame(max(frame.num_rows for frame in frames))
    for key in dict.fromkeys(key for frame in frames for key in frame):
        holders = [frame for frame in frames if key in frame]
        schemes = {frame.schemes[key] for frame in holders}
        if len(schemes) > 1:
            raise DGLError(f"Feature {key!r} must have one row shape and dtype, but has {schemes}.")
        pieces, done = [], 0
        for frame in reversed(holders):
            pieces.append(frame[key][done:])
            done = max(done, frame.num_rows)
        result[key] = torch.cat([*pieces, result.initial(key, pieces[0], done, result.num_rows)])
    return result
