"""Uniform neighbour picking. Floyd's method runs in registers, or for wide rows a draw a lane."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from khop.kernels.gpu._entries import (
    LANES,
    copy_entries,
    count_at_most,
    grid_over,
    lane_items,
    locate,
    measure_rows,
)
from khop.kernels.gpu._launch import Kernel, ceil_div, power_of_two
from khop.kernels.gpu._random import draw_bits, stream_of
from khop.kernels.gpu.relabel import earliest_places
from khop.kernels.reference.pick import MOST_PADDED
from khop.runtime.readback import Asking, asks

_NARROWEST = 8


@asks
def pick_uniform(
    indptr: Tensor,
    indices: Tensor,
    eids: Tensor | None,
    rows: Tensor,
    items: Tensor,
    fanout: int,
    replace: bool,
    key: int,
    skipped: Tensor | None = None,
) -> Asking[tuple[Tensor, Tensor, Tensor]]:
    """See ``reference.pick.pick_uniform``."""
    count, num_edges, holes = rows.shape[0], indices.shape[0], _holes(skipped)
    spans, offsets = measure_rows(indptr, rows, fanout, replace, holes[0])
    (total,) = yield [offsets[-1]]
    neighbors, ids = indices.new_empty(total), indices.new_empty(total)
    if not total:
        return offsets, neighbors, ids
    arrays = (neighbors, ids, indices, eids, *holes)
    plan = (spans, offsets, items, count, fanout, key)
    if fanout <= MOST_PADDED:
        _launch_narrow(count, fanout, *arrays, *plan, int(replace))
        return offsets, neighbors, ids
    earliest = None
    # If even all rows together give fewer than `fanout`, each is taken whole.
    if not replace and fanout <= total and fanout < num_edges:
        proposals = spans.new_empty(total)
        _propose[grid_over(total)](proposals, *plan, total, num_edges)
        earliest = earliest_places(proposals, torch.iinfo(torch.int64).max)
    _pick_wide[grid_over(total)](*arrays, *plan, int(replace), total, earliest)
    return offsets, neighbors, ids


def pick_padded(
    indptr: Tensor,
    indices: Tensor,
    rows: Tensor,
    items: Tensor,
    fanout: int,
    replace: bool,
    key: int,
    skipped: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """See ``reference.pick.pick_padded``."""
    count, holes = rows.shape[0], _holes(skipped)
    spans, offsets = measure_rows(indptr, rows, fanout, replace, holes[0])
    neighbors, positions = (
        indices.new_full((count * fanout,), -1),
        indices.new_zeros(count * fanout),
    )
    if indices.shape[0]:
        plan = (spans, offsets, items, count, fanout, key, int(replace))
        _launch_narrow(count, fanout, neighbors, positions, indices, None, *holes, *plan)
    return offsets, neighbors, positions


def _holes(skipped: Tensor | None) -> tuple[Tensor | None, int]:
    return (None, 0) if skipped is None or not skipped.shape[0] else (skipped, skipped.shape[0])


def _launch_narrow(count: int, fanout: int, *arguments: Any) -> None:
    width = max(power_of_two(fanout), _NARROWEST)
    _pick_narrow[ceil_div(count, LANES // width),](*arguments, LANES // width, width)


@triton.jit
def _floyd_proposal(stream: tl.tensor, spare: tl.tensor, draw: tl.tensor) -> tl.tensor:
    return draw_bits(stream, draw) % (spare + draw + 1)


@Kernel
def _pick_narrow(
    neighbors: tl.tensor,
    ids: tl.tensor,
    indices: tl.tensor,
    eids: tl.tensor,
    skipped: tl.tensor,
    num_skipped: tl.int64,
    spans: tl.tensor,
    offsets: tl.tensor,
    items: tl.tensor,
    count: tl.int64,
    fanout: tl.int64,
    key: tl.int64,
    replace: tl.int32,
    height: tl.constexpr,
    width: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * height + tl.arange(0, height)[:, None]
    draw = tl.arange(0, width)[None, :]
    degree = tl.load(spans + 2 * row + 1, row < count, 0)
    stream = stream_of(key, tl.load(items + row, row < count, 0))
    top = tl.maximum(degree - fanout, 0) + draw
    rank = draw_bits(stream, draw) % tl.where(replace != 0, tl.maximum(degree, 1), top + 1)
    # Once a draw is settled, the later ones that propose the same take their top instead.
    settled = tl.where(replace != 0, fanout, 0)
    while settled < fanout - 1:
        taken = tl.sum(tl.where(draw == settled, rank, 0), 1)[:, None]
        rank = tl.where((draw > settled) & (rank == taken), top, rank)
        settled += 1
    position = tl.load(spans + 2 * row, row < count, 0) + rank
    if skipped is not None:
        position += count_at_most(skipped, num_skipped, position, 1)
    place = tl.load(offsets + row, row < count, 0) + draw
    live = place < tl.load(offsets + row + 1, row < count, 0)
    copy_entries(neighbors, ids, indices, eids, position, place, live)


@Kernel
def _propose(
    proposals: tl.tensor,
    spans: tl.tensor,
    offsets: tl.tensor,
    items: tl.tensor,
    count: tl.int64,
    fanout: tl.int64,
    key: tl.int64,
    total: tl.int64,
    num_edges: tl.int64,
) -> None:
    entry = lane_items()
    row, draw = locate(offsets, count, entry)
    spare = tl.maximum(tl.load(spans + 2 * row + 1) - fanout, 0)
    rank = _floyd_proposal(stream_of(key, tl.load(items + row)), spare, draw)
    tl.store(proposals + entry, row * num_edges + rank, entry < total)


@Kernel
def _pick_wide(
    neighbors: tl.tensor,
    ids: tl.tensor,
    indices: tl.tensor,
    eids: tl.tensor,
    skipped: tl.tensor,
    num_skipped: tl.int64,
    spans: tl.tensor,
    offsets: tl.tensor,
    items: tl.tensor,
    count: tl.int64,
    fanout: tl.int64,
    key: tl.int64,
    replace: tl.int32,
    total: tl.int64,
    earliest: tl.tensor,
) -> None:
    entry = lane_items()
    live = entry < total
    row, draw = locate(offsets, count, entry)
    degree, stream = tl.load(spans + 2 * row + 1), stream_of(key, tl.load(items + row))
    if earliest is None:
        rank = tl.where(replace != 0, draw_bits(stream, draw) % tl.maximum(degree, 1), draw)
    else:
        # A proposal is taken if an earlier draw made it too, or if it is the top of an earlier
        # draw whose own proposal was taken. So each lane follows a short chain of draws back.
        spare, first = tl.maximum(degree - fanout, 0), entry - draw
        is_taken, is_open, link = live & (spare == 0), live & (spare > 0), draw
        while tl.max(is_open.to(tl.int32), 0) > 0:
            is_taken |= is_open & (tl.load(earliest + first + link, is_open, 0) != first + link)
            before = _floyd_proposal(stream, spare, link) - spare
            is_open &= ~is_taken & (before >= 0) & (before < link)
            link = tl.where(is_open, before, link)
        rank = tl.where(is_taken, spare + draw, _floyd_proposal(stream, spare, draw))
    position = tl.load(spans + 2 * row) + rank
    if skipped is not None:
        position += count_at_most(skipped, num_skipped, position, 1)
    copy_entries(neighbors, ids, indices, eids, position, entry, live)
