"""The entries of each row that lie within a span of time."""

from collections.abc import Callable

import torch
from torch import Tensor


def find_spans(
    indptr: Tensor, times: Tensor, rows: Tensor, before: Tensor, after: Tensor | None, most: int
) -> Tensor:
    """Return the first position and the end (2 * R,) of a run in each of ``rows`` (R,).

    Within a row, ``times`` (E,) descend, and none is NaN. A run holds the first ``most`` >= 0 of
    the entries whose times are below ``before`` (R,) and above ``after`` (R,). All times have one
    dtype, int64 or float64, and the result has that of ``indptr``.
    """
    low, high = indptr[rows].long(), indptr[rows + 1].long()
    starts = _end_of(low, high, times, lambda probed: ~(probed < before))
    stops = high if after is None else _end_of(starts, high, times, lambda probed: probed > after)
    return torch.stack([starts, stops.minimum(starts + most)], 1).flatten().to(indptr.dtype)


def _end_of(low: Tensor, high: Tensor, times: Tensor, holds: Callable[[Tensor], Tensor]) -> Tensor:
    """Return the first position (R,) in ``low:high`` whose time fails ``holds``, else ``high``."""
    for _ in range(len(times).bit_length()):
        middle = (low + high) // 2
        goes_on = (low < high) & holds(times[middle.clamp(max=len(times) - 1)])
        low, high = torch.where(goes_on, middle + 1, low), torch.where(goes_on, high, middle)
    return low
