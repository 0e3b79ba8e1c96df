"""Binary searches in many rows at once, a step at a time, so that their cache misses overlap."""

from typing import Any

import torch
from torch import Tensor

from khop.kernels.cpu._jit import inline, jit
from khop.kernels.cpu._memory import get, is_given, pointer, prefetch, put
from khop.runtime import buffers, threads

_ROWS_AT_ONCE = 64


def find_spans(
    indptr: Tensor, times: Tensor, rows: Tensor, before: Tensor, after: Tensor | None, most: int
) -> Tensor:
    """See ``reference.temporal.find_spans``."""
    count, rows = rows.shape[0], rows.long()
    spans, sizes = buffers.empty((2 * count,), indptr.dtype), buffers.empty((count,), torch.int64)
    steps = (times.shape[0] // indptr.shape[0]).bit_length() + 1
    threads.run_range(
        _search_rows,
        count,
        2 * steps * threads.MISS * (1 if after is None else 2),
        *map(pointer, (indptr, times, rows, before)),
        pointer(after, times.dtype),
        most,
        pointer(spans),
        pointer(sizes),
    )
    return spans


@inline
def _narrow(
    first: int, last: int, times: Any, bounds: Any, side: int, spans: Any, sizes: Any
) -> None:
    """Move each row's start (``side`` 0) or stop (1) on, by up to its size, to its bound."""
    is_open = True
    while is_open:
        is_open = False
        for i in range(first, last):
            at, size = get(spans, 2 * i + side), get(sizes, i)
            if size:
                half = size >> 1
                time, bound = get(times, at + half), get(bounds, i)
                # No branch: which half holds the bound cannot be predicted.
                goes_on = (time > bound) if side else not time < bound
                at += (size - half) * goes_on
                prefetch(times, at + (half >> 1))
                put(spans, 2 * i + side, at)
                put(sizes, i, half)
                is_open |= half > 0


@jit
def _search_rows(
    start: int,
    stop: int,
    indptr: Any,
    times: Any,
    rows: Any,
    before: Any,
    after: Any,
    most: int,
    spans: Any,
    sizes: Any,
) -> None:
    for first in range(start, stop, _ROWS_AT_ONCE):
        last = min(first + _ROWS_AT_ONCE, stop)
        for i in range(first, last):
            prefetch(indptr, get(rows, min(i + _ROWS_AT_ONCE, stop - 1)))
            low, high = get(indptr, get(rows, i)), get(indptr, get(rows, i) + 1)
            prefetch(times, (low + high) >> 1)
            put(spans, 2 * i, low)
            put(spans, 2 * i + 1, high)
            put(sizes, i, high - low)
        _narrow(first, last, times, before, 0, spans, sizes)
        for i in range(first, last):
            size = min(get(spans, 2 * i + 1) - get(spans, 2 * i), most)
            put(sizes, i, size)
            put(spans, 2 * i + 1, get(spans, 2 * i) + (0 if is_given(after) else size))
        if is_given(after):
            _narrow(first, last, times, after, 1, spans, sizes)
