"""Share the sum of one huge row among threads, by summing it in pieces.

The pieces depend on the rows alone, so the result is the same on any number of threads.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from khop.runtime import buffers

_FEWEST_ENTRIES, _PIECE_ENTRIES = 1 << 16, 1 << 12
# A row with a smaller share of the entries holds no thread up for long.
_SMALLEST_SHARE = 64


def run_sums(
    run: Callable[[Tensor, bool, Tensor], None],
    indptr: Tensor,
    entries: int,
    mean: bool,
    out: Tensor,
) -> None:
    """Fill ``out`` (R, ...) by calls of ``run(bounds, mean, rows)``, which sums between bounds."""
    done = 0
    for row in find_huge_rows(indptr, entries):
        run(indptr[done : row + 1], mean, out[done:row])
        first, last = indptr[row : row + 2].tolist()
        bounds = torch.arange(first, last + _PIECE_ENTRIES, _PIECE_ENTRIES, device="cpu")
        wide = torch.promote_types(out.dtype, torch.float32)
        pieces = buffers.empty((len(bounds) - 1, *out.shape[1:]), wide)
        run(bounds.clamp(max=last).to(indptr.dtype), False, pieces)
        # NumPy adds in one order, whatever the threads.
        with np.errstate(invalid="ignore"):
            total = pieces.numpy().sum(0, np.float64) / (last - first if mean else 1)
        out[row], done = torch.from_numpy(total), row + 1
    run(*((indptr[done:], mean, out[done:]) if done else (indptr, mean, out)))


def find_huge_rows(indptr: Tensor, entries: int) -> list[int]:
    """Return the rows that should be split, in order, without reading all of ``indptr``."""
    least = max(_FEWEST_ENTRIES, entries // _SMALLEST_SHARE)
    if entries < least:
        return []
    offsets = indptr.numpy()
    probes = np.arange(0, offsets[-1], least, dtype=offsets.dtype)
    rows = np.unique(np.searchsorted(offsets, probes, "right") - 1)
    return rows[offsets[rows + 1] - offsets[rows] >= least].tolist()
