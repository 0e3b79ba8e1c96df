"""Answer a request from a relation in memory, whether for this process or for another."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from khop import kernels
from khop.core.column import LazyColumn
from khop.kernels.dispatch import asking, dispatched
from khop.kernels.reference import weighted
from khop.kernels.reference.pick import MOST_PADDED, MOST_ROOM, pick_padded
from khop.runtime.readback import Asking, asks
from khop.sampling.request import ALL_EDGES, Picks, Request
from khop.sampling.temporal import Timeline
from khop.sampling.variates import keep_by_variate, pick_labor
from khop.sampling.weights import as_real, refuse_weights, scalars_at
from khop.storage import TensorFeature
from khop.structure import Compressed, Relation

_pick_weighted, _pick_padded = dispatched(weighted.pick_weighted), dispatched(pick_padded)


class _EdgeIds(TensorFeature):
    """Ids that are read at a kernel's own positions, so without a check that would stall a GPU."""

    def read(self, ids: Tensor | None = None) -> Tensor:
        """Return the ids at the positions ``ids`` (K,), or else all."""
        return self.tensor if ids is None else kernels.gather_rows(self.tensor, ids)


def is_worth_padding(requests: Sequence[Request]) -> bool:
    """Say whether there is room for the most edges that ``requests`` could get."""
    return sum(x.seeds.shape[0] * min(x.fanout, MOST_PADDED) for x in requests) <= MOST_ROOM


def picking_edges(
    relation: Relation,
    rows: Tensor,
    request: Request,
    edge_data: Mapping[str, Tensor],
    timeline: Timeline | None = None,
    may_pad: bool = False,
) -> Asking[Picks]:
    """Pick edges for ``request.seeds`` (R,), which are the nodes ``rows`` (R,) of ``relation``.

    The rows of ``edge_data``, the excluded ids and the resulting ids are the relation's own.
    Without the relation's ``timeline``, every edge is seen at all times.
    """
    may_pad = may_pad and 0 < request.fanout <= MOST_PADDED and relation.num_edges > 0
    if timeline is None:
        edges = relation.grouped(request.outgoing)
        skipped = _positions_of(request.excluded, relation, request.outgoing)
    else:
        skipped = _positions_of(request.excluded, timeline.relation, False)
        edges, rows = timeline.visible(rows, request, skipped)
        if request.latest and may_pad and request.weight is None and not request.labor:
            # No row is longer than the fanout, so each is taken whole.
            request = request._replace(replace=False)
        elif request.latest:
            request, may_pad = request._replace(fanout=ALL_EDGES), False
    is_uniform = request.weight is None or request.weight not in edge_data
    if is_uniform and (skipped is None or not request.labor or request.fanout == ALL_EDGES):
        return (yield from _pick_directly(edges, rows, request, skipped, may_pad))
    eligible = yield from _pick_directly(edges, rows, request._replace(fanout=ALL_EDGES), skipped)
    weights = None if is_uniform else scalars_at(edge_data, request.weight, eligible.edge_ids())
    return (yield from picking_among(eligible, weights, request))


def picking_among(eligible: Picks, weights: Tensor | None, request: Request) -> Asking[Picks]:
    """Pick from the seeds' ``eligible`` edges, which have ``weights`` (E,) or weigh the same."""
    if request.labor and request.fanout != ALL_EDGES:
        return (yield from pick_labor(eligible, weights, request))[0]
    assert weights is not None
    weights = as_real(weights)
    rule = (*_rule(request, weights.shape[0]), request.key)
    picked = yield from asking(_pick_weighted, eligible.indptr, weights, request.seeds, *rule)
    if picked is None:
        refuse_weights(weights, request.weight)
    return eligible.select(*picked)


pick_edges, pick_among = asks(picking_edges), asks(picking_among)


def _rule(request: Request, num_edges: int) -> tuple[int, bool]:
    return (num_edges, False) if request.fanout == ALL_EDGES else (request.fanout, request.replace)


def _pick_directly(
    edges: Compressed, rows: Tensor, request: Request, skipped: Tensor | None, may_pad: bool = False
) -> Asking[Picks]:
    indptr, indices, eids = edges
    if request.fanout == ALL_EDGES and skipped is None:
        picked = yield from asking(kernels.slice_rows, indptr, indices, None, rows)
    elif request.labor and request.fanout != ALL_EDGES:
        picked = yield from keep_by_variate(indptr, indices, rows, None, request, may_pad)
    else:
        rule = (rows, request.seeds, *_rule(request, indices.shape[0]), request.key, skipped)
        if may_pad:
            picked = _pick_padded(indptr, indices, *rule)
        else:
            picked = yield from asking(kernels.pick_uniform, indptr, indices, None, *rule)
    offsets, neighbors, positions = picked
    ids = positions if eids is None else LazyColumn(_EdgeIds(eids), positions)
    return Picks(offsets, neighbors, ids)


def _positions_of(ids: Tensor | None, relation: Relation, outgoing: bool) -> Tensor | None:
    """Return where the edges ``ids`` (X,) stand among the grouped edges, ascending."""
    if ids is None or not ids.shape[0]:
        return None
    eids = relation.grouped(outgoing).eids
    if eids is not None:
        places = relation.cached(("positions", outgoing), lambda: _inverse(eids))
        ids = kernels.gather_rows(places, ids)
    if not ids.is_cuda:
        return ids.unique().long()
    # Dropping the repeats would be a wait, so they become positions past the last edge.
    ascending = ids.long().sort().values
    beyond = torch.arange(relation.num_edges, relation.num_edges + len(ids), device=ids.device)
    is_repeat = ascending.diff(prepend=ascending[:1] - 1) == 0
    return beyond.where(is_repeat, ascending).sort().values


def _inverse(order: Tensor) -> Tensor:
    places = torch.empty_like(order)
    places[order] = torch.arange(len(order), dtype=order.dtype, device=order.device)
    return places
