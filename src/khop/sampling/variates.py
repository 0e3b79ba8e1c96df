"""Picking with one variate for each neighbour, so that seeds tend to choose the same ones."""

import torch
from torch import Tensor

from khop import kernels
from khop.kernels.dispatch import asking, dispatched
from khop.kernels.reference import labor
from khop.runtime.readback import Asking
from khop.sampling.request import ALL_EDGES, Picks, Request
from khop.sampling.weights import refuse_weights
from khop.storage import take_rows
from khop.structure.ids import INT32_MAX, vouched

_pick_by_variate = dispatched(labor.pick_by_variate)
_pick_padded_by_variate = dispatched(labor.pick_padded_by_variate)
_fit_chances = dispatched(labor.fit_chances)
# A weight this much below the largest counts as that small, so that its square is still above 0.
_LEAST_RATIO = 1e-100


def keep_by_variate(
    indptr: Tensor,
    indices: Tensor,
    rows: Tensor,
    chances: Tensor | None,
    request: Request,
    may_pad: bool = False,
) -> Asking[tuple[Tensor, Tensor, Tensor]]:
    """Return the offsets (R + 1,), neighbours (E',) and positions (E',) that ``request`` keeps."""
    streams = (request.key, request.next_key, request.drift)
    kernel = _pick_padded_by_variate if may_pad else _pick_by_variate
    return asking(kernel, indptr, indices, rows, chances, request.fanout, *streams)


def pick_labor(
    eligible: Picks, weights: Tensor | None, request: Request, rounds: int = 0
) -> Asking[tuple[Picks, Tensor | None]]:
    """Pick from all the seeds' ``eligible`` edges, after ``rounds`` of importance fitting.

    Unless all of a seed's edges were equally likely and weigh the same, this also returns each
    picked edge's weight over its chance (E',), as float64, up to a common factor.
    """
    indptr, neighbors, chances = eligible.indptr, eligible.neighbors, None
    if request.fanout == ALL_EDGES:
        request = request._replace(fanout=INT32_MAX)
    if request.fanout and (weights is not None or rounds):
        weights = yield from _relative(weights, neighbors, request.weight)
        distinct, labels = neighbors[:0], neighbors
        if rounds:
            (largest,) = (yield [neighbors.max()]) if len(neighbors) else (-1,)
            relabelling = asking(kernels.relabel_ids, distinct, [neighbors], largest + 1)
            distinct, (labels,) = yield from relabelling
        chances = _fit_chances(indptr, labels, len(distinct), weights, request.fanout, rounds)
    rows = torch.arange(len(indptr) - 1, device=indptr.device)
    offsets, _, entries = yield from keep_by_variate(indptr, neighbors, rows, chances, request)
    picks = eligible.select(offsets, entries)
    if chances is None:
        return picks, None
    return picks, take_rows(weights, entries) / take_rows(chances, entries)


def _relative(weights: Tensor | None, neighbors: Tensor, name: str | None) -> Asking[Tensor]:
    if weights is None or not len(weights):
        return torch.ones_like(neighbors, dtype=torch.float64)
    weights = weights.double()
    least, largest = weights.aminmax()
    (is_usable,) = yield [((least >= 0) & largest.isfinite()).long()]
    if not is_usable:
        refuse_weights(weights, name)
    return (weights / largest).clamp_(min=_LEAST_RATIO).where(weights > 0, 0)


def pick_with_importances(
    eligible: Picks, weights: Tensor | None, request: Request, rounds: int
) -> Asking[Picks]:
    """Do as ``pick_labor``, with its ratios as importances whose mean is 1 for each seed."""
    picks, ratios = yield from pick_labor(eligible, weights, request, rounds)
    if ratios is None:
        return picks
    counts = picks.indptr.diff()
    rows = picks.for_each_edge(torch.arange(len(counts), device=counts.device))
    sums = ratios.new_zeros(len(counts)).index_add_(0, rows, ratios)
    is_wide = weights is not None and weights.dtype == torch.float64
    importances = ratios * take_rows(counts / sums, vouched(rows, len(counts)))
    return picks._replace(importances=importances if is_wide else importances.float())
