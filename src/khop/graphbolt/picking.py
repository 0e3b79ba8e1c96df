"""Pick one hop's edges in a fused graph, by the rules in which GraphBolt differs.

A fanout may count the edges of all relations together, and LABOR's fanout is exact.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from khop import kernels
from khop.convert.joining import as_tensor
from khop.core.column import deferred
from khop.graphbolt.topology import Columns, Topology
from khop.kernels.dispatch import asking, dispatched
from khop.kernels.reference import ranked, weighted
from khop.runtime.limits import require_memory
from khop.runtime.readback import Asking, all_answered
from khop.sampling.picking import is_worth_padding, picking_among, picking_edges
from khop.sampling.request import ALL_EDGES, Hop, Picks, Request, Seeds, Variates
from khop.sampling.source import answer, request_for
from khop.sampling.temporal import TensorTimes, Timeline, timeline_of
from khop.storage import take_rows
from khop.structure import Compressed, Relation
from khop.structure.ids import vouched

_pick_lowest = dispatched(ranked.pick_lowest)
_variates_of = dispatched(ranked.variates_of)
_pick_least = dispatched(weighted.pick_least)


class Attributes(NamedTuple):
    """What picking reads besides the structure, by fused id or by position.

    Attributes:
        weights: At most one name, with its weights or mask (E,).
    """

    weights: dict[str, Tensor]
    edge_times: TensorTimes | None = None
    node_times: TensorTimes | None = None


def pick_hop(topology: Topology, read: Attributes, seeds: Seeds, hop: Hop) -> list[Picks]:
    """Return each relation's edges. ``hop`` has one fanout for all relations, or one for each.

    Neighbours are ids within their type, and edge ids are positions in the fused graph.
    """
    ends, is_by_relation = topology.schema.ends, len(hop.fanouts) > 1
    if is_by_relation:
        columns, groups = topology.by_relation(), [dst for _, dst in ends]
    else:
        columns, groups = topology.by_node, [*range(len(seeds.nodes))]
    requests = [
        request_for(group, ntype, seeds, hop.fanouts[group * is_by_relation], hop)
        for group, ntype in enumerate(groups)
    ]
    if hop.variates is not None:
        requests = [request._replace(labor=True, **hop.variates._asdict()) for request in requests]
    picks = answer(lambda asked: _pick_all(columns, read, asked, hop.may_pad), requests)
    if not is_by_relation:
        picks = _by_type(topology, picks)
    for picked, (src, _) in zip(picks, ends, strict=True):
        if topology.offsets[src] and picked.neighbors.shape[0]:
            picked.neighbors.sub_(topology.offsets[src])
            if hop.may_pad:
                picked.neighbors.clamp_(min=-1)
    return picks


def _pick_all(
    columns: Columns, read: Attributes, requests: Sequence[Request], may_pad: bool
) -> list[Picks]:
    relation, may_pad = columns.relation, may_pad and is_worth_padding(requests)
    timeline = timeline_of(relation, False, read.edge_times, read.node_times)
    return all_answered(
        [
            _pick(relation, columns.of(asked.etype, asked.seeds), asked, read, timeline, may_pad)
            for asked in requests
        ]
    )


def _pick(
    relation: Relation,
    rows: Tensor,
    request: Request,
    read: Attributes,
    timeline: Timeline | None,
    may_pad: bool,
) -> Asking[Picks]:
    is_ranked = request.labor and request.fanout != ALL_EDGES
    # A timeline knows only the later of two times, but here both must lie within the window.
    is_filtered = request.after is not None and read.edge_times and read.node_times
    if not is_filtered and not is_ranked:
        return (yield from picking_edges(relation, rows, request, read.weights, timeline, may_pad))
    if not (is_filtered or request.replace or read.weights):
        edges, rows = timeline.visible(rows, request, None) if timeline else (relation.csc(), rows)
        rule = (request.fanout, request.key, request.next_key, request.drift)
        offsets, neighbors, places = yield from asking(_pick_lowest, *edges[:2], rows, *rule)
        places = vouched(places, relation.num_edges)
        return Picks(
            offsets, neighbors, places if edges.eids is None else deferred(edges.eids, places)
        )
    everything = request._replace(fanout=ALL_EDGES, labor=False)
    eligible = yield from picking_edges(relation, rows, everything, read.weights, timeline)
    if is_filtered:
        is_recent = _both_in_window(eligible, read, request)
        eligible = yield from picking_among(eligible, is_recent, everything)
    if request.fanout == ALL_EDGES:
        return eligible
    weights = next(
        (take_rows(x, vouched(eligible.edge_ids(), len(x))) for x in read.weights.values()), None
    )
    if is_ranked:
        return _race(eligible, weights, request)
    equal = torch.ones_like(eligible.neighbors)
    return (yield from picking_among(eligible, equal if weights is None else weights, request))


def _both_in_window(edges: Picks, read: Attributes, request: Request) -> Tensor:
    assert read.edge_times and read.node_times and request.after is not None
    after = edges.for_each_edge(request.after)
    is_recent = read.edge_times.at(edges.edge_ids()) > after
    return is_recent & (read.node_times.at(edges.neighbors) > after)


def _race(eligible: Picks, weights: Tensor | None, request: Request) -> Picks:
    """Keep each seed's edges with the lowest scores.

    A score is an exponential number, made from the neighbour's variate, over the edge's weight.
    """
    fanout, variates = request.fanout, Variates(request.key, request.next_key, request.drift)

    def lowest(streams: Variates, count: int) -> tuple[Tensor, Tensor]:
        scores = _variates_of(eligible.neighbors, *streams)
        if weights is not None:
            scores = scores.neg_().log1p_().neg_().div_(weights)
        return _pick_least(eligible.indptr, scores, count)

    if not request.replace:
        return eligible.select(*lowest(variates, fanout))
    require_memory(32 * fanout * len(eligible.indptr), "edges for each seed", fanout)
    races = [lowest(variates.derive(draw), 1) for draw in range(fanout)]
    winners = torch.stack([entries for _, entries in races], dim=1)
    return eligible.select(races[0][0] * fanout, winners.flatten())


def _by_type(topology: Topology, picks: list[Picks]) -> list[Picks]:
    """Sort the edges that were picked for each node type into their relations."""
    works = [_split(topology, *own) for own in zip(picks, topology.incoming, strict=True)]
    found = {etype: picked for own in all_answered(works) for etype, picked in own.items()}
    return [found[etype] for etype in range(len(found))]


def _split(topology: Topology, picked: Picks, etypes: list[int]) -> Asking[dict[int, Picks]]:
    if len(etypes) < 2 or not len(picked.neighbors):
        return dict.fromkeys(etypes, picked)
    count, slots = len(picked.indptr) - 1, [0] * len(topology.schema.etypes)
    for slot, etype in enumerate(etypes):
        slots[etype] = slot * count
    positions, neighbors = picked.edge_ids().long(), picked.neighbors.long()
    types = kernels.gather_rows(topology.edge_types.contiguous(), positions).long()
    columns = Compressed(picked.indptr.long(), neighbors, None).rows()
    columns += kernels.gather_rows(as_tensor(slots, torch.int64, types.device), types)
    # Padding goes to a column after all the others.
    last = len(etypes) * count
    columns.masked_fill_(neighbors < 0, last)
    indptr, neighbors, order = kernels.compress_edges(columns, neighbors, last + 1)
    positions = positions if order is None else kernels.gather_rows(positions, order)
    bounds = yield list(indptr[: last + 1 : count].unbind())
    found = {}
    for slot, etype in enumerate(etypes):
        offsets, own = (
            indptr[slot * count : (slot + 1) * count + 1],
            slice(*bounds[slot : slot + 2]),
        )
        found[etype] = Picks(offsets - own.start, neighbors[own], positions[own])
    return found
