"""Merge several types into one, keeping each row's old type and id."""

import itertools
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from khop.convert.joining import joined_frame, joined_relation, spread, with_rows
from khop.core import EID, ETYPE, NID, NTYPE, DGLGraph, Frame, assemble, contents
from khop.core.schema import HOMOGENEOUS, block_schema, graph_schema
from khop.errors import DGLError, DGLWarning
from khop.runtime.limits import require_memory
from khop.structure import Relation


def to_homogeneous(
    G: DGLGraph,
    ndata: Sequence[str] | None = None,
    edata: Sequence[str] | None = None,
    store_type: bool = True,
    return_count: bool = False,
) -> Any:
    """Return a graph of one node type and one relation, numbered type after type.

    The old ids are the features ``NID`` (N,) and ``EID`` (E,).

    Args:
        ndata: The key, or keys, of the node features to join. One that only some types have is
            left out, with a warning.
        edata: Likewise, for edges.
        store_type: Keep the old type ids, as int64, in ``NTYPE`` (N,) and ``ETYPE`` (E,).
        return_count: Also return two lists: the numbers of nodes and of edges of each type.

    Example:
        >>> g = khop.to_homogeneous(khop.heterograph({("user", "buys", "item"): ([0], [1])}))
        >>> g.edges(), g.ndata[khop.NTYPE]
        ((tensor([2]), tensor([1])), tensor([0, 0, 1]))
    """
    ntypes, etypes = range(len(contents(G).num_nodes)), range(len(contents(G).relations))
    nodes = _merged(
        G, contents(G).node_frames, ntypes, _wanted(contents(G).node_frames, ndata), store_type
    )
    edges = _merged(
        G, contents(G).edge_frames, etypes, _wanted(contents(G).edge_frames, edata), store_type
    )
    relation = _merged_relation(G, etypes, ntypes, ntypes)
    result = assemble(HOMOGENEOUS, [nodes.num_rows], [relation], G.idtype, [nodes], [edges])
    if return_count:
        return (
            result,
            list(contents(G).num_nodes),
            [relation.num_edges for relation in contents(G).relations],
        )
    return result


def flatten_relations(graph: DGLGraph, etypes: Sequence[int]) -> DGLGraph:
    """Merge the relations with the ids ``etypes``, keeping the features that all their types have.

    The merged types are named as in "a+b". Sources and destinations stay apart unless they are of
    the same types.
    """
    schema = contents(graph).schema
    sources, targets = (sorted({schema.ends[index][end] for index in etypes}) for end in (0, 1))
    sides = [sources] if sources == targets else [sources, targets]
    names = ["+".join(sorted(schema.ntypes[index] for index in side)) for side in sides]
    etype = (names[0], "+".join(sorted(schema.etypes[index][1] for index in etypes)), names[-1])
    nodes = [_merged(graph, contents(graph).node_frames, side, None, True) for side in sides]
    edges = _merged(graph, contents(graph).edge_frames, etypes, None, True)
    # As in DGL, the edges' labels have the graph's id type, though the nodes' are int64.
    for key in (EID, ETYPE):
        edges[key] = edges[key].to(graph.idtype)
    return assemble(
        block_schema(names[:1], names[1:], [etype])
        if graph.is_block
        else graph_schema(names, [etype]),
        [frame.num_rows for frame in nodes],
        [_merged_relation(graph, etypes, sources, targets)],
        graph.idtype,
        nodes,
        [edges],
    )


def _wanted(frames: Sequence[Frame], keys: Iterable[str] | None) -> list[str]:
    kept = []
    for key in [keys] if keys and isinstance(keys, str) else keys or ():
        if all(key in frame for frame in with_rows(frames)):
            kept.append(key)
        elif any(key in frame for frame in frames):
            warnings.warn(f"Feature {key!r} is left out, since some types lack it.", DGLWarning, 3)
        else:
            raise DGLError(f"No type has the feature {key!r}.")
    return kept


def _merged(
    graph: DGLGraph,
    all_frames: list[Frame],
    types: Sequence[int],
    keys: list[str] | None,
    store_type: bool,
) -> Frame:
    """Join the frames of ``types``, under ``keys`` or else under all that they share."""
    frames = [all_frames[index] for index in types]
    counts, filled = [frame.num_rows for frame in frames], with_rows(frames)
    require_memory(16 * sum(counts), "ids", sum(counts))
    # As in DGL, `to_homogeneous` stores ids in the graph's id type, and slicing in int64.
    id_dtype = torch.int64 if keys is None else graph.idtype
    if keys is None:
        keys = [key for key in filled[0] if all(key in frame for frame in filled)]
    merged = joined_frame(filled, keys)
    # Edges use the same two keys.
    ids = merged[NID] = torch.empty(sum(counts), dtype=id_dtype, device=graph.device)
    for part in ids.split_with_sizes(counts):
        torch.arange(len(part), out=part)
    if store_type:
        merged[NTYPE] = spread(types, counts, torch.int64, graph.device)
    return merged


def _merged_relation(
    graph: DGLGraph, etypes: Sequence[int], sources: Sequence[int], targets: Sequence[int]
) -> Relation:
    starts, totals = [], []
    for end, types in enumerate((sources, targets)):
        offsets = [0, *itertools.accumulate(contents(graph).num_nodes[index] for index in types)]
        totals.append(offsets.pop())
        start_of = dict(zip(types, offsets, strict=True))
        starts.append([start_of[contents(graph).schema.ends[index][end]] for index in etypes])
    parts = [contents(graph).relations[index] for index in etypes]
    return joined_relation(parts, starts[0], starts[1], totals[0], totals[1])
