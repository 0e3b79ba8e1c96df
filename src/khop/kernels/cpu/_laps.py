"""Cover a row of any width with whole vectors, which may overlap.

A masked load costs several plain ones, and without AVX-512 a branch too. So a ``span`` of columns
is read as a body from its start and a tail that ends at its end. The columns that both hold are
computed twice, to the same value. A row that does not fit in the registers takes several spans,
the last of which overlaps the one before. A ``lap`` is a body and a tail of zeros, and whether the
tail is used. An ``operand`` is as in ``_messages``::

    head = column = 0
    while head < heads:
        body, tail = fetch(operand, position, final, head, column, span, lap)
        head, column = next_span(head, column, width, span)
"""

from typing import Any

import torch
from torch import Tensor

from khop.kernels.cpu._jit import inline
from khop.kernels.cpu._lanes import spread
from khop.kernels.cpu._memory import get, prefetch, prefetch_span
from khop.kernels.cpu._messages import AHEAD, FAR_AHEAD, ONE_LINE_LANES, index_of
from khop.kernels.cpu._target import MOST_BODY_BYTES
from khop.kernels.cpu._vector import full_like, load, num_lanes, store, stream

_SHORTEST_TAIL = 8
_NEAR_BYTES = 8 << 20
# Twenty spans of more lanes than this would crowd each other out of the queue of misses.
_WIDE_LANES, _NEAR_AHEAD = 128, 8


def plan_laps(width: int, dtype: torch.dtype, group: int, sets: int = 1) -> tuple[int, int, int]:
    """Return the span, and the lanes of the body and of the tail, which may be 0.

    Args:
        group: Each of the three is a multiple of this power of two, if it is not 0.
        sets: How many pairs of body and tail must stay in registers.
    """
    unit = max(group, 1)
    width, most = width // unit, max(MOST_BODY_BYTES // max(dtype.itemsize, 4) // sets // unit, 1)
    spans = -(-width // (most + most // 2))
    span = -(-width // spans) if spans else 1
    body = min(1 << span.bit_length() - 1, most)
    tail = max(1 << (span - body - 1).bit_length(), min(body, _SHORTEST_TAIL // unit))
    return span * unit, body * unit, tail * unit * (span > body)


def is_far(*tables: Tensor | None) -> bool:
    """Say whether reading ``tables`` may miss the caches, so that requests are worth their cost."""
    return sum(table.nbytes for table in tables if table is not None) > _NEAR_BYTES


def lanes_of(body: int, tail: int, group: int) -> tuple[int, int, int, int]:
    """Return the lanes of a lap's two vectors, and of those with one lane for each ``group``."""
    unit = max(group, 1)
    return body, tail or unit, body // unit, tail // unit or 1


@inline
def next_span(head: int, column: int, width: int, span: int) -> Any:
    """Return the head and the first column of the span after this one."""
    if column + span == width:
        return head + 1, 0
    return head, min(column + span, width - span)


@inline
def read(memory: Any, at: int, span: int, lap: Any) -> Any:
    """Return the body and the tail of the span at ``at``."""
    body, tail, has_tail = lap
    if has_tail:
        tail = load(memory, at + span - num_lanes(tail), num_lanes(tail), tail)
    return load(memory, at, num_lanes(body), body), tail


@inline
def write(memory: Any, at: int, span: int, body: Any, tail: Any, lap: Any, streamed: bool) -> None:
    """Store a span. Only whole, aligned bodies may be ``streamed``."""
    if lap[2]:
        store(memory, at + span - num_lanes(tail), num_lanes(tail), tail)
    elif streamed:
        stream(memory, at, body)
        return
    store(memory, at, num_lanes(body), body)


@inline
def fetch(
    operand: Any, position: int, final: int, head: int, column: int, span: int, lap: Any
) -> Any:
    """Return a span of an entry's values, and request that of a later entry up to ``final``.

    With a ``final`` below 0, nothing is requested.
    """
    (body, tail, has_tail), memory = lap, operand[0]
    if final < 0:
        pass
    elif num_lanes(body) < ONE_LINE_LANES:
        prefetch(memory, index_of(operand, min(position + FAR_AHEAD, final), head, column))
    else:
        ahead = AHEAD if num_lanes(body) <= _WIDE_LANES else _NEAR_AHEAD
        soon = index_of(operand, min(position + ahead, final), head, column)
        prefetch_span(memory, soon, num_lanes(body))
        if has_tail:
            prefetch_span(memory, soon + span - num_lanes(tail), num_lanes(tail))
    return read(memory, index_of(operand, position, head, column), span, lap)


@inline
def fetch_weights(
    weights: Any, position: int, final: int, head: int, column: int, span: int, lap: Any, few: Any
) -> Any:
    """Return the weights of a span, which has only as many distinct ones as ``few`` has lanes."""
    group = num_lanes(lap[0]) // num_lanes(few[0])
    body, tail = fetch(weights, position, final, head, column // group, span // group, few)
    return spread(body, lap[0]), spread(tail, lap[1])


@inline
def fetch_weight(weights: Any, position: int, final: int, head: int, lap: Any) -> Any:
    """Return the one weight of an entry's head, in each lane of a lap."""
    if final >= 0:
        prefetch(weights[0], index_of(weights, min(position + FAR_AHEAD, final), head, 0))
    weight = get(weights[0], index_of(weights, position, head, 0))
    return full_like(lap[0], weight), full_like(lap[1], weight)
