"""The bookkeeping of a set-associative cache.

``held`` (S, W) has the id in each slot, or -1, and ``last_used`` (S, W) the time of its last use.
All arrays are int64.
"""

import torch
from torch import Tensor

SCRAMBLE = 0x9E3779B1


def find(held: Tensor, last_used: Tensor, ids: Tensor, now: int) -> Tensor:
    """Return the slot (K,) of each of ``ids`` (K,), or -1, and mark those found as used ``now``."""
    homes = _set_of(ids, len(held))
    is_found, ways = (held[homes] == ids[:, None]).max(1)
    slots = homes * held.shape[1] + ways
    last_used.view(-1)[slots[is_found]] = now
    return slots.where(is_found, -1)


def claim(held: Tensor, last_used: Tensor, ids: Tensor, now: int) -> Tensor:
    """Give each absent id of ``ids`` (K,) the oldest slot of its set; return the slots (K,).

    An id that is present or came earlier, or whose set is full of rows used ``now``, gets -1.
    """
    homes, width = _set_of(ids, len(held)), held.shape[1]
    ascending, order = ids.sort(stable=True)
    is_new = (held[homes] != ids[:, None]).all(1)
    is_new[order[1:]] &= ascending[1:] != ascending[:-1]
    # The nth new id of a set takes its nth oldest slot.
    grouped, order = homes.where(is_new, -1).sort(stable=True)
    ranks = torch.arange(len(ids), device=ids.device) - torch.searchsorted(grouped, grouped)
    ranks = torch.empty_like(ranks).index_copy_(0, order, ranks)
    ways = (
        last_used[homes].argsort(dim=1, stable=True).gather(1, ranks.clamp(max=width - 1)[:, None])
    )
    slots = homes * width + ways[:, 0]
    is_given = is_new & (ranks < width) & (last_used.view(-1)[slots] < now)
    # The others add 0, since leaving them out would make a GPU's host wait.
    for table, new in ((held.view(-1), ids), (last_used.view(-1), now)):
        table.index_add_(0, slots, (new - table[slots]) * is_given)
    return slots.where(is_given, -1)


def _set_of(ids: Tensor, sets: int) -> Tensor:
    return (ids + (((ids // sets) * SCRAMBLE >> 7) & 0x7FFFFFFF)) % sets
