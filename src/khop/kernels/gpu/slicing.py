"""Row slicing, with a lane for each entry of the result."""

import triton.language as tl
from torch import Tensor

from khop.kernels.gpu._entries import copy_entries, grid_over, lane_items, locate, measure_rows
from khop.kernels.gpu._launch import Kernel
from khop.runtime.readback import Asking, asks


@asks
def slice_rows(
    indptr: Tensor, indices: Tensor, eids: Tensor | None, rows: Tensor
) -> Asking[tuple[Tensor, Tensor, Tensor]]:
    """See ``reference.slicing.slice_rows``."""
    spans, offsets = measure_rows(indptr, rows)
    (total,) = yield [offsets[-1]]
    neighbors, ids = indices.new_empty(total), indices.new_empty(total)
    _slice[grid_over(total)](neighbors, ids, indices, eids, spans, offsets, rows.shape[0], total)
    return offsets, neighbors, ids


@Kernel
def _slice(
    neighbors: tl.tensor,
    ids: tl.tensor,
    indices: tl.tensor,
    eids: tl.tensor,
    spans: tl.tensor,
    offsets: tl.tensor,
    count: tl.int64,
    total: tl.int64,
) -> None:
    entry = lane_items()
    row, rank = locate(offsets, count, entry)
    position = tl.load(spans + 2 * row) + rank
    copy_entries(neighbors, ids, indices, eids, position, entry, entry < total)
