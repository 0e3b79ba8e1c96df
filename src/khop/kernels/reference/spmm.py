"""Sums of messages over the rows of a compressed matrix."""

from torch import Tensor

from khop.kernels.reference._shared import messages, row_of_entries, sum_by


def spmm_sum(
    indptr: Tensor,
    indices: Tensor | None,
    eids: Tensor | None,
    op: str,
    x: Tensor,
    w: Tensor | None,
    mean: bool,
) -> Tensor:
    """Sum, or average, ``op(x[indices[p]], w[eids[p]])`` over the entries p of each row.

    ``op`` is "add", "mul" or "relu", which rectifies the sum of both; without ``w`` the message is
    the row of ``x``. An id array that is ``None`` stands for p itself. ``x`` and ``w`` share a
    floating dtype and are each (rows, H or 1, D or 1). The result is (R, H, D), 0 in empty rows.
    """
    sent = messages(indices, eids, op, x, w)
    total = sum_by(row_of_entries(indptr), sent, len(indptr) - 1)
    if mean:
        total /= indptr.diff().clamp(min=1)[:, None, None]
    return total.to(x.dtype)
