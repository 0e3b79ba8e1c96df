"""The bookkeeping of a set-associative cache, one id after the other."""

from typing import Any

import torch
from torch import Tensor

from khop.kernels.cpu._jit import inline, jit
from khop.kernels.cpu._memory import prefetch
from khop.kernels.reference.slots import SCRAMBLE

_AHEAD = 16


def find(held: Tensor, last_used: Tensor, ids: Tensor, now: int) -> Tensor:
    """See ``reference.slots.find``."""
    return _run(_find, held, last_used, ids, now)


def claim(held: Tensor, last_used: Tensor, ids: Tensor, now: int) -> Tensor:
    """See ``reference.slots.claim``."""
    return _run(_claim, held, last_used, ids, now)


def _run(visit: Any, held: Tensor, last_used: Tensor, ids: Tensor, now: int) -> Tensor:
    # It holds each id's set until that id is visited.
    slots = torch.empty_like(ids)
    _name_sets(ids.numpy(), len(held), slots.numpy())
    visit(held.numpy(), last_used.numpy(), ids.numpy(), now, slots.numpy())
    return slots


@jit
def _name_sets(ids: Any, sets: int, homes: Any) -> None:
    # Each run of `sets` ids is rotated at random: strided ids spread, and consecutive ones fill
    # all sets evenly, so a cache as large as its source never evicts.
    for place, row in enumerate(ids):
        homes[place] = (row + (((row // sets) * SCRAMBLE >> 7) & 0x7FFFFFFF)) % sets


@inline
def _way_of(held: Any, last_used: Any, ids: Any, homes: Any, place: int) -> int:
    """Return where in its set the id at ``place`` stands, or -1."""
    ways, match = held.shape[1], -1
    soon = homes[min(place + _AHEAD, len(ids) - 1)] * ways
    prefetch(held, soon)
    prefetch(last_used, soon)
    for way in range(ways):
        # Arithmetic, since a branch here could not be predicted.
        match += (held[homes[place], way] == ids[place]) * (way - match)
    return match


@jit
def _find(held: Any, last_used: Any, ids: Any, now: int, slots: Any) -> None:
    for place in range(len(ids)):
        home, way = slots[place], _way_of(held, last_used, ids, slots, place)
        slots[place] = -1
        if way >= 0:
            last_used[home, way], slots[place] = now, home * held.shape[1] + way


@jit
def _claim(held: Any, last_used: Any, ids: Any, now: int, slots: Any) -> None:
    for place in range(len(ids)):
        home, is_held = slots[place], _way_of(held, last_used, ids, slots, place) >= 0
        slots[place], oldest = -1, 0
        for way in range(held.shape[1]):
            if last_used[home, way] < last_used[home, oldest]:
                oldest = way
        if not is_held and last_used[home, oldest] < now:
            held[home, oldest], last_used[home, oldest] = ids[place], now
            slots[place] = home * held.shape[1] + oldest
