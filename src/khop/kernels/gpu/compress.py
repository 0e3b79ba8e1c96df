"""Conversion between COO and compressed rows, on PyTorch's radix sort."""

import torch
import triton.language as tl
from torch import Tensor

from khop.kernels.gpu._entries import count_at_most, grid_over, lane_items
from khop.kernels.gpu._launch import Kernel

# Sorted edges save a sort and two arrays, but the host must wait to learn of them.
_MANY_EDGES = 1 << 25


def compress_edges(
    rows: Tensor, columns: Tensor, num_rows: int
) -> tuple[Tensor, Tensor, Tensor | None]:
    """See ``reference.compress.compress_edges``."""
    eids = None
    is_worth_a_wait = rows.shape[0] >= _MANY_EDGES and not torch.cuda.is_current_stream_capturing()
    if not is_worth_a_wait or (rows[1:] < rows[:-1]).any():
        rows, order = rows.sort(stable=True)
        eids = order.to(rows.dtype)
        columns = columns.index_select(0, eids)
    every_row = torch.arange(num_rows + 1, dtype=rows.dtype, device=rows.device)
    return torch.searchsorted(rows, every_row, out_int32=rows.dtype == torch.int32), columns, eids


def expand_edges(indptr: Tensor, indices: Tensor, eids: Tensor | None) -> tuple[Tensor, Tensor]:
    """See ``reference.compress.expand_edges``."""
    rows, total = torch.empty_like(indices), indices.shape[0]
    columns = indices if eids is None else torch.empty_like(indices)
    _expand[grid_over(total)](rows, columns, indptr, indices, eids, indptr.shape[0] - 1, total)
    return rows, columns


def count_ids(ids: Tensor, bound: int) -> Tensor:
    """See ``reference.compress.count_ids``. Unlike ``bincount``, this never waits for the GPU."""
    counts = ids.new_zeros(bound)
    _count[grid_over(ids.shape[0])](counts, ids, ids.shape[0])
    return counts


@Kernel
def _expand(
    rows: tl.tensor,
    columns: tl.tensor,
    indptr: tl.tensor,
    indices: tl.tensor,
    eids: tl.tensor,
    count: tl.int64,
    total: tl.int64,
) -> None:
    entry = lane_items()
    live, edge = entry < total, entry
    if eids is not None:
        edge = tl.load(eids + entry, live, 0).to(tl.int64)
        tl.store(columns + edge, tl.load(indices + entry, live), live)
    tl.store(rows + edge, count_at_most(indptr, count, entry, 0) - 1, live)


@Kernel
def _count(counts: tl.tensor, ids: tl.tensor, total: tl.int64) -> None:
    place = lane_items()
    tl.atomic_add(counts + tl.load(ids + place, place < total, 0), 1, place < total, sem="relaxed")
