"""Wrap the engine's results as graphs whose features are gathered on first read."""

import functools
from collections.abc import Sequence

from torch import Tensor

from khop import kernels
from khop.core import EID, NID, DGLGraph, Frame, assemble, contents
from khop.core.column import Column, deferred
from khop.core.schema import Schema, block_schema
from khop.errors import DGLError
from khop.sampling.hops import Layer
from khop.sampling.request import Picks, Seeds
from khop.sampling.source import SampledGraph
from khop.structure import Relation
from khop.structure.ids import cast, index_dtype

SEED_TIME = "_SEED_TIME"
"""The node feature (N,) of a sample by time that holds the time of the seed each row serves."""


def frontier_of(
    g: SampledGraph,
    seeds: Sequence[Tensor],
    picks: Sequence[Picks],
    outgoing: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = True,
) -> DGLGraph:
    """Return a graph with all of ``g``'s nodes and the edges picked for ``seeds`` (R,)."""
    relations = []
    for (src, dst), picked in zip(contents(g).schema.ends, picks, strict=True):
        dtype = index_dtype(
            contents(g).num_nodes[src], contents(g).num_nodes[dst], picked.neighbors.shape[0]
        )
        rows, far = kernels.expand_edges(
            cast(picked.indptr, dtype), cast(picked.neighbors, dtype), None
        )
        near = kernels.gather_rows(seeds[src if outgoing else dst], rows)
        ends = (near, far) if outgoing else (far, near)
        relations.append(
            Relation.from_coo(*ends, contents(g).num_nodes[src], contents(g).num_nodes[dst])
        )
    node_frames = [frame.clone() for frame in contents(g).node_frames] if copy_ndata else None
    edge_frames = _edge_frames(g, picks, copy_edata)
    return assemble(
        contents(g).schema, contents(g).num_nodes, relations, g.idtype, node_frames, edge_frames
    )


def block_of(
    g: SampledGraph,
    layer: Layer,
    outgoing: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = True,
) -> DGLGraph:
    """Return the block whose edges lead from a layer's nodes to its seeds."""
    relations = [
        Relation.from_csc(
            picked.indptr, picked.neighbors, None, layer.reached.nodes[ends[outgoing]].shape[0]
        )
        for ends, picked in zip(contents(g).schema.ends, layer.picks, strict=True)
    ]
    node_frames = [
        frame for side in (layer.reached, layer.seeds) for frame in frames_of(g, side, copy_ndata)
    ]
    edge_frames = _edge_frames(g, layer.picks, copy_edata)
    for frame, picked in zip(edge_frames, layer.picks, strict=True):
        if picked.importances is not None:
            frame["edge_weights"] = picked.importances
    return assemble(
        _block_schema(contents(g).schema, outgoing),
        [frame.num_rows for frame in node_frames],
        relations,
        g.idtype,
        node_frames,
        edge_frames,
    )


def frames_of(g: SampledGraph, rows: Seeds, with_features: bool) -> list[Frame]:
    """Return the node frame of each type for ``rows``, with their ids and any times."""
    frames = [
        frame.take(ids, NID) if with_features else Frame(len(ids), {NID: ids})
        for frame, ids in zip(contents(g).node_frames, rows.nodes, strict=True)
    ]
    for frame, times in zip(frames, rows.times or (), strict=False):
        frame.columns[SEED_TIME] = times
    return frames


@functools.lru_cache(maxsize=256)
def _block_schema(schema: Schema, outgoing: bool) -> Schema:
    if schema.is_block:
        raise DGLError("Blocks are sampled from a graph, not from another block.")
    etypes = [etype[::-1] for etype in schema.etypes] if outgoing else schema.etypes
    return block_schema(schema.ntypes, schema.ntypes, etypes)


def _edge_frames(g: SampledGraph, picks: Sequence[Picks], with_features: bool) -> list[Frame]:
    frames = []
    for parent, picked in zip(contents(g).edge_frames, picks, strict=True):
        if with_features and any(key != EID for key in parent.columns):
            frames.append(parent.take(cast(picked.edge_ids(), g.idtype), EID))
            continue
        eids: Column = picked.eids
        if eids.dtype != g.idtype:
            eids = deferred(eids, dtype=g.idtype)
        frames.append(Frame(picked.neighbors.shape[0], {EID: eids}, parent.initializers))
    return frames
