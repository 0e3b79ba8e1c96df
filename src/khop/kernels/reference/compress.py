"""Conversion between COO and compressed rows."""

import torch
from torch import Tensor

from khop.kernels.reference._shared import offsets
from khop.runtime.watchers import is_recording


def compress_edges(
    rows: Tensor, columns: Tensor, num_rows: int
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Group edges (E,) by row, keeping their order within a row.

    Returns ``indptr`` (num_rows + 1,), ``indices`` (E,) and edge ids (E,), in the dtype of
    ``rows``. If ``rows`` is already sorted, ``indices`` is ``columns`` and the ids are ``None``;
    a GPU need not notice that.
    """
    indptr = offsets(count_ids(rows, num_rows)).to(rows.dtype)
    if bool((rows[1:] >= rows[:-1]).all()):
        return indptr, columns, None
    order = rows.argsort(stable=True)
    return indptr, columns[order], order.to(rows.dtype)


def expand_edges(indptr: Tensor, indices: Tensor, eids: Tensor | None) -> tuple[Tensor, Tensor]:
    """Undo ``compress_edges``: return rows (E,) and columns (E,) in edge-id order.

    ``eids`` is a permutation or ``None``, in which case the columns are ``indices`` itself. On a
    GPU, ``indices`` may be padded; the spare entries count as the last row's.
    """
    positions = torch.arange(len(indices), dtype=indptr.dtype, device=indptr.device)
    rows = (torch.searchsorted(indptr[:-1], positions, right=True) - 1).to(indices.dtype)
    if eids is None:
        return rows, indices
    order = eids.argsort()
    return rows[order], indices[order]


def count_ids(ids: Tensor, bound: int) -> Tensor:
    """Count each value below ``bound`` in ``ids`` (E,); the result is (bound,), in their dtype."""
    if is_recording():
        # The length of a bincount depends on the values.
        return ids.new_zeros(bound).scatter_add(0, ids.long(), torch.ones_like(ids))
    return torch.bincount(ids, minlength=bound).to(ids.dtype)


def copy_ids(ids: Tensor, dtype: torch.dtype) -> Tensor:
    """Return a new array (E,) of the same ids in ``dtype``, which can hold them."""
    return ids.to(dtype, copy=True)
