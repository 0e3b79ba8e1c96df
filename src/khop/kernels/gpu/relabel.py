"""Relabelling. Each id's slot keeps its earliest place, and a scan numbers those places.

The table is indexed by id if that takes a few slots for each id given, and is hashed otherwise.
Which lane wins a slot varies from run to run, but the result does not.
"""

from collections.abc import Sequence

import torch
import triton.language as tl
from torch import Tensor

from khop.kernels.gpu._entries import grid_over, lane_items
from khop.kernels.gpu._launch import Kernel, power_of_two
from khop.rng import GAMMA
from khop.runtime.readback import Asking, asks

_MOST_SLOTS_PER_ID = 16
_SCRAMBLE = tl.constexpr(GAMMA)


@asks
def relabel_ids(
    first: Tensor, rest: Sequence[Tensor], bound: int
) -> Asking[tuple[Tensor, list[Tensor]]]:
    """See ``reference.relabel.relabel_ids``."""
    return (yield from _relabel(first, rest, bound, False))[:2]


@asks
def relabel_padded(
    first: Tensor, rest: Sequence[Tensor], bound: int
) -> Asking[tuple[Tensor, list[Tensor], int]]:
    """See ``reference.relabel.relabel_padded``."""
    return _relabel(first, rest, bound, True)


def _relabel(
    first: Tensor, rest: Sequence[Tensor], bound: int, is_padded: bool
) -> Asking[tuple[Tensor, list[Tensor], int]]:
    filled = [ids for ids in (first, *rest) if ids.shape[0]]
    if not filled:
        return first.new_empty(0), [ids.new_empty(0) for ids in rest], 0
    ids = filled[0] if len(filled) == 1 else torch.cat(filled)
    total, skipped = ids.shape[0], first.shape[0]
    earliest, is_first = _earliest_and_flags(ids, bound, is_padded)
    numbers = is_first.cumsum(0, dtype=is_first.dtype)
    count, among_first = yield [numbers[-1], numbers[skipped - 1]]
    labels = (rest[0] if len(rest) == 1 else earliest).new_empty(total - skipped)
    distinct = first.new_empty(count)
    _label[grid_over(total)](distinct, labels, ids, earliest, numbers, skipped, total)
    parts = [labels]
    if len(rest) != 1:
        pieces = labels.split([ids.shape[0] for ids in rest]) if rest else ()
        parts = [new.to(old.dtype, copy=True) for new, old in zip(pieces, rest, strict=True)]
    return distinct, parts, among_first if skipped else 0


def earliest_places(ids: Tensor, bound: int) -> Tensor:
    """Return the place (K,) where each of K > 0 ``ids``, below ``bound``, first appears."""
    return _earliest_and_flags(ids, bound, False)[0]


def _earliest_and_flags(ids: Tensor, bound: int, is_padded: bool) -> tuple[Tensor, Tensor]:
    total = ids.shape[0]
    is_hashed = bound > _MOST_SLOTS_PER_ID * total
    size = power_of_two(2 * total) if is_hashed else bound
    dtype = torch.int32 if max(size, total) < 2**31 else torch.int64
    table = ids.new_full((size,), total, dtype=dtype)
    slots, places, is_first = (table.new_empty(total) for _ in range(3))
    _insert[grid_over(total)](table, slots, ids, total, size, int(is_padded), is_hashed)
    _read_back[grid_over(total)](places, is_first, table, slots, total)
    return places, is_first


@Kernel
def _insert(
    table: tl.tensor,
    slots: tl.tensor,
    ids: tl.tensor,
    total: tl.int64,
    size: tl.int64,
    is_padded: tl.int32,
    is_hashed: tl.constexpr,
) -> None:
    # Compare-and-swap takes no mask, so spare lanes repeat the last one's work.
    live = lane_items() < total
    place = tl.minimum(lane_items(), total - 1).to(table.dtype.element_ty)
    node = tl.load(ids + place)
    slot, is_real = node.to(tl.int64), (is_padded == 0) | (node >= 0)
    if is_hashed:
        mixed = slot.to(tl.uint64) * _SCRAMBLE
        mixed = (mixed ^ (mixed >> 32)) * _SCRAMBLE
        # Padding tries slots of its own, for a value that none holds.
        slot = tl.where(is_real, (mixed >> 24).to(tl.int64), place) & (size - 1)
        empty = tl.where(is_real, total, -1).to(place.dtype)
        num_moved = total
        while num_moved > 0:
            # A slot holds some place of its id, so the ids themselves serve as the keys.
            holder = tl.atomic_cas(table + slot, empty, place, sem="relaxed")
            is_held = is_real & (holder != empty)
            moves = is_held & (tl.load(ids + holder, is_held, 0) != node)
            slot = (slot + moves.to(tl.int64)) & (size - 1)
            num_moved = tl.max(moves.to(tl.int32), 0).to(tl.int64)
    tl.atomic_min(table + slot, place, live & is_real, sem="relaxed")
    tl.store(slots + place, tl.where(is_real, slot, -1), live)


@Kernel
def _read_back(
    places: tl.tensor, is_first: tl.tensor, table: tl.tensor, slots: tl.tensor, total: tl.int64
) -> None:
    place = lane_items()
    live = place < total
    slot = tl.load(slots + place, live, -1)
    earliest = tl.load(table + slot, slot >= 0, -1)
    tl.store(places + place, earliest, live)
    tl.store(is_first + place, earliest == place, live)


@Kernel
def _label(
    distinct: tl.tensor,
    labels: tl.tensor,
    ids: tl.tensor,
    earliest: tl.tensor,
    numbers: tl.tensor,
    skipped: tl.int64,
    total: tl.int64,
) -> None:
    place = lane_items()
    live = place < total
    first = tl.load(earliest + place, live, 0)
    label = tl.load(numbers + first, first >= 0, 0) - 1
    tl.store(labels + place - skipped, label, live & (place >= skipped))
    tl.store(distinct + label, tl.load(ids + place, live), live & (first == place))
