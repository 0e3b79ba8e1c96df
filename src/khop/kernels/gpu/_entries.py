"""Give each lane one entry of a ragged result, so that a huge row costs no more than small ones."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from khop.kernels.gpu._launch import Kernel, ceil_div

LANES = 512
WHOLE_ROW = 1 << 62
_LANES = tl.constexpr(LANES)


def grid_over(count: int) -> tuple[int]:
    """Return the grid in which ``lane_items`` covers ``count`` items."""
    return (ceil_div(count, LANES),)


@triton.jit
def lane_items() -> tl.tensor:
    """Return this program's item numbers, as int64."""
    return tl.program_id(0).to(tl.int64) * _LANES + tl.arange(0, _LANES)


@triton.jit
def count_at_most(
    ascending: tl.tensor, size: tl.tensor, values: tl.tensor, slope: tl.constexpr
) -> tl.tensor:
    """Count the k below ``size`` > 0 with ``ascending[k] - slope * k <= values``."""
    low = tl.zeros(values.shape, tl.int64)
    span = size
    while span > 1:
        middle = low + span // 2
        low = tl.where(tl.load(ascending + middle) - slope * middle <= values, middle, low)
        span -= span // 2
    return low + (tl.load(ascending + low) - slope * low <= values).to(tl.int64)


@triton.jit
def locate(offsets: tl.tensor, count: tl.tensor, entries: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return the row, of ``count`` > 0, that each entry is in, and its rank there."""
    rows = count_at_most(offsets, count, entries, 0) - 1
    return rows, entries - tl.load(offsets + rows)


@triton.jit
def copy_entries(
    neighbors: tl.tensor,
    ids: tl.tensor,
    indices: tl.tensor,
    eids: tl.tensor,
    positions: tl.tensor,
    places: tl.tensor,
    live: tl.tensor,
) -> None:
    """Copy the entries at ``positions`` to ``places``. Without ``eids``, ids are positions."""
    tl.store(neighbors + places, tl.load(indices + positions, live), live)
    if eids is None:
        tl.store(ids + places, positions, live)
    else:
        tl.store(ids + places, tl.load(eids + positions, live), live)


def measure_rows(
    indptr: Tensor,
    rows: Tensor,
    fanout: int = WHOLE_ROW,
    replace: bool = False,
    skipped: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the (start, degree) pairs (R, 2) of ``rows`` (R,), and their picks' offsets (R + 1,).

    Both numbers of a pair count only the positions that are not ``skipped``.
    """
    count = rows.shape[0]
    spans = rows.new_empty((count, 2), dtype=torch.int64)
    sizes = spans.new_empty(count + 1)
    holes = (skipped, 0 if skipped is None else skipped.shape[0])
    _measure[grid_over(count + 1)](spans, sizes, indptr, rows, count, fanout, int(replace), *holes)
    return spans, sizes.cumsum(0)


@Kernel
def _measure(
    spans: tl.tensor,
    sizes: tl.tensor,
    indptr: tl.tensor,
    rows: tl.tensor,
    count: tl.int64,
    fanout: tl.int64,
    replace: tl.int32,
    skipped: tl.tensor,
    num_skipped: tl.int64,
) -> None:
    # Sizes stand one place on, so that their running sum starts at 0.
    item = lane_items() - 1
    live = (item >= 0) & (item < count)
    row = tl.load(rows + item, live, 0).to(tl.int64)
    start = tl.load(indptr + row, live, 0).to(tl.int64)
    stop = tl.load(indptr + row + 1, live, 0).to(tl.int64)
    if skipped is not None:
        start -= count_at_most(skipped, num_skipped, start - 1, 0)
        stop -= count_at_most(skipped, num_skipped, stop - 1, 0)
    degree = stop - start
    size = tl.where((replace != 0) & (degree > 0), fanout, tl.minimum(degree, fanout))
    tl.store(spans + 2 * item, start, live)
    tl.store(spans + 2 * item + 1, degree, live)
    tl.store(sizes + item + 1, size, item < count)
