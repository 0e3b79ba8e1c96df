"""Binary searches by time, with a lane for each row."""

import triton
import triton.language as tl
from torch import Tensor

from khop.kernels.gpu._entries import grid_over, lane_items
from khop.kernels.gpu._launch import Kernel


def find_spans(
    indptr: Tensor, times: Tensor, rows: Tensor, before: Tensor, after: Tensor | None, most: int
) -> Tensor:
    """See ``reference.temporal.find_spans``."""
    count = rows.shape[0]
    spans = rows.new_empty(2 * count, dtype=indptr.dtype)
    _search[grid_over(count)](spans, indptr, times, rows, before, after, count, most)
    return spans


@triton.jit
def _narrow(
    times: tl.tensor, at: tl.tensor, size: tl.tensor, bound: tl.tensor, is_stop: tl.constexpr
) -> tl.tensor:
    while tl.max(size, 0) > 0:
        half = size // 2
        time = tl.load(times + at + half, size > 0, 0)
        goes_on = (time > bound) if is_stop else ~(time < bound)
        at += tl.where(goes_on, size - half, 0)
        size = half
    return at


@Kernel
def _search(
    spans: tl.tensor,
    indptr: tl.tensor,
    times: tl.tensor,
    rows: tl.tensor,
    before: tl.tensor,
    after: tl.tensor,
    count: tl.int64,
    most: tl.int64,
) -> None:
    item = lane_items()
    live = item < count
    row = tl.load(rows + item, live, 0).to(tl.int64)
    low = tl.load(indptr + row, live, 0).to(tl.int64)
    high = tl.load(indptr + row + 1, live, 0).to(tl.int64)
    start = _narrow(times, low, high - low, tl.load(before + item, live, 0), False)
    size = tl.minimum(high - start, most)
    if after is None:
        stop = start + size
    else:
        stop = _narrow(times, start, size, tl.load(after + item, live, 0), True)
    tl.store(spans + 2 * item, start, live)
    tl.store(spans + 2 * item + 1, stop, live)
