"""Picking by weight or by value: scores and two stable sorts, or a scan and a search."""

import torch
import triton.language as tl
from torch import Tensor

from khop.kernels.gpu._entries import count_at_most, grid_over, lane_items, locate
from khop.kernels.gpu._launch import Kernel
from khop.kernels.gpu._random import draw_uniform, stream_of
from khop.kernels.gpu.compress import expand_edges
from khop.kernels.reference._shared import offsets as running_sum
from khop.runtime.readback import Asking, asks

# As an integer, this is above the bits of every score, infinity included.
_NEVER = tl.constexpr(2**63 - 1)


@asks
def pick_weighted(
    indptr: Tensor, weights: Tensor, items: Tensor, fanout: int, replace: bool, key: int
) -> Asking[tuple[Tensor, Tensor] | None]:
    """See ``reference.weighted.pick_weighted``."""
    indptr, weights, count = indptr.long(), weights.double(), items.shape[0]
    if not weights.shape[0]:
        return torch.zeros_like(indptr), indptr.new_empty(0)
    sums = torch.segment_reduce(weights, "sum", offsets=indptr, unsafe=True)
    eligible = running_sum(weights > 0)[indptr].diff()
    offsets = running_sum((eligible > 0) * fanout if replace else eligible.clamp(max=fanout))
    (total,) = yield [offsets[-1].where((weights.min() >= 0) & sums.max().isfinite(), -1)]
    if total < 0:
        return None
    rows = _row_of_entries(indptr, weights.shape[0])
    if replace:
        # Each row's shares, in fixed point: their sums are exact, and skip every weight of 0.
        shares = (weights / sums[rows] * 2.0 ** (61 - count.bit_length())).ceil_()
        running = running_sum(shares.where(weights > 0, 0).long())
        picked, plan = indptr.new_empty(total), (running, len(running), indptr, offsets)
        _draw_by_share[grid_over(total)](picked, *plan, items, count, total, key)
        return offsets, picked
    scores, rule = torch.empty_like(weights, dtype=torch.int64), (eligible, fanout, key)
    _score[grid_over(len(rows))](scores, weights, rows, indptr, items, len(rows), *rule)
    return offsets, _least_of_rows(indptr, rows, scores, offsets, total)


@asks
def pick_least(indptr: Tensor, values: Tensor, fanout: int) -> Asking[tuple[Tensor, Tensor]]:
    """See ``reference.weighted.pick_least``."""
    indptr = indptr.long()
    offsets = running_sum(indptr.diff().clamp(max=fanout))
    rows = _row_of_entries(indptr, values.shape[0])
    (total,) = yield [offsets[-1]]
    return offsets, _least_of_rows(indptr, rows, values, offsets, total)


def _row_of_entries(indptr: Tensor, total: int) -> Tensor:
    dtype = torch.int32 if indptr.shape[0] < 2**31 else torch.int64
    return expand_edges(indptr, indptr.new_empty(total, dtype=dtype), None)[0]


def _least_of_rows(
    indptr: Tensor, rows: Tensor, values: Tensor, offsets: Tensor, total: int
) -> Tensor:
    by_value, picked = values.argsort(stable=True), indptr.new_empty(total)
    by_row = rows[by_value].argsort(stable=True)
    _take_leading[grid_over(total)](picked, by_value, by_row, indptr, offsets, len(indptr), total)
    return picked


@Kernel
def _score(
    scores: tl.tensor,
    weights: tl.tensor,
    rows: tl.tensor,
    indptr: tl.tensor,
    items: tl.tensor,
    total: tl.int64,
    eligible: tl.tensor,
    fanout: tl.int64,
    key: tl.int64,
) -> None:
    entry = lane_items()
    live = entry < total
    row, weight = tl.load(rows + entry, live, 0), tl.load(weights + entry, live, 1)
    level = draw_uniform(stream_of(key, tl.load(items + row)), entry - tl.load(indptr + row))
    score = (-tl.log(level) / weight).to(tl.int64, bitcast=True)
    score = tl.where(tl.load(eligible + row) > fanout, score, 0)
    tl.store(scores + entry, tl.where(weight > 0, score, _NEVER), live)


@Kernel
def _take_leading(
    picked: tl.tensor,
    by_value: tl.tensor,
    by_row: tl.tensor,
    indptr: tl.tensor,
    offsets: tl.tensor,
    num_offsets: tl.int64,
    total: tl.int64,
) -> None:
    entry = lane_items()
    live = entry < total
    row, rank = locate(offsets, num_offsets, entry)
    place = tl.load(by_row + tl.load(indptr + row) + rank, live, 0)
    tl.store(picked + entry, tl.load(by_value + place), live)


@Kernel
def _draw_by_share(
    picked: tl.tensor,
    running: tl.tensor,
    num_sums: tl.int64,
    indptr: tl.tensor,
    offsets: tl.tensor,
    items: tl.tensor,
    count: tl.int64,
    total: tl.int64,
    key: tl.int64,
) -> None:
    entry = lane_items()
    row, draw = locate(offsets, count, entry)
    low = tl.load(running + tl.load(indptr + row))
    mass = tl.load(running + tl.load(indptr + row + 1)) - low
    level = draw_uniform(stream_of(key, tl.load(items + row)), draw) * mass.to(tl.float64)
    reached = low + tl.minimum(level.to(tl.int64), mass - 1)
    tl.store(picked + entry, count_at_most(running, num_sums, reached, 0) - 1, entry < total)
