"""A hash table of strings that lasts between calls, which Arrow's does not.

Strings are a pair of arrays as in Arrow: offsets (K + 1,) into bytes. A slot is 0, or holds a
word's 32-bit hash above its number plus one. The hash's first bits choose the slot to start from.
"""

from typing import Any

import numpy as np

from khop.kernels.cpu._jit import inline, jit
from khop.kernels.cpu._memory import get, prefetch, put
from khop.kernels.cpu._random import stream_of
from khop.runtime import threads

Strings = tuple[np.ndarray, np.ndarray]
_BLOCK, _AHEAD = 64, 16
_FACTOR, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
_LOW = 0xFFFFFFFF


def find(slots: np.ndarray, known: Strings, asked: Strings, seed: int) -> tuple[np.ndarray, ...]:
    """Return the number (K,) of each string that is ``asked`` for, or -1, and its hash (K,)."""
    count = len(asked[0]) - 1
    codes, hashes = np.empty(count, np.int32), np.empty(count, np.int64)
    bounds = np.linspace(0, count, threads.num_chunks(count * threads.MISS * 4) + 1)
    threads.run_chunks(_find, bounds.astype(int).tolist(), slots, known, asked, seed, hashes, codes)
    return codes, hashes


@inline
def _home(slots: Any, hashed: int) -> int:
    return np.int64(np.uint64(hashed) * np.uint64(len(slots)) >> _HALF)


@inline
def _with_hash(slots: Any, at: int, hashed: int) -> int:
    """Return the first slot from ``at`` on that is empty or has this hash."""
    while get(slots, at) and get(slots, at) >> 32 & _LOW != hashed:
        at = (at + 1) & (len(slots) - 1)
    return at


@inline
def _slot_of(slots: Any, known: Any, asked: Any, place: int, hashed: int) -> int:
    """Return the slot that has the string at ``place``, or the empty one that would take it."""
    first, at = get(asked[0], place), _with_hash(slots, _home(slots, hashed), hashed)
    length = get(asked[0], place + 1) - first
    while get(slots, at):
        code = (get(slots, at) & _LOW) - 1
        start, same = get(known[0], code), 0
        if get(known[0], code + 1) - start == length:
            while same < length and get(known[1], start + same) == get(asked[1], first + same):
                same += 1
            if same == length:
                break
        at = _with_hash(slots, (at + 1) & (len(slots) - 1), hashed)
    return at


@jit
def _find(
    start: int, stop: int, slots: Any, known: Any, asked: Any, seed: int, hashes: Any, codes: Any
) -> None:
    # A search takes three reads, each of which needs the last. So a block does them side by side.
    for first in range(start, stop, _BLOCK):
        block = range(first, min(first + _BLOCK, stop))
        for place in block:
            state = np.uint64(seed)
            for at in range(get(asked[0], place), get(asked[0], place + 1)):
                state = (state ^ state >> _HALF ^ np.uint64(get(asked[1], at))) * _FACTOR
            put(hashes, place, np.int64(stream_of(state, 0) >> _HALF))
            prefetch(slots, _home(slots, get(hashes, place)))
        for place in block:
            hashed = get(hashes, place)
            entry = get(slots, _with_hash(slots, _home(slots, hashed), hashed))
            put(codes, place, max((entry & _LOW) - 1, 0))
            prefetch(known[0], get(codes, place))
        for place in block:
            prefetch(known[1], get(known[0], get(codes, place)))
        for place in block:
            at = _slot_of(slots, known, asked, place, get(hashes, place))
            put(codes, place, (get(slots, at) & _LOW) - 1)


@jit
def add(slots: Any, known: Any, count: int, asked: Any, hashes: Any, new: Any, codes: Any) -> int:
    """Number the strings at the places ``new`` (M,) after the ``count`` known ones; return how many
    are then known. The table and both arrays of ``known`` must have room for them all.
    """
    for turn in range(len(new)):
        prefetch(slots, _home(slots, get(hashes, get(new, min(turn + _AHEAD, len(new) - 1)))))
        place = get(new, turn)
        at = _slot_of(slots, known, asked, place, get(hashes, place))
        if not get(slots, at):
            end = get(known[0], count)
            for letter in range(get(asked[0], place), get(asked[0], place + 1)):
                put(known[1], end, get(asked[1], letter))
                end += 1
            count += 1
            put(known[0], count, end)
            put(slots, at, get(hashes, place) << 32 | count)
        put(codes, place, (get(slots, at) & _LOW) - 1)
    return count


@jit
def move(old: Any, slots: Any) -> None:
    """Enter all words of the table ``old`` into the empty ``slots``."""
    for entry in old:
        if entry:
            at = _home(slots, entry >> 32 & _LOW)
            while get(slots, at):
                at = (at + 1) & (len(slots) - 1)
            put(slots, at, entry)
