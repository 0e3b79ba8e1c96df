"""Layer-neighbour sampling: a lane decides on each entry, and a scan packs those that are kept."""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from khop.kernels.gpu._entries import copy_entries, grid_over, lane_items, locate, measure_rows
from khop.kernels.gpu._launch import Kernel
from khop.kernels.gpu._random import draw_bits, draw_uniform, stream_of
from khop.kernels.reference.pick import MOST_ROOM
from khop.runtime.readback import Asking, asks


@asks
def pick_by_variate(*arguments: Any) -> Asking[tuple[Tensor, Tensor, Tensor]]:
    """See ``reference.labor.pick_by_variate``."""
    return _pick(False, *arguments)


@asks
def pick_padded_by_variate(*arguments: Any) -> Asking[tuple[Tensor, Tensor, Tensor]]:
    """See ``reference.labor.pick_padded_by_variate``."""
    return _pick(True, *arguments)


def _pick(
    is_padded: bool,
    indptr: Tensor,
    indices: Tensor,
    rows: Tensor,
    chances: Tensor | None,
    fanout: int,
    key: int,
    next_key: int,
    drift: float,
) -> Asking[tuple[Tensor, Tensor, Tensor]]:
    spans, offsets = measure_rows(indptr, rows)
    (total,) = yield [offsets[-1]]
    plan = (indices, spans, offsets, rows.shape[0], total)
    flags = rows.new_empty(total + 1, dtype=torch.int32 if total < 2**31 else torch.int64)
    if not total:
        return offsets, indices.new_empty(0), indices.new_empty(0)
    _decide[grid_over(total)](flags, *plan, chances, fanout, key, next_key, drift_in_bits(drift))
    before = flags.cumsum(0, dtype=flags.dtype)
    (size,) = (total,) if is_padded and total <= MOST_ROOM else (yield [before[-1]])
    neighbors, positions = indices.new_full((size,), -1), indices.new_zeros(size)
    _pack[grid_over(total)](neighbors, positions, before, *plan)
    return before[offsets].long(), neighbors, positions


def drift_in_bits(drift: float) -> int:
    """Return ``drift`` as a bound on a draw's 52 bits, since a float argument would lose some."""
    return math.ceil(drift * 2**52 - 0.5)


@triton.jit
def variate_of(
    node: tl.tensor, key: tl.tensor, next_key: tl.tensor, drift_bits: tl.tensor
) -> tl.tensor:
    """Return each node's float64 variate."""
    stream = stream_of(key, node)
    has_drifted = (draw_bits(stream, 1) >> 11) < drift_bits
    return draw_uniform(tl.where(has_drifted, stream_of(next_key, node), stream), 0)


@Kernel
def _decide(
    flags: tl.tensor,
    indices: tl.tensor,
    spans: tl.tensor,
    offsets: tl.tensor,
    count: tl.int64,
    total: tl.int64,
    chances: tl.tensor,
    fanout: tl.int64,
    key: tl.int64,
    next_key: tl.int64,
    drift_bits: tl.int64,
) -> None:
    entry = lane_items()
    live = entry < total
    row, rank = locate(offsets, count, entry)
    position = tl.load(spans + 2 * row) + rank
    variate = variate_of(tl.load(indices + position, live, 0), key, next_key, drift_bits)
    if chances is None:
        chance = fanout.to(tl.float64) / tl.load(spans + 2 * row + 1).to(tl.float64)
    else:
        chance = tl.load(chances + position, live, 0)
    tl.store(flags + entry, 0, entry == 0)
    tl.store(flags + entry + 1, variate < chance, live)


@Kernel
def _pack(
    neighbors: tl.tensor,
    positions: tl.tensor,
    before: tl.tensor,
    indices: tl.tensor,
    spans: tl.tensor,
    offsets: tl.tensor,
    count: tl.int64,
    total: tl.int64,
) -> None:
    entry = lane_items()
    place = tl.load(before + entry, entry < total, 0)
    is_kept = place < tl.load(before + entry + 1, entry < total, 0)
    row, rank = locate(offsets, count, entry)
    position = tl.load(spans + 2 * row) + rank
    copy_entries(neighbors, positions, indices, None, position, place, is_kept)
